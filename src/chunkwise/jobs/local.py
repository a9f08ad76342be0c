"""Running a job in this process. ``ray.OnRay`` is the other executor, with the same methods."""

from typing import Any

from chunkwise.jobs.job import Batch, Job
from chunkwise.jobs.store import Answer


class Local:
    batch_size = 1  # so that an interruption costs no more than one task

    def __init__(self, job: Job) -> None:
        self._job, self._batches = job, list[Batch]()

    @property
    def idle(self) -> int:
        """So many workers could take a batch now."""
        return 1 - len(self._batches)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call one of the job's methods on some worker, and wait for it."""
        return getattr(self._job, method)(*arguments)

    def submit(self, batch: Batch) -> None:
        self._batches.append(batch)

    def wait(self) -> list[tuple[Batch, list[Answer]]]:
        """Wait until a batch is finished or a worker is free."""
        return [(batch := self._batches.pop(), self._job.answer(batch))]
