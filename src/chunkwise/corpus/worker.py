"""What holds the model and answers for documents, in this process or in one of Ray's."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from chunkwise.corpus.store import Answer, Task
from chunkwise.errors import ChunkwiseError, describe
from chunkwise.explanation.progress import Meter
from chunkwise.explanation.settings import Settings
from chunkwise.models.base import TextModel
from chunkwise.text.document import ModelInput
from chunkwise.text.spans import encodable


@dataclass(frozen=True)
class Job(ABC):
    """What is to be done to every document. It travels to workers, so it holds no loaded model
    unless the user gave one."""

    verb: ClassVar[str]  # the command that does it
    model: object
    load_options: dict[str, Any]

    @abstractmethod
    def recorded(self) -> dict[str, Any]:
        """The settings that must not change when the run is resumed, as JSON reads them back."""

    @abstractmethod
    def worker(self) -> "Worker": ...


class Batch(NamedTuple):
    tasks: list[Task]
    allowance: int | None  # the most calls that it may make


class Worker(ABC):
    @abstractmethod
    def identity(self) -> dict[str, object]:
        """Of the model, which this loads."""

    @abstractmethod
    def agrees_with(self, stored: Sequence[str]) -> bool:
        """Whether the model still gives the scores that some earlier answers record."""

    @abstractmethod
    def _result(self, text: ModelInput, meter: Meter) -> str:
        """As JSON. The meter is told the most calls before any is made."""

    def most_calls(self, tasks: Sequence[Task]) -> list[int]:
        """For each that could be answered. The model is not called."""
        found = []
        for task in tasks:
            try:
                self._answer(task, 0)
            except _OverAllowance as refusal:
                found.append(refusal.most_calls)
        return found

    def answer(self, batch: Batch) -> list[Answer]:
        """Answers to the tasks in order, up to the first that might overdraw the allowance."""
        answers, left = [], batch.allowance
        for task in batch.tasks:
            try:
                answers.append(self._answer(task, left))
            except _OverAllowance:
                break
            left = None if left is None else left - answers[-1].calls
        return answers

    def _answer(self, task: Task, allowance: int | None) -> Answer:
        meter = _Allowed(allowance)
        try:
            result = self._result(task.text, meter)
            return Answer(task.number, meter.calls, result)
        except Exception as error:  # whatever one document provokes, the others go on
            reason = str(error) if isinstance(error, ChunkwiseError) else f"{describe(error)}."
            return Answer(task.number, meter.calls, reason=encodable(reason))


def identity_of(model: TextModel, given: object) -> dict[str, object]:
    """Of a file or folder only the name counts, so that a run can move to another machine."""
    info = model.info
    is_path = isinstance(given, str | Path) and Path(info.name).exists()
    name = Path(info.name).resolve().name if is_path else info.name
    return {"model": name, "revision": info.revision, "window": None, **dict(info.details)}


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
