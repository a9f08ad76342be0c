"""Results, written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from chunkwise.errors import InputError


def check_writable(path: Path, *inputs: Path | None) -> None:
    """Find out before a long job, not after it."""
    for source in inputs:
        if source is not None and source.exists() and path.exists() and path.samefile(source):
            raise InputError(f"Writing {path} would overwrite the input; choose another name.")
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write in; create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written; choose another place.")


def write_file(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A failure leaves any earlier file as it was."""
    is_device = path.exists() and not path.is_file()  # such as /dev/stdout: nothing to replace
    target = path if is_device else path.resolve()
    draft = target if is_device else target.with_name(f".chunkwise-{os.getpid()}.tmp")
    try:
        with draft.open("wb") as stream:
            yield stream
        if not is_device:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror}. Choose another place."
        ) from error
    finally:
        if not is_device:
            draft.unlink(missing_ok=True)
