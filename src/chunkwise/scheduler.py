"""Lanes: pieces of work that take turns, so that one device can serve them all.

A lane is a thread used as a coroutine. Only one runs at a time, in a fixed order, and it gives way
only in ``pause`` and ``together``. So nothing needs a lock, and no result depends on timing. What
runs meanwhile is the device, which computes a pass after the call that launched it has returned.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from threading import Semaphore, Thread, get_ident, local
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
Request = TypeVar("Request")
Serve = Callable[[list[Request]], Sequence[T]]

_here = local()
# Whether the work in hand is linear in its scores, so that nothing amplifies their rounding.
_is_linear = ContextVar("is_linear", default=False)


class _Abandoned(BaseException):
    """This unwinds a lane, past every ``except Exception``."""


class _Lane:
    def __init__(self, work: Callable[[], object], of_one_text: bool) -> None:
        self.of_one_text, self.leader = of_one_text, leader()
        self.asked: tuple[Serve[Any, Any], object] | None = None
        # What ``together`` returns or raises; and in the end, what the work did.
        self.value: Any = None
        self.error: BaseException | None = None
        self.is_done = self._is_abandoned = False
        self._go, self._parked = Semaphore(0), Semaphore(0)
        self._thread = Thread(target=copy_context().run, args=(self._main, work), daemon=True)

    def resume(self) -> None:
        if self._thread.ident is None:
            self._thread.start()
        self._go.release()
        self._parked.acquire()

    def park(self) -> None:
        self._parked.release()
        self._wait()

    def outcome(self) -> Any:
        value, error, self.value, self.error = self.value, self.error, None, None
        if error:
            raise error
        return value

    def abandon(self) -> None:
        """Wait for the lane to unwind, which it does when it next gives way."""
        self._is_abandoned = True
        self._go.release()
        if self._thread.is_alive():
            self._thread.join()

    def _wait(self) -> None:
        if not self._is_abandoned:
            self._go.acquire()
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
        self._parked.release()


class Lanes(Generic[T]):
    """Lanes ``of_one_text`` always meet in the same company, whatever else is being explained."""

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
        """Give some work the last turn of this round."""
        self._lanes.insert(self._turns_left, _Lane(work, self._of_one_text))
        self._turns_left += 1

    def turn(self) -> list[T]:
        """Run one lane until it gives way. If it has finished, return its result in a list."""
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
        groups: dict[Serve[Any, Any], dict[_Lane, object]] = {}
        for lane in self._lanes:
            if lane.asked:
                (serve, request), lane.asked = lane.asked, None
                groups.setdefault(serve, {})[lane] = request
        for serve, group in groups.items():
            try:
                for lane, value in zip(group, serve(list(group.values())), strict=True):
                    lane.value = value
            except Exception as error:
                for lane in group:
                    lane.error = error


def pause() -> None:
    """Let the other lanes have a turn, if this is one."""
    if lane := _lane():
        lane.park()


def together(serve: Serve[Request, T], request: Request) -> T:
    """Have a request served with the other lanes', by the thread that runs them."""
    if (lane := _lane()) is None:
        return serve([request])[0]
    lane.asked = serve, request
    lane.park()
    value: T = lane.outcome()
    return value


def leader() -> int:
    """Return the thread on whose behalf this one works."""
    return lane.leader if (lane := _lane()) else get_ident()


def is_among_its_own() -> bool:
    """Say whether every other lane works on the same text as this one."""
    return bool((lane := _lane()) and lane.of_one_text)


def is_linear() -> bool:
    return _is_linear.get()


@contextmanager
def linear_if(condition: bool) -> Iterator[None]:
    token = _is_linear.set(condition)
    try:
        yield
    finally:
        _is_linear.reset(token)


def side_by_side(
    items_of: Callable[[int], Iterator[T]], count: int, width: int, *, of_one_text: bool
) -> Iterator[tuple[int, T]]:
    """Yield the items of some iterators, each with its index, running ``width`` at once."""
    if width == 1:
        yield from ((at, item) for at in range(count) for item in items_of(at))
        return
    found: list[tuple[int, T]] = []

    def drain(at: int) -> None:
        for item in items_of(at):
            found.append((at, item))

    waiting = list(reversed(range(count)))
    with Lanes[None](of_one_text) as lanes:
        while waiting or lanes:
            if waiting and len(lanes) < width:
                lanes.add(partial(drain, waiting.pop()))
            lanes.turn()
            yield from found
            found.clear()


def _lane() -> _Lane | None:
    return getattr(_here, "lane", None)
