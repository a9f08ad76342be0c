"""A job, which answers its tasks in this process or in one of Ray's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from chunkwise.errors import ChunkwiseError, Restart, Stopped, counted, describe
from chunkwise.runs.jobs.store import Task, TaskResult
from chunkwise.scheduler import side_by_side
from chunkwise.text.spans import encodable


class Work(NamedTuple):
    """This is one payload's work, planned and not yet begun."""

    most_calls: int
    result: Callable[[], str]  # does it, and gives JSON
    calls_made: Callable[[], int]
    calls_to_agree: int = 1  # that ``agrees_with`` will make for its result
    most_tokens: int = 0  # roughly, where calls are paid for by the token


class Batch(NamedTuple):
    tasks: list[Task]
    allowance: int | None  # the most calls that it may make


class Job(ABC):
    """A job says what is to be done to every payload.

    Each of Ray's workers gets a copy, so it loads its model only when first asked.
    """

    verb: ClassVar[str]  # the command that does it
    noun: ClassVar[str]  # what messages call an entry
    to_start_again: ClassVar[str] = "choose another folder"  # when a run cannot be resumed
    results_asked_on_resuming: ClassVar[int] = 0  # besides the first, from all through the run
    tasks_for_estimate: ClassVar[int] = 100  # held in memory together

    @abstractmethod
    def recorded(self) -> dict[str, Any]:
        """Return the settings that must not change on resuming, as JSON reads them back."""

    def to_do(self, tasks: int) -> str:
        return f"{counted(tasks, self.noun)} to {self.verb}"

    def cautions(self) -> Sequence[str]:
        """Return what the job's notes must say of the model."""
        return ()

    def wants_gpu(self) -> bool:
        return False

    def lanes(self) -> int:
        """So many tasks are best worked on at once, in turns, on one worker."""
        return 1

    def held(self) -> AbstractContextManager[object]:
        """Keep the model ready inside the block, if making it so for each task would be slow."""
        return nullcontext()

    @abstractmethod
    def identity(self) -> dict[str, object]:
        """Load the model, and return what it is known by."""

    @abstractmethod
    def agrees_with(self, stored: Sequence[str]) -> bool:
        """Say whether the model still gives the scores that some earlier results record."""

    @abstractmethod
    def plan(self, payload: Any) -> Work:
        """Prepare a payload's work without calling the model."""

    def most_calls(self, tasks: Sequence[Task]) -> list[int]:
        """Return the cost of each task that can be planned."""
        found = []
        for task in tasks:
            with suppress(Exception):  # it is recorded as a failure when its turn comes
                found.append(self.plan(task.payload).most_calls)
        return found

    def most_tokens(self, tasks: Sequence[Task]) -> list[int]:
        """Return the same in tokens, if calls are paid for by the token."""
        found = []
        for task in tasks:
            with suppress(Exception):
                if not (tokens := self.plan(task.payload).most_tokens):
                    break
                found.append(tokens)
        return found

    def calls_to_agree(self, tasks: Sequence[Task]) -> int:
        """Return what it costs to check the model against these tasks' results."""
        calls = len(tasks)
        for task in tasks:
            with suppress(Exception):  # it will fail, and another's result will take its place
                calls += self.plan(task.payload).calls_to_agree - 1
        return calls

    def answer(self, batch: Batch) -> list[TaskResult]:
        """Answer the tasks in order, up to the first that might overdraw the allowance."""
        tasks = batch.tasks
        if batch.allowance is not None or len(tasks) == 1 or (width := self.lanes()) == 1:
            return self._in_order(batch)

        def of_task(at: int) -> Iterator[TaskResult]:
            yield from self._in_order(Batch([tasks[at]], None))

        with self.held():
            found = dict(side_by_side(of_task, len(tasks), width, of_one_text=False))
        return [found[at] for at in takewhile(found.__contains__, range(len(tasks)))]

    def _in_order(self, batch: Batch) -> list[TaskResult]:
        answers, left = [], batch.allowance
        for task in batch.tasks:
            work = result = reason = None
            try:
                work = self.plan(task.payload)
                if left is not None and work.most_calls > left:
                    break
                result = work.result()
            except Restart:  # what one task found holds for them all, so the job's owner decides
                raise
            except Stopped:  # at the model's own cap, so the task waits
                break
            except Exception as error:  # whatever one payload provokes, the others go on
                is_ours = isinstance(error, ChunkwiseError)
                reason = encodable(str(error) if is_ours else f"{describe(error)}.")
            answers.append(
                TaskResult(task.number, work.calls_made() if work else 0, result, reason)
            )
            left = None if left is None else left - answers[-1].calls
        return answers
