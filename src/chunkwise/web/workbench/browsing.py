"""Finding documents in a run, which is read afresh each time since it may still be growing."""

import json
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError, brief
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.models.base import ModelInfo
from chunkwise.models.outputs import ANSWER_SCALES
from chunkwise.notes import Note
from chunkwise.options import declared
from chunkwise.runs.corpus.documents import text_and_notes
from chunkwise.runs.corpus.payloads import answer_in
from chunkwise.runs.corpus.truths import Truths
from chunkwise.runs.jobs.store import STATUSES, StoredEntry, reading
from chunkwise.runs.rechecks import PROBES_KEY, StoredProbes
from chunkwise.runs.results import Result
from chunkwise.text.document import ModelInput
from chunkwise.views.reports.run_overview import searchable

_PAGE_SIZE = 20


@dataclass(frozen=True)
class SearchResults:
    documents: list[tuple[int, Result]]  # each with its place in the run
    next: int | None  # the place to go on from, if there are more


@dataclass(frozen=True)
class StoredExplanation:
    """A run's explanation of a document, with what the run recognises its model by."""

    explanation: Explanation
    model: dict[str, Any]
    probes: StoredProbes

    def options_for(self, model: ModelInfo) -> dict[str, Any] | None:
        """Return the options that would make this explanation again, if a server could.

        It cannot with another model, or if the run's owner brought a splitter.
        """
        stored, settings = self.explanation, self.explanation.settings
        if not isinstance(settings, Settings) or stored.model != model or settings.by == OWN_SPANS:
            return None
        label = None if stored.label == stored.predicted else stored.label
        options = {name: getattr(settings, name) for name in declared(Settings)}
        # An answer's scale is only recorded, and cannot be asked for.
        return options | ({"scale": None} if settings.scale in ANSWER_SCALES else {"label": label})


@dataclass(frozen=True)
class RunDocument:
    id: str
    place: int | None  # in the run, if an earlier document has the same id
    text: ModelInput
    notes: tuple[Note, ...]  # on reading it
    answer: str | None
    stored: StoredExplanation | None


def search(folder: Path, words: str, start: int) -> SearchResults:
    """Find the documents whose id or text holds every word, in any order and case."""
    wanted = _folded(words).split()

    def matches(stored: StoredEntry) -> bool:
        text = text_and_notes(stored.payload)[0] if stored.payload else ""
        searched = _folded(f"{stored.id}\n{searchable(text)}\n{answer_in(stored.payload) or ''}")
        return all(word in searched for word in wanted)

    with reading(folder) as store:
        later = islice(enumerate(store.entries(STATUSES)), start, None)
        matching = ((place, stored) for place, stored in later if matches(stored))
        found = list(islice(matching, _PAGE_SIZE + 1))
        truths = Truths(store)

    def with_named_truth(result: Result) -> Result:
        label = truths.of(result.truth, result.explanation) if result.explanation else None
        return replace(result, truth=label or result.truth)

    shown = [(place, with_named_truth(Result.of(stored))) for place, stored in found[:_PAGE_SIZE]]
    return SearchResults(shown, found[_PAGE_SIZE][0] if len(found) > _PAGE_SIZE else None)


def document_at(folder: Path, id: str | None, place: int | None) -> RunDocument:
    """Find a document by its id. Its place in the run decides only among those with that id."""
    with reading(folder) as store:
        model, first_places, chosen = store.fact("model") or {}, dict[str, int](), None
        for at, each in enumerate(store.entries(STATUSES)):
            first_places.setdefault(each.id, at)
            is_at_its_place = at == place and id in (None, each.id)
            if is_at_its_place or (each.id == id and chosen is None):
                chosen = at, each
            if chosen and at >= (place or 0):
                break
    if chosen is None:
        wanted = "there" if id is None else f"with the id {brief(id)}"
        raise InputError(f"The run has no document {wanted}; search for it.")
    at, stored = chosen
    if stored.payload is None:
        raise InputError(f"The run has no text for {brief(stored.id)}; search for another.")
    explained, result = None, Result.of(stored)
    if stored.json is not None and result.explanation:
        probes = json.loads(stored.json).get(PROBES_KEY, [])
        explained = StoredExplanation(result.explanation, model, probes)
    text, notes = text_and_notes(stored.payload)
    repeated_at = None if first_places[stored.id] == at else at
    return RunDocument(stored.id, repeated_at, text, notes, result.answer, explained)


def _folded(text: str) -> str:
    return text.casefold().replace("’", "'")
