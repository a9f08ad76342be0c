"""A cooperative scheduler, which lets one device serve several documents or windows at once.

Each piece of work runs in a *lane*: a thread used as a coroutine. Only one lane runs at a time, in
a fixed order, and it yields only in ``pause`` and ``batched``. So nothing needs a lock, and no
result depends on timing. The gain is on a GPU, which computes one lane's pass while the next lane
prepares its own.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from threading import Lock, Semaphore, Thread, get_ident, local
from time import monotonic
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
Request = TypeVar("Request")
Serve = Callable[[list[Request]], Sequence[T]]

_SECONDS_AT_A_LOCK = 0.05
_here = local()
# Unlike ``_here``, this passes to the lanes and the pools of threads that the work starts.
_pulse: "ContextVar[Pulse | None]" = ContextVar("pulse", default=None)


class _Abandoned(BaseException):
    """Raised in a lane to unwind it, past every ``except Exception``."""


class _Interrupted(KeyboardInterrupt):
    """Raised at any line of a lane. Code that cleans up after Ctrl-C cleans up after this."""


class _Lane:
    """One piece of work, on a thread that runs only between ``resume`` and ``park``."""

    def __init__(self, work: Callable[[], object], of_one_text: bool) -> None:
        self.of_one_text, self.owner_thread = of_one_text, owner_thread()
        self.request: tuple[Serve[Any, Any], object] | None = None
        # The result of its latest request, and in the end the result of the work.
        self.value: Any = None
        self.error: BaseException | None = None
        self.is_done = self._is_abandoned = False
        self._go: SimpleQueue[None] = SimpleQueue()  # which an interruption cannot leave locked
        self._parked = Semaphore(0)
        self._thread = Thread(target=copy_context().run, args=(self._main, work), daemon=True)

    def resume(self) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._go.put(None)
        self._await_yield()

    def park(self) -> None:
        if not self._is_abandoned:
            self._yield()
        self._wait()

    def outcome(self) -> Any:
        value, error, self.value, self.error = self.value, self.error, None, None
        if error:
            raise error
        return value

    def abandon(self) -> None:
        """Wait for the lane to unwind, which it does when it next yields."""
        self._is_abandoned = True
        self._go.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _yield(self) -> None:
        self._parked.release()

    def _await_yield(self) -> None:
        self._parked.acquire()

    def _wait(self) -> None:
        if not self._is_abandoned:
            self._go.get()
        if self._is_abandoned:
            raise _Abandoned

    def _main(self, work: Callable[[], object]) -> None:
        _here.lane = self
        try:
            self._wait()
            self.value = work()
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._yield()


class DetachedLane(_Lane):
    """A lane whose owner never waits for it, and so can give it up.

    ``on_yield`` is called on the lane's thread each time that it pauses, and when it ends.
    """

    def __init__(self, work: Callable[[], object], on_yield: Callable[[], object]) -> None:
        super().__init__(work, of_one_text=False)
        self._on_yield = on_yield

    @property
    def is_alive(self) -> bool:
        """This asks the thread, since an interruption may keep ``is_done`` from being set."""
        return self._thread.is_alive()

    def abandon(self) -> None:
        """Have the lane unwind, which it does at once if it has paused."""
        self._is_abandoned = True
        self._go.put(None)

    def interrupt(self, seconds: float) -> None:
        """Have the lane unwind at its next line of Python, and wait so long for it to end."""
        self._is_abandoned = True
        if not self.is_done:
            thread, error = ctypes.c_ulong(self._thread.ident or 0), ctypes.py_object(_Interrupted)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
        self._go.put(None)
        self._thread.join(seconds)

    def _yield(self) -> None:
        self.error = None  # whose traceback would hold the work's memory
        self._on_yield()

    def _await_yield(self) -> None:
        pass


class Pulse:
    """The signs of life of some work, by which its owner tells slow from hung."""

    def __init__(self) -> None:
        self.last = monotonic()  # or the end of a wait that is still going on
        self.longest_silence = 0.0

    def listen(self) -> None:
        """Take every ``beat`` of the work that this thread does from now on."""
        _pulse.set(self)

    def restart(self) -> None:
        """Leave out the time since the last beat, in which the work had paused."""
        self.last = max(self.last, monotonic())

    def beat(self, wait: float = 0.0) -> None:
        now = monotonic()
        self.longest_silence = max(self.longest_silence, now - self.last)
        self.last = max(self.last, now + wait)


class Scheduler(Generic[T]):
    """A round-robin scheduler of lanes. Leaving its block abandons those that are unfinished.

    ``of_one_text`` says that the lanes are the windows of one text. Only such lanes are batched
    together, so that no result depends on which other texts are being explained.
    """

    def __init__(self, of_one_text: bool = False) -> None:
        self._of_one_text = of_one_text
        self._lanes: list[_Lane] = []  # the one that is running, or is to run next, comes first
        self._turns_left = 0  # in this round

    def __len__(self) -> int:
        return len(self._lanes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._lanes:
            self._lanes.pop(0).abandon()

    def add(self, work: Callable[[], T]) -> None:
        """Add a lane, which takes the last turn of this round."""
        self._lanes.insert(self._turns_left, _Lane(work, self._of_one_text))
        self._turns_left += 1

    def turn(self) -> list[T]:
        """Run one lane until it yields. If it has finished, return its result in a list."""
        if not self._turns_left:
            self._serve()
            self._turns_left = len(self._lanes)
        self._lanes[0].resume()
        self._turns_left -= 1
        if (lane := self._lanes.pop(0)).is_done:
            return [lane.outcome()]
        self._lanes.append(lane)
        return []

    def _serve(self) -> None:
        """Answer the round's requests, with one call for all that have the same server."""
        groups: dict[Serve[Any, Any], dict[_Lane, object]] = {}
        for lane in self._lanes:
            if lane.request:
                (serve, request), lane.request = lane.request, None
                groups.setdefault(serve, {})[lane] = request
        for serve, group in groups.items():
            try:
                for lane, value in zip(group, serve(list(group.values())), strict=True):
                    lane.value = value
            except Exception as error:  # each lane raises it when it resumes
                for lane in group:
                    lane.error = error


def pause() -> None:
    """Let the other lanes have a turn. Outside a lane it does nothing."""
    if lane := _current_lane():
        lane.park()


@contextmanager
def taking_turns(lock: Lock) -> Iterator[None]:
    """Hold a lock under which lanes may pause. Its holder needs turns, so those who wait pause."""
    while not lock.acquire(timeout=_SECONDS_AT_A_LOCK):
        pause()
    try:
        yield
    finally:
        lock.release()


def beat(wait: float = 0.0) -> None:
    """Say that the model has answered, or has asked us to ``wait`` so many seconds."""
    if pulse := _pulse.get():
        pulse.beat(wait)


def batched(serve: Serve[Request, T], request: Request) -> T:
    """Wait until the end of the round, and have ``serve`` answer all lanes' requests at once."""
    if (lane := _current_lane()) is None:
        return serve([request])[0]
    lane.request = serve, request
    lane.park()
    value: T = lane.outcome()
    return value


def owner_thread() -> int:
    """Return the id of the thread that schedules this lane, or else of this thread."""
    return lane.owner_thread if (lane := _current_lane()) else get_ident()


def is_window_lane() -> bool:
    """Say whether this is the lane of one of a text's windows."""
    lane = _current_lane()
    return lane is not None and lane.of_one_text


def interleaved(
    items_of: Callable[[int], Iterator[T]], count: int, width: int, *, of_one_text: bool
) -> Iterator[tuple[int, T]]:
    """Yield the items of ``count`` iterators, each with its iterator's index, ``width`` at once."""
    if width == 1:
        yield from ((at, item) for at in range(count) for item in items_of(at))
        return
    found: list[tuple[int, T]] = []

    def drain(at: int) -> None:
        for item in items_of(at):
            found.append((at, item))

    waiting = list(reversed(range(count)))
    with Scheduler[None](of_one_text) as lanes:
        while waiting or lanes:
            if waiting and len(lanes) < width:
                lanes.add(partial(drain, waiting.pop()))
            lanes.turn()
            yield from found
            found.clear()


def _current_lane() -> _Lane | None:
    return getattr(_here, "lane", None)
