"""The one rule for writing results.

A file is written whole or not at all. It replaces only an earlier output of its own kind, unless
the user says to overwrite, and even then never an input or a store.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from chunkwise.errors import InputError
from chunkwise.files.binary import holds_parts
from chunkwise.files.documents.reading import is_document
from chunkwise.files.output_kinds import Kind, kind_of
from chunkwise.files.output_kinds import Work as Work
from chunkwise.private import scratch_folder

# The files of any run, audit, study or training, which need not exist yet.
_STORED = re.compile(
    r"(run|study)\.sqlite(-\w+)?|run\.lock|study\.toml|owner\.secret|training\.json"
)
_OPEN_STREAM = re.compile(r"/dev/(stdout|stderr)|(?:/dev|/proc/self)/fd/(\d+)")
_TO_OVERWRITE = "Choose another name, or add --overwrite (in Python, overwrite=True)."


class OutputFile:
    """A place for a result. It is checked at once, before any long work, and again on writing.

    ``inputs`` are the files and folders that the work reads, and ``making`` is a folder that it
    will create.
    """

    def __init__(
        self,
        path: Path,
        work: Work,
        format: str,
        inputs: Iterable[Path | None] = (),
        overwrite: bool = False,
        making: Path | None = None,
    ) -> None:
        self.path, self.format, self._kind = path, format, Kind(work, format)
        self._inputs, self._overwrite = list(filter(None, inputs)), overwrite
        self._check_replaceable()
        _check_place(path, making)

    def write(self, content: str | bytes) -> None:
        with self.open() as stream:
            stream.write(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A failure leaves any earlier file as it was."""
        self._check_replaceable()  # the work may have taken hours, or have made a cache here
        with replacing(self.path) as stream:
            yield stream

    def _check_replaceable(self) -> None:
        path, target = self.path, Path(os.path.realpath(self.path))
        if _is_stored(target):
            raise InputError(f"Writing {path} would overwrite stored work; choose another name.")
        if any(_is_read_from(target, source) for source in self._inputs):
            raise InputError(f"Writing {path} would overwrite the input; choose another name.")
        is_file = os.path.isfile(target) and _descriptor_of(path) is None
        if self._overwrite or not is_file or not os.path.getsize(target):
            return
        if (found := kind_of(target)) != self._kind:
            what = found or "a file that is not one of chunkwise's outputs"
            raise InputError(f"Writing {path} would overwrite {what}. {_TO_OVERWRITE}")
        if any(it.name == target.name and not os.path.exists(it) for it in self._inputs):
            raise InputError(
                f"Writing {path} may overwrite the input, which had this name and has since "
                f"moved. {_TO_OVERWRITE}"
            )


def output_files(
    work: Work,
    *wanted: tuple[Path | None, str],
    inputs: Iterable[Path | None] = (),
    overwrite: bool = False,
    making: Path | None = None,
) -> list[OutputFile | None]:
    """Check a command's outputs, each a path and a format. One not asked for stays None."""
    inputs, places = list(inputs), set[str]()
    for path in filter(None, (path for path, _ in wanted)):
        if (place := os.path.realpath(path)) in places:
            raise InputError(f"Two results would be written to {path}; give each its own name.")
        places.add(place)
    return [
        None if path is None else OutputFile(path, work, format, inputs, overwrite, making)
        for path, format in wanted
    ]


def check_unused(folder: Path, *names: str) -> None:
    if held := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder} already holds {held[0]}; choose another folder.")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a draft and then put it in place, whatever is there. Results go by ``OutputFile``."""
    try:
        if (descriptor := _descriptor_of(path)) is not None:
            # Opened by name, a stream that leads to a file would begin that file again.
            with open(os.dup(descriptor), "wb") as stream:
                yield stream
        elif path.exists() and not path.is_file():  # a device or a pipe: nothing to replace
            with path.open("wb") as stream:
                yield stream
        else:
            target = path.resolve()
            # In a private folder, the draft can have the permissions of any new file.
            with scratch_folder(target.parent) as scratch:
                with (draft := scratch / "draft").open("wb") as stream:
                    yield stream
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Could not write {path}: {error.strerror}. Choose another place."
        ) from error


def _descriptor_of(path: Path) -> int | None:
    if not (named := _OPEN_STREAM.fullmatch(path.as_posix())):
        return None
    return {"stdout": 1, "stderr": 2}[named[1]] if named[1] else int(named[2])


def _check_place(path: Path, making: Path | None) -> None:
    target = Path(os.path.realpath(path))
    made = Path(os.path.realpath(making)) if making else None
    if os.path.isdir(path) or (made and made.is_relative_to(target)):
        raise InputError(f"{path} is a folder; give the name of a file to write.")
    if not os.path.isdir(path.parent):
        if made and made.is_relative_to(target.parent):
            return
        raise InputError(f"There is no folder {path.parent} to write in; create it first.")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written; choose another place.")


def _is_stored(target: Path) -> bool:
    if target.name == "test.jsonl":  # a likely name for an export too
        return os.path.exists(target.with_name("training.json"))
    return bool(_STORED.fullmatch(target.name.lower())) or _is_our_database(target)


def _is_our_database(target: Path) -> bool:
    """A cache may have any name, but SQLite's header holds our application id."""
    if os.path.isfile(target):
        with suppress(OSError), target.open("rb") as stream:
            header = stream.read(72)
            return header.startswith(b"SQLite format 3\0") and header[68:71] == b"CHK"
    return False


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
