"""Messages and progress go to standard error, so that standard output holds only results."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from chunkwise.errors import ChunkwiseWarning
from chunkwise.files.output import write_file
from chunkwise.progress import say

SOME_NOT_DONE = 3  # the exit status when some documents failed or were skipped


def deliver(
    result: Any,
    as_json: bool,
    show: Callable[[Any], None],
    html: Path | None,
    page: Callable[[Any], str],
) -> None:
    """Print a result as JSON or for a person, and write its page if one is wanted."""
    if as_json:
        print(result.to_json(indent=2))
        say_notes(result.notes)
    else:
        show(result)
    if html is not None:
        write_file(html, page(result))
        say(f"Wrote {html}")


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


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
    except (KeyboardInterrupt, SystemExit):  # Ctrl-C, or SIGTERM
        say(f"Interrupted. What was finished is in {out}, and the same command will resume.")
        raise
