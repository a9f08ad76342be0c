"""Workers as Ray actors. Ray places them, restarts them and retries what they were doing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from chunkwise.errors import ChunkwiseError, InputError, ModelError, brief, counted, describe
from chunkwise.runs.jobs.job import Batch, Job
from chunkwise.runs.jobs.options import JobOptions
from chunkwise.runs.jobs.ray_session import connected
from chunkwise.runs.jobs.store import TaskResult

_RETRIES = 2
_SECONDS_A_BATCH, _LARGEST_BATCH = 0.25, 64  # cheap tasks share the cost of a round trip
_PATIENCE = 30.0  # seconds, before saying that no worker has started
_EVERY_NODE = "Every node needs chunkwise and the model's code; then the same command will resume."


class _Actor:
    def __init__(self, folder: str, has_gpu: bool) -> None:
        if not has_gpu:  # Ray shows such a worker every GPU, and all would load on the first
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        with suppress(OSError):  # where that folder is on this node too, relative names hold
            os.chdir(folder)
        self._job: Any = None

    def call(self, shipped: list[Any], method: str, *arguments: Any) -> Any:
        """Every call names the job, for an actor that has restarted.

        It comes in a list so that Ray fetches it only when asked. Given to the constructor, it
        would make Ray print an error about restarts.
        """
        if self._job is None:
            import ray

            self._job = ray.get(shipped[0])
        return getattr(self._job, method)(*arguments)


@dataclass
class _Flight:
    batch: Batch
    started: float = field(default_factory=monotonic)
    answers: list[TaskResult] = field(default_factory=list)
    singly: bool = False  # after a crash, to find the task that causes it


class OnRay:
    """Each actor has at most one batch in flight."""

    def __init__(self, ray: Any, actors: list[Any], job: Any, say: Callable[[str], None]) -> None:
        self._ray, self._job, self._say = ray, job, say
        self._idle: list[Any] = []
        # An actor gets work only once it has loaded the model, so one never placed holds up none.
        self._busy: dict[Any, tuple[Any, _Flight | None]] = {
            self._call(actor, "identity"): (actor, None) for actor in actors
        }
        self._identity: object = None
        self._finished: list[tuple[Batch, list[TaskResult]]] = []
        self.batch_size = 1

    @property
    def idle(self) -> int:
        return len(self._idle)

    def ask(self, method: str, *arguments: Any) -> Any:
        while not self._idle:
            self._step()
        return self._get(self._call(self._idle[-1], method, *arguments))

    def submit(self, batch: Batch) -> None:
        actor = self._idle.pop()
        self._busy[self._call(actor, "answer", batch)] = actor, _Flight(batch)

    def wait(self) -> list[tuple[Batch, list[TaskResult]]]:
        if not self._finished:
            self._step()
        finished, self._finished = self._finished, []
        return finished

    def _call(self, actor: Any, method: str, *arguments: Any) -> Any:
        return actor.call.remote([self._job], method, *arguments)

    def _step(self) -> None:
        while not (ready := self._ray.wait(list(self._busy), timeout=_PATIENCE)[0]):
            if self._identity is None:
                self._say("Waiting for Ray to place a worker, and for it to load the model.")
        actor, flight = self._busy.pop(ready[0])
        if flight is None:
            self._welcome(self._get(ready[0]))
        elif (rest := self._landed(flight, ready[0])) is not None:
            self._busy[self._call(actor, "answer", rest)] = actor, flight
            return
        self._idle.append(actor)

    def _welcome(self, identity: object) -> None:
        self._identity = self._identity or identity
        if identity != self._identity:
            raise ModelError(
                f"Two workers loaded different models ({brief(self._identity)} and "
                f"{brief(identity)}); pin it with --revision."
            )

    def _landed(self, flight: _Flight, reference: Any) -> Batch | None:
        """Take in the answers, and return what the same actor should try next, if anything."""
        tasks, allowance = flight.batch
        try:
            answers = self._get(reference)
        except _WorkerDied as death:
            alone = flight.singly or len(tasks) == 1
            answers = [TaskResult(tasks[len(flight.answers)].number, 0, reason=str(death))] * alone
            flight.singly = True
            may_go_on = True
        else:
            may_go_on = flight.singly and bool(answers)
        flight.answers += answers
        if may_go_on and len(flight.answers) < len(tasks):
            spent = sum(answer.calls for answer in flight.answers)
            return Batch([tasks[len(flight.answers)]], allowance and allowance - spent)
        self._finished.append((flight.batch, flight.answers))
        fits = _SECONDS_A_BATCH * len(tasks) / max(monotonic() - flight.started, 1e-6)
        self.batch_size = max(min(int(fits), 2 * len(tasks), _LARGEST_BATCH), 1)
        return None

    def _get(self, reference: Any) -> Any:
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
            raise ChunkwiseError(
                f"Ray could not run a worker ({str(error).strip().splitlines()[-1][:200]}). "
                + _EVERY_NODE
            ) from error


class _WorkerDied(ModelError):
    pass


@contextmanager
def on_ray(job: Job, cluster: JobOptions, say: Callable[[str], None]) -> Iterator[OnRay]:
    address = cluster.address or os.environ.get("RAY_ADDRESS")
    with connected(address) as (ray, is_callers):
        available = ray.cluster_resources()
        cpus, gpus = cluster.cpus_per_worker or 1, cluster.gpus_per_worker
        if gpus is None:
            gpus = int(job.wants_gpu() and available.get("GPU", 0) > 0)
        room = int(
            min(available.get("CPU", 0) / cpus, available.get("GPU", 0) / gpus if gpus else 1e9)
        )
        is_fixed = not (is_callers or address)  # whereas a cluster may grow on demand
        if not room and (is_fixed or cluster.workers is None):
            raise InputError(
                f"Ray has {available.get('CPU', 0):g} CPUs and {available.get('GPU', 0):g} GPUs, "
                f"and a worker needs {cpus:g} and {gpus:g}; ask for less, or for a cluster that "
                "scales up, give --workers."
            )
        workers = cluster.workers or room
        workers = min(workers, room) if is_fixed else workers
        try:
            shipped = ray.put(job)
        except Exception as error:
            raise ModelError(
                f"The model cannot be sent to Ray's workers ({describe(error)}); give it by name, "
                "path or URL, so that each loads its own."
            ) from error
        actor = ray.remote(num_cpus=cpus, num_gpus=gpus, max_restarts=-1, max_task_retries=_RETRIES)
        actors = [actor(_Actor).remote(os.getcwd(), gpus > 0) for _ in range(workers)]
        say(f"On Ray: {counted(workers, 'worker')}, each with {cpus:g} CPU and {gpus:g} GPU.")
        try:
            yield OnRay(ray, actors, shipped, say)
        finally:
            for each in actors if is_callers else ():  # otherwise they end with the connection
                ray.kill(each)
