"""Reads numbers as people type them, and decides whether a column's 46.600 is 46.6 or 46,600.

``read_number`` reads one cell under both decimal marks. ``MarkEvidence`` gathers what a column's
cells show of its mark, and ``decimal_mark`` weighs that with the other evidence.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from chunkwise.errors import brief
from chunkwise.files.rows import is_empty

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

_MOST_KEPT = 2000  # different cells of a column
_CLEAR_LEAD = 20  # different cells that show a mark, after which a file need not be read on
_FEWEST_TO_COMPARE = 3  # different numbers in the other table
_PADDED_TO_THREE = re.compile(r"[.,]\d\d0(?![\d.,])")


class Number(NamedTuple):
    """A cell's value under each decimal mark. It is None under a mark that the cell rules out."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""

    def under(self, mark: str) -> float | None:
        return self.with_point if mark == "." else self.with_comma


def read_number(cell: object) -> Number | None:
    """Parse a cell such as "1,234.5", "€ 12" or "(3)", or return None if it is not a number."""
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
    number = text[1:-1] if in_brackets else text
    if len(text) >= _LONGEST or not (parts := _PARTS.fullmatch(number)):
        return None
    signs = parts["sign"] + parts["inner_sign"] + parts["last_sign"] + ("-" if in_brackets else "")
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
    """Say whether a unit scales its number, as % and k do, so that the plain value is unclear."""
    return bool(_MULTIPLE.fullmatch(unit))


def unit_key(unit: str) -> str:
    return _SIGNS.get(unit, unit)


def _as_float(cell: object) -> float:
    try:
        return float(cell)  # type: ignore[arg-type]
    except OverflowError:
        return float("inf")


class UnclearMark(Exception):
    """Nothing shows a cell's decimal mark. ``place`` is as given to ``MarkEvidence.add``."""

    def __init__(self, cell: str, place: int) -> None:
        self.cell, self.place = cell, place

    def message(self, column: str, where: str) -> str:
        return (
            f"Column {brief(column)} has {brief(self.cell, 40)} on {where}, whose mark may be for "
            "decimals or for thousands; "
            'give `decimal="point"` if 1.200 is 1.2, or `decimal="comma"` if it is 1200.'
        )


class MarkEvidence:
    """The evidence that one column's cells give about its decimal mark."""

    def __init__(self) -> None:
        self.shown: Counter[str] = Counter()  # different cells that are a number under one mark
        self.unclear: dict[str, tuple[Number, int]] = {}  # cells such as 46.600, with their places
        self._clear: set[Number] = set()
        self._surveyed = 0
        self._spent: set[str] = set()  # cells that would show nothing more if they came again
        self.has_three_places = False  # as in 0.280, which shows that zeros are padded
        self.has_bare = False  # as in 950, which a format of three places would not write

    def add(self, cell: object, number: Number, place: int) -> None:
        if number.with_point is None or number.with_comma is None:
            if number not in self._clear:
                self.shown["," if number.with_point is None else "."] += 1
            self.has_three_places = self.has_three_places or _is_padded(str(cell))
        elif number.with_point == number.with_comma:
            self.has_bare = self.has_bare or bool(number.with_point)
        else:
            if len(self.unclear) < _MOST_KEPT:
                self.unclear.setdefault(str(cell), (number, place))
            return
        if len(self._clear) < _MOST_KEPT:
            self._clear.add(number)

    def survey(self, cells: Sequence[Any], places: Sequence[int]) -> None:
        """Add a streamed column's next cells, skipping those that cannot change the result."""
        if self._surveyed > _MOST_KEPT and (
            str not in set(map(type, cells)) or not any(map(_has_mark, set(cells) - self._spent))
        ):
            return
        for cell, place in zip(cells, places, strict=True):
            if is_empty(cell):
                continue
            self._surveyed += 1
            if self._surveyed > _MOST_KEPT:
                is_settled = self.shown.total() >= _CLEAR_LEAD or len(self.unclear) >= _MOST_KEPT
                if is_settled or not (self._clear or self.unclear):  # or it holds only text
                    return
                if not _has_mark(cell):
                    continue
            if cell not in self.unclear and (number := read_number(cell)):
                self.add(cell, number, place)
                if _has_mark(cell) and number in self._clear and len(self._spent) < _MOST_KEPT:
                    self._spent.add(cell)

    @property
    def own_mark(self) -> str | None:
        return self.shown.most_common(1)[0][0] if self.shown else None

    def sizes(self) -> Any:
        """Return ``sizes_of`` the numbers, or nothing if the column's decimal mark is unclear."""
        if self.unclear and not self.own_mark:
            return sizes_of([])
        numbers = (*self._clear, *(number for number, _ in self.unclear.values()))
        return sizes_of([number.under(self.own_mark or ".") for number in numbers])


def _has_mark(cell: object) -> bool:
    return isinstance(cell, str) and ("." in cell or "," in cell)


def sizes_of(numbers: Any) -> Any:
    """Return the different absolute values in order, without 0 and what is missing."""
    sizes = np.abs(np.asarray(numbers, np.float64))
    return np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])


def decimal_mark(
    column: MarkEvidence,
    in_file: Collection[MarkEvidence] = (),
    sizes: Any = (),
    stated: str | None = None,
    delimiter: str | None = None,
    is_fitted: bool = True,
    other: str = "the background",
) -> tuple[str, str | None]:
    """Return a column's decimal mark, and a remark for the user if the choice may surprise them.

    The evidence, strongest first, is the column's own cells, the ``stated`` mark, the ``sizes`` of
    the same column in the ``other`` table, and the other columns ``in_file``. If no model
    ``is_fitted`` on the column yet, a factor of 1,000 in all of its cells does no harm, so less
    evidence is needed. Raises ``UnclearMark`` if there is too little.
    """
    marks = {each.own_mark for each in in_file} - {None}
    own, usual = column.own_mark, marks.pop() if len(marks) == 1 else None
    if not column.unclear or column.shown.total() > len(column.unclear):
        return own or stated or usual or ".", None
    cell, (number, place) = next(iter(column.unclear.items()))
    written = {mark for each in column.unclear for mark in DECIMAL_MARKS if mark in each}
    likely = _nearest_in_size([each for each, _ in column.unclear.values()], sizes)

    def read_with(mark: str, why: str) -> tuple[str, str]:
        return mark, f"{brief(cell, 40)} is read as {number.under(mark):.15g}, {why}"

    if own and likely in (None, own):
        return own, None
    if stated and likely not in (None, stated):
        return read_with(stated, f"as stated, though that is far from its numbers in {other}")
    if stated:
        return stated, None
    if own:  # a few cells say one thing, and the other table another
        raise UnclearMark(cell, place)
    if likely and likely == (usual or "."):
        return likely, None
    if likely:
        return read_with(likely, f"to match the size of its numbers in {other}")
    if usual and usual not in written:
        return usual, None
    # Where the separator is a semicolon, 1.234 is as likely a thousand as not.
    if usual or (written == {"."} and delimiter != ";"):
        if not any(map(_is_padded, column.unclear)):
            return usual or ".", None
        if not column.has_bare and (not is_fitted or any(it.has_three_places for it in in_file)):
            return read_with(usual or ".", "and `decimal=` would change that")
    raise UnclearMark(cell, place)


def _is_padded(cell: str) -> bool:
    """Say whether a cell ends like 46.600. That suggests thousands, as most programs write 46.6."""
    return bool(_PADDED_TO_THREE.search(cell))


def _nearest_in_size(numbers: Iterable[Number], sizes: Any) -> str | None:
    """Return the only mark that puts most numbers within a factor of 10 of one of ``sizes``."""
    if len(sizes) < _FEWEST_TO_COMPARE:
        return None
    both = np.abs(np.array([each[:2] for each in numbers], np.float64))
    readings = dict(zip(DECIMAL_MARKS, both.T, strict=True))
    near = [
        mark
        for mark, values in readings.items()
        if np.mean(sizes.searchsorted(values / 10) < sizes.searchsorted(values * 10)) > 0.5
    ]
    if len(near) > 1 and not (sizes % 1).any():  # a column of whole numbers stays one
        near = [mark for mark in near if not (readings[mark] % 1).any()]
    return near[0] if len(near) == 1 else None
