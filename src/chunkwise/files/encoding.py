"""Telling a file's encoding from its bytes."""

import codecs
import re
from collections.abc import Iterable
from itertools import chain

from chunkwise.errors import InputError

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_INVALID = re.compile("[\udc80-\udcff]+")
_LONGEST_RUN_OF_ACCENTS = 4


def choose_encoding(
    blocks: Iterable[bytes], name: str, stated: str | None
) -> tuple[str, str | None]:
    """The encoding, and a notice if it had to be inferred."""
    if stated is not None:
        try:
            "a".encode(stated)
        except (LookupError, ValueError):
            raise InputError(f"Unknown encoding {stated!r}; try utf-8, utf-16 or cp1252.") from None
        return stated, None
    encoding, certain = _encoding_of(blocks)
    notice = f"{name} is not UTF-8, and was read as {encoding}; if wrongly, give --encoding."
    return encoding, None if certain else notice


def not_valid(name: str, encoding: str, where: str) -> InputError:
    return InputError(
        f"{name} is not valid {encoding} ({where}); save it as UTF-8, or name its encoding with "
        "--encoding."
    )


def _encoding_of(blocks: Iterable[bytes]) -> tuple[str, bool]:
    """The encoding, and whether it is beyond doubt. What fits none is left to fail as UTF-8."""
    blocks = iter(blocks)
    start = next(blocks, b"")
    for mark, encoding in _BYTE_ORDER_MARKS:
        if start.startswith(mark):
            return encoding, True
    for encoding, high_bytes in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if high_bytes.count(0) > len(start) / 4 >= start.count(0) - high_bytes.count(0):
            return encoding, False
    # Western text in Windows-1252 has scattered accents, and no valid UTF-8 but by accident.
    size = invalid = 0
    for text in codecs.iterdecode(chain([start], blocks), "utf-8", "surrogateescape"):
        size += len(text)
        if not text.isascii():
            runs = list(map(len, _INVALID.findall(text)))
            has_valid = sum(runs) < len(text) - len(text.encode("ascii", "ignore"))
            if has_valid or max(runs) > _LONGEST_RUN_OF_ACCENTS:
                return "utf-8", True
            invalid += sum(runs)
    return ("cp1252", False) if 0 < invalid <= max(2, size / 5) else ("utf-8", True)
