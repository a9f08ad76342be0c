"""Counting model calls, and telling a waiting person about them on standard error."""

import sys
from time import monotonic
from types import TracebackType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_LONG_JOB = 10.0  # seconds
_ENOUGH_TO_JUDGE = 0.1


class Meter:
    """``show``: True for a bar on a terminal, None for one on long jobs only, False for silence."""

    def __init__(self, show: bool | None) -> None:
        self.calls = 0
        self._show = show
        self._job = ""
        self._most_calls = 0
        self._first_call: tuple[float, int] | None = None
        self._announced = False
        self._bar: Progress | None = None

    def expect(self, job: str, most_calls: int) -> None:
        self._job, self._most_calls = job, most_calls
        if self._show:
            self._start_bar()

    def tally(self, calls: int) -> None:
        self.calls += calls
        if self._first_call is None:  # it pays for warming up, so the clock starts after it
            self._first_call = monotonic(), self.calls
        elif self._show is not False and not self._announced:
            elapsed = monotonic() - self._first_call[0]
            seconds = elapsed / (self.calls - self._first_call[1]) * self._most_calls
            if elapsed >= _ENOUGH_TO_JUDGE and seconds >= _LONG_JOB:
                self._announce(seconds)
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=self.calls)

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _announce(self, seconds: float) -> None:
        self._announced = True
        print(
            f"Explaining {self._job}: at most {self._most_calls:,} model calls, up to about "
            f"{duration(seconds)}.",
            file=sys.stderr,
        )
        self._start_bar()

    def _start_bar(self) -> None:
        if self._bar is not None or not sys.stderr.isatty():
            return
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        self._bar = Progress(
            "Asking the model",
            BarColumn(),
            "{task.completed:,} of at most {task.total:,} calls",
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task("", total=self._most_calls, completed=self.calls)
        self._bar.start()


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5 * round(seconds / 5), 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
