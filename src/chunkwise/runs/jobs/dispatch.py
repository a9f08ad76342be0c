"""Handing waiting tasks to workers, committing each answer, and rechecking the model."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from time import monotonic

from chunkwise.errors import ChunkwiseError, ModelError, Stopped, counted
from chunkwise.runs.jobs.job import Batch
from chunkwise.runs.jobs.local import Local
from chunkwise.runs.jobs.ray import OnRay
from chunkwise.runs.jobs.store import Store, Task, TaskResult

Executor = Local | OnRay
RESULTS_ASKED_AGAIN = 3
_FAILURES_IN_A_ROW = 10
_ANSWERS_BETWEEN_CHECKS, _SECONDS_BETWEEN_CHECKS = 100, 60.0


class Dispatcher:
    def __init__(self, store: Store, executor: Executor, noun: str, max_calls: int | None) -> None:
        self._store, self._executor, self._noun = store, executor, noun
        self._fresh = store.waiting()
        self._put_back: deque[Task] = deque()
        self._in_flight = 0
        self._failures = 0
        # The model is held to the earliest results, which later ones must never displace.
        self._earliest = store.first_results(RESULTS_ASKED_AGAIN)
        self._answered = self._unchecked = 0
        self._checked_at, self._calls_a_check = monotonic(), 0
        if max_calls:
            first = store.first_tasks(RESULTS_ASKED_AGAIN)
            self._calls_a_check = executor.ask("calls_to_agree", first)
        # Calls neither made nor set aside, for a batch in flight or for the last check.
        self._unreserved = max_calls and max(max_calls - self._calls_a_check, 0)
        self._near_the_cap = self._at_the_cap = False

    def run(self) -> Iterator[list[Task]]:
        """Yield tasks once they are stored, until none waits or the next might pass the cap."""
        while self._hand_out() or self._in_flight:
            for batch, answers in self._executor.wait():
                self._store.save(answers)
                self._settle(batch, answers)
                yield batch.tasks[: len(answers)]
                self._watch(answers)
        if self._unchecked and self._earliest and (obstacle := self._check()):
            # The model's cap on tokens has stopped the job, and resuming begins with a check.
            if isinstance(obstacle, Stopped) and self._at_the_cap:
                return
            raise ModelError(
                f"Could not check at the end that the model is still the same: {obstacle} Put "
                "that right, and the same command will resume."
            )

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

    def _settle(self, batch: Batch, answers: list[TaskResult]) -> None:
        self._in_flight -= 1
        self._spend(sum(answer.calls for answer in answers) - (batch.allowance or 0))
        if unanswered := batch.tasks[len(answers) :]:
            self._put_back = deque(sorted([*self._put_back, *unanswered]))
            self._at_the_cap = batch.allowance == self._unreserved and not answers
            self._near_the_cap = True

    def _spend(self, calls: int) -> None:
        if self._unreserved is not None:
            self._unreserved -= calls

    def _watch(self, answers: list[TaskResult]) -> None:
        """Check the model now and then, and after many failures, to tell who is at fault."""
        for answer in answers:
            self._failures = self._failures + 1 if answer.reason else 0
            if answer.json and len(self._earliest) < RESULTS_ASKED_AGAIN:
                self._earliest.append(answer.json)
        self._answered += len(answers)
        self._unchecked += len(answers)
        is_failing = bool(answers) and self._failures >= _FAILURES_IN_A_ROW
        # Checks thin out as a job grows, since the handing out of work stands still for each.
        is_due = (
            self._unchecked >= max(_ANSWERS_BETWEEN_CHECKS, self._answered // 10)
            or monotonic() - self._checked_at >= _SECONDS_BETWEEN_CHECKS
        )
        if self._earliest and answers and (is_failing or is_due):
            if self._unreserved is not None and self._unreserved < self._calls_a_check:
                return  # the last check is near, and paid for
            self._spend(self._calls_a_check)
            if self._check() is None:
                self._failures = 0
                return
        if is_failing:
            raise ModelError(
                f"Stopped, since {self._failures} {self._noun}s in a row failed. The last: "
                f"{answers[-1].reason} Put that right, and resume with --retry-failed."
            )

    def _check(self) -> ChunkwiseError | None:
        """Stop the job if the model has changed. Return the error, if it could not be asked."""
        try:
            agrees = self._executor.ask("agrees_with", self._earliest)
        except ChunkwiseError as error:
            return error
        if not agrees:
            forgotten = counted(self._store.forget_unchecked(), self._noun)
            raise ModelError(
                f"The model changed during the run: it now gives the first {self._noun}s other "
                f"scores or labels. The work on {forgotten} since the last good check is "
                "discarded. Restore the model and resume, or choose another folder."
            )
        self._store.keep_unchecked()
        self._unchecked, self._checked_at = 0, monotonic()
        return None
