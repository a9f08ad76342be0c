"""A file that can be read as often as need be, decompressed and decoded on the way."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from xopen import xopen

from chunkwise.errors import ChunkwiseError, InputError, describe, listed
from chunkwise.files.encoding import choose_encoding, not_valid

LONGEST_LINE = 2**26  # characters
_BLOCK = 2**20
_ZIP = b"PK\x03\x04"
_CUT_CHARACTER = re.compile(rb"[\x80-\xff]\Z|[\xd8-\xdb]")  # of UTF-8, or half a UTF-16 pair
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


class Source:
    def __init__(self, path: Path) -> None:
        if path.is_dir() or (path.exists() and not path.is_file()):
            what = "a folder" if path.is_dir() else "a pipe or a device"
            raise InputError(f"{path} is {what}; give a saved file.")
        self.path, self.name = path, str(path)
        self.encoding = "utf-8"
        with self.binary() as stream:
            self.start = stream.read(4096)

    def choose_encoding(self, stated: str | None) -> str | None:
        """Settle the encoding, and return a notice if one is due."""
        with self.binary() as stream:
            # A file may be far larger than memory, and plain ASCII says nothing of its encoding.
            blocks = iter(partial(stream.read, 0 if stated else _BLOCK), b"")
            sample = bytearray(next((it for it in blocks if not it.isascii() or 0 in it), b""))
            while _CUT_CHARACTER.search(sample[-2:]) and (more := stream.read(4)):
                sample += more
        self.encoding, notice = choose_encoding(bytes(sample), self.name, stated)
        return notice

    @contextmanager
    def binary(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                # Given a descriptor and no name, xopen tells the compression from the content.
                file = stack.enter_context(self.path.open("rb"))
                nameless = stack.enter_context(open(file.fileno(), "rb", closefd=False))
                is_zip = nameless.peek(len(_ZIP)).startswith(_ZIP)
                opened = self._unzipped(nameless) if is_zip else xopen(nameless, "rb", threads=0)
                yield stack.enter_context(opened)
        except ChunkwiseError:
            raise
        except Exception as error:  # each format has many of its own
            if reason := getattr(error, "strerror", None):
                raise InputError(
                    f"Could not read {self.name}: {reason}. Check the path."
                ) from error
            raise InputError(
                f"{self.name} is damaged or cut short ({describe(error)}); copy it again."
            ) from error

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Every kind of line end becomes a line feed, and a byte-order mark is dropped."""
        with self.binary() as stream:
            try:
                text = io.TextIOWrapper(stream, self.encoding)
                if text.read(1) != "\ufeff":
                    text.seek(0)
                yield text
            except UnicodeError as error:
                start = getattr(error, "start", 0)
                near = getattr(error, "object", b"")[max(start - 20, 0) : start + 5]
                raise not_valid(self.name, self.encoding, f"near {near!r}") from error

    def lines(self) -> Iterator[str]:
        """A code fence around the whole, and DOS's end mark, become blank lines."""
        with self.text() as stream:
            fenced = False
            for number, line in enumerate(iter(partial(stream.readline, LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise InputError(
                        f"Line {number:,} of {self.name} is over the limit of {LONGEST_LINE:,} "
                        "characters; is it a table?"
                    )
                fenced = fenced or (number == 1 and line.startswith("```"))
                is_fence = fenced and (number == 1 or line.strip() == "```")
                yield "\n" if is_fence or line == "\x1a" else line

    def _unzipped(self, stream: IO[bytes]) -> IO[bytes]:
        """Open an archive's one file. A workbook is a zip too, and stays as it is."""
        archive = zipfile.ZipFile(stream)
        if _WORKBOOK_PARTS & set(archive.namelist()):
            stream.seek(0)
            return stream
        names = [name for name in archive.namelist() if not name.startswith("__MACOSX/")]
        names = [name for name in names if not name.endswith(("/", ".DS_Store"))]
        try:
            [name] = names
            return archive.open(name)
        except (ValueError, RuntimeError):  # several files, or a password
            raise InputError(
                f"{self.name} is an archive of {listed(names, 3)}; unpack it and give one table."
            ) from None
