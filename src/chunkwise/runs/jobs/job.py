"""The protocol of a job, and what a worker does with one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import takewhile
from typing import Any, ClassVar, NamedTuple

from chunkwise.errors import (
    ChunkwiseError,
    DeviceError,
    Restart,
    Stopped,
    blaming_the_device,
    counted,
    describe,
)
from chunkwise.runs.jobs.store import Store
from chunkwise.runs.jobs.tasks import Task, TaskResult
from chunkwise.scheduler import interleaved
from chunkwise.text.spans import encodable


class Work(NamedTuple):
    """The work on one payload, planned and not yet begun."""

    most_calls: int
    run: Callable[[], str]  # does the work, and returns its result as JSON
    calls_made: Callable[[], int]  # also after ``run`` has raised
    calls_to_recheck: int = 1  # that ``Job.agrees_with`` will make for its result
    most_tokens: int = 0  # roughly, where calls are paid for by the token
    calls_to_follow_up: int = 0  # at most, for the follow-ups on its result


class Batch(NamedTuple):
    """The tasks that one worker is given at once."""

    tasks: list[Task]
    allowance: int | None  # the most calls that they may make together


class Job(ABC):
    """What is to be done to every payload. A subclass needs only the four abstract methods.

    Each of Ray's workers gets a copy of the job, so a job loads its model on first use.
    """

    verb: ClassVar[str]  # the job's name in the store and in messages
    noun: ClassVar[str]  # what messages call an entry
    to_start_again: ClassVar[str] = "choose another folder"  # if a run cannot be resumed
    # How many results from all through the run are rechecked on resuming, besides the first few.
    rechecks_on_resuming: ClassVar[int] = 0
    following_up: ClassVar[str] = "to follow them up"  # what its follow-ups are for
    tasks_for_estimate: ClassVar[int] = 100  # held in memory together

    @abstractmethod
    def recorded_settings(self) -> dict[str, Any]:
        """Return the settings that must not change on resuming. This loads no model."""

    @abstractmethod
    def fingerprint(self) -> dict[str, object]:
        """Load the model, and return the names and digests by which it is known."""

    @abstractmethod
    def plan(self, payload: Any) -> Work:
        """Prepare a payload's work without calling the model."""

    @abstractmethod
    def agrees_with(self, results: Sequence[str]) -> bool:
        """Ask the model again, and say whether it gives the answers that these results record."""

    def check(self, examples: Sequence[Any]) -> None:  # noqa: B027
        """Refuse a model that could take none of the input, given some examples of it."""

    def to_do(self, tasks: int) -> str:
        """Describe the work that is left, for the estimate of its cost."""
        return f"{counted(tasks, self.noun)} to {self.verb}"

    def follow_ups(self, store: Store) -> Iterable[tuple[int, Any]]:
        """Return further questions about a finished job, each with its payload's number.

        A question is any JSON but null. This loads no model.
        """
        return ()

    def plan_follow_up(self, result: str, question: Any) -> Work:
        """Prepare the answer to one of those questions, given the result that it follows."""
        raise NotImplementedError

    def cautions(self) -> Sequence[str]:
        """Return what the run's notes must say about the model."""
        return ()

    def wants_gpu(self) -> bool:
        return False

    def lanes(self) -> int:
        """Return how many tasks one worker should interleave, so that they share model batches."""
        return 1

    def held(self) -> AbstractContextManager[object]:
        """Keep the model ready inside the block, if readying it for each task would be slow."""
        return nullcontext()


def estimated_cost(job: Job, tasks: Sequence[Task]) -> tuple[int, int, int]:
    """Return the most calls and tokens that these tasks will take, and the calls that follow."""
    calls = tokens = later = 0
    for work in _plans(job, tasks):
        calls += work.most_calls
        tokens += work.most_tokens
        later += work.calls_to_follow_up
    return calls, tokens, later


def cost_of_recheck(job: Job, tasks: Sequence[Task]) -> int:
    """Return the calls that it takes to check the model against these tasks' results."""
    costs = [work.calls_to_recheck for work in _plans(job, tasks)]
    failing = len(tasks) - len(costs)  # another task's result will take the place of each
    return sum(costs) + failing


def _plan(job: Job, task: Task) -> Work:
    if task.question is None:
        return job.plan(task.payload)
    return job.plan_follow_up(task.payload, task.question)


def _plans(job: Job, tasks: Sequence[Task]) -> Iterator[Work]:
    for task in tasks:
        try:
            work = _plan(job, task)
        except Exception:  # it is raised again, and stored as the task's reason, in its turn
            continue
        yield work


def work_on(job: Job, batch: Batch) -> list[TaskResult]:
    """Do the tasks in order, and stop before the first that might exceed the allowance."""
    tasks = batch.tasks
    if batch.allowance is not None or len(tasks) == 1 or job.lanes() == 1:
        return _one_by_one(job, batch)

    def results_of(at: int) -> Iterator[TaskResult]:
        yield from _one_by_one(job, Batch([tasks[at]], None))

    with job.held():
        found = dict(interleaved(results_of, len(tasks), job.lanes(), of_one_text=False))
    return [found[at] for at in takewhile(found.__contains__, range(len(tasks)))]


def _one_by_one(job: Job, batch: Batch) -> list[TaskResult]:
    results, calls_left = [], batch.allowance
    for task in batch.tasks:
        work = result = reason = None
        try:
            work = _plan(job, task)
            if calls_left is not None and work.most_calls > calls_left:
                break
            with blaming_the_device():
                result = work.run()
        except (Restart, DeviceError):  # these hold for every task, so the job's owner decides
            raise
        except Stopped:  # the model has reached its own cap, so the task goes on waiting
            break
        except Exception as error:  # whatever one payload provokes, the others go on
            is_ours = isinstance(error, ChunkwiseError)
            reason = encodable(str(error) if is_ours else f"{describe(error)}.")
        calls = work.calls_made() if work else 0
        results.append(TaskResult(task.number, calls, result, reason))
        if calls_left is not None:
            calls_left -= calls
    return results
