"""Counting model calls, telling a callback or a waiting person about them, and stopping."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import monotonic

from chunkwise.attribution.game import CHEAP_SECONDS
from chunkwise.errors import Stopped, counted
from chunkwise.explanation.record import Explanation
from chunkwise.progress import Advance, duration, progress_bar, roughly, say
from chunkwise.scheduler import is_window_lane

_LONG_JOB = 10.0  # seconds
_ENOUGH_TO_JUDGE = 0.1
_MANY_TOKENS = 10_000


@dataclass(frozen=True)
class Progress:
    """An explanation's state, which a callback gets at the start and after each batch or round."""

    calls: int  # made so far
    most_calls: int
    # Make no further call, and return the latest estimate. Any thread may ask.
    stop: Callable[[], None] = field(repr=False)
    _estimate: Callable[[], Explanation | None] = field(repr=False)
    # Where the server counts tokens: those spent so far, and about the most that will be.
    tokens: int | None = None
    most_tokens: int | None = None

    @property
    def estimate(self) -> Explanation | None:
        """The best explanation so far. It is the same object until there is a better one."""
        return self._estimate()


Listener = Callable[[Progress], object]


class CallCounter:
    """Counts one explanation's model calls and their time, and carries a request to stop."""

    def __init__(self) -> None:
        self.calls = 0
        self.recalled = 0  # calls that the caller's cache has spared
        self.tokens: int | None = None  # that the calls cost, if the server says
        self.is_stopped = False
        self.report: Callable[[], object] | None = None
        self._seconds, self._batch_began = 0.0, monotonic()  # that the model has taken

    def before_batch(self) -> None:
        if self.is_stopped:
            raise Stopped(f"Stopped after {counted(self.calls, 'model call')}, with no estimate.")
        self._batch_began = monotonic()

    def count(self, calls: int) -> None:
        self.calls += calls
        self._seconds += monotonic() - self._batch_began
        # A window's lane is another thread than the caller's, which reports between turns.
        if self.report and not is_window_lane():
            self.report()
        self._batch_began = monotonic()

    @property
    def asked(self) -> int:
        """The calls that would have been made with no cache."""
        return self.calls + self.recalled

    def add_tokens(self, tokens: int | None) -> None:
        if tokens is not None:
            self.tokens = (self.tokens or 0) + tokens

    def has_time_for(self, calls: int) -> bool:
        """Say whether so many more calls would be cheap. Cached answers count as calls."""
        every = self.asked + calls
        return self.calls > 0 and self._seconds / self.calls * every <= CHEAP_SECONDS

    def stop(self) -> None:
        self.is_stopped = True


class Announcer:
    """A listener that draws a bar: at once if ``show`` is True, or for a long job if it is None."""

    def __init__(self, job: str, budget: int, show: bool | None, stack: ExitStack) -> None:
        self._job, self._stack, self._wants_bar = job, stack, show
        self._budget = budget  # calls beyond it are made only within the first second
        self._earlier: int | None = None  # calls before it began to listen, as to write an answer
        self._first_call: tuple[float, int] | None = None
        self._announced = show is False
        self._advance: Advance | None = None

    def __call__(self, progress: Progress) -> None:
        calls, most = progress.calls, self._budget
        most = progress.most_calls if calls > most else most
        tokens = progress.most_tokens
        if tokens and not self._announced and (self._wants_bar or tokens >= _MANY_TOKENS):
            self._announced = self._wants_bar = True  # before anything is paid for
            cost = f"at most {most:,} model calls, of up to about {roughly(tokens)} tokens"
            say(f"Explaining {self._job}: {cost}.")
        self._earlier = calls if self._earlier is None else self._earlier
        if self._first_call is None:  # it pays for warming up, so the clock starts after it
            self._first_call = (monotonic(), calls) if calls > self._earlier else None
        elif not self._announced and calls > self._first_call[1]:
            elapsed = monotonic() - self._first_call[0]
            seconds = elapsed / (calls - self._first_call[1]) * most
            if elapsed >= _ENOUGH_TO_JUDGE and seconds >= _LONG_JOB:
                self._announced = self._wants_bar = True
                cost = f"at most {most:,} model calls, up to about {duration(seconds)}"
                say(f"Explaining {self._job}: {cost}.")
        if self._wants_bar and self._advance is None:
            self._advance = self._stack.enter_context(progress_bar("Asking the model", show=True))
        if self._advance:
            spent = f"; {progress.tokens:,} tokens" if progress.tokens else ""
            self._advance(calls, most, f"{calls:,} of at most {most:,} calls{spent}")
