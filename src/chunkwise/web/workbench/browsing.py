"""Finding documents in a run, which is read afresh each time since it may still be growing."""

import json
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from chunkwise.errors import InputError
from chunkwise.explanation.record import Explanation
from chunkwise.runs.corpus.documents import text_and_notes
from chunkwise.runs.corpus.truths import Truths
from chunkwise.runs.jobs.store import STATUSES, Stored, reading
from chunkwise.runs.rechecks import WITNESSES, Witnesses
from chunkwise.runs.results import Result
from chunkwise.text.document import ModelInput

AT_ONCE = 20


@dataclass(frozen=True)
class Found:
    documents: list[tuple[int, Result]]  # each with its place in the run
    next: int | None  # the place to go on from, if there are more


@dataclass(frozen=True)
class Explained:
    """A run's explanation of a document, with what the run knows its model by."""

    explanation: Explanation
    model: dict[str, Any]
    witnesses: Witnesses


def search(folder: Path, words: str, start: int) -> Found:
    """Find the documents whose id or text holds every word, in any order and case."""
    wanted = _folded(words).split()

    def matches(stored: Stored) -> bool:
        given = text_and_notes(stored.payload)[0] if stored.payload else ""
        held = _folded("\n".join([stored.id, *([given] if isinstance(given, str) else given)]))
        return all(word in held for word in wanted)

    with reading(folder) as store:
        later = islice(enumerate(store.entries(STATUSES)), start, None)
        found = list(islice(((at, it) for at, it in later if matches(it)), AT_ONCE + 1))
        truths = Truths(store)

    def named(result: Result) -> Result:
        label = truths.of(result.truth, result.explanation) if result.explanation else None
        return replace(result, truth=label or result.truth)

    shown = [(at, named(Result.of(stored))) for at, stored in found[:AT_ONCE]]
    return Found(shown, found[AT_ONCE][0] if len(found) > AT_ONCE else None)


def document_at(folder: Path, place: int) -> tuple[Explained | None, ModelInput, tuple[str, ...]]:
    """Return a document's explanation if it has one, its text, and the notes on reading it."""
    with reading(folder) as store:
        stored = next(islice(store.entries(STATUSES), place, None), None)
        model = store.fact("model") or {}
    if stored is None or stored.payload is None:
        raise InputError("The run has no text there; search it again.")
    explained = None
    if stored.json is not None:
        witnesses = json.loads(stored.json).get(WITNESSES, [])
        explained = Explained(Explanation.from_json(stored.json), model, witnesses)
    return explained, *text_and_notes(stored.payload)


def _folded(text: str) -> str:
    return text.casefold().replace("’", "'")
