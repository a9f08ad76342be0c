"""The order in which a reader expects segments: 1, 2, 10 and January, February, March."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from chunkwise.explainers.rows.block import MISSING_SEGMENT

_Segment = TypeVar("_Segment")
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name: number for number, month in enumerate(_MONTHS.split(), 1) for name in (month, month[:3])
}
# A minus is a sign only where it cannot be the dash of a date or of a range.
_PIECE = re.compile(r"((?:(?<![\w.])-)?\d+(?:\.\d+)?)|([^\W\d_]+)")


def in_order(segments: Iterable[_Segment]) -> list[_Segment]:
    """Sort by the numbers and the words in each name. Rows with no segment come last."""
    return sorted(segments, key=lambda it: (it == MISSING_SEGMENT, _pieces(str(it)), str(it)))


def _pieces(name: str) -> list[tuple[int, Any]]:
    found: list[tuple[int, Any]] = []
    for number, word in _PIECE.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", name).casefold()):
        month = _MONTH_NUMBERS.get(word)
        found.append((0, float(number)) if number else (1, month) if month else (2, word))
    # Numbers go before a month's name, so that "Dec 2024" comes before "Jan 2025".
    has_month = any(kind == 1 for kind, _ in found)
    return sorted(found, key=lambda piece: piece[0]) if has_month else found
