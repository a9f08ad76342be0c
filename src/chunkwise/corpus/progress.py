"""A run's progress on standard error: a bar on a terminal, and otherwise a line now and then."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from time import monotonic

from chunkwise.explanation.progress import duration

_FIRST_LINE, _BETWEEN_LINES = 10.0, 60.0  # seconds


@contextmanager
def progress_of(documents: int, size: int, show: bool) -> Iterator[Callable[[int, int], None]]:
    """What it yields takes the documents just finished, and their size: time goes by size."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    on_terminal = show and sys.stderr.isatty()
    bar = Progress(
        BarColumn(),
        TextColumn("{task.description}"),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not on_terminal,
    )
    task = bar.add_task(f"0 of {documents:,} documents", total=size)
    started = monotonic()
    next_line, done, size_done = started + _FIRST_LINE, 0, 0

    def advance(more: int, more_size: int) -> None:
        nonlocal next_line, done, size_done
        done, size_done, now = done + more, size_done + more_size, monotonic()
        if on_terminal or (show and now >= next_line and done < documents):
            left = duration((now - started) * (size - size_done) / max(size_done, 1))
            line = f"{done:,} of {documents:,} documents; about {left} left"
            bar.update(task, completed=size_done, description=line)
            if not on_terminal:
                print(f"{line}.", file=sys.stderr)
                next_line = now + _BETWEEN_LINES

    with bar if on_terminal else nullcontext():
        yield advance
