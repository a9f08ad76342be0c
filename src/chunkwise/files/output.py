"""Results, written whole or not at all, and never over an input or a store."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from chunkwise.errors import InputError
from chunkwise.files.binary import holds_parts
from chunkwise.files.documents.reading import is_document

# The files of any run, audit, study or training, which need not exist yet.
_STORED = re.compile(
    r"(run|study)\.sqlite(-\w+)?|run\.lock|study\.toml|owner\.secret|training\.json"
)


def check_writable(path: Path, *inputs: Path | None, making: Path | None = None) -> None:
    """Find out before a long job, not after it. ``making`` is a folder that the job will create."""
    target = Path(os.path.realpath(path))
    if _is_stored(target):
        raise InputError(f"Writing {path} would overwrite stored work; choose another name.")
    if any(source is not None and _is_read_from(target, source) for source in inputs):
        raise InputError(f"Writing {path} would overwrite the input; choose another name.")
    made = Path(os.path.realpath(making)) if making else None
    if os.path.isdir(path) or (made and made.is_relative_to(target)):
        raise InputError(f"{path} is a folder; give the name of a file to write.")
    if not os.path.isdir(path.parent):
        if made and made.is_relative_to(target.parent):
            return
        raise InputError(f"There is no folder {path.parent} to write in; create it first.")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written; choose another place.")


def check_apart(first: Path | None, second: Path | None) -> None:
    if first and second and os.path.realpath(first) == os.path.realpath(second):
        raise InputError(f"Two results would be written to {first}; give each its own name.")


def check_unused(folder: Path, *names: str) -> None:
    if held := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already holds {held[0]}; choose another folder.")


def write_file(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A failure leaves any earlier file as it was."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout: nothing to replace
            with path.open("wb") as stream:
                yield stream
            return
        target = path.resolve()
        # In a folder of its own, so that the draft gets the permissions of any new file.
        with TemporaryDirectory(prefix=".chunkwise-", dir=target.parent) as scratch:
            with (draft := Path(scratch, "draft")).open("wb") as stream:
                yield stream
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror}. Choose another place."
        ) from error


def _is_stored(target: Path) -> bool:
    if target.name == "test.jsonl":  # a likely name for an export too
        return os.path.exists(target.with_name("training.json"))
    return bool(_STORED.fullmatch(target.name.lower()))


def _is_read_from(target: Path, source: Path) -> bool:
    if not (os.path.isfile(target) and os.path.exists(source)):
        return False
    if not source.is_dir():
        return target.samefile(source)
    # Results may be kept in a folder that is read, but not in place of its data or its model.
    is_of_a_model = target.with_name("config.json").exists() and target.suffix != ".html"
    is_a_part = target.suffix == ".parquet" and holds_parts(source)
    is_read = is_of_a_model or is_a_part or is_document(target)
    return is_read and target.is_relative_to(source.resolve())
