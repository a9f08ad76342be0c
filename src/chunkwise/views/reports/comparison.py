"""The report on a comparison of two runs.

Every bar is a value now, with the earlier one above it. So a colour always says which way a thing
pushes, and its word (stronger, weaker, gone or reversed) can be read off the two bars.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from chunkwise.errors import counted
from chunkwise.runs.compare.differences import verdict_on
from chunkwise.runs.compare.record import Change, Comparison, Shift, Trend
from chunkwise.runs.themes.recurring import key_of
from chunkwise.text.printable import one_line
from chunkwise.views import palette
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Filter,
    Fold,
    Legend,
    Listing,
    Notes,
    Paragraph,
    Quote,
    Report,
    Row,
    Section,
    Span,
    Table,
    View,
    Words,
    details,
    name,
    sentences,
    side_of,
    sourced,
    strong,
)
from chunkwise.views.html import fragment, packed
from chunkwise.views.numbers import NumberFormat, decimals_for, percent
from chunkwise.views.reports.run_overview import (
    BATCH_SIZE,
    LONGEST_QUOTE,
    entry_keys,
    without_markup,
)
from chunkwise.views.segments import source_of
from chunkwise.views.titles import data_name, model_name
from chunkwise.views.wording import LOG_ODDS, on_unnamed

_Moved = TypeVar("_Moved", Shift, Trend)


class _Room(NamedTuple):
    """How many of each thing a view shows: by default, a terminal. The report counts the rest."""

    moves: int = 6
    trends: int = 5
    movers: int = 4
    flipped: int = 4
    shifts: int = 2
    characters: int = 110  # of a chunk
    id_characters: int = 60


_ON_A_PAGE = _Room(30, 60, 12, flipped=5, shifts=5, characters=600, id_characters=200)
_FLIPPED_LISTED, _OTHERS_LISTED = 5_000, 500
_TRENDS_IN_WORDS = 3
_IN_WORDS = {
    "stronger": "is stronger",
    "weaker": "is weaker, but not gone",
    "gone": "is gone",
    "reversed": "has reversed",
}


def report(comparison: Comparison, view: View) -> Report:
    old, new = map(model_name, comparison.models)
    if old == new and len(set(comparison.models)) > 1:  # two files of one name
        old, new = map(one_line, comparison.models)
    models = f"Two runs of {old}" if old == new else f"From {old} to {new}"
    title = f"{models}, on {data_name(comparison.data, comparison.compared, comparison.unit)}"
    parts = _Parts(comparison, view)
    answer, *findings = parts.findings()
    labels = (label for both in comparison.decisions for label in both)
    blocks = [
        *([] if view.is_page else [Paragraph(name(f"{title}."))]),
        Box([Paragraph(answer, "answer"), *map(Paragraph, findings)]),
        Notes([*comparison.notes, *on_unnamed(labels)]),
        *parts.moves(),
        *parts.trends(),
        *parts.movers(),
        *(parts.listing() if view.is_page and not view.in_notebook else parts.first_flipped()),
        details(view, parts.method()),
    ]
    return Report(title, name(title), blocks)


class _Parts:
    """The parts of the report, which share a number format and the room that the view has."""

    def __init__(self, comparison: Comparison, view: View) -> None:
        self._c = c = comparison
        self._is_page, self._room = view.is_page, _ON_A_PAGE if view.is_page else _Room()
        self._has_room = view.is_page or bool(view.details)
        self._by, self._trend_noun = one_line(c.by), "group" if c.groups else "theme"
        self._a_chunk = f"{'an' if c.by == 'item' else 'a'} {self._by}"
        self._clear = [it for it in c.themes or c.groups if it.verdict != "unclear"]
        sizes = [abs(it.value) for each in c.changes[:20] for it in each.shifts]
        largest = max(sizes, default=0) or max(map(_moved, c.changes[:20]), default=0)
        self._number = NumberFormat(decimals_for(largest, digits=3, most=8), signed=True)
        self._movers = self._largest_shifts()

    def findings(self) -> Iterator[str]:
        c, flipped = self._c, self._c.flipped
        if not c.changes:
            yield f"Nothing clearly changed, in any of the {counted(c.compared, c.unit)}."
            return
        if flipped:
            share = percent(flipped / c.compared)
            yield f"{flipped:,} of {counted(c.compared, 'decision')} changed ({share})."
        elif c.decisions:
            clearly = "clearly " * bool(c.within_noise)
            yield f"None of the {counted(c.compared, 'decision')} {clearly}changed."
        if flipped and c.corrected is not None:
            yield (
                f"By the corpus's own labels, {c.corrected:,} went from wrong to right, and "
                f"{c.broken:,} from right to wrong."
            )
        if not c.decisions:
            yield f"The score or its grounds changed in {len(c.changes):,} of {c.compared:,}."
        yield from map(self._in_words, self._clear[:_TRENDS_IN_WORDS])
        if self._clear and (examples := self._clear[0].examples):
            example = one_line(without_markup(examples[0]), _Room().characters)
            which = "The first" if self._clear[1:] else "This one"
            includes = f"{which} includes: “{example}”" if examples[1:] else None
            yield sentences(f"A theme is a group of similar {self._by}s.", includes)
        if not self._clear:
            yield f"No {self._trend_noun} is clearly stronger or weaker than it was."

    def _in_words(self, trend: Trend) -> str:
        where = f" in {source_of(trend.field, trend.role)}" if trend.where is not None else ""
        said = f"The {self._trend_noun} “{one_line(trend.name)}”{where} {_IN_WORDS[trend.verdict]}."
        if self._c.groups:
            return said
        was, now = (self._way(value, trend.label) for value in (trend.before, trend.after))
        pushes = {"gone": f"It counted {was}", "reversed": f"It counted {was}, and now {now},"}
        documents = counted(trend.count, "document")
        push = pushes.get(trend.verdict, f"It counts {now}")
        return sentences(said, f"{push} in {documents}.", _checks(trend))

    def _way(self, value: float, label: str) -> str:
        rivals = self._c.rivals
        if not self._c.decisions:
            return f"for a {'higher' if value > 0 else 'lower'} {one_line(label)}"
        if value < 0 and rivals:
            return f"for “{one_line(rivals[1 - rivals.index(label)])}”"
        return f"{side_of(value)} “{one_line(label)}”"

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
            yield Paragraph(f"And {rest:,} in other ways.", "aside")

    def trends(self) -> Iterator[Block]:
        c, noun = self._c, self._trend_noun
        # A table has few groups, and that one held still is worth seeing.
        trends = c.groups if c.changes and c.groups else self._clear
        if not (shown := trends[: self._room.trends]):
            return
        if c.groups:
            blocks: list[Block] = [Bars([self._group_bar(it) for it in shown])]
            meaning = "Each bar is how far a group moves a row's score, up or down, on average."
        else:
            bars = [self._theme_bar(it, not at) for at, it in enumerate(shown)]
            blocks = list(self._by_label(bars))
            rare = "One marked rare is in too few texts to measure well, and is often overstated."
            meaning = sentences(
                "Common themes that changed much come first.",
                rare if any(it.low is None for it in shown) else None,
                "Each bar is how hard a theme now pushes in one document.",
            )
        if rest := len(trends) - len(shown):
            blocks.append(Paragraph(f"And {counted(rest, f'more {noun}')}.", "aside"))
        caption = f"{meaning} The thin bar above it is the earlier model's."
        yield Section(f"{noun.title()}s, before and now", blocks, caption, "trends")

    def _group_bar(self, trend: Trend) -> Bar:
        verdict = "no clear change" if trend.verdict == "unclear" else trend.verdict
        bar = self._bar(trend, [strong(name(trend.name)), f": {verdict}"], signed=False)
        bar.direction = "unclear" if trend.verdict == "unclear" else "neutral"
        return bar

    def _theme_bar(self, trend: Trend, is_first: bool) -> tuple[str, Bar]:
        label, trend = self._turned(trend.label, trend)
        bar = self._bar(trend, ["“", strong(name(trend.name)), f"”: {trend.verdict}"])
        bar.detail = f"in {counted(trend.count, 'document')}" + ", rare" * (trend.low is None)
        texts = (one_line(without_markup(it), self._room.characters) for it in trend.examples)
        if quotes := list(map(Quote, texts)):
            bar.below = [Fold("Examples", quotes, is_open=is_first)]
        return label, bar

    def _by_label(self, bars: Iterable[tuple[str, Bar]]) -> Iterator[Block]:
        """Yield a chart for each label in turn, all on one axis."""
        charts = defaultdict[str, list[Bar]](list)
        for label, bar in bars:
            charts[label].append(bar)
        reach = [
            end for own in charts.values() for it in own for end in (it.value, it.earlier or 0)
        ]
        for label, own in charts.items():
            yield from (self._legend(label), Bars(own, reach=reach))

    def _legend(self, label: str) -> Legend:
        if not self._c.decisions:
            return Legend(palette.raising(one_line(label)))
        rivals = self._c.rivals
        return Legend(palette.toward(one_line(label), one_line(rivals[0]) if rivals else None))

    def _turned(self, label: str, moved: _Moved) -> tuple[str, _Moved]:
        """Of two labels, make all about the second, so that one thing has one sign and colour."""
        if not (rivals := self._c.rivals) or label == rivals[1]:
            return label, moved
        ends: dict[str, Any] = {"before": -moved.before, "after": -moved.after}
        if moved.low is not None and moved.high is not None:
            ends |= {"low": -moved.high, "high": -moved.low}
        return rivals[1], replace(moved, **ends)

    def _largest_shifts(self) -> list[tuple[int, Shift]]:
        """Return the chunks that changed most, each wording once, with their changes' places."""
        if self._c.groups or len(self._c.changes) < 2:
            return []
        found: dict[int, tuple[int, Shift]] = {}
        every = [(at, shift) for at, it in enumerate(self._c.changes) for shift in it.shifts]
        for at, shift in sorted(every, key=lambda each: -abs(each[1].value)):
            found.setdefault(key_of(shift.text, shift.where), (at, shift))
            if len(found) == self._room.movers:
                break
        return list(found.values())

    def _listed(self) -> dict[int, str]:
        """Return the places of the changes that a page lists, each with its key in an address."""
        c = self._c
        others = range(c.flipped, min(c.flipped + _OTHERS_LISTED, len(c.changes)))
        named = (at for at, _ in self._movers)
        places = sorted({*range(min(c.flipped, _FLIPPED_LISTED)), *others, *named})
        return dict(zip(places, entry_keys(c.changes[at].id for at in places), strict=True))

    def movers(self) -> Iterator[Block]:
        """Yield the chunks that changed most: a rare one is in no theme."""
        keys, bars = self._listed() if self._movers else {}, []
        for at, shift in self._movers:
            change = self._c.changes[at]
            label, bar = self._shift_bar(change, shift)
            bar.detail = [bar.detail, ", in document ", Span(self._id(change), "entry", keys[at])]
            bars.append((label, bar))
        if bars:
            title = f"The {self._by}s that changed most"
            yield Section(title, list(self._by_label(bars)), anchor="movers")

    def first_flipped(self) -> Iterator[Block]:
        """Yield the first changed decisions, for a view that has no list."""
        c = self._c
        shown = c.changes[: min(c.flipped, self._room.flipped)]
        blocks: list[Block] = [
            Fold([strong(self._id(it)), "  ", "; ".join(self._outcome(it))], self._grounds(it))
            for it in shown
        ]
        if c.flipped > len(shown):
            more = f"These are {len(shown):,} of {c.flipped:,}. The saved page lists more."
            blocks.append(Paragraph(more, "aside"))
        if shown:
            yield Section("Decisions that changed", blocks)

    def listing(self) -> Iterator[Block]:
        c, entries, pages = self._c, [], []
        for change in map(c.changes.__getitem__, self._listed()):
            *decision, level = self._outcome(change) or [""]
            texts = [one_line(without_markup(shift.text)) for shift in change.shifts]
            entry = {"id": one_line(change.id), "labels": decision, "sure": level}
            entry |= {
                "text": "\n".join(texts),
                "quote": one_line("".join(texts[:1]), LONGEST_QUOTE),
            }
            entries.append(entry | {"flags": _flags(change)})
            heading = [self._id(change), ": ", "; ".join(self._outcome(change))]
            pages.append(fragment(Report("", heading, self._grounds(change)), styled=False))
        if not entries:
            return
        flags = {flag: flag for entry in entries for flag in entry["flags"]}
        show = Filter("flag", "show", "Show", "flags", {"": "all"} | flags)
        batches = [packed(pages[at : at + BATCH_SIZE]) for at in range(0, len(pages), BATCH_SIZE)]
        hint = f"an id, or words of a changed {self._by}"
        yield Listing(
            f"{c.unit}s", hint, [show] if flags else [], packed(entries), batches, BATCH_SIZE
        )
        left_out = f"It has {len(entries):,} of {len(c.changes):,}, and the JSON has them all."
        yield Paragraph(
            sentences(
                f"The list is of the {c.unit}s in which anything clearly changed.",
                left_out if len(entries) < len(c.changes) else None,
            ),
            "aside",
        )

    def _id(self, change: Change) -> Words:
        return name(change.id, self._room.id_characters)

    def _label_of(self, change: Change) -> str:
        return self._c.rivals[1] if self._c.rivals else change.label or ""

    def _outcome(self, change: Change) -> list[str]:
        """Write the decision, if there is one, and then the probability or the score."""
        old, new = map(one_line, change.decisions or ("", ""))
        said = [f"{old} → {new}" if change.flipped else f"stays {new}"] if change.decisions else []
        if change.flipped and change.truth is not None:
            said[0] += f", {_flags(change)[-1]}"
        label = self._label_of(change)
        if change.probabilities:
            chances = (it if label == change.label else 1 - it for it in change.probabilities)
            before, after = map(percent, chances)
            said.append(f"probability of “{one_line(label)}” {before} → {after}")
        elif change.scores and not change.decisions:
            said.append("score {} → {}".format(*map(self._number, change.scores)))
        return said

    def _grounds(self, change: Change) -> list[Block]:
        bars = [self._shift_bar(change, shift) for shift in change.shifts[: self._room.shifts]]
        chart = (
            self._by_label(bars) if self._is_page else [Bars([it for _, it in bars])] * bool(bars)
        )
        account = [Paragraph(self._account(change), "aside")]
        return [*chart, *account] if self._has_room or not bars else [*chart]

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
            "the model's starting point": base,
        }
        sign = 1 if self._label_of(change) == change.label else -1
        parts = [
            f"{self._number(sign * value)} from {source}"
            for source, value in terms.items()
            if round(value, decimals)
        ]
        alone = "" if shown else f"No one {self._by} clearly changed. "
        moves = f"The score moved by {self._number(sign * total)}"
        return f"{alone}{moves}{': ' if parts else ''}{', '.join(parts)}."

    def method(self) -> Iterator[Block]:
        c, rows = self._c, []
        for trend in self._clear[: self._room.trends]:
            label, trend = self._turned(trend.label, trend)
            low, high = trend.low, trend.high
            ends = (
                "no interval" if low is None or high is None else self._number.interval(low, high)
            )
            change = Cell(self._number(trend.value), ends)
            rows.append(Row(one_line(trend.name), [Cell(one_line(label)), change]))
        if rows:
            yield Table([self._trend_noun.title(), "Label", "Change"], rows, text_columns=2)
        baseline = "every group typical" if c.groups else f"every explained {self._by} hidden"
        of_themes = (
            "A theme is measured on documents that it was not found in. Decisions are counted only "
            "for a theme that a run checked; chunkwise reliance checks any other."
        )
        others = len(c.changes) - c.flipped
        yield Paragraph(
            sentences(
                f"Values are on the {one_line(c.scale)} scale.",
                LOG_ODDS if c.scale == "log-odds" else None,
                f"The starting point, or baseline, is the score with {baseline}. A difference is "
                f"called a change only beyond both runs' error bars, allowing for how many "
                f"{self._by}s a {c.unit} has.",
                f"The decision stands, but the score or {self._a_chunk}'s value changed, in "
                f"{counted(others, c.unit)}." if others and c.decisions else None,
                f"The intervals are 95% for all {self._trend_noun}s at once." if rows else None,
                of_themes if rows and c.themes else None,
                f"Made with chunkwise {c.version}.",
            ),
            "method",
        )  # fmt: skip

    def _shift_bar(self, change: Change, shift: Shift) -> tuple[str, Bar]:
        label, shift = self._turned(change.label or "", shift)
        bar = self._bar(shift, name(without_markup(shift.text), self._room.characters))
        bar.detail = verdict_on(shift.before, shift.after)
        return label, bar

    def _bar(self, moved: Shift | Trend, title: Words, signed: bool = True) -> Bar:
        item = moved.item if isinstance(moved, Shift) else None
        number = NumberFormat(self._number.decimals, signed)
        return Bar(
            sourced(source_of(moved.field, moved.role, item), title),
            moved.after,
            f"{number(moved.before)} → {number(moved.after)}",
            direction=side_of(moved.after) if round(moved.after, number.decimals) else "unclear",
            earlier=moved.before,
        )


def _checks(trend: Trend) -> str | None:
    """Say how many decisions change without a theme, as far as the runs asked their models."""
    before, after = (
        counts and "{:,} of {:,}".format(*counts)
        for counts in (trend.decided_before, trend.decided_after)
    )
    if before and after:
        return f"Cutting it changed {before} decisions, and now changes {after}."
    if after:
        return f"Cutting it now changes {after} decisions."
    unchecked = "The later run did not check it; chunkwise reliance does."
    if before:
        return f"Cutting it changed {before} decisions. {unchecked}"
    return unchecked if trend.verdict == "gone" else None


def _flags(change: Change) -> list[str]:
    if not (change.flipped and change.decisions):
        return []
    if change.truth is None:
        return ["decision changed"]
    was, now = (it == change.truth for it in change.decisions)
    return ["decision changed", "now right" if now else "now wrong" if was else "wrong both times"]


def _moved(change: Change) -> float:
    before, after = change.scores or (0, 0)
    return abs(after - before)
