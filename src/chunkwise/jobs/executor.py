"""Where workers run. The run itself only hands out batches and takes in answers."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from chunkwise.jobs.store import Answer
from chunkwise.jobs.worker import Batch, Job

Found = TypeVar("Found")


class Executor(Protocol):
    @property
    def idle(self) -> int:
        """So many workers could take a batch now."""

    @property
    def batch_size(self) -> int: ...

    def ask(self, method: Callable[..., Found], *arguments: Any) -> Found:
        """Call one of Worker's methods on some worker, and wait for it."""

    def submit(self, batch: Batch) -> None: ...

    def wait(self) -> list[tuple[Batch, list[Answer]]]:
        """Wait until a batch is finished or a worker is free."""


class Local:
    """This takes one task at a time, so that an interruption costs no more than that."""

    batch_size = 1

    def __init__(self, job: Job) -> None:
        self._worker = job.worker()
        self._batches: list[Batch] = []

    @property
    def idle(self) -> int:
        return 1 - len(self._batches)

    def ask(self, method: Callable[..., Found], *arguments: Any) -> Found:
        found: Found = getattr(self._worker, method.__name__)(*arguments)
        return found

    def submit(self, batch: Batch) -> None:
        self._batches.append(batch)

    def wait(self) -> list[tuple[Batch, list[Answer]]]:
        batch = self._batches.pop()
        return [(batch, self._worker.answer(batch))]
