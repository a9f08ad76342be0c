"""The report on a run of answers: what its statements rest on, and the answers by their leaning."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import inf
from typing import Any, NamedTuple

from chunkwise.errors import counted
from chunkwise.explanation.answer import AnswerExplanation
from chunkwise.models.outputs import LOG_PROBABILITY, STATEMENTS_MADE
from chunkwise.notes import Note, has_code
from chunkwise.options import for_reader
from chunkwise.runs.jobs.store import STATUSES, Store
from chunkwise.runs.results import Result
from chunkwise.text.printable import one_line, printable
from chunkwise.version import __version__
from chunkwise.views.answer_wording import TAGS
from chunkwise.views.blocks import (
    Bar,
    Bars,
    Block,
    Box,
    Cell,
    Figures,
    Filter,
    Listing,
    Notes,
    Paragraph,
    Report,
    Row,
    Section,
    Table,
    View,
    details,
    name,
    settings_in_words,
)
from chunkwise.views.html import fragment, packed
from chunkwise.views.reports.explanation import quick_report
from chunkwise.views.reports.run_overview import (
    BATCH_SIZE,
    LONGEST_QUOTE,
    MOST_CHARACTERS,
    most_listed,
    searchable,
    without_markup,
)
from chunkwise.views.titles import title_of

_LEANING = {
    LOG_PROBABILITY: "the share of its surprise that the context removes",
    STATEMENTS_MADE: "the share of its statements that are made only with the context",
}
_UNLIKELY = "unlikely for this model"
_UNSOURCED = "number or name with no source"
_FLAGS = (_UNSOURCED, "not converged", "cut short", _UNLIKELY, "failed", "skipped")
_QUOTED_IN_A_TERMINAL = 100  # characters


class _Summary(NamedTuple):
    """What orders one document among the others, and its line in a terminal."""

    leaning: float  # infinite where it is not known, so that those come last
    is_unexplained: bool
    place: int
    size: int  # of its text on a page
    id: str
    quote: str
    remarks: str


class AnswersOverview:
    """A run's counts, which cover every answer, and those that lean least on their context.

    The arguments are those of ``RunOverview``. The store must stay open until it has been shown.
    """

    def __init__(
        self, store: Store, statuses: Sequence[str], limit: int | None, notes: Sequence[str]
    ) -> None:
        self._store, self._statuses, most = store, statuses, most_listed(limit)
        self.corpus: str = store.fact("corpus") or ""
        self.facts = (store.fact("model") or {}) | (store.fact("settings") or {})
        self.counts = store.counts()
        self.origins, self.flags, self.scales = Counter[str](), Counter[str](), set[str]()
        self.with_unsourced = 0  # statements
        every = sorted(self._summary(*each) for each in self._results())
        sizes = accumulate((each.size for each in every), initial=0)
        self.listed = [
            it for it, size in zip(every[:most], sizes, strict=False) if size < MOST_CHARACTERS
        ]
        self.new_notes: list[str] = []  # that the run itself does not have
        if len(self.listed) < len(every):
            left_out = (
                f"The list has the {len(self.listed):,} of {len(every):,} answers that lean least "
                "on their context (see `limit=`). The counts cover them all."
            )
            self.new_notes.append(Note("list-shortened", left_out))
        self.notes = [*notes, *self.new_notes, *store.notes()]

    def packed_list(self) -> tuple[str, list[str]]:
        """Return the entries and the batches of their pages, as templates/list.js reads them."""
        order = {each.place: at for at, each in enumerate(self.listed)}
        entries, pages = dict[int, dict[str, Any]](), dict[int, bytes]()
        for place, result in self._results():
            if (at := order.get(place)) is not None:
                e, entries[at] = result.explanation, _entry(result) | {"rank": -place}
                page = "" if e is None else fragment(quick_report(e), styled=False)
                pages[at] = zlib.compress(page.encode(), 1)  # since all wait for the last
        in_order = sorted(entries)
        batches = (in_order[at : at + BATCH_SIZE] for at in range(0, len(in_order), BATCH_SIZE))
        return packed(map(entries.get, in_order)), [
            packed(zlib.decompress(pages[at]).decode() for at in batch) for batch in batches
        ]

    def _results(self) -> Iterator[tuple[int, Result]]:
        """Waiting documents have places too, so that those finished meanwhile move no other."""
        every = enumerate(self._store.entries(STATUSES))
        return ((at, Result.of(stored)) for at, stored in every if stored.status in self._statuses)

    def _summary(self, place: int, result: Result) -> _Summary:
        leaning, remarks = None, ""
        if isinstance(e := result.explanation, AnswerExplanation):
            self.origins += _origins_in(e)
            self.with_unsourced += sum(bool(it.unsourced) for it in e.statements)
            self.flags.update(_flags(e))
            self.scales.add(e.scale)
            leaning, remarks = e.leaning, "; ".join([_by_origin(_origins_in(e)), *_flags(e)])
        quote, size = one_line(result.answer or "", _QUOTED_IN_A_TERMINAL), len(_text_of(result))
        leaning = inf if leaning is None else leaning
        return _Summary(leaning, e is None, place, size, one_line(result.id, 40), quote, remarks)


def report(run: AnswersOverview, view: View) -> Report:
    if not view.is_page:
        return Report("", "", list(_in_terminal(run, view.top)))
    about = title_of(
        str(run.facts.get("model", "")), run.corpus, sum(run.counts.values()), "answer"
    )
    facts = [settings_in_words(run.facts), f" Made with chunkwise {__version__}."]
    blocks = [
        *_lead(run),
        Notes([*_cautions(run), *run.notes]),
        _counts(run),
        *_origins(run),
        *(_least_leaning(run, view.top) if view.in_notebook else _listed(run)),
        details(view, [Paragraph(facts, "method")]),
    ]
    return Report(f"Explanations of {about}", ["Explanations of ", name(about)], blocks)


def _lead(run: AnswersOverview) -> Iterator[Block]:
    if total := run.origins.total():
        answers = counted(run.counts["explained"], "answer")
        said = f"Of the {counted(total, 'statement')} in {answers}: {_by_origin(run.origins)}."
        yield Box([Paragraph(said, "answer"), *_unsourced(run)])


def _listed(run: AnswersOverview) -> Iterator[Block]:
    yield Paragraph(f"The answers that lean least come first. {_meaning_of_leaning(run)}")
    yield _listing(run)


def _in_terminal(run: AnswersOverview, top: int) -> Iterator[Block]:
    if run.origins:
        yield Paragraph(f"{counted(run.origins.total(), 'statement')}: {_by_origin(run.origins)}.")
        yield from _unsourced(run)
    yield from _least_leaning(run, top)
    yield Notes(list(_cautions(run)))


def _least_leaning(run: AnswersOverview, top: int) -> Iterator[Block]:
    if least := [each for each in run.listed[:top] if each.leaning < inf]:
        rows = [Row(it.id, [Cell(f"{it.leaning:.0%}"), Cell(it.quote, it.remarks)]) for it in least]
        yield Paragraph(f"These lean least on their context. {_meaning_of_leaning(run)}")
        yield Table(["Id", "Leaning", "Answer"], rows, text_columns=3)


def _counts(run: AnswersOverview) -> Figures:
    counts = run.counts
    tiles = [
        ("Explained", counts["explained"], f"of {counted(sum(counts.values()), 'answer')}"),
        ("Statements", run.origins.total(), "in those answers"),
    ]
    troubles = [
        ("Not converged", run.flags["not converged"], "wider intervals"),
        ("Failed", counts["failed"], "listed last"),
        ("Skipped", counts["skipped"], "listed last"),
    ]
    tiles += [tile for tile in troubles if tile[1]]
    return Figures([(title, f"{count:,}", remark) for title, count, remark in tiles])


def _cautions(run: AnswersOverview) -> Iterator[str]:
    """What many answers' own notes say, and the order of the list depends on."""
    if STATEMENTS_MADE in run.scales:
        some = "Some values" if len(run.scales) > 1 else "The values"
        yield (
            f"{some} are of another measure than log-probability: the model answered again with "
            "chunks cut out, and each statement scores 1 if it was still made."
        )
    if unmade := run.origins["not made"]:
        yield (
            f"Asked again with the whole context, the model did not make {unmade:,} of the "
            "statements, so what those rest on is not known. An answer with no other statement "
            "has no leaning."
        )
    if unlikely := run.flags[_UNLIKELY]:
        yield (
            f"This model would hardly write {unlikely:,} of the answers. If another model or "
            "prompt wrote them, their leaning does not say what that one leant on."
        )


def _origins(run: AnswersOverview) -> Iterator[Block]:
    total = run.origins.total()
    bars = [
        Bar(
            words.capitalize(),
            count / total,
            f"{count:,}",
            f"{count / total:.0%}",
            direction="neutral",
        )
        for origin, words in TAGS.items()
        if (count := run.origins[origin])
    ]
    caption = (
        "A statement is a sentence of an answer. It is from the context if that makes it likely, "
        "from the model itself if the context hardly moves it, and against the context if that "
        "only makes it less likely. What is held is never removed, and so counts with the model. "
        "An origin says why the model wrote a statement, and nothing of whether to believe it."
    )
    if bars:
        yield Section("What the statements rest on", [Bars(bars, reach=[1.0])], caption, "origins")


def _unsourced(run: AnswersOverview) -> Iterator[Block]:
    if count := run.with_unsourced:
        yield Paragraph(
            f"Of those from the context, {count:,} {'has' if count == 1 else 'have'} a number or "
            "a name that the context neither holds nor makes likelier."
        )


def _meaning_of_leaning(run: AnswersOverview) -> str:
    meanings = " or ".join(words for scale, words in _LEANING.items() if scale in run.scales)
    return f"An answer's leaning is {meanings}." if meanings else ""


def _listing(run: AnswersOverview) -> Listing:
    origins = {origin: words for origin, words in TAGS.items() if run.origins[origin]}
    orders = {"": "by leaning", "log": "as in the log"}
    filters = [
        Filter("origin", "origin", "With a statement", "origins", {"": "of any origin"} | origins),
        Filter("flag", "show", "Show", "flags", {"": "all"} | {flag: flag for flag in _FLAGS}),
        Filter("order", "order", "Order", "rank", orders),
    ]
    return Listing("answers", "words, a “phrase” or an id", filters, *run.packed_list(), BATCH_SIZE)


def _entry(result: Result) -> dict[str, Any]:
    entry = {"id": one_line(result.id), "text": printable(_text_of(result))}
    if not isinstance(e := result.explanation, AnswerExplanation):
        reason = one_line(for_reader(result.reason or ""))
        return entry | {"flags": [result.status], "quote": reason}
    origins, leaning = _origins_in(e), e.leaning
    return entry | {
        "flags": _flags(e),
        "quote": one_line(e.answer, LONGEST_QUOTE),
        "labels": ["Leaning unknown" if leaning is None else f"Leans {leaning:.0%}"],
        "sure": f"({_by_origin(origins)})",
        "origins": list(origins),
    }


def _text_of(result: Result) -> str:
    return "\n\n".join(filter(None, [result.answer, without_markup(searchable(result.text))]))


def _flags(e: AnswerExplanation) -> list[str]:
    applying = {
        _UNSOURCED: any(statement.unsourced for statement in e.statements),
        "not converged": not e.converged,
        "cut short": has_code(e.notes, "answer-cut"),
        _UNLIKELY: has_code(e.notes, "unlikely-answer"),
    }
    return [flag for flag, applies in applying.items() if applies]


def _origins_in(e: AnswerExplanation) -> Counter[str]:
    return Counter(statement.origin for statement in e.statements)


def _by_origin(origins: Counter[str]) -> str:
    return ", ".join(f"{origins[it]:,} {words}" for it, words in TAGS.items() if origins[it])
