"""Plain text as people really save it, and results written whole or not at all."""

import codecs
import os
from pathlib import Path
from typing import BinaryIO

from chunkwise.errors import InputError

MOST_BYTES = 4_000_004  # a million characters in any encoding, and a byte-order mark

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_PLAIN_TEXT = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a Word, Excel or zip file",
    b"\xd0\xcf\x11\xe0": "an old Word or Excel file",
    b"{\\rtf": "rich text (RTF)",
    b"\x1f\x8b": "compressed with gzip",
}


def read_file(path: Path, encoding: str | None) -> tuple[str, str | None]:
    try:
        with path.open("rb") as stream:
            return read_stream(stream, str(path), encoding)
    except OSError as error:
        raise InputError(f"Could not read {path}: {error.strerror}. Check the path.") from error


def read_stream(stream: BinaryIO, name: str, encoding: str | None) -> tuple[str, str | None]:
    """The text, and a notice if its encoding had to be inferred.

    As in Python's own text files, every kind of line end becomes a line feed: how a file was
    saved is no part of what it says.
    """
    data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise InputError(f"{name} is over the limit of 4 MB; explain it in parts.")
    for start, what in _NOT_PLAIN_TEXT.items():
        if data.startswith(start):
            raise InputError(f"{name} is {what}; save it as plain text first.")
    notice = None
    if encoding is None:
        encoding, certain = _encoding_of(data)
        if not certain:
            notice = (
                f"{name} is not UTF-8, and was read as {encoding}; if wrongly, give --encoding."
            )
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}; try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        raise InputError(
            f"{name} is not valid {encoding} (byte {getattr(error, 'start', 0):,}); save it as "
            "UTF-8, or name its encoding with --encoding."
        ) from error
    if "\0" in text:
        raise InputError(f"{name} is not plain text; save it as UTF-8, or give --encoding.")
    text = text.removeprefix("\ufeff").removesuffix("\x1a")  # the marks of old Windows and DOS
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip(), notice


def check_writable(path: Path) -> None:
    """Find out before a long job, not after it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write in; create it first.")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise InputError(f"{path} cannot be written; choose another place.")


def write_file(path: Path, text: str) -> None:
    """A failure leaves any earlier file as it was."""
    is_device = path.exists() and not path.is_file()  # such as /dev/stdout: nothing to replace
    target = path if is_device else path.resolve()
    draft = target if is_device else target.with_name(f".chunkwise-{os.getpid()}.tmp")
    try:
        draft.write_text(text, encoding="utf-8")
        if not is_device:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        if not is_device:
            draft.unlink(missing_ok=True)
        raise InputError(
            f"Could not write {path}: {error.strerror}. Choose another place."
        ) from error


def _encoding_of(data: bytes) -> tuple[str, bool]:
    """The encoding, and whether it is beyond doubt. What fits none is left to fail as UTF-8."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding, True
    for encoding, high_bytes in (("utf-16-le", data[1::2]), ("utf-16-be", data[::2])):
        if high_bytes.count(0) > len(data) / 4 >= data.count(0) - high_bytes.count(0):
            return encoding, False
    as_utf8 = data.decode("utf-8", errors="surrogateescape")
    invalid = sum("\udc80" <= character <= "\udcff" for character in as_utf8)
    # Western text in Windows-1252 has scattered accents, and no valid UTF-8 but by accident.
    all_invalid = invalid == sum(not character.isascii() for character in as_utf8)
    if invalid and all_invalid and invalid <= max(2, len(data) / 5):
        return "cp1252", False
    return "utf-8", True
