"""Text beside columns: some of a row's cells play as sentences, in one game with its groups."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from chunkwise.arrays import Masks
from chunkwise.errors import InputError, brief, find_name
from chunkwise.text.languages import language_code
from chunkwise.text.outline import Outline
from chunkwise.text.separators import Separators
from chunkwise.text.spans import Span, without


def text_columns(given: Iterable[Hashable] | str | None, table: pd.DataFrame) -> list[Hashable]:
    """Return the columns that ``text=`` names, as the table spells them."""
    if given is None:
        return []
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    by_name = {str(column): column for column in table}
    found = [by_name[find_name("text column", name, by_name)] for name in names]
    for column in found:
        if not pd.api.types.is_string_dtype(dtype := table[column].dtype):
            raise InputError(
                f"The background's {brief(column)} is of {dtype}, which cannot hold a text with "
                "sentences cut; give it the dtype object or str, or leave it out of text."
            )
    return list(dict.fromkeys(found))


class Passage:
    """This is the row's text in one column. A missing or blank one has no sentences."""

    def __init__(self, column: Hashable, cell: object, language: str) -> None:
        if not isinstance(cell, str) and not (pd.api.types.is_scalar(cell) and pd.isna(cell)):
            raise InputError(f"The row's {brief(column)} is {brief(cell)}, not a text; give a str.")
        self.column, self.text = column, cell if isinstance(cell, str) else ""
        self._whole = Span(0, len(self.text))
        outline = Outline(self.text, [self._whole], language_code(language))
        self.sentences = outline.split(self._whole, "sentence")
        self._joints = Separators(outline, self.sentences, line_ends=True)

    def keeping(self, kept: Masks) -> str:
        cut = self._joints.cut(np.flatnonzero(~kept).tolist(), len(kept))
        return without(self.text, self._whole, cut)


def with_cuts(table: pd.DataFrame, passages: list[Passage], kept: Masks) -> pd.DataFrame:
    """Repeat the table's last row for each mask of the sentences, with the others cut from it."""
    above = len(table) - 1
    longer = table.take(np.minimum(np.arange(above + len(kept)), above)).reset_index(drop=True)
    ends = np.cumsum([len(passage.sentences) for passage in passages])
    for passage, masks in zip(passages, np.split(kept, ends[:-1], axis=1), strict=True):
        if passage.sentences:
            longer.loc[above:, passage.column] = [passage.keeping(mask) for mask in masks]
    return longer


def written_below(
    listing: str, passages: list[Passage]
) -> tuple[str, list[Span], tuple[tuple[str, Span], ...]]:
    """Add each passage to a row's listing, and say where its sentences and it stand."""
    text, sentences, places = listing, [], []
    for passage in passages:
        text += ("\n" if text else "") + f"{passage.column}: "
        start = len(text)
        text += passage.text
        sentences += [Span(start + it.start, start + it.end) for it in passage.sentences]
        places.append((str(passage.column), Span(start, len(text))))
    return text, sentences, tuple(places)
