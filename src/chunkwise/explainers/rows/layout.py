"""A row's players, which are its groups and the sentences of any text columns.

An Explanation's chunks are spans of a text, so the row is also written out as one.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from chunkwise.arrays import Masks
from chunkwise.errors import InputError, brief, find_name
from chunkwise.files.groups import Groups
from chunkwise.models.tabular.reader import shown
from chunkwise.text.languages import language_code
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, without


def text_columns(names: Iterable[str] | None, table: pd.DataFrame) -> list[Hashable]:
    """Return the columns that ``text=`` names, as the table spells them."""
    by_name = {str(column): column for column in table}
    found = [by_name[find_name("text column", name, by_name)] for name in names or ()]
    for column in found:
        if not pd.api.types.is_string_dtype(dtype := table[column].dtype):
            raise InputError(
                f"The background's {brief(column)} is of {dtype}, which cannot hold a text with "
                "sentences cut; give it the dtype object or str, or leave it out of `text=`."
            )
    return list(dict.fromkeys(found))


class Passage:
    """A row's text in one column. A missing or blank one has no sentences."""

    def __init__(self, column: Hashable, cell: object, language: str) -> None:
        if not isinstance(cell, str) and not (pd.api.types.is_scalar(cell) and pd.isna(cell)):
            raise InputError(f"The row's {brief(column)} is {brief(cell)}, not a text; give a str.")
        self.column, self.text = column, cell if isinstance(cell, str) else ""
        self._whole = Span(0, len(self.text))
        outline = Outline(self.text, [self._whole], language_code(language))
        self.sentences = outline.split(self._whole, "sentence")
        self._separators = Separators(outline, self.sentences, line_ends=True)

    def keeping(self, kept: Masks) -> str:
        cut = self._separators.cut(np.flatnonzero(~kept).tolist(), len(kept))
        return without(self.text, self._whole, cut)


def with_cuts(table: pd.DataFrame, passages: Sequence[Passage], kept: Masks) -> pd.DataFrame:
    """Repeat the table's last row for each mask of the sentences, with the others cut from it."""
    above = len(table) - 1
    longer = table.take(np.minimum(np.arange(above + len(kept)), above)).reset_index(drop=True)
    ends = np.cumsum([len(passage.sentences) for passage in passages])
    for passage, masks in zip(passages, np.split(kept, ends[:-1], axis=1), strict=True):
        if passage.sentences:
            longer.loc[above:, passage.column] = [passage.keeping(mask) for mask in masks]
    return longer


@dataclass(frozen=True)
class RowInput:
    """A row as an input, whose fields are its columns."""

    kind: ClassVar[str] = "row"
    fields: dict[str, str]
    text: str  # a line for each group, with its columns and cells; and then any text columns


class RowLayout:
    """One row written out, with the place of each player in that text."""

    def __init__(self, row: pd.DataFrame, groups: Groups, passages: Sequence[Passage]) -> None:
        cells = {str(name): shown(column.iloc[0]) for name, column in row.items()}
        self.groups: list[Span] = []  # where each group's name is
        self.columns: list[list[Span]] = []  # and the names of each group's columns
        text = ""
        for name, members in groups.items():
            self.groups.append(Span(len(text), len(text) + len(name)))
            self.columns.append([])
            if not _is_one_column(name, members):
                text += f"{name}: "
            for column in map(str, members):
                self.columns[-1].append(Span(len(text), len(text) + len(column)))
                text += f"{column} = {cells[column]}; "
            text = text.removesuffix("; ") + "\n"
        text = text.removesuffix("\n")
        self.listing = Span(0, len(text))

        self.sentences: list[Span] = []
        self.passages: list[tuple[str, Span]] = []
        for passage in passages:
            text += f"\n{passage.column}: " if text else f"{passage.column}: "
            start = len(text)
            text += passage.text
            self.sentences += [Span(start + it.start, start + it.end) for it in passage.sentences]
            self.passages.append((str(passage.column), Span(start, len(text))))

        self.input, self.chunks = RowInput(cells, text), self.groups + self.sentences
        if not self.chunks:
            raise InputError("The row has only text columns, and no text in them to explain.")
        if self.sentences:
            self.noun = "chunk"
        elif all(_is_one_column(name, members) for name, members in groups.items()):
            self.noun = "column"
        else:
            self.noun = "group"


def _is_one_column(name: str, members: Sequence[Hashable]) -> bool:
    """Say whether a group is just a column under its own name."""
    return list(map(str, members)) == [name]
