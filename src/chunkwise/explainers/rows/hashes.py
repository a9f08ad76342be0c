"""Hashes of a table's cells, which tell whether two results have the same rows or background."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from chunkwise.errors import folded
from chunkwise.files.cells import spelling_key


def column_key(name: Hashable) -> str:
    return folded(str(name))


def cell_hashes(table: pd.DataFrame) -> pd.DataFrame:
    """Hash each cell, so that a comparison can tell whether two portfolios hold the same row.

    Two models may want one cell as 1 or 1.0, in single precision, or in another case, so such
    spellings get the same hash. Columns are named by ``column_key``.
    """
    hashes = {}
    for name, column in table.items():
        places, distinct = pd.factorize(column)  # a missing cell's place is -1
        cells = pd.Series(np.asarray(distinct))
        numbers = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(np.float64)
        with np.errstate(over="ignore"):
            # Adding zero turns −0 into 0.
            found = pd.util.hash_array(numbers.astype(np.float32) + np.float32(0))
        words = [spelling_key(ascii(str(cell))) for cell in cells[np.isnan(numbers)]]
        found[np.isnan(numbers)] = pd.util.hash_array(np.array(words, object))
        hashes[column_key(name)] = np.append(found, np.uint64(0))[places]
    return pd.DataFrame(hashes)


def column_hashes(table: pd.DataFrame) -> dict[str, int]:
    """Hash each column, whatever the order of the rows."""
    return {str(name): int(own.to_numpy().sum()) for name, own in cell_hashes(table).items()}
