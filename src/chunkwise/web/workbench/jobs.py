"""The queue that shares one model among requests, giving each an equal part of its time.

Each job runs in a lane of the scheduler, and gives way after every batch of calls. So only one
thread at a time calls a local model, and a job whose client has left is dropped at its next batch.

A turn with no sign of life until its deadline fails its own job, and is interrupted as by Ctrl-C. A
call that is asleep or in compiled code takes no notice until it returns. It is then *stuck*: the
other jobs go on without it, and its answer is never used.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from math import inf
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any

from fastapi import Request

from chunkwise.errors import describe
from chunkwise.explanation.progress import Progress
from chunkwise.models.base import TextModel, Traits
from chunkwise.models.function import BATCH_SIZE, FunctionModel
from chunkwise.models.generative import GenerativeModel
from chunkwise.progress import quiet_if, say
from chunkwise.scheduler import DetachedLane, Pulse, pause
from chunkwise.web.guard import Refusal

Update = dict[str, Any]  # what a job has published since its reader last looked

# The usual deadlines of a turn, in seconds. A network or a writer may be slow on any input.
_OF_A_FUNCTION, _OF_AN_ENDPOINT, _OF_A_LARGE_MODEL = 20.0, 60.0, 120.0
# These keep a slow model from being taken to hang; and our own sums on a long text or a busy
# machine, which take longer with each round.
_TIMES_A_BATCH, _TIMES_THE_LONGEST_SILENCE = 3, 10
_SECONDS_TO_WAIT_FOR_AN_ENDPOINT = 1.0  # before other jobs ask it too
_MOST_TURNS_AT_ONCE = 4  # or a slow endpoint would be sent so much that every job timed out
_SECONDS_TO_UNWIND, _SECONDS_TO_END, _SECONDS_OF_A_SLOW_TURN = 1.0, 5.0, 5.0
_MOST_STUCK, _MOST_TIMEOUTS_IN_A_ROW = 16, 3
_CLOSED = "The server is shutting down. Try again once it is back."
_STUCK = "The model is stuck in earlier calls. Try again soon; if it stays so, restart the server."
_STUCK_ON_THIS = (
    "The model is still stuck on this very input, so it was not asked again. Change the input, or "
    "restart the server."
)
_watchers: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


class QueuedJob:
    """Work that runs on one of the queue's threads, and publishes updates to the event loop."""

    def __init__(self, work: "Callable[[QueuedJob], object]", about: object, clock: float) -> None:
        self.work, self.about = work, about
        self.joined_at = clock  # the queue's, when the job came
        self.seconds = 0.0  # of the model's time that it has had
        self.calls = 0  # that it has made in that time
        self.is_abandoned = False  # nobody wants its answer
        self.refusal = Refusal(409, "Its client has left.")  # what it ends with if it is abandoned
        self.worker: _Worker | None = None
        self.turn_began = inf  # while it has no turn
        self.pulse = Pulse()
        self._loop, self._has_update = asyncio.get_running_loop(), asyncio.Event()
        self._update: Update = {}

    def give_way(self, progress: Progress) -> None:
        """Let other jobs have their turns."""
        self.calls = max(self.calls, progress.calls)
        pause()

    def publish(self, **values: object) -> None:
        """A value replaces an unread one of the same name, so a slow reader makes no backlog."""

        def arrive() -> None:
            self._update.update(values)
            self._has_update.set()

        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(arrive)

    async def updates(self) -> AsyncIterator[Update]:
        """Yield updates up to the last, which has the work's ``result`` or a ``refusal``."""
        while True:
            await self._has_update.wait()
            self._has_update.clear()
            update, self._update = self._update, {}
            yield update
            if "result" in update or "refusal" in update:
                return

    async def result(self) -> Any:
        last = [update async for update in self.updates()][-1]
        if "refusal" in last:
            raise last.pop("refusal")
        return last["result"]

    def abandon_after(self, request: Request) -> None:
        """Abandon the job once a request is over, whether it was answered or its client left."""

        async def watch() -> None:
            try:
                while (await request.receive())["type"] != "http.disconnect":
                    pass
            finally:
                self.is_abandoned = True

        watcher = asyncio.create_task(watch())
        _watchers.add(watcher)
        watcher.add_done_callback(_watchers.discard)


class _Worker:
    """A lane that does one job after another, since a new thread costs a model its thread pool."""

    def __init__(self, on_yield: "Callable[[_Worker], None]") -> None:
        self.job: QueuedJob | None = None
        self.last_update: Update | None = None  # once the job has ended
        self.lane = DetachedLane(self._work, lambda: on_yield(self))

    def _work(self) -> None:
        while True:
            assert self.job is not None
            self.job.pulse.listen()
            self.last_update = _last_update(self.job)
            pause()


class JobQueue:
    """The jobs in hand. Whichever has had the least time runs next.

    A new job is counted as having had an equal share all along, which is what the queue's clock
    measures. So brief jobs run in the order that they came, and neither they nor a long job can
    keep the other waiting.

    Args:
        model: Given if it reads texts, and so may need to be put in inference mode.
        most_jobs: Any more are refused.
        patience: The seconds that a turn is known to need, if that is more than is usual.
        deadline: The seconds that a turn may take, in place of any rule.
    """

    def __init__(
        self,
        model: TextModel | None,
        most_jobs: int,
        patience: float = 0.0,
        deadline: float | None = None,
    ) -> None:
        self._model, self.most_jobs, self._deadline = model, most_jobs, deadline
        traits = model.traits if model else Traits()
        is_network = traits.is_smooth and not traits.is_remote
        usual = _OF_AN_ENDPOINT if traits.is_remote else _OF_A_FUNCTION
        if is_network or isinstance(model, GenerativeModel):
            usual = _OF_A_LARGE_MODEL
        self._patience = max(patience, usual)
        stated = model.function.options.batch_size if isinstance(model, FunctionModel) else None
        self._batch_size = max(stated or 0, BATCH_SIZE)
        self._seconds_alone = _SECONDS_TO_WAIT_FOR_AN_ENDPOINT if traits.is_remote else inf
        # Our own passes change a network while they run, so none may begin beside a stuck one.
        self._most_stuck = 1 if is_network else _MOST_STUCK

        self._jobs: list[QueuedJob] = []
        # A worker that has yielded, or None for any other news. Unlike a lock, this cannot be left
        # held by a thread that is interrupted.
        self._news: SimpleQueue[_Worker | None] = SimpleQueue()
        self._spare: _Worker | None = None
        self._interrupted: list[tuple[DetachedLane, object]] = []  # with what each was asked about
        self._clock, self._timeouts_in_a_row, self._is_closed = 0.0, 0, False

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, work: Callable[[QueuedJob], object], about: object = None) -> QueuedJob:
        """``about`` is the input. While the model is stuck on one, an equal one is refused."""
        if refusal := self._refusal(about):
            raise refusal
        if len(self._jobs) >= self.most_jobs:
            raise Refusal(
                503, f"The model is busy with {self.most_jobs:,} requests. Try again soon."
            )
        self._jobs.append(job := QueuedJob(work, about, self._clock))
        self._news.put(None)
        return job

    async def answer(
        self, request: Request, work: Callable[[QueuedJob], object], about: object = None
    ) -> Any:
        """Return the result of some work, unless its client leaves or the model hangs on it."""
        job = self.add(work, about)
        job.abandon_after(request)
        return await job.result()

    def stuck(self) -> list[object]:
        """Return the input of each call that passed its deadline and has still not returned."""
        return [about for lane, about in self._interrupted if lane.is_alive]

    def health(self) -> str:
        """Return ok, slow or degraded; or refuse, if only a restart is likely to help."""
        stuck = len(self.stuck())
        is_hung = stuck and self._timeouts_in_a_row >= _MOST_TIMEOUTS_IN_A_ROW
        if is_hung or stuck >= self._most_stuck:
            raise Refusal(503, _STUCK)
        if stuck or self._timeouts_in_a_row:
            return "degraded"
        earliest = min((job.turn_began for job in self._jobs.copy()), default=inf)
        return "slow" if monotonic() - earliest > _SECONDS_OF_A_SLOW_TURN else "ok"

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run jobs on threads of their own, for as long as the block lasts."""
        thread = Thread(target=self._run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.close()
            thread.join(_SECONDS_TO_END)

    def close(self) -> None:
        """Refuse the jobs in hand, and any that come."""
        self._is_closed = True
        for job in self._jobs.copy():
            job.publish(refusal=Refusal(503, _CLOSED))
        self._news.put(None)

    def _refusal(self, about: object) -> Refusal | None:
        if self._is_closed:
            return Refusal(503, _CLOSED)
        if len(stuck := self.stuck()) >= self._most_stuck:
            return Refusal(503, _STUCK)
        return Refusal(504, _STUCK_ON_THIS) if about is not None and about in stuck else None

    def _run(self) -> None:
        # Enter inference mode once for all jobs: one that left it would reset the model under
        # the others.
        with self._model.borrowed() if self._model else nullcontext(), quiet_if(True):
            while self._jobs or not self._is_closed:
                try:
                    worker = self._news.get(timeout=self._give_turns())
                except Empty:
                    worker = None
                if worker and worker.job:
                    self._end_turn(worker.job, worker)
                if self._news.empty():  # or a turn that has just ended might be taken for late
                    self._end_overdue()
            if self._spare:
                self._spare.lane.abandon()

    def _give_turns(self) -> float | None:
        """Begin the turns that may begin, and return the seconds until there is more to decide."""
        while True:
            jobs, now = self._jobs.copy(), monotonic()
            running = [job for job in jobs if job.turn_began < inf]
            waiting = [job for job in jobs if job.turn_began == inf]
            free_at = max((job.turn_began + self._seconds_alone for job in running), default=now)
            if len(running) >= _MOST_TURNS_AT_ONCE:
                free_at = inf
            if not waiting or free_at > now:
                break
            self._begin_turn(min(waiting, key=_priority))
        if not running:
            return 0.0 if self._is_closed else None
        due = min(job.pulse.last + self._deadline_of(job) for job in running)
        return max(min(due, free_at if waiting else inf) - now, 0.0)

    def _deadline_of(self, job: QueuedJob) -> float:
        a_call = job.seconds / job.calls if job.calls else 0.0
        of_batch = _TIMES_A_BATCH * self._batch_size * a_call
        of_silence = _TIMES_THE_LONGEST_SILENCE * job.pulse.longest_silence
        return self._deadline or max(self._patience, of_batch, of_silence)

    def _begin_turn(self, job: QueuedJob) -> None:
        if refusal := self._refusal(job.about):
            job.is_abandoned, job.refusal = True, refusal
        if job.worker is None and job.is_abandoned:
            return self._end(job, {"refusal": job.refusal})
        if job.worker is None:
            job.worker, self._spare = self._spare or _Worker(self._news.put), None
            job.worker.job, job.worker.last_update = job, None
        job.turn_began = monotonic()
        job.pulse.restart()
        if job.is_abandoned:  # unwinding is a turn too, since it may wait for requests in flight
            job.worker.lane.abandon()
        else:
            job.worker.lane.resume()

    def _end_turn(self, job: QueuedJob, worker: _Worker) -> None:
        self._charge(job)
        if worker.lane.is_done:
            self._end(job, {"refusal": job.refusal})
        elif (update := worker.last_update) is not None:
            if "result" in update:
                self._timeouts_in_a_row = 0
            self._end(job, update)
            if self._spare:
                self._spare.lane.abandon()
            self._spare = worker

    def _end_overdue(self) -> None:
        now = monotonic()
        for job in self._jobs.copy():
            seconds = self._deadline_of(job)
            if job.turn_began == inf or now - job.pulse.last < seconds:
                continue
            assert job.worker is not None
            lane = job.worker.lane
            self._charge(job)
            lane.interrupt(_SECONDS_TO_UNWIND)
            self._interrupted = [it for it in self._interrupted if it[0].is_alive]
            self._interrupted.append((lane, job.about))
            self._timeouts_in_a_row += 1
            late = (
                f"The model gave no answer for {round(seconds, 1):g} seconds, so this was given up."
            )
            say(f"A request timed out. {late}")
            remedy = "If it is only slow, start the server with a higher `deadline=`."
            self._end(job, {"refusal": Refusal(504, f"{late} {remedy}")})

    def _charge(self, job: QueuedJob) -> None:
        seconds, job.turn_began = monotonic() - job.turn_began, inf
        job.seconds += seconds
        job.pulse.beat()
        self._clock += seconds / len(self._jobs)

    def _end(self, job: QueuedJob, update: Update) -> None:
        self._jobs.remove(job)
        if job.worker:
            job.worker.job = job.worker.last_update = None
        # Time that a finished job did not use is not saved up for those to come.
        least = min((each.joined_at + each.seconds for each in self._jobs.copy()), default=0.0)
        self._clock = max(self._clock, least)
        job.publish(**update)


def _priority(job: QueuedJob) -> tuple[bool, float]:
    return not job.is_abandoned, job.joined_at + job.seconds


def _last_update(job: QueuedJob) -> Update:
    """Do a job's work. No error leaves a lane, since its traceback would hold the work's memory."""
    try:
        return {"result": job.work(job)}
    except Exception as error:
        return {"refusal": Refusal.of(error)}
    except BaseException as error:  # the model called sys.exit, or the lane was abandoned
        return {"refusal": Refusal(502, f"The model failed ({describe(error)}).")}
