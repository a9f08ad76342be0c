"""A comparison in the terminal and as a page."""

from dataclasses import dataclass
from math import floor, log10

from rich.padding import Padding
from rich.text import Text

from chunkwise.errors import counted
from chunkwise.runs.compare.record import Change, Comparison, Shift, Trend
from chunkwise.runs.themes.recurring import key_of
from chunkwise.text.printable import one_line
from chunkwise.views.tables import console, plain_table, print_notes
from chunkwise.views.templating import Axis, templates
from chunkwise.views.wording import percent


@dataclass(frozen=True)
class _Room:
    """This is how many of each thing a view shows. It says when there are more."""

    moves: int
    trends: int
    movers: int
    flipped: int
    others: int
    shifts: int
    characters: int  # of a chunk


_TERMINAL = _Room(moves=6, trends=5, movers=4, flipped=4, others=2, shifts=2, characters=110)
_PAGE = _Room(moves=30, trends=60, movers=12, flipped=1000, others=100, shifts=5, characters=600)
_OPEN_AT_FIRST = 5


def show(comparison: Comparison) -> None:
    to, view = console(), _View(comparison, _TERMINAL)
    to.print(Text(view.subject), "", sep="\n")
    headline, *findings = view.findings()
    to.print(Text(headline, "bold"), *map(Text, findings), sep="\n")
    if view.moves:
        moves = plain_table(["Was", "Is now", f"{comparison.unit.title()}s"], texts=2)
        for old, new, count in view.moves:
            moves.add_row(Text(old), Text(new), f"{count:,}")
        to.print("", moves, *view.more_moves(), sep="\n")
    if view.trends:
        of_themes = bool(comparison.themes)
        trends = plain_table([view.trend_noun.title(), "", "Was", "Now", "95% interval"], texts=2)
        for it in view.trends:
            about = f" (toward {one_line(it.label)}, in {it.count:,})" if of_themes else ""
            numbers = *view.ends(it), view.interval(it)
            trends.add_row(Text.assemble(one_line(it.name), (about, "dim")), it.verdict, *numbers)
        to.print("", trends, *view.more_trends(), sep="\n")
    if movers := view.movers():
        lines = plain_table(["Change", view.by.capitalize()], texts=2)
        lines.columns[0].no_wrap = True
        for shift, change in movers:
            where = f" (toward {one_line(change.label or '')}, in {one_line(change.id, 60)})"
            quoted = Text.assemble(view.quote(shift.text), (where, "dim"))
            lines.add_row(view.number(shift.value), quoted)
        to.print("", lines, sep="\n")
    for title, changes, more in view.sections():
        to.print("", Text(title, "bold"), sep="\n")
        for change in changes:
            to.print(Text.assemble((one_line(change.id, 60), "bold"), "  ", view.outcome(change)))
            lines = plain_table(["", ""], texts=2)
            lines.show_header, lines.columns[0].no_wrap = False, True
            for shift in change.shifts[: _TERMINAL.shifts]:
                lines.add_row(view.number(shift.value), Text(view.quote(shift.text)))
            lines.add_row("", Text(view.account(change), "dim"))
            to.print(Padding(lines, (0, 0, 0, 2), expand=False))
        if more:
            to.print(Text(f"{more} See --html or --json.", "dim"))
    to.print()
    print_notes(comparison.notes, to)
    to.print(Text(view.method(), "dim"))


def page(comparison: Comparison) -> str:
    view = _View(comparison, _PAGE)
    template = templates().get_template("comparison.html")
    return template.render(c=comparison, view=view, axis_of=_axis_of, open_at_first=_OPEN_AT_FIRST)


def _axis_of(moved: list[Shift] | list[Trend]) -> Axis:
    return Axis([0.0, *(end or 0.0 for it in moved for end in (it.value, it.low, it.high))])


class _View:
    """The sentences and numbers that the terminal and the page share."""

    def __init__(self, comparison: Comparison, room: _Room) -> None:
        self._c = c = comparison
        self.room, self.by = room, one_line(c.by)
        self.trend_noun = "group" if c.groups else "theme"
        old, new = map(one_line, c.models)
        models = f"Two runs of {old}" if old == new else f"From {old} to {new}"
        self.subject = f"{models}, on {counted(c.compared, c.unit)}."
        self._moves = [(one_line(a), one_line(b), n) for (a, b), n in c.decisions.items() if a != b]
        self._clear = [it for it in c.themes or c.groups if it.verdict != "unclear"]
        self.moves = self._moves[: room.moves]
        # A table has few groups, and that one held still is worth seeing.
        self._trends = list(c.groups) if c.changes and c.groups else self._clear
        self.trends = self._trends[: room.trends]
        sizes = [abs(it.value) for each in c.changes[:20] for it in each.shifts]
        largest = max(sizes, default=0) or max(map(_moved, c.changes[:20]), default=0) or 1
        self._decimals = min(max(2 - floor(log10(largest)), 2), 8)

    def findings(self) -> list[str]:
        c, flipped = self._c, self._c.flipped
        if not c.changes:
            return [f"Nothing changed beyond the error bars, in any of the {c.unit}s."]
        others, found = len(c.changes) - flipped, []
        if flipped:
            share = percent(flipped / c.compared)
            found.append(f"{flipped:,} of {counted(c.compared, 'decision')} changed ({share}).")
        elif c.decisions:
            found.append("No decision changed.")
        if flipped and c.corrected is not None:
            found.append(
                f"By the corpus's own labels, {c.corrected:,} went from wrong to right, and "
                f"{c.broken:,} from right to wrong."
            )
        if others:
            kept = "The decision stands, but the" if c.decisions else "The"
            among = counted(c.compared - flipped, f"other {c.unit}" if flipped else c.unit)
            where = (
                f"all {among}" if 1 < others == c.compared - flipped else f"{others:,} of {among}"
            )
            found.append(f"{kept} score or a {self.by}'s value changed, in {where}.")
        for verdict, words in (("gained", "gained most"), ("lost", "lost most")):
            if best := next((it for it in self._clear if it.verdict == verdict), None):
                found.append(f"The {self.trend_noun} that {words} is {self._trend(best)}.")
        if best := next((it for it in self._clear if it.verdict == "reversed"), None):
            found.append(f"A theme that now counts the other way is {self._trend(best)}.")
        if not self._clear:
            found.append(f"No {self.trend_noun} was found to have clearly gained or lost.")
        return found

    def movers(self) -> list[tuple[Shift, Change]]:
        """Return the chunks that changed most, each wording once: a rare one is in no theme."""
        found: dict[int, tuple[Shift, Change]] = {}
        changes = () if self._c.groups or len(self._c.changes) < 2 else self._c.changes
        every = [(shift, change) for change in changes for shift in change.shifts]
        for shift, change in sorted(every, key=lambda each: -abs(each[0].value)):
            found.setdefault(key_of(shift.text), (shift, change))
            if len(found) == self.room.movers:
                break
        return list(found.values())

    def sections(self) -> list[tuple[str, list[Change], str]]:
        """Return each list's title, its changes, and a sentence on any that have no room."""
        c, found = self._c, []
        same = "The same decision, on other grounds" if c.decisions else "What changed"
        for title, start, count, most in (
            ("Decisions that changed", 0, c.flipped, self.room.flipped),
            (same, c.flipped, len(c.changes) - c.flipped, self.room.others),
        ):
            if count:
                more = f"These are the {most:,} of {count:,} whose values moved most."
                shown = list(c.changes[start : start + min(count, most)])
                found.append((title, shown, more if count > most else ""))
        return found

    def more_moves(self) -> list[str]:
        left = sum(count for _, _, count in self._moves[len(self.moves) :])
        return [f"And {left:,} between other labels."] if left else []

    def more_trends(self) -> list[str]:
        left = len(self._trends) - len(self.trends)
        return [f"And {counted(left, f'more {self.trend_noun}')}."] if left else []

    def outcome(self, change: Change) -> str:
        old, new = map(one_line, change.decisions or ("", ""))
        said = [f"{old} → {new}" if change.flipped else new] if change.decisions else []
        if change.flipped and change.truth is not None and change.decisions:
            was, now = (it == change.truth for it in change.decisions)
            said[0] += ", now right" if now else ", now wrong" if was else ", wrong both times"
        if change.probabilities:
            before, after = map(percent, change.probabilities)
            said.append(f"probability of “{one_line(change.label or '')}” {before} → {after}")
        elif change.scores:
            said.append("score {} → {}".format(*map(self.number, change.scores)))
        return "; ".join(said)

    def account(self, change: Change) -> str:
        """Say how the score's change adds up, given the shifts that are shown."""
        if change.scores is None or change.bases is None:
            return "The runs explain different labels here."
        shown = change.shifts[: self.room.shifts]
        moved, of_base = change.scores[1] - change.scores[0], change.bases[1] - change.bases[0]
        these = sum(round(shift.value, self._decimals) for shift in shown)
        total, base = (round(it, self._decimals) for it in (moved, of_base))
        # What is left is found from the rounded figures, so that the sentence adds up.
        rest = f"the other {self.by}s" if shown else f"all {self.by}s together"
        if not round(moved - of_base - sum(shift.value for shift in shown), self._decimals):
            rest = "rounding"
        terms = {"these" if shown[1:] else "this": these, rest: total - base - these}
        terms["the baseline"] = base
        parts = [
            f"{self.number(it)} from {n}" for n, it in terms.items() if round(it, self._decimals)
        ]
        alone = "" if shown else f"No one {self.by} changed beyond its error bars. "
        return f"{alone}In all {self.number(total)}{': ' if parts else ''}{', '.join(parts)}."

    def method(self) -> str:
        c = self._c
        baseline = "every group typical" if c.groups else f"every {self.by} hidden"
        return (
            f"Values are on the {one_line(c.scale)} scale, toward the label named. The baseline is "
            f"the score with {baseline}. A difference is called a change only beyond both runs' "
            f"error bars, allowing for how many {self.by}s a {c.unit} has."
        )

    def quote(self, text: str) -> str:
        return one_line(text, self.room.characters)

    def number(self, value: float) -> str:
        rounded = round(value, self._decimals)
        return f"{rounded:{'+' if rounded else 'z'},.{self._decimals}f}".replace("-", "−")

    def ends(self, moved: Shift | Trend) -> list[str]:
        """A group's importance is a size, and has no sign."""
        is_size = isinstance(moved, Trend) and bool(self._c.groups)
        numbers = map(self.number, (moved.before, moved.after))
        return [it.removeprefix("+") if is_size else it for it in numbers]

    def interval(self, moved: Shift | Trend) -> str:
        if moved.low is None or moved.high is None:
            return "no interval"
        if moved.low == moved.high:
            return "exact"
        return f"{self.number(moved.low)} to {self.number(moved.high)}"

    def _trend(self, trend: Trend) -> str:
        before, after = self.ends(trend)
        if self._c.groups:
            return f"“{one_line(trend.name)}”: its mean effect went from {before} to {after}"
        return (
            f"“{one_line(trend.name)}”: from {before} to {after} toward {one_line(trend.label)}, "
            f"on average in {counted(trend.count, 'document')}"
        )


def _moved(change: Change) -> float:
    before, after = change.scores or (0, 0)
    return abs(after - before)
