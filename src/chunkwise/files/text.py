"""Plain text as people really save it."""

import codecs
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from chunkwise.errors import InputError
from chunkwise.files.encoding import choose_encoding, not_valid

MOST_BYTES = 4_000_004  # a million characters in any encoding, and a byte-order mark

# Programs write the larger set under the smaller one's name, and browsers read it so.
_AS_MEANT = {"iso8859-1": "cp1252", "gb2312": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949"}
_NOT_PLAIN_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a Word, Excel or zip file",
    b"\xd0\xcf\x11\xe0": "an old Word or Excel file",
    b"{\\rtf": "rich text (RTF)",
    b"\x1f\x8b": "compressed with gzip",
}


def read_file(path: Path, encoding: str | None) -> tuple[str, str | None]:
    with opened(path) as stream:
        return read_stream(stream, str(path), encoding)


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as stream:
            yield stream
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}. Check the path.") from error


def read_stream(stream: BinaryIO, name: str, encoding: str | None) -> tuple[str, str | None]:
    data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InputError(f"{name} is over the limit of 4 MB; explain it in parts.")
    for start, what in _NOT_PLAIN_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is {what}; save it as plain text first.")
    return decode(data, name, encoding)


def decode(
    data: bytes, name: str, encoding: str | None, declared: str | None = None
) -> tuple[str, str | None]:
    """Return the text, and a notice if its encoding had to be inferred.

    As in Python's own text files, every kind of line end becomes a line feed: how a file was
    saved is no part of what it says. ``declared`` is what a page or an e-mail says of itself.
    """
    encoding, notice = choose_encoding(data, name, encoding or _believed(data, declared))
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        raise not_valid(name, encoding, f"byte {getattr(error, 'start', 0):,}") from error
    if "\0" in text:
        raise InputError(f"{name} is not plain text; save it as UTF-8, or give --encoding.")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")  # the marks of old Windows and DOS
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip(), notice


def _believed(data: bytes, declared: str | None) -> str | None:
    """A file that is saved again as Unicode goes on declaring what it was."""
    if declared is None or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    with suppress(LookupError, ValueError):
        name = codecs.lookup(declared).name
        meant = _AS_MEANT.get(name, name)
        for candidate in [meant] if data.isascii() else ["utf-8", meant]:
            with suppress(UnicodeError):
                data.decode(candidate)
                return candidate
    return None


def read_toml(path: Path, remedy: str) -> dict[str, Any]:
    try:
        return tomllib.loads(without_code_fence(read_file(path, None)[0]))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({error}); {remedy}.") from None


def without_code_fence(text: str) -> str:
    """What is pasted from a README or a chat often brings its ``` lines along."""
    lines = text.strip().split("\n")
    fenced = len(lines) > 1 and lines[0].startswith("```") and lines[-1].strip() == "```"
    return "\n".join(["", *lines[1:-1]]) if fenced else text
