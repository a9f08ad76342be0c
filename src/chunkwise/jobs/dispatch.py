"""Handing waiting tasks to workers, and committing each answer as it comes."""

from collections import deque
from collections.abc import Iterator
from itertools import islice

from chunkwise.errors import ChunkwiseError, ModelError
from chunkwise.jobs.job import Batch
from chunkwise.jobs.local import Local
from chunkwise.jobs.ray import OnRay
from chunkwise.jobs.store import Answer, Store, Task

Executor = Local | OnRay
_FAILURES_IN_A_ROW = 10


class Dispatcher:
    def __init__(self, store: Store, executor: Executor, noun: str, max_calls: int | None) -> None:
        self._store, self._executor, self._noun = store, executor, noun
        self._fresh = store.waiting()
        self._put_back: deque[Task] = deque()
        self._in_flight = 0
        self._failures = 0
        # Calls neither made nor set aside for a batch in flight.
        self._unreserved = max_calls
        self._near_the_cap = self._at_the_cap = False

    def run(self) -> Iterator[list[Task]]:
        """Yield tasks once they are stored, until none waits or the next might pass the cap."""
        while self._hand_out() or self._in_flight:
            for batch, answers in self._executor.wait():
                self._store.save(answers)
                self._settle(batch, answers)
                yield batch.tasks[: len(answers)]
                self._watch(answers)

    def _hand_out(self) -> bool:
        """Give every idle worker a batch, and return whether more may be handed out later."""
        executor = self._executor
        while not self._at_the_cap:
            # Near the cap one task at a time gets all that is left.
            if not executor.idle or (self._near_the_cap and self._in_flight):
                return True
            size = 1 if self._near_the_cap else executor.batch_size
            tasks = [self._put_back.popleft() for _ in range(min(size, len(self._put_back)))]
            tasks += islice(self._fresh, size - len(tasks))
            if not tasks:
                break
            allowance = self._unreserved
            if allowance is not None and not self._near_the_cap:
                allowance //= 2 * (executor.idle + self._in_flight)
            self._spend(allowance or 0)
            executor.submit(Batch(tasks, allowance))
            self._in_flight += 1
        return False

    def _settle(self, batch: Batch, answers: list[Answer]) -> None:
        self._in_flight -= 1
        self._spend(sum(answer.calls for answer in answers) - (batch.allowance or 0))
        if unanswered := batch.tasks[len(answers) :]:
            self._put_back = deque(sorted([*self._put_back, *unanswered]))
            self._at_the_cap = batch.allowance == self._unreserved and not answers
            self._near_the_cap = True

    def _spend(self, calls: int) -> None:
        if self._unreserved is not None:
            self._unreserved -= calls

    def _watch(self, answers: list[Answer]) -> None:
        """After many failures in a row, a task that once worked tells who is at fault."""
        for answer in answers:
            self._failures = self._failures + 1 if answer.reason else 0
        if self._failures < _FAILURES_IN_A_ROW:
            return
        try:
            worked = self._store.first_results(1)
            still_works = self._executor.ask("agrees_with", worked)
            if worked and still_works:
                self._failures = 0
                return
        except ChunkwiseError:
            pass
        raise ModelError(
            f"Stopped, since {self._failures} {self._noun}s in a row failed. The last: "
            f"{answers[-1].reason} Put that right, and resume with --retry-failed."
        )
