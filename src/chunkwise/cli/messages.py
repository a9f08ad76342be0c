"""Messages and progress go to standard error, so that standard output holds only results."""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import typer

from chunkwise.errors import ChunkwiseWarning, InputError, Stopped
from chunkwise.files.output import OutputFile
from chunkwise.progress import say
from chunkwise.views import render

SOME_NOT_DONE = 3  # the exit status when some documents failed or were skipped
NOT_PASSED = 4  # the exit status when a result does not pass the gate that was asked for
UNFINISHED = 5  # the exit status when a job stopped at a cap, and the same command would go on
# Each file, or None if it is not wanted, with the function from the result to its content.
Files = Mapping[OutputFile | None, Callable[[Any], str | bytes]]


def write_and_show(
    result: Any, as_json: bool, files: Files, top: int = 5, details: bool = False
) -> None:
    """Write each file that is wanted, and then print the result as JSON or for a person.

    The files come first because printing ends the command if its reader, such as head, has gone.
    ``top`` is how many of an explanation's chunks are listed.
    """
    wanted = {file: content_of for file, content_of in files.items() if file is not None}
    try:
        for file, content_of in wanted.items():
            file.write(content_of(result))
    except InputError:  # a full disk should not cost the result too
        with suppress(OSError, SystemExit):  # rich exits if the reader has gone
            _print(result, as_json, top, details)
        raise
    _print(result, as_json, top, details)
    if wanted:
        say(f"Wrote {' and '.join(str(file.path) for file in wanted)}")


def _print(result: Any, as_json: bool, top: int, details: bool) -> None:
    if as_json:
        print(result.to_json(indent=2))
        say_notes(result.notes)
    else:
        render.show(result, top, details=details)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}")


@contextmanager
def results_only() -> Iterator[None]:
    """Send what a user's model prints to standard error, and mute warnings that notes repeat."""
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.simplefilter("ignore", ChunkwiseWarning)
        yield


@contextmanager
def resumable(out: object) -> Iterator[None]:
    """If the work is stopped or interrupted, say that the same command will go on with it."""
    try:
        yield
    except Stopped as stop:  # at the cap on tokens
        say(str(stop))
        raise typer.Exit(UNFINISHED) from None
    except (KeyboardInterrupt, SystemExit):  # Ctrl-C, or SIGTERM
        say(f"Interrupted. What was finished is in {out}, and the same command will resume.")
        raise
