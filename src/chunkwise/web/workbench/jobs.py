"""The queue that shares one model among requests, giving each an equal part of its time.

Each job runs in a lane of the scheduler, and gives way after every batch of calls. So only one
thread at a time calls the model, and a job whose client has left is dropped at its next batch.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from math import inf
from threading import Condition, Thread
from time import monotonic
from typing import Any

from fastapi import Request

from chunkwise.errors import describe
from chunkwise.models.base import TextModel
from chunkwise.progress import quiet_if
from chunkwise.scheduler import Scheduler, pause
from chunkwise.web.guard import Refusal

Update = dict[str, Any]  # what a job has published since its reader last looked
_SECONDS_TO_END, _SECONDS_BETWEEN_CHECKS = 5, 1.0
_CLOSED = "The server is shutting down. Try again once it is back."
_watchers: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


class QueuedJob:
    """Work that runs on the queue's thread, and publishes updates to the event loop."""

    def __init__(self, work: "Callable[[QueuedJob], object]", is_brief: bool, clock: float) -> None:
        self.work = work
        self.is_brief = is_brief  # it never gives way, so it needs no thread of its own
        self.seconds = clock  # of the model's time: the queue's clock, and then what it has had
        self.is_stopped = False  # its client wants the best answer so far
        self.is_abandoned = False  # nobody wants its answer
        self._loop, self._has_update = asyncio.get_running_loop(), asyncio.Event()
        self._update: Update = {}

    def give_way(self, stop: Callable[[], object]) -> None:
        """Let other jobs have their turns, and then call ``stop`` if the client has asked to."""
        pause()
        if self.is_stopped:
            stop()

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


class JobQueue:
    """The jobs in hand. Whichever has had the least time runs next.

    A new job is counted as having had an equal share all along, which is what the queue's clock
    measures. So brief jobs run in the order that they came, and neither they nor a long job can
    keep the other waiting.

    ``model`` is given if it reads texts, and so may need to be put in inference mode. A model is
    taken to hang once a turn has lasted for ``patience`` seconds.
    """

    def __init__(self, model: TextModel | None, most_jobs: int, patience: float = inf) -> None:
        self._model, self.most_jobs, self._patience = model, most_jobs, patience
        self._jobs: list[QueuedJob] = []
        self._changed, self._is_closed = Condition(), False
        self._clock, self._turn_began = 0.0, inf

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, work: Callable[[QueuedJob], object], is_brief: bool = False) -> QueuedJob:
        self.check_model()
        with self._changed:
            if self._is_closed:
                raise Refusal(503, _CLOSED)
            if len(self._jobs) >= self.most_jobs:
                raise Refusal(
                    503, f"The model is busy with {self.most_jobs:,} requests. Try again soon."
                )
            job = QueuedJob(work, is_brief, self._clock)
            self._jobs.append(job)
            self._changed.notify()
        return job

    async def answer(
        self, request: Request, work: Callable[[QueuedJob], object], is_brief: bool = False
    ) -> Any:
        """Return the result of some work, unless its client leaves or the model hangs."""
        job = self.add(work, is_brief)
        job.abandon_after(request)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._patience, _SECONDS_BETWEEN_CHECKS)):
                    return await job.result()
            self.check_model()

    def check_model(self) -> None:
        if (seconds := monotonic() - self._turn_began) > self._patience:
            raise Refusal(
                503,
                f"The model has not answered for {seconds:,.0f} seconds. Try again soon; if it "
                "stays so, restart the server.",
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run jobs on a thread of their own, for as long as the block lasts."""
        thread = Thread(target=self._run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.close()
            thread.join(_SECONDS_TO_END)

    def close(self) -> None:
        """Refuse the jobs in hand, and any that come."""
        with self._changed:
            self._is_closed = True
            for job in self._jobs:
                job.publish(refusal=Refusal(503, _CLOSED))
            self._changed.notify()

    def _run(self) -> None:
        lanes: dict[QueuedJob, Scheduler[Update]] = {}
        # Enter inference mode once for all jobs: one that left it would reset the model under
        # the others.
        with self._model.borrowed() if self._model else nullcontext(), quiet_if(True):
            while self._wait_for_work():
                self._give_one_turn(lanes)
            for lane in lanes.values():
                lane.__exit__()

    def _wait_for_work(self) -> bool:
        """Return True when there is a job, or False when the queue has been closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_closed)
            return not self._is_closed

    def _give_one_turn(self, lanes: dict[QueuedJob, Scheduler[Update]]) -> None:
        jobs = self._jobs.copy()
        job = min(jobs, key=lambda each: (not each.is_abandoned, each.seconds))
        self._turn_began = monotonic()
        ended = _turn_of(job, lanes)
        seconds, self._turn_began = monotonic() - self._turn_began, inf
        job.seconds += seconds
        with self._changed:
            if ended:
                self._jobs.remove(job)
            # Time that a finished job did not use is not saved up for those to come.
            least = min((each.seconds for each in self._jobs), default=0.0)
            self._clock = max(self._clock + seconds / len(jobs), least)
        for update in ended:
            lanes.pop(job, None)
            job.publish(**update)


def _turn_of(job: QueuedJob, lanes: dict[QueuedJob, Scheduler[Update]]) -> list[Update]:
    """Run a job until it gives way. If it has ended, return its last update in a list."""
    if job.is_abandoned:
        if job in lanes:
            lanes[job].__exit__()
        return [{"refusal": Refusal(409, "Another question took its place.")}]
    if job.is_brief:
        return [_last_update(job)]
    if job not in lanes:
        lanes[job] = Scheduler()
        lanes[job].add(partial(_last_update, job))
    return lanes[job].turn()


def _last_update(job: QueuedJob) -> Update:
    """Do a job's work. No error leaves a lane, since its traceback would hold the work's memory."""
    try:
        return {"result": job.work(job)}
    except Exception as error:
        return {"refusal": Refusal.of(error)}
    except BaseException as error:  # the model called sys.exit, or the lane was abandoned
        return {"refusal": Refusal(502, f"The model failed ({describe(error)}).")}
