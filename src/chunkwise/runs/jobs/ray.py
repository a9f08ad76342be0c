"""Workers as Ray actors. Ray places them, restarts them and retries what they were doing."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from math import inf
from time import monotonic
from typing import Any, TypeVar, cast
from unittest.mock import patch

from chunkwise.errors import (
    ChunkwiseError,
    InputError,
    ModelError,
    brief,
    counted,
    describe,
    needing,
)
from chunkwise.runs.jobs.dispatch import Executor, FinishedBatch
from chunkwise.runs.jobs.job import Batch, Job, work_on
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.tasks import TaskResult

_Value = TypeVar("_Value")

_RETRIES = 2
_SECONDS_PER_BATCH, _LARGEST_BATCH = 0.25, 64  # cheap tasks share the cost of a round trip
_PATIENCE = 30.0  # seconds, before saying that no worker has started
_EVERY_NODE = "Every node needs chunkwise and the model's code; then the same command will resume."


class _WorkerDied(ModelError):
    pass


class _Actor:
    def __init__(self, folder: str, has_gpu: bool) -> None:
        if not has_gpu:  # Ray shows such a worker every GPU, and all would load on the first
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        with suppress(OSError):  # where this node has that folder too, relative paths work
            os.chdir(folder)
        self._job: Any = None

    def call(self, job_reference: list[Any], function: Callable[[Job], _Value]) -> _Value:
        """Apply a function to the job, which every call names in case the actor has restarted.

        The reference is in a list so that Ray fetches the job only when asked. Giving it to the
        constructor would make Ray print an error about restarts.
        """
        if self._job is None:
            import ray

            self._job = ray.get(job_reference[0])
        return function(self._job)


@dataclass
class _RunningBatch:
    batch: Batch
    started: float = field(default_factory=monotonic)
    results: list[TaskResult] = field(default_factory=list)
    is_one_by_one: bool = False  # after a crash, to find the task that causes it


class RayExecutor:
    """An executor whose workers are actors, each with at most one batch in flight."""

    def __init__(self, ray: Any, actors: list[Any], job: Any, say: Callable[[str], None]) -> None:
        self._ray, self._job_reference, self._say = ray, job, say
        self._idle: list[Any] = []
        # The actor behind each pending call, with its batch, or None while it loads the model.
        # An actor gets work only after that, so one that Ray never places holds up no task.
        self._pending: dict[Any, tuple[Any, _RunningBatch | None]] = {
            self._start(actor, lambda job: job.fingerprint()): (actor, None) for actor in actors
        }
        self._fingerprint: object = None
        self._finished: list[FinishedBatch] = []
        self.batch_size = 1

    @property
    def idle(self) -> int:
        return len(self._idle)

    def call(self, function: Callable[[Job], _Value]) -> _Value:
        while not self._idle:
            self._await_one()
        return cast(_Value, self._result(self._start(self._idle[-1], function)))

    def submit(self, batch: Batch) -> None:
        actor = self._idle.pop()
        pending = self._start(actor, partial(work_on, batch=batch))
        self._pending[pending] = actor, _RunningBatch(batch)

    def wait(self) -> list[FinishedBatch]:
        if not self._finished:
            self._await_one()
        finished, self._finished = self._finished, []
        return finished

    def _start(self, actor: Any, function: Callable[[Job], object]) -> Any:
        return actor.call.remote([self._job_reference], function)

    def _await_one(self) -> None:
        while not (ready := self._ray.wait(list(self._pending), timeout=_PATIENCE)[0]):
            if self._fingerprint is None:
                self._say("Waiting for Ray to place a worker, and for it to load the model.")
        actor, running = self._pending.pop(ready[0])
        if running is None:
            self._check_same_model(self._result(ready[0]))
        elif (rest := self._collect(running, ready[0])) is not None:
            self._pending[self._start(actor, partial(work_on, batch=rest))] = actor, running
            return
        self._idle.append(actor)

    def _check_same_model(self, fingerprint: object) -> None:
        if self._fingerprint is None:
            self._fingerprint = fingerprint
        elif fingerprint != self._fingerprint:
            raise ModelError(
                f"Two workers loaded different models ({brief(self._fingerprint)} and "
                f"{brief(fingerprint)}); pin the model with `revision=`."
            )

    def _collect(self, running: _RunningBatch, reference: Any) -> Batch | None:
        """Take in a call's results, and return what the same actor should try next, if anything."""
        tasks, allowance = running.batch
        try:
            results = self._result(reference)
        except _WorkerDied as death:
            if running.is_one_by_one or len(tasks) == 1:
                culprit = tasks[len(running.results)]
                running.results.append(TaskResult(culprit.number, 0, reason=str(death)))
            running.is_one_by_one = may_go_on = True
        else:
            running.results += results
            may_go_on = running.is_one_by_one and bool(results)
        if may_go_on and len(running.results) < len(tasks):
            if allowance:
                allowance -= sum(result.calls for result in running.results)
            return Batch([tasks[len(running.results)]], allowance)
        self._finished.append((running.batch, running.results))
        would_fit = _SECONDS_PER_BATCH * len(tasks) / max(monotonic() - running.started, 1e-6)
        self.batch_size = max(min(int(would_fit), 2 * len(tasks), _LARGEST_BATCH), 1)
        return None

    def _result(self, reference: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference)
        except errors.RayTaskError as error:
            if isinstance(error.cause, ChunkwiseError):
                raise error.cause from None
            raise ModelError(
                f"A Ray worker failed ({describe(error.cause)}). {_EVERY_NODE}"
            ) from error
        except (errors.ActorUnavailableError, errors.OutOfMemoryError) as error:
            raise _WorkerDied(
                f"The worker died {_RETRIES + 1} times on this, perhaps for lack of memory."
            ) from error
        except errors.RayError as error:
            last_line = str(error).strip().splitlines()[-1][:200]
            raise ChunkwiseError(
                f"Ray could not run a worker ({last_line}). {_EVERY_NODE}"
            ) from error


@contextmanager
def ray_executor(job: Job, options: JobOptions, say: Callable[[str], None]) -> Iterator[Executor]:
    address = options.address or os.environ.get("RAY_ADDRESS")
    with _connected(address) as (ray, is_callers_connection):
        available = ray.cluster_resources()
        all_cpus, all_gpus = available.get("CPU", 0), available.get("GPU", 0)
        cpus, gpus = options.cpus_per_worker or 1, options.gpus_per_worker
        if gpus is None:
            gpus = 1 if job.wants_gpu() and all_gpus > 0 else 0
        room = int(min(all_cpus / cpus, all_gpus / gpus if gpus else inf))
        may_grow = is_callers_connection or bool(address)  # unlike the private cluster
        if not room and not (may_grow and options.workers):
            raise InputError(
                f"Ray has {all_cpus:g} CPUs and {all_gpus:g} GPUs, and a worker needs {cpus:g} and "
                f"{gpus:g}; ask for less, or for a cluster that scales up, give `workers=`."
            )
        workers = options.workers or room
        if not may_grow:
            workers = min(workers, room)
        try:
            job_reference = ray.put(job)
        except Exception as error:
            raise ModelError(
                f"The model cannot be sent to Ray's workers ({describe(error)}); give it by name, "
                "path or URL, so that each loads its own."
            ) from error
        actor = ray.remote(num_cpus=cpus, num_gpus=gpus, max_restarts=-1, max_task_retries=_RETRIES)
        actors = [actor(_Actor).remote(os.getcwd(), gpus > 0) for _ in range(workers)]
        say(f"On Ray: {counted(workers, 'worker')}, each with {cpus:g} CPU and {gpus:g} GPU.")
        try:
            yield RayExecutor(ray, actors, job_reference, say)
        finally:
            if is_callers_connection:  # otherwise the actors end with the connection
                for each in actors:
                    ray.kill(each)


@contextmanager
def _connected(address: str | None) -> Iterator[tuple[Any, bool]]:
    """Yield the ray module, and whether its connection is the caller's own, which is left open."""
    with needing("The ray executor", "ray"):
        import ray
    if ray.is_initialized():
        yield ray, True
        return
    if address and address.startswith("ray://"):
        with needing("A ray:// address", "'ray[client]'"):
            import_module("grpc")
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"))
        stack.callback(ray.shutdown)
        try:
            if address is None:
                stack.enter_context(kept_to_this_machine())
            ray.init(
                address or "local",
                include_dashboard=False,
                logging_level="error",
                log_to_driver=False,
            )
        except Exception as error:
            what = "start Ray" if address is None else "join Ray at that address"
            raise ChunkwiseError(
                f"Could not {what} ({describe(error)}). See ray status."
            ) from error
        yield ray, False


@contextmanager
def kept_to_this_machine() -> Iterator[None]:
    """Ray has no public setting for either of these.

    On Linux it listens on the machine's outer address, where anyone could hand it code to run.
    And its API server, which starts even without a dashboard and with usage reporting off, asks
    cloud providers' metadata services where it is running.

    Other users of the machine are kept out by Ray's own token, which it requires from 2.59 on.
    """
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
