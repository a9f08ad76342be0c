"""The report on a comparison of two runs."""

from collections.abc import Iterator
from typing import NamedTuple

from chunkwise.errors import counted
from chunkwise.runs.compare.record import Change, Comparison, Shift, Trend
from chunkwise.runs.themes.recurring import key_of
from chunkwise.text.printable import one_line
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Fold,
    Notes,
    Paragraph,
    Quote,
    Report,
    Row,
    Section,
    Table,
    View,
    Words,
    bar_of,
    name,
    sentences,
    side_of,
    sourced,
    strong,
)
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.segments import source_of


class _Room(NamedTuple):
    """How many of each thing a view shows: by default, a terminal. The report counts the rest."""

    moves: int = 6
    trends: int = 5
    movers: int = 4
    flipped: int = 4
    others: int = 2
    shifts: int = 2
    characters: int = 110  # of a chunk
    id_characters: int = 60


_ON_A_PAGE = _Room(
    moves=30,
    trends=60,
    movers=12,
    flipped=1000,
    others=100,
    shifts=5,
    characters=600,
    id_characters=200,
)
_OPEN_AT_FIRST = 5


def report(comparison: Comparison, view: View) -> Report:
    old, new = map(one_line, comparison.models)
    models = f"Two runs of {old}" if old == new else f"From {old} to {new}"
    title = f"{models}, on {counted(comparison.compared, comparison.unit)}"
    parts = _Parts(comparison, view)
    headline, *findings = parts.findings()
    lead = Box([Paragraph(strong(headline)), *map(Paragraph, findings)])
    details = [*parts.moves(), *parts.trends(), *parts.movers(), *parts.changes()]
    # What is read first is the top of a page, but the bottom of a terminal.
    notes = Notes(comparison.notes)
    body = [notes, *details] if view.is_page else [*details, notes]
    blocks = [Paragraph(name(f"{title}.")), lead, *body, parts.method()]
    return Report(title, "What changed between the models?", blocks)


class _Parts:
    """The parts of the report, which share a number format and the room that the view has."""

    def __init__(self, comparison: Comparison, view: View) -> None:
        self._c = c = comparison
        self._is_page, self._room = view.is_page, _ON_A_PAGE if view.is_page else _Room()
        self._by, self._trend_noun = one_line(c.by), "group" if c.groups else "theme"
        self._a_chunk = f"{'an' if c.by == 'item' else 'a'} {self._by}"
        self._clear = [it for it in c.themes or c.groups if it.verdict != "unclear"]
        sizes = [abs(it.value) for each in c.changes[:20] for it in each.shifts]
        largest = max(sizes, default=0) or max(map(_moved, c.changes[:20]), default=0)
        self._number = NumberFormat(decimals_for(largest, digits=3, most=8), signed=True)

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
            are_all = others > 1 and others == c.compared - flipped
            where = f"all {among}" if are_all else f"{others:,} of {among}"
            found.append(f"{kept} score or {self._a_chunk}'s value changed, in {where}.")
        for verdict in ("gained", "lost"):
            if best := next((it for it in self._clear if it.verdict == verdict), None):
                found.append(f"The {self._trend_noun} that {verdict} most is {self._trend(best)}.")
        if best := next((it for it in self._clear if it.verdict == "reversed"), None):
            found.append(f"A theme that now counts the other way is {self._trend(best)}.")
        if not self._clear:
            found.append(f"No {self._trend_noun} was found to have clearly gained or lost.")
        return found

    def _trend(self, trend: Trend) -> str:
        before, after = self._ends(trend)
        if self._c.groups:
            return f"“{one_line(trend.name)}”: its mean effect went from {before} to {after}"
        where = f" in {source_of(trend.field, trend.role)}" if trend.where is not None else ""
        return (
            f"“{one_line(trend.name)}”{where}: from {before} to {after} toward "
            f"{one_line(trend.label)}, on average in {counted(trend.count, 'document')}"
        )

    def moves(self) -> Iterator[Block]:
        """Yield a table of how many went from each decision to another."""
        moves = [(old, new, count) for (old, new), count in self._c.decisions.items() if old != new]
        rows = [
            Row(one_line(old), [Cell(one_line(new)), Cell(f"{count:,}")])
            for old, new, count in moves[: self._room.moves]
        ]
        if rows:
            yield Table(["Was", "Is now", f"{self._c.unit.title()}s"], rows, text_columns=2)
        if rest := sum(count for _, _, count in moves[len(rows) :]):
            yield Paragraph(f"And {rest:,} between other labels.", "aside")

    def trends(self) -> Iterator[Block]:
        c, noun = self._c, self._trend_noun
        # A table has few groups, and that one held still is worth seeing.
        trends = c.groups if c.changes and c.groups else self._clear
        bars = [self._trend_bar(it, not at) for at, it in enumerate(trends[: self._room.trends])]
        if not bars:
            return
        blocks: list[Block] = [Bars(bars, ["Change", "95% interval", noun.title()])]
        if rest := len(trends) - len(bars):
            blocks.append(Paragraph(f"And {counted(rest, f'more {noun}')}.", "aside"))
        meaning = "The change in each group's importance, the mean of its absolute values."
        if not c.groups:
            meaning = (
                f"A theme is {self._by}s that say much the same. Each bar is the change in its "
                "mean value toward a label, measured on documents that it was not found in; one "
                "with no interval had too few of those, and is often overstated."
            )
        caption = f"{meaning} The intervals are 95% for all {noun}s at once."
        yield Section(f"{noun.title()}s that gained or lost", blocks, caption, "trends")

    def _trend_bar(self, trend: Trend, is_first: bool) -> Bar:
        is_clear = trend.verdict != "unclear"
        verdict = trend.verdict if is_clear else "no clear change"
        title: Words = [strong(name(trend.name)), f": {verdict}"]
        where: Words = [" toward ", name(trend.label), f", in {counted(trend.count, 'document')}"]
        bar = self._bar(trend, title, where if self._c.themes else "")
        if not is_clear:
            bar.direction = "unclear"
        if quotes := [Quote(one_line(text, self._room.characters)) for text in trend.examples]:
            bar.below = [Fold("Examples", quotes, is_open=is_first)]
        return bar

    def movers(self) -> Iterator[Block]:
        """Yield the chunks that changed most, each wording once: a rare one is in no theme."""
        if self._c.groups or len(self._c.changes) < 2:
            return
        bars: dict[int, Bar] = {}
        every = [(shift, change) for change in self._c.changes for shift in change.shifts]
        for shift, change in sorted(every, key=lambda each: -abs(each[0].value)):
            where: Words = [" toward ", name(change.label or ""), ", in ", self._id(change)]
            bars.setdefault(key_of(shift.text, shift.where), self._shift_bar(shift, where))
            if len(bars) == self._room.movers:
                break
        if bars:
            title = f"The {self._by}s that changed most"
            yield Section(title, [Bars(list(bars.values()))], anchor="movers")

    def changes(self) -> Iterator[Block]:
        """Yield the documents or rows whose decision changed, and then the other changed ones."""
        c, room = self._c, self._room
        same = "The same decision, on other grounds" if c.decisions else "What changed"
        meaning = (
            f"Each bar is the change in {self._a_chunk}'s value: blue toward the label whose "
            "probability or score is given, and orange away from it."
        )
        for title, start, count, most in (
            ("Decisions that changed", 0, c.flipped, room.flipped),
            (same, c.flipped, len(c.changes) - c.flipped, room.others),
        ):
            if not count:
                continue
            shown = c.changes[start : start + min(count, most)]
            opened = 0 if start else _OPEN_AT_FIRST
            blocks: list[Block] = [self._fold(it, at < opened) for at, it in enumerate(shown)]
            more = f"These are the {most:,} of {count:,} whose values moved most."
            if count > most and not self._is_page:
                blocks.append(Paragraph(f"{more} The page and the JSON have more.", "aside"))
            yield Section(title, blocks, sentences(meaning, more if count > most else None))

    def _fold(self, change: Change, is_open: bool) -> Fold:
        bars = [self._shift_bar(shift) for shift in change.shifts[: self._room.shifts]]
        chart = [Bars(bars)] if bars else []
        summary: Words = [strong(self._id(change)), "  ", self._outcome(change)]
        return Fold(summary, [*chart, Paragraph(self._account(change), "aside")], is_open)

    def _id(self, change: Change) -> Words:
        return name(change.id, self._room.id_characters)

    def _outcome(self, change: Change) -> str:
        old, new = map(one_line, change.decisions or ("", ""))
        said = [f"{old} → {new}" if change.flipped else new] if change.decisions else []
        if change.flipped and change.truth is not None and change.decisions:
            was, now = (it == change.truth for it in change.decisions)
            said[0] += ", now right" if now else ", now wrong" if was else ", wrong both times"
        if change.probabilities:
            before, after = map(percent, change.probabilities)
            said.append(f"probability of “{one_line(change.label or '')}” {before} → {after}")
        elif change.scores:
            said.append("score {} → {}".format(*map(self._number, change.scores)))
        return "; ".join(said)

    def _account(self, change: Change) -> str:
        """Say how the score's change adds up, given the shifts that are shown."""
        if change.scores is None or change.bases is None:
            return "The runs explain different labels here."
        shown, decimals = change.shifts[: self._room.shifts], self._number.decimals
        moved, of_base = change.scores[1] - change.scores[0], change.bases[1] - change.bases[0]
        these = sum(round(shift.value, decimals) for shift in shown)
        total, base = round(moved, decimals), round(of_base, decimals)
        rest = f"the other {self._by}s" if shown else f"all {self._by}s together"
        if not round(moved - of_base - sum(shift.value for shift in shown), decimals):
            rest = "rounding"
        terms = {
            "these" if len(shown) > 1 else "this": these,
            rest: total - base - these,  # from the rounded figures, so that the sentence adds up
            "the baseline": base,
        }
        parts = [
            f"{self._number(value)} from {source}"
            for source, value in terms.items()
            if round(value, decimals)
        ]
        alone = "" if shown else f"No one {self._by} changed beyond its error bars. "
        return f"{alone}In all {self._number(total)}{': ' if parts else ''}{', '.join(parts)}."

    def method(self) -> Paragraph:
        c = self._c
        baseline = "every group typical" if c.groups else f"every explained {self._by} hidden"
        method = (
            f"Values are on the {one_line(c.scale)} scale, toward the label named. The baseline is "
            f"the score with {baseline}. A difference is called a change only beyond both runs' "
            f"error bars, allowing for how many {self._by}s a {c.unit} has."
        )
        made = f"Made with chunkwise {c.version}." if self._is_page else None
        return Paragraph(sentences(method, made), "method")

    def _shift_bar(self, shift: Shift, where: Words = "") -> Bar:
        return self._bar(shift, name(shift.text, self._room.characters), where)

    def _bar(self, moved: Shift | Trend, title: Words, where: Words) -> Bar:
        low, high = moved.low, moved.high
        interval = None if low is None or high is None else (low, high)
        source = source_of(
            moved.field, moved.role, moved.item if isinstance(moved, Shift) else None
        )
        bar = bar_of(sourced(source, title), moved.value, interval, self._number)
        if interval and low == high:
            bar.remark = "exact"
        bar.direction, bar.detail = side_of(moved.value), [" → ".join(self._ends(moved)), where]
        return bar

    def _ends(self, moved: Shift | Trend) -> list[str]:
        """Write the value before and after. A group's importance is a size, and has no sign."""
        is_size = isinstance(moved, Trend) and bool(self._c.groups)
        number = NumberFormat(self._number.decimals, signed=not is_size)
        return [number(moved.before), number(moved.after)]


def _moved(change: Change) -> float:
    before, after = change.scores or (0, 0)
    return abs(after - before)
