"""Messages and progress go to standard error, so that standard output holds only results."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from chunkwise.errors import ChunkwiseWarning
from chunkwise.progress import say

SOME_NOT_DONE = 3  # the exit status when some documents failed or were skipped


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
