"""Messages and progress bars for a person who is waiting, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Protocol

from chunkwise.options import for_reader
from chunkwise.text.printable import one_line

_is_quiet = ContextVar("is_quiet", default=False)


class Advance(Protocol):
    """Moves a progress bar on."""

    def __call__(self, done: int, total: int, detail: str = "") -> None: ...


def say(message: str) -> None:
    """Print a one-line message, with arguments shown as flags if a command is running."""
    # If the pipe has closed, as with head, the job must still go on to write its files.
    with suppress(BrokenPipeError):
        print(one_line(for_reader(message)), file=sys.stderr)


def mention(message: str) -> None:
    """Print a message from deep inside a job, unless the job's caller has asked for quiet."""
    if not _is_quiet.get():
        say(message)


@contextmanager
def quiet_if(is_quiet: bool) -> Iterator[None]:
    earlier = _is_quiet.set(is_quiet or _is_quiet.get())
    try:
        yield
    finally:
        _is_quiet.reset(earlier)


def shows_bars() -> bool:
    return sys.stderr.isatty()


@contextmanager
def progress_bar(title: str, show: bool) -> Iterator[Advance]:
    """Draw a bar if standard error is a terminal, and leave no trace of it afterwards."""
    if not (show and shows_bars()):
        yield lambda done, total, detail="": None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = title, BarColumn(), "{task.description}", TimeElapsedColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, detail="": bar.update(
            task, completed=done, total=total, description=detail or f"{done / total:.0%}"
        )


def roughly(count: float) -> str:
    """Format a count to two significant digits."""
    return f"{float(f'{count:.2g}'):,.0f}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5 * round(seconds / 5), 5)} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
