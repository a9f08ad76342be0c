"""Handing waiting tasks to workers, storing each result, and rechecking the model on the way."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from time import monotonic
from typing import Protocol, TypeVar

from chunkwise.errors import ChunkwiseError, ModelError, Stopped, counted
from chunkwise.runs.jobs.job import Batch, Job, cost_of_recheck, work_on
from chunkwise.runs.jobs.tasks import Task, TaskQueue, TaskResult
from chunkwise.scheduler import Scheduler

_Value = TypeVar("_Value")
FinishedBatch = tuple[Batch, list[TaskResult]]

RESULTS_RECHECKED = 3  # a run's first results, against which every recheck is made
_FAILURES_IN_A_ROW = 10
_RESULTS_BETWEEN_CHECKS, _SECONDS_BETWEEN_CHECKS = 100, 60.0


class Executor(Protocol):
    """The workers of a job, each with its own copy of it: in this process, or on Ray."""

    batch_size: int

    @property
    def idle(self) -> int:
        """The number of workers that could take a batch now."""

    def call(self, function: Callable[[Job], _Value]) -> _Value:
        """Apply a function to the job on any worker, and wait. The function may be pickled."""

    def submit(self, batch: Batch) -> None:
        """Give a batch to an idle worker."""

    def wait(self) -> list[FinishedBatch]:
        """Wait until a batch is finished or a worker is free."""


class LocalExecutor:
    """An executor in this process. Its workers are lanes, if the job asks for more than one."""

    batch_size = 1  # so that an interruption costs no more than one task for each worker

    def __init__(self, job: Job) -> None:
        self._job = job
        self._batches: list[Batch] = []
        self.lanes = Scheduler[FinishedBatch]()

    @cached_property
    def _workers(self) -> int:
        return self._job.lanes()

    @property
    def idle(self) -> int:
        return self._workers - len(self._batches) - len(self.lanes)

    def call(self, function: Callable[[Job], _Value]) -> _Value:
        return function(self._job)

    def submit(self, batch: Batch) -> None:
        if self._workers == 1:
            self._batches.append(batch)
        else:
            self.lanes.add(partial(self._finish, batch))

    def wait(self) -> list[FinishedBatch]:
        if self._batches:
            return [self._finish(self._batches.pop())]
        while not (finished := self.lanes.turn()):
            pass
        return finished

    def _finish(self, batch: Batch) -> FinishedBatch:
        return batch, work_on(self._job, batch)


@contextmanager
def local_executor(job: Job) -> Iterator[Executor]:
    """On leaving, work in flight is abandoned, and only then is the model given back."""
    executor = LocalExecutor(job)
    with job.held(), executor.lanes:
        yield executor


def model_agrees(executor: Executor, results: list[str]) -> bool:
    return executor.call(lambda job: job.agrees_with(results))


class Dispatcher:
    """The loop that keeps the workers busy, within a cap on calls."""

    def __init__(
        self, queue: TaskQueue, executor: Executor, noun: str, max_calls: int | None
    ) -> None:
        self._queue, self._executor, self._noun = queue, executor, noun
        self._waiting = queue.waiting()
        self._put_back: deque[Task] = deque()  # handed out, but too costly for their allowance
        self._in_flight = 0  # batches
        self._failures_in_a_row = 0
        # The model is held to the earliest results, which later ones must never displace.
        self._earliest = queue.first_results(RESULTS_RECHECKED)
        self._finished = self._unchecked = 0
        self._checked_at = monotonic()
        self._calls_per_check = 0
        # Calls that are neither made nor reserved, for a batch in flight or for the last check.
        self._unreserved = max_calls
        if max_calls:
            first = queue.first_tasks(RESULTS_RECHECKED)
            self._calls_per_check = executor.call(partial(cost_of_recheck, tasks=first))
            self._unreserved = max(max_calls - self._calls_per_check, 0)
        self._is_near_cap = self._is_at_cap = False

    @property
    def calls_left(self) -> int | None:
        """What the cap leaves for other work, once this has ended."""
        return None if self._unreserved is None else max(self._unreserved, 0)

    def run(self) -> Iterator[list[Task]]:
        """Yield tasks once they are stored, until none waits or the next might pass the cap."""
        while self._hand_out() or self._in_flight:
            for batch, results in self._executor.wait():
                self._queue.save(results)
                self._account_for(batch, results)
                yield batch.tasks[: len(results)]
                self._check_if_due(results)
        if self._unchecked and self._earliest and (obstacle := self._check()):
            # The model's cap on tokens has stopped the job, and resuming begins with a check.
            if isinstance(obstacle, Stopped) and not self._queue.holds_results:
                self._queue.keep_unchecked()  # or each resume would pay for the same follow-ups
                return
            if isinstance(obstacle, Stopped) and self._is_at_cap:
                return
            raise ModelError(
                f"Could not check at the end that the model is still the same: {obstacle} Put "
                "that right, and the same command will resume."
            )

    def _hand_out(self) -> bool:
        """Give every idle worker a batch, and return whether more may be handed out later."""
        executor = self._executor
        while not self._is_at_cap:
            # Near the cap, one task at a time gets all the calls that are left.
            if not executor.idle or (self._is_near_cap and self._in_flight):
                return True
            size = 1 if self._is_near_cap else executor.batch_size
            tasks = [self._put_back.popleft() for _ in range(min(size, len(self._put_back)))]
            tasks += islice(self._waiting, size - len(tasks))
            if not tasks:
                break
            allowance = self._unreserved
            if allowance is not None and not self._is_near_cap:
                allowance //= 2 * (executor.idle + self._in_flight)
            self._spend(allowance or 0)
            executor.submit(Batch(tasks, allowance))
            self._in_flight += 1
        return False

    def _account_for(self, batch: Batch, results: list[TaskResult]) -> None:
        """Give back the calls that a batch did not use, and the tasks that it did not do."""
        self._in_flight -= 1
        self._spend(sum(result.calls for result in results) - (batch.allowance or 0))
        if not_done := batch.tasks[len(results) :]:
            self._put_back = deque(sorted([*self._put_back, *not_done]))
            self._is_at_cap = batch.allowance == self._unreserved and not results
            self._is_near_cap = True

    def _spend(self, calls: int) -> None:
        if self._unreserved is not None:
            self._unreserved -= calls

    def _check_if_due(self, results: list[TaskResult]) -> None:
        """Check the model now and then, and after many failures, to tell who is at fault."""
        if not results:
            return
        for result in results:
            self._failures_in_a_row = self._failures_in_a_row + 1 if result.reason else 0
            is_standard = self._queue.holds_results and len(self._earliest) < RESULTS_RECHECKED
            if result.json and is_standard:
                self._earliest.append(result.json)
        self._finished += len(results)
        self._unchecked += len(results)
        is_failing = self._failures_in_a_row >= _FAILURES_IN_A_ROW
        # Checks thin out as a job grows, since no work is handed out during one.
        is_due = (
            self._unchecked >= max(_RESULTS_BETWEEN_CHECKS, self._finished // 10)
            or monotonic() - self._checked_at >= _SECONDS_BETWEEN_CHECKS
        )
        if self._earliest and (is_failing or is_due):
            if self._unreserved is not None and self._unreserved < self._calls_per_check:
                return  # the last check is near, and its calls are reserved
            self._spend(self._calls_per_check)
            if self._check() is None:
                self._failures_in_a_row = 0
                return
        if is_failing:
            raise ModelError(
                f"Stopped, since {self._failures_in_a_row} {self._noun}s in a row failed. The "
                f"last: {results[-1].reason} Put that right, and resume with `retry_failed=True`."
            )

    def _check(self) -> ChunkwiseError | None:
        """Stop the job if the model has changed. Return the error, if it could not be asked."""
        try:
            agrees = model_agrees(self._executor, self._earliest)
        except ChunkwiseError as error:
            return error
        if not agrees:
            forgotten = counted(self._queue.forget_unchecked(), self._noun)
            raise ModelError(
                f"The model changed during the run: it now gives the first {self._noun}s other "
                f"scores or labels. The work on {forgotten} since the last good check is "
                "discarded. Restore the model and resume, or choose another folder."
            )
        self._queue.keep_unchecked()
        self._unchecked, self._checked_at = 0, monotonic()
        return None
