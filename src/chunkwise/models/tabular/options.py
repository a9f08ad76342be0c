"""How a table's file is read, where that cannot be told from the file itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from chunkwise.errors import InputError, brief, check_choice
from chunkwise.options import check_each, option

_DECIMAL_MARKS = {"point": ".", "comma": ","}


def _column_names(name: str, given: object) -> tuple[object, ...]:
    if isinstance(given, str):
        return (given,)
    if not isinstance(given, Iterable):
        raise InputError(f"`{name}=` must be a list of columns, not {brief(given)}.")
    return tuple(given)


def _decimal(name: str, given: object) -> object:
    check_choice("decimal mark", given, _DECIMAL_MARKS)
    return given


@dataclass(frozen=True)
class TableOptions:
    drop: tuple[str, ...] = option((), "Columns to leave out.", _column_names)
    keep: tuple[str, ...] = option(
        (), "Columns to use though they look like identifiers.", _column_names
    )
    categorical: tuple[str, ...] = option(
        (), "Columns whose cells are categories, as typed.", _column_names
    )
    decimal: str | None = option(
        None, "The decimal mark, point or comma, if the file leaves it open.", _decimal, "MARK"
    )
    encoding: str | None = option(None, "The file's encoding, if it is not recognised.")
    sheet: str | None = option(None, "The workbook's sheet; by default the largest visible one.")

    def __post_init__(self) -> None:
        check_each(self)

    @property
    def decimal_mark(self) -> str | None:
        return None if self.decimal is None else _DECIMAL_MARKS[self.decimal]
