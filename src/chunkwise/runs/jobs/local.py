"""Running a job in this process. ``ray.OnRay`` is the other executor, with the same methods."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from chunkwise.runs.jobs.job import Batch, Job
from chunkwise.runs.jobs.store import TaskResult
from chunkwise.scheduler import Lanes

Answered = tuple[Batch, list[TaskResult]]


class Local:
    """Its workers are lanes, if the job asks for more than one."""

    batch_size = 1  # so that an interruption costs no more than one task a worker

    def __init__(self, job: Job) -> None:
        self._job, self._batches, self.lanes = job, list[Batch](), Lanes[Answered]()

    @cached_property
    def _workers(self) -> int:
        return self._job.lanes()

    @property
    def idle(self) -> int:
        """So many workers could take a batch now."""
        return self._workers - len(self._batches) - len(self.lanes)

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call one of the job's methods on some worker, and wait for it."""
        return getattr(self._job, method)(*arguments)

    def submit(self, batch: Batch) -> None:
        if self._workers == 1:
            self._batches.append(batch)
        else:
            self.lanes.add(partial(self._answer, batch))

    def wait(self) -> list[Answered]:
        """Wait until a batch is finished or a worker is free."""
        if self._batches:
            return [self._answer(self._batches.pop())]
        while not (finished := self.lanes.turn()):
            pass
        return finished

    def _answer(self, batch: Batch) -> Answered:
        return batch, self._job.answer(batch)


@contextmanager
def locally(job: Job) -> Iterator[Local]:
    """On leaving, work in flight is abandoned, and only then is the model given back."""
    local = Local(job)
    with job.held(), local.lanes:
        yield local
