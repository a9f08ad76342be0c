"""A column's categories: those that the model records, or else those of the background."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError
from chunkwise.files.cells import category_key, tidied
from chunkwise.files.rows import as_text
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.model import TableModel

_MOST_IF_RARE, _LONGEST = 50, 40  # categories that seldom repeat, and their letters
_MOST_TRIED, _ROWS_TRIED = 200, 32
_NO_CATEGORY = "chunkwise: no model was fitted on this"


def categories_in(column: pd.Series) -> list[object]:
    """Return a column's categories, or none if it holds numbers, identifiers or free text."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(column.cat.categories)
    if pd.api.types.infer_dtype(column) != "string":
        return []
    found = column.dropna().unique().tolist()
    are_few = len(found) <= _MOST_IF_RARE and max(map(len, found), default=0) <= _LONGEST
    return found if are_few or 2 * len(found) <= column.count() else []


def hashed_categories(model: TableModel, table: pd.DataFrame, name: Hashable) -> list[object]:
    """Return the categories of a column of which the model keeps only hashes, as CatBoost does.

    They are the table's. But the table may be spelt otherwise than the training rows were, so a
    spelling gives way to another that the model recognises.
    """
    own: list[object] = table[name].dropna().unique().tolist()
    if len(own) > _MOST_TRIED or not all(isinstance(each, str) for each in own):
        return own
    cases = (str, str.lower, str.upper, str.title, str.capitalize, category_key)
    variants = (case(tidied(str(each))) for each in own for case in cases)
    known = recognised(model, table, name, list(dict.fromkeys([*map(str, own), *variants])))
    keys = {category_key(each) for each in known}
    return [*known, *(each for each in own if category_key(as_text(each)) not in keys)]


def recognised(
    model: TableModel, table: pd.DataFrame, name: Hashable, words: list[str]
) -> list[str]:
    """Return the words that, in one column, the model can tell from a word that it never saw."""
    return told_apart(model, table, name, dict.fromkeys(words, _NO_CATEGORY))


def told_apart(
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
    except ChunkwiseError:  # a model that refuses such words tells nothing by them
        return []
    answers = dict(zip(words, found, strict=True))
    return [word for word, other in pairs.items() if not np.allclose(answers[word], answers[other])]
