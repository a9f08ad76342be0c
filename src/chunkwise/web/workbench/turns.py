"""Sharing one model among requests, so that each gets an equal part of its time.

Each job is a lane, and gives way after every batch of calls. So the model is only ever called by
one thread at a time, and a job that nobody waits for is dropped at its next batch.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from threading import Condition, Thread
from time import monotonic
from typing import Any

from chunkwise.errors import describe
from chunkwise.models.base import TextModel
from chunkwise.progress import quiet_if
from chunkwise.scheduler import Lanes, pause
from chunkwise.web.limits import Refusal
from chunkwise.web.workbench.failures import as_refusal

News = dict[str, Any]
_SECONDS_TO_END = 5
_CLOSED = "The server is shutting down. Try again once it is back."


class Job:
    """Its work runs in a lane, and its news is read on the event loop."""

    def __init__(self, work: "Callable[[Job], object]") -> None:
        self.work, self.is_stopped, self.is_abandoned = work, False, False
        self._loop, self._has_news = asyncio.get_running_loop(), asyncio.Event()
        self._news: News = {}

    def give_way(self, stop: Callable[[], object]) -> None:
        """Let other jobs have their turns, and then call ``stop`` if the client has asked to."""
        pause()
        if self.is_stopped:
            stop()

    def tell(self, **news: object) -> None:
        """Newer news replaces older of the same name, so a slow reader makes no backlog."""

        def arrive() -> None:
            self._news.update(news)
            self._has_news.set()

        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(arrive)

    async def news(self) -> AsyncIterator[News]:
        """The last has the work's ``result``, or a ``refusal``."""
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            news, self._news = self._news, {}
            yield news
            if "result" in news or "refusal" in news:
                return

    async def result(self) -> Any:
        last = [news async for news in self.news()][-1]
        if "refusal" in last:
            raise last.pop("refusal")
        return last["result"]


@dataclass
class _Running:
    lane: Lanes[News]
    seconds: float  # that it has had


class Turns:
    def __init__(self, model: TextModel, most_jobs: int) -> None:
        self._model, self._most_jobs = model, most_jobs
        self._jobs: list[Job] = []
        self._changed, self._is_closed = Condition(), False

    def __len__(self) -> int:
        return len(self._jobs)

    def add(self, work: Callable[[Job], object]) -> Job:
        with self._changed:
            if self._is_closed:
                raise Refusal(503, _CLOSED)
            if len(self._jobs) >= self._most_jobs:
                raise Refusal(
                    503, f"The model is busy with {self._most_jobs:,} requests. Try again soon."
                )
            self._jobs.append(job := Job(work))
            self._changed.notify()
        return job

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Jobs run for as long as the block does."""
        (thread := Thread(target=self._run, daemon=True)).start()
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
                job.tell(refusal=Refusal(503, _CLOSED))
            self._changed.notify()

    def _run(self) -> None:
        running: dict[Job, _Running] = {}
        # The lanes share this one loan. Their own would end while other lanes were part-way.
        with self._model.borrowed(), quiet_if(True):
            while self._wait():
                self._turn(running)
            for each in running.values():
                each.lane.__exit__()

    def _wait(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._is_closed)
            return not self._is_closed

    def _turn(self, running: dict[Job, _Running]) -> None:
        # A newcomer starts level with the job that has had least, and wins the tie.
        least = min((each.seconds for each in running.values()), default=0.0)
        for job in (jobs := self._jobs[:]):
            if job not in running:
                running[job] = _Running(Lanes(), least)
                running[job].lane.add(partial(_last_news, job))
        job = min(reversed(jobs), key=lambda it: (not it.is_abandoned, running[it].seconds))
        started, lane = monotonic(), running[job].lane
        if job.is_abandoned:
            lane.__exit__()
            ended: list[News] = [{"refusal": Refusal(409, "Another question took its place.")}]
        else:
            ended = lane.turn()
        running[job].seconds += monotonic() - started
        for news in ended:
            del running[job]
            with self._changed:
                self._jobs.remove(job)
            job.tell(**news)


def _last_news(job: Job) -> News:
    """Nothing is raised out of a lane: its traceback would hold all of the work's memory."""
    try:
        return {"result": job.work(job)}
    except Exception as error:
        return {"refusal": as_refusal(error)}
    except BaseException as error:  # a model's own sys.exit, or the lane's being abandoned
        return {"refusal": Refusal(502, f"The model failed ({describe(error)}).")}
