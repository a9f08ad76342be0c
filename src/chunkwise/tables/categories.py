"""A column's categories: those that the model records, or else those of the background."""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import pandas as pd

from chunkwise.errors import ChunkwiseError
from chunkwise.files.cells import category_key, tidied
from chunkwise.files.rows import as_text
from chunkwise.models.table import TableModel
from chunkwise.tables.imputation import predict_rows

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
    spelling gives way to another that the model can tell from a word that it never saw.
    """
    own: list[object] = table[name].dropna().unique().tolist()
    if len(own) > _MOST_TRIED or not all(isinstance(each, str) for each in own):
        return own
    cases = (str, str.lower, str.upper, str.title, str.capitalize, category_key)
    tried = list(dict.fromkeys([*own, *(case(tidied(str(it))) for it in own for case in cases)]))
    some = table.take(np.linspace(0, len(table) - 1, min(len(table), _ROWS_TRIED), dtype=int))
    rows = pd.concat([some] * (len(tried) + 1), ignore_index=True)
    rows[name] = np.repeat(np.array([_NO_CATEGORY, *tried], object), len(some))
    recognised = []
    with suppress(ChunkwiseError):  # a table that the model refuses is reported when it is used
        unseen, *answers = predict_rows(model, rows).values.reshape(len(tried) + 1, -1)
        recognised = [it for it, its in zip(tried, answers, strict=True) if (its != unseen).any()]
    keys = {category_key(as_text(each)) for each in recognised}
    return [*recognised, *(each for each in own if category_key(as_text(each)) not in keys)]
