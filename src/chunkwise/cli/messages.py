"""Messages and progress go to standard error, so that standard output holds only results."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from chunkwise.errors import ChunkwiseWarning
from chunkwise.text.printable import one_line

SOME_NOT_DONE = 3  # the exit status when some documents failed or were skipped


def say(message: str) -> None:
    print(one_line(message), file=sys.stderr)


@contextmanager
def results_only() -> Iterator[None]:
    """What a user's model prints goes to standard error, and our warnings are shown as notes."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", ChunkwiseWarning)
        yield


@contextmanager
def resumable(out: object) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say(f"Interrupted. What was finished is in {out}, and the same command will resume.")
        raise


@contextmanager
def progress_bar(job: str, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """On a terminal only. What it yields takes the steps done, and the steps in all."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    with Progress(
        job,
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=quiet or not sys.stderr.isatty(),
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
