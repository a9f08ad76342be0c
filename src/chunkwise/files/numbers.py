"""Numbers as people type them, under either decimal mark."""

import re
from typing import NamedTuple
from unicodedata import normalize

DECIMAL_MARKS = (".", ",")

_CURRENCY = r"(?:[A-Z]{1,2})?[$€£¥₹]|(?:USD|EUR|GBP|CHF|JPY|DM) ?"
_PARTS = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY})? ?(?P<inner_sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>[eE][-+]?\d+)?(?P<last_sign>-?)"
    r" ?(?P<after>[%$€£¥₹]|(?<= )[^\W\d_][\w/]{0,9}|kg|km|cm|mm|m2|ms)?",
    re.ASCII,
)
_GROUPED = {
    # In threes, or as in India, in twos before the last three.
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[.' ]\d{3})+)(?:,\d+)?"),
}
_PLAIN = str.maketrans({"−": "-", "–": "-", "’": "'"})
_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
_WITH_POINT = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})")  # most cells, read quickly
_MULTIPLE = re.compile(r"\W*(%|[kK]|M|(?i:mn|bn|mio|mrd|tsd|(thousand|[mb]illion|lakh|crore)s?))")
_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
_LONGEST = 60


class Number(NamedTuple):
    """A cell has one worth if the decimal mark is a point, and one if it is a comma."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""

    def under(self, mark: str) -> float | None:
        return self.with_point if mark == "." else self.with_comma


def read_number(cell: object) -> Number | None:
    if not isinstance(cell, str):
        is_number = hasattr(cell, "__float__") and not isinstance(cell, bool)
        return Number(_as_float(cell), _as_float(cell)) if is_number else None
    if cell.isascii() and cell.isdigit() and len(cell) < _LONGEST:
        return Number(float(cell), float(cell))
    if len(cell) < _LONGEST and _WITH_POINT.fullmatch(cell):
        return Number(float(cell), None)
    text = normalize("NFKC", cell).translate(_PLAIN).strip()
    if _INFINITY.fullmatch(text):
        return Number(float(text), float(text))
    in_brackets = text.startswith("(") and text.endswith(")")  # an accountant's minus
    parts = len(text) < _LONGEST and _PARTS.fullmatch(text[1:-1] if in_brackets else text)
    if not parts:
        return None
    signs = parts["sign"] + parts["inner_sign"] + parts["last_sign"] + "-" * in_brackets
    exponent = parts["exponent"] or ""
    values = [
        float(signs + re.sub(rf"[^\d{mark}]", "", parts["digits"]).replace(",", ".") + exponent)
        if len(signs) < 2 and _GROUPED[mark].fullmatch(parts["digits"])
        else None
        for mark in DECIMAL_MARKS
    ]
    unit = ((parts["before"] or "") + (parts["after"] or "")).strip()
    return None if values == [None, None] else Number(values[0], values[1], unit)


def looks_numeric(cell: object) -> bool:
    number = read_number(cell)
    return number is not None and not number.unit.isalpha()


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_multiple(unit: str) -> bool:
    """Unlike kg, a unit such as % or k leaves open which plain number is meant."""
    return bool(_MULTIPLE.fullmatch(unit))


def unit_key(unit: str) -> str:
    return _SIGNS.get(unit, unit)


def _as_float(cell: object) -> float:
    try:
        return float(cell)  # type: ignore[arg-type]
    except OverflowError:
        return float("inf")
