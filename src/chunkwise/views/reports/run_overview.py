"""One pass over a run, which gathers everything that its report shows.

Each document's explanation is the ordinary page, rendered here and packed in batches that the
browser unpacks on demand. That keeps ten thousand of them small, and out of the DOM.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing
from typing import Any

from chunkwise.errors import InputError
from chunkwise.explanation.parts import Chunk
from chunkwise.explanation.record import Explanation
from chunkwise.notes import Note
from chunkwise.options import for_reader
from chunkwise.runs.corpus.truths import Truths
from chunkwise.runs.jobs.store import Store
from chunkwise.runs.results import Result
from chunkwise.runs.themes.measuring import Measurer, Presence
from chunkwise.runs.themes.recurring import RecurringChunks
from chunkwise.text.markup import html_to_text, is_html
from chunkwise.text.printable import one_line, printable
from chunkwise.views.html import fragment, packed
from chunkwise.views.numbers import percent
from chunkwise.views.reports.explanation import quick_report
from chunkwise.views.segments import Names, noun_of
from chunkwise.views.wording import Wording

BATCH_SIZE = 50  # documents
_USUAL_LIMIT, _MOST_LISTED = 20_000, 100_000
MOST_CHARACTERS = 100_000_000  # of listed text; a browser's strings end at about five times that
_MOST_RECURRING = 50
LONGEST_QUOTE = 200
_NO_LABEL = "No label"


class RunOverview:
    """A run's counts, themes and recurring chunks, which cover every document, and its list.

    Args:
        store: The run.
        statuses: Of the documents that are taken.
        limit: How many of them are listed.
        notes: On the export, which the page shows before any others.
        has_list: Whether any are listed at all.
    """

    def __init__(
        self,
        store: Store,
        statuses: Sequence[str],
        limit: int | None,
        notes: Sequence[str],
        has_list: bool = True,
    ) -> None:
        limit = most_listed(limit) if has_list else 0
        self.corpus: str = store.fact("corpus") or ""
        self.model: dict[str, Any] = store.fact("model") or {}
        self.settings: dict[str, Any] = store.fact("settings") or {}
        self.counts = store.counts()
        self.predicted: Counter[str] = Counter()
        self.judged = self.mistakes = self.unconverged = 0
        self.is_multi_label = False
        self._nouns: set[str] = set()
        self._behind: Counter[frozenset[int]] = Counter()  # mistakes, by the groups behind them

        measurer, documents = Measurer(store), 0
        listed = _List(measurer.truths, limit)
        with closing(RecurringChunks()) as counter:
            for stored in store.entries(statuses):
                result, present, is_mistake = Result.of(stored), [], False
                if (e := result.explanation) is not None:
                    if stored.number is not None:
                        counter.add(stored.number, e)
                        present = measurer.add(stored, e)
                    is_mistake = self._count(e, measurer.truths.labels_of(result.truth, e), present)
                listed.add(result, stored.number, is_mistake, present)
                documents += 1
            self.recurring, keys_of = counter.strongest(_MOST_RECURRING)
        self.themes, groups = measurer.themes()
        self.group_of = dict(zip(self.themes, groups, strict=True))
        self.entries, self.batches = listed.entries(keys_of), listed.batches()

        self.new_notes: list[str] = list(self.themes.notes)  # that the run itself does not have
        if has_list and len(listed) < documents:
            left_out = (
                f"The list has the first {len(listed):,} of {documents:,} documents (see "
                "`limit=`). The counts, themes and recurring chunks cover them all."
            )
            self.new_notes.insert(0, Note("list-shortened", left_out))
        self.notes = [*notes, *self.new_notes, *store.notes()]

    @property
    def noun(self) -> str:
        """Say what a chunk is. By item, it may be a message in one place and a field in another."""
        if len(self._nouns) > 1:
            return "part"
        return next(iter(self._nouns), None) or self.settings.get("by") or "chunk"

    def pushed_by(self, groups: Iterable[int]) -> int:
        """Count the mistakes that any of some groups of chunks is behind."""
        chosen = set(groups)
        return sum(count for behind, count in self._behind.items() if behind & chosen)

    def _count(self, e: Explanation, truth: Set[str] | None, present: Sequence[Presence]) -> bool:
        """Count an explained document, and say whether the model got it wrong."""
        self._behind[frozenset(each.group for each in present if each.is_behind_mistake)] += 1
        self._nouns.add(noun_of(e))
        self.predicted.update(_counted_under(e))
        self.is_multi_label |= not e.exclusive and e.predicted_labels is not None
        self.unconverged += not e.converged
        is_mistake = truth is not None and truth != set(e.predicted_labels or ())
        self.judged += truth is not None
        self.mistakes += is_mistake
        return is_mistake


class _List:
    """The documents that the page lists, in the form that templates/list.js reads."""

    def __init__(self, truths: Truths, limit: int) -> None:
        self._truths, self._limit, self._characters = truths, limit, 0
        self._entries: list[tuple[int | None, dict[str, Any]]] = []
        self._batches: list[str] = []
        self._unpacked: list[str] = []

    def __len__(self) -> int:
        return len(self._entries)

    def add(
        self, result: Result, number: int | None, is_mistake: bool, present: Sequence[Presence]
    ) -> None:
        if len(self) >= self._limit or self._characters >= MOST_CHARACTERS:
            return
        text = searchable(result.text)
        self._characters += len(text)
        self._entries.append((number, _entry(result, without_markup(text), is_mistake, present)))
        e = result.explanation
        self._unpacked.append("" if e is None else fragment(quick_report(e), styled=False))
        if len(self._unpacked) == BATCH_SIZE:
            self._batches.append(packed(self._unpacked))
            self._unpacked = []

    def entries(self, keys_of: dict[int, set[int]]) -> str:
        """Pack the entries, once it is known which recurring chunks each document has."""
        for number, entry in self._entries:
            keys = () if number is None else sorted(keys_of.get(number, ()))
            entry["has"] |= {f"recurring-{key}": ["", 0] for key in keys}
            entry["truth"] = one_line(self._truths.named(entry["truth"]))
        return packed(entry for _, entry in self._entries)

    def batches(self) -> list[str]:
        return [*self._batches, packed(self._unpacked)]


def most_listed(limit: int | None) -> int:
    if limit and limit > _MOST_LISTED:
        raise InputError(f"A report lists at most {_MOST_LISTED:,} documents; lower `limit=`.")
    return limit or _USUAL_LIMIT


def entry_keys(ids: Iterable[str]) -> Iterator[str]:
    """Return what an address calls a list's first entries, as list.js does where ids repeat."""
    seen = Counter[str]()
    for name in map(one_line, ids):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}\t{seen[name]}"


def searchable(given: object) -> str:
    """Return all the texts of a run's input, even of one that could not be explained."""
    if isinstance(given, Mapping):
        given = list(given.values())
    if not isinstance(given, list | tuple):
        return given if isinstance(given, str) else ""
    texts = (it.get("content") if isinstance(it, Mapping) else it for it in given)
    return "\n\n".join(filter(None, map(searchable, texts)))


def _quoted(names: Names, chunk: Chunk) -> str:
    source = names.source(chunk)
    return one_line(
        f"{source}: {names.quote(chunk)}" if source else names.quote(chunk), LONGEST_QUOTE
    )


def without_markup(text: str) -> str:
    return html_to_text(text) if is_html(text) else text


def _entry(
    result: Result, text: str, is_mistake: bool, present: Sequence[Presence]
) -> dict[str, Any]:
    has: dict[str, tuple[str, float]] = {}
    entry = {"id": one_line(result.id), "text": printable(text), "truth": result.truth, "has": has}
    if (e := result.explanation) is None:
        reason = one_line(for_reader(result.reason or ""))
        return entry | {"flags": [result.status], "quote": reason}
    own, words = e.for_label(e.predicted) if e.predicted in e.labels else e, Wording(e)
    names = words.names
    for group, chunk, push, is_behind, decides in present:
        has[f"theme-{group}"] = _quoted(names, chunk), float(f"{push:.3g}")
        if is_behind:
            has[f"mistakes-{group}"] = has[f"theme-{group}"]
        if decides:
            has[f"changed-{group}"] = has[f"theme-{group}"]
    # A rating or a similarity has no side, and fields run together would be hard to read.
    best = own.top(1, side=None if words.quantity else "for")
    best = best or ([own.chunks[0]] if e.form else [])
    flags = {"mistake": is_mistake, "not converged": not e.converged, "part unread": e.unread}
    return entry | {
        "flags": [flag for flag, applies in flags.items() if applies],
        "quote": _quoted(names, best[0]) if best else one_line(text, LONGEST_QUOTE),
        "labels": _counted_under(e),
        "sure": words.verdict().prediction if words.quantity else _sureness(e),
    }


def _counted_under(e: Explanation) -> list[str]:
    labels = (e.predicted,) if e.predicted_labels is None else e.predicted_labels
    return list(map(one_line, labels)) or [_NO_LABEL]


def _sureness(e: Explanation) -> str:
    """Give the probability of each label that applies, or else of the one that comes nearest."""
    labels = e.predicted_labels or (e.predicted,)
    chances = [e.for_label(it).own_probability if it in e.labels else None for it in labels]
    if None in chances:
        return ""
    nearest = "" if e.predicted_labels else f"nearest {one_line(e.predicted)} "
    return nearest + ", ".join(percent(chance or 0) for chance in chances)
