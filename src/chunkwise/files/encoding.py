"""Telling a file's encoding from its bytes."""

from math import inf

from charset_normalizer import from_bytes

from chunkwise.errors import InputError

# Those that docs/files.md names, by precedence. Allowed every encoding, the library reads a third
# of Western texts as something else; and allowed UTF-16 with neither a mark nor a zero, Shift JIS.
_ENCODINGS = {"utf_8": 0, "utf_16": 0, "utf_32": 0, "cp1252": 1}
_WITH_ZEROS = _ENCODINGS | {"utf_16_le": 2, "utf_16_be": 2}
_MOST_CHAOS = 0.2  # the library's own threshold


def choose_encoding(data: bytes, name: str, stated: str | None) -> tuple[str, str | None]:
    """Return the encoding, and a notice if it was inferred. What fits none fails as UTF-8."""
    if stated is not None:
        try:
            "a".encode(stated)
        except (LookupError, ValueError):
            raise InputError(f"Unknown encoding {stated!r}; try utf-8, utf-16 or cp1252.") from None
        return stated, None
    allowed = _WITH_ZEROS if 0 in data else _ENCODINGS
    matches = from_bytes(data, threshold=inf, cp_isolation=[*allowed], preemptive_behaviour=False)
    # Its ``best()`` and its threshold would pass over sound UTF-8 that holds some odd characters.
    fitting = {
        match.encoding: match.bom
        for match in matches
        if match.bom or match.chaos < _MOST_CHAOS or (match.encoding == "utf_8" and 0 not in data)
    }
    found = min(fitting, key=allowed.__getitem__, default="utf_8")
    encoding = found.replace("_", "-")
    notice = f"{name} is not UTF-8, and was read as {encoding}; if wrongly, give --encoding."
    return encoding, None if found == "utf_8" or fitting[found] else notice


def not_valid(name: str, encoding: str, where: str) -> InputError:
    return InputError(
        f"{name} is not valid {encoding} ({where}); save it as UTF-8, or name its encoding with "
        "--encoding."
    )
