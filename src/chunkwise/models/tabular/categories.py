"""A column's categories, and which of them a differently spelt cell stands for."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError, brief, listed
from chunkwise.files.cells import ColumnType, category_key, kind_of, tidied
from chunkwise.files.rows import as_text
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.notes import Note

# Text whose values seldom repeat still counts as categories if they are this few and this short.
_MOST_IF_RARE, _LONGEST_IF_RARE = 50, 40
_MOST_TRIED, _ROWS_TRIED = 200, 32  # categories that the model is asked about, and rows for each
_NO_CATEGORY = "chunkwise: no model was fitted on this"
_LONGEST_QUOTED = 80  # characters


class ColumnCategories:
    """One column's type and categories, with what the model itself records of them."""

    def __init__(
        self,
        model: TableModel,
        background: pd.DataFrame,
        name: Hashable,
        recorded: ColumnType,
        as_typed: bool,
        is_free_text: bool,
    ) -> None:
        """``recorded`` is the column's entry in ``TableModel.recorded_types``."""
        self._model, self._name = model, name
        self.model_keeps: Literal["list", "hashes"] | None
        if recorded.categories:
            self.model_keeps, known = "list", recorded.categories
        elif recorded.as_typed:
            self.model_keeps, known = "hashes", _hashed_categories(model, background, name)
        else:
            self.model_keeps, known = None, [] if is_free_text else _found_in(background[name])
        kind, self._is_fixed = kind_of(background[name]), as_typed or is_free_text
        self.type = ColumnType(str(name), kind, known, as_typed=recorded.as_typed or self._is_fixed)

    def spellings(self, cells: pd.Series) -> dict[Any, Any]:
        """Map each distinct cell to the category that it stands for, or else to itself."""
        distinct = cells.dropna().unique().tolist()
        may_respell = self.type.kind == "text" and not self._is_fixed
        return {it: self.type.category_of(it) if may_respell else it for it in distinct}

    def read(
        self, cells: pd.Series, background: pd.DataFrame
    ) -> dict[Any, tuple[object, Note | None]]:
        """Map each distinct cell to what the model should be given, and to any note on that."""
        spellings = self.spellings(cells)
        distinct_to_model = self._distinct_to_model(spellings, background)
        found: dict[Any, tuple[object, Note | None]] = {}
        for cell, category in spellings.items():
            if cell in distinct_to_model:
                found[cell] = cell, None if category == cell else self._misspelt(cell, category)
            elif is_respelt(cell, category) or self.type.has(cell):
                found[cell] = category, None
            else:
                found[cell] = category, self._unseen(cell)
        return found

    def _distinct_to_model(self, spellings: dict[Any, Any], background: pd.DataFrame) -> set[str]:
        """Return the cells that the background lacks, but the model knows as categories.

        If the model lists no categories, the background only stands in for that list, and may
        itself be misspelt. So the model is asked before a cell is respelt. A model that keeps
        hashes is also asked about the cells that would be reported as unseen.
        """
        if self.model_keeps == "list":
            return set()
        words = {cell: usual for cell, usual in spellings.items() if isinstance(cell, str)}
        respelt = {cell: usual for cell, usual in words.items() if usual != cell}
        suspects = _told_apart(self._model, background, self._name, respelt)
        if self.model_keeps == "hashes":
            suspects += [cell for cell in words if cell not in respelt]
        return set(_recognised(self._model, background, self._name, suspects))

    def _misspelt(self, cell: object, category: object) -> Note:
        return Note(
            "misspelt-background",
            f"In {brief(self._name)}, the model knows {quoted(as_text(cell))} apart from the "
            f"background's {quoted(category)}, so it is left as it is. If they are one category, "
            "spell the background as the training rows were.",
        )

    def _unseen(self, cell: object) -> Note:
        name, typed = brief(self._name), quoted(as_text(cell))
        some = listed(sorted(map(as_text, filter(pd.notna, self.type.categories))), 4)
        if self.model_keeps == "list":
            text = f"the model was not fitted on {typed}; it knows {some}"
        else:
            text = f"the background has no {typed}, so the model may not know it; it has {some}"
        return Note("unseen-category", f"In {name}, {text}.")


def is_respelt(cell: object, category: object) -> bool:
    """Say whether they differ as text. The number 7 read as the category "7" does not."""
    return as_text(cell) != as_text(category)


def quoted(category: object) -> str:
    return brief(category, _LONGEST_QUOTED)


def _found_in(column: pd.Series) -> list[object]:
    """Return a column's categories, or none if it holds numbers, identifiers or free text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(column.cat.categories)
    if pd.api.types.infer_dtype(column) != "string":
        return []
    found = column.dropna().unique().tolist()
    are_few = len(found) <= _MOST_IF_RARE and max(map(len, found), default=0) <= _LONGEST_IF_RARE
    return found if are_few or 2 * len(found) <= column.count() else []


def _hashed_categories(model: TableModel, table: pd.DataFrame, name: Hashable) -> list[object]:
    """Return the categories of a column of which the model keeps only hashes, as CatBoost does.

    They are taken from the table. Its spelling may differ from that of the training rows, so each
    is replaced by any variant of it that the model recognises.
    """
    in_table: list[object] = table[name].dropna().unique().tolist()
    if len(in_table) > _MOST_TRIED or not all(isinstance(each, str) for each in in_table):
        return in_table
    cases = (str, str.lower, str.upper, str.title, str.capitalize, category_key)
    variants = (case(tidied(str(each))) for each in in_table for case in cases)
    known = _recognised(model, table, name, [*map(str, in_table), *variants])
    keys = {category_key(each) for each in known}
    return [*known, *(each for each in in_table if category_key(as_text(each)) not in keys)]


def _recognised(
    model: TableModel, table: pd.DataFrame, name: Hashable, words: Iterable[str]
) -> list[str]:
    """Return the words that, in one column, the model can tell from a word that it never saw."""
    return _told_apart(model, table, name, dict.fromkeys(words, _NO_CATEGORY))


def _told_apart(
    model: TableModel, table: pd.DataFrame, name: Hashable, pairs: Mapping[str, object]
) -> list[str]:
    """Return the keys of ``pairs`` that, in one column, get other answers than their values."""
    if not pairs:
        return []
    words = list(dict.fromkeys([*pairs, *pairs.values()]))
    some = table.take(np.linspace(0, len(table) - 1, min(len(table), _ROWS_TRIED), dtype=int))
    rows = pd.concat([some] * len(words), ignore_index=True)
    rows[name] = np.repeat(np.array(words, object), len(some))
    try:
        found = predict_rows(model, rows).values.reshape(len(words), -1)
    except ChunkwiseError:  # a model that refuses unknown words cannot be probed with them
        return []
    answers = dict(zip(words, found, strict=True))
    return [word for word, other in pairs.items() if not np.allclose(answers[word], answers[other])]
