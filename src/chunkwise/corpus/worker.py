"""What holds the model and explains documents, in this process or in one of Ray's."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chunkwise.corpus.store import Answer, Task
from chunkwise.errors import ChunkwiseError, describe
from chunkwise.explanation.progress import Meter
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.selfcheck import NOT_DETERMINISTIC, SUREST_LOG_ODDS
from chunkwise.explanation.settings import Settings
from chunkwise.explanation.text import check_method, explain_document
from chunkwise.models.base import TextModel
from chunkwise.models.load import load_model
from chunkwise.text.document import Document, ModelInput
from chunkwise.text.spans import encodable


@dataclass(frozen=True)
class Job:
    model: object
    load_options: dict[str, Any]
    settings: Settings
    label: str | int | None


class Batch(NamedTuple):
    tasks: list[Task]
    allowance: int | None  # the most calls that it may make


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job

    @cached_property
    def _model(self) -> TextModel:
        model = load_model(self._job.model, **self._job.load_options)
        check_method(model, self._job.settings)
        return model

    def identity(self) -> dict[str, object]:
        """Of a file or folder only the name counts, so that a run can move to another machine."""
        info = self._model.info
        is_path = isinstance(self._job.model, str | Path) and Path(info.name).exists()
        name = Path(info.name).resolve().name if is_path else info.name
        return {"model": name, "revision": info.revision, **dict(info.details)}

    def agrees_with(self, stored: Sequence[str]) -> bool:
        """Whether the model still gives the scores that some earlier explanations record."""
        with self._model.borrowed():
            return all(self._agrees(Explanation.from_json(each)) for each in stored)

    def most_calls(self, tasks: Sequence[Task]) -> list[int]:
        """For each that could be explained. The model is not called."""
        found = []
        for task in tasks:
            try:
                self._explain(task, 0)
            except _OverAllowance as refusal:
                found.append(refusal.most_calls)
        return found

    def explain(self, batch: Batch) -> list[Answer]:
        """Answers to the tasks in order, up to the first that might overdraw the allowance."""
        answers, left = [], batch.allowance
        for task in batch.tasks:
            try:
                answers.append(self._explain(task, left))
            except _OverAllowance:
                break
            left = None if left is None else left - answers[-1].calls
        return answers

    def _explain(self, task: Task, allowance: int | None) -> Answer:
        model, meter = self._model, _Allowed(allowance)
        settings = replace(self._job.settings, seed=seed_for(task.text, self._job.settings))
        try:
            document = Document.of(task.text)
            found, _ = explain_document(model, document, None, settings, self._job.label, meter)
            return Answer(task.number, meter.calls, found.to_json())
        except Exception as error:  # whatever one document provokes, the others go on
            reason = str(error) if isinstance(error, ChunkwiseError) else f"{describe(error)}."
            return Answer(task.number, meter.calls, reason=encodable(reason))

    def _agrees(self, e: Explanation) -> bool:
        if any(note.startswith(NOT_DETERMINISTIC) for note in e.notes):
            return True
        document, side = Document(e.text, e.parts), int(self._job.settings.fixed == "first")
        wholes = [
            self._model.read(document.with_part(side, span), lambda calls: None).whole()
            for span in e.windows or [e.parts[side]]
        ]
        if not set(e.labels) <= set(wholes[0].labels):
            return False
        scores = np.mean([whole.on(whole.resolve_scale(e.scale))[0] for whole in wholes], axis=0)
        now = scores[[wholes[0].labels.index(label) for label in e.labels]]
        then = np.array([outcome.score for outcome in e.outcomes])
        if e.scale == "log-odds":
            now, then = np.clip([now, then], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
        return bool(np.allclose(now, then, rtol=self._model.precision, atol=self._model.precision))


def seed_for(text: ModelInput, settings: Settings) -> int:
    """From the content and the settings alone, so that order and sharding change nothing."""
    # Named one by one, so that a setting added in a later release leaves these seeds alone.
    chosen = [settings.seed, settings.by, settings.method, settings.estimator, settings.removal]
    return int.from_bytes(blake2b(json.dumps([text, chosen]).encode(), digest_size=4).digest())


class _OverAllowance(BaseException):
    """Not an Exception, since it is no failure of the document's."""

    def __init__(self, most_calls: int) -> None:
        self.most_calls = most_calls


class _Allowed(Meter):
    def __init__(self, allowance: int | None) -> None:
        super().__init__(show=False)
        self._allowance = allowance

    def expect(self, job: str, most_calls: int) -> None:
        if self._allowance is not None and most_calls > self._allowance:
            raise _OverAllowance(most_calls)
