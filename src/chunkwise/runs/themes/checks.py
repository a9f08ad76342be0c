"""Checking a run's themes with the model: each is cut from each document that has it."""

import json
from dataclasses import dataclass, field
from typing import Any

from chunkwise.errors import counted, listed
from chunkwise.explainers.text.decisions import Decider, TextDecision
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import Settings
from chunkwise.formats import dump, load
from chunkwise.models.base import Billed, TextModel
from chunkwise.notes import Note, has_code
from chunkwise.runs.jobs.follow_ups import FollowUp
from chunkwise.runs.jobs.job import Work
from chunkwise.runs.jobs.store import StoredEntry
from chunkwise.runs.reliance.edits import Editor, cut_text
from chunkwise.runs.reliance.record import Reliance
from chunkwise.runs.reliance.tally import Answered, tallied
from chunkwise.text.document import Document
from chunkwise.text.spans import Span

NOISY = Note(
    "not-deterministic",
    "The model does not repeat itself, so some of the decisions that change without a theme do so "
    "by chance.",
)


def plan_check(model: TextModel, e: Explanation, document: Document, cut: list[int]) -> Work:
    """Plan the call about a document without some of its chunks. ``e`` has the answer with them."""
    assert isinstance(e.settings, Settings)
    decider = Decider(model, e.settings, TextDecision.of(e).labels)
    left = Editor(document, e.settings).without([Span(it.start, it.end) for it in e.chunks], cut)
    read = decider.read(left)

    def run() -> str:
        [decision] = decider.decide([read], e.exclusive)
        return json.dumps(dump(decision) | {"tokens": decider.tokens})

    tokens = sum(map(model.billed_tokens, read)) if isinstance(model, Billed) else 0
    return Work(len(read), run, lambda: decider.calls, most_tokens=tokens)


def checked_cuts(e: Explanation, replies: dict[str, FollowUp]) -> dict[tuple[int, ...], bool]:
    """Say of each cut that was checked, given by its chunks, whether it changes the decision."""
    return {
        tuple(json.loads(question)): TextDecision.of(e).differs_from(_decision_in(reply.json))
        for question, reply in replies.items()
        if reply.json is not None
    }


def _decision_in(answer: str) -> TextDecision:
    return load(json.loads(answer), TextDecision)


@dataclass
class ThemeCheck:
    """One theme's questions, and those answers to them that its run holds."""

    questions: dict[int, list[int]] = field(default_factory=dict)  # chunks, by the text's number
    _replies: dict[int, FollowUp] = field(default_factory=dict)
    _answers: list[Answered] = field(default_factory=list)
    _failed: dict[str, str] = field(default_factory=dict)  # reasons, by id
    _is_noisy: bool = False

    def add(
        self,
        stored: StoredEntry,
        e: Explanation,
        chunks: list[int],
        truth: frozenset[str] | None,
        reply: FollowUp | None,
    ) -> bool:
        """Add a document that has the theme, and say whether its decision is known to change."""
        assert stored.number is not None
        self.questions[stored.number] = chunks
        if reply is None:
            return False
        self._replies[stored.number] = reply
        if reply.json is None:
            self._failed[stored.id] = str(reply.reason)
            return False
        self._is_noisy |= has_code(e.notes, "not-deterministic")
        with_it, without = TextDecision.of(e), _decision_in(reply.json)
        text = cut_text(e.text, (Span(e.chunks[at].start, e.chunks[at].end) for at in chunks))
        self._answers.append(Answered(stored.id, stored.number, text, with_it, without, truth))
        return with_it.differs_from(without)

    def reliance(self, label: str, **facts: Any) -> Reliance | None:
        """Return None unless every document has been asked about."""
        if len(self._replies) < len(self.questions):
            return None
        notes = [NOISY] if self._is_noisy else []
        if self._failed:
            text = (
                f"Without {facts['subject']}, the model failed on "
                f"{counted(len(self._failed), 'document')}, left out of its figures: "
                f"{listed(self._failed, 3)}. The first: {next(iter(self._failed.values()))} To try "
                "again, run with `retry_failed=True`."
            )
            notes.append(Note("check-failed", text))
        calls = sum(reply.calls for reply in self._replies.values())
        failed = tuple(self._failed)
        return tallied(self._answers, label, failed=failed, calls=calls, notes=(*notes,), **facts)
