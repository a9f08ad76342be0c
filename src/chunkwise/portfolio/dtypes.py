"""Many rows brought to the background's dtypes, each just as it would be alone."""

from typing import Any

import numpy as np
import pandas as pd

from chunkwise.errors import InputError
from chunkwise.tables.cells import with_row


def like(background: pd.DataFrame, rows: pd.DataFrame) -> tuple[list[pd.DataFrame], dict[int, str]]:
    """Return frames that keep the rows' index, and why each of the other rows cannot be held.

    A gap or a fraction turns a column of whole numbers into floats. Such rows get a frame of their
    own, so that the model sees no row differently for the company that it is in.
    """
    problems: dict[int, str] = {}
    if rows.empty:
        return [], problems
    columns = {name: _converted(own, rows[name], problems) for name, own in background.items()}
    sound = pd.DataFrame(columns, index=rows.index).drop(index=list(problems))
    widened = [name for name in background if sound[name].dtype != background[name].dtype]
    if not widened:
        return [sound] if len(sound) else [], problems
    fit = np.column_stack([_fits(sound[name], background[name].dtype) for name in widened])
    patterns, pattern_of = np.unique(fit, axis=0, return_inverse=True)
    frames = []
    for at, pattern in enumerate(patterns):
        narrow = {it: background[it].dtype for it, ok in zip(widened, pattern, strict=True) if ok}
        frames.append(sound[pattern_of == at].astype(narrow))
    return frames, problems


def _converted(own: pd.Series, given: pd.Series, problems: dict[int, str]) -> pd.Series:
    """Return cells in their background column's dtype, or as floats where that is of integers."""
    if isinstance(own.dtype, pd.CategoricalDtype) and own.dtype == given.dtype:
        return given.cat.set_categories(own.cat.categories)  # equal, whatever their order
    if own.dtype == given.dtype or own.dtype == object:
        return given.astype(own.dtype)
    if given.dtype.kind in "iuf" and own.dtype.kind in "iuf":
        is_whole = own.dtype.kind != "f" and not _fits(given, own.dtype).all()
        return given.astype(np.float64 if is_whole else own.dtype)
    codes, distinct = pd.factorize(given.astype(object), use_na_sentinel=False)
    if isinstance(own.dtype, pd.StringDtype) and pd.api.types.infer_dtype(distinct) == "string":
        return given.astype(own.dtype)
    first, cells = own.head(1).to_frame(), list[Any]()
    for code, cell in enumerate(distinct):
        try:
            cells.append(with_row(first, {own.name: cell}, first.columns).iloc[1:, 0])
        except InputError as error:
            cells.append(first.iloc[:, 0])  # in place of a cell whose row is left out
            for row in given.index[codes == code]:
                problems.setdefault(row, str(error))
    if any(each.dtype != own.dtype for each in cells):
        cells = [each.astype(np.float64) for each in cells]
    return pd.concat(cells).take(codes).set_axis(given.index)


def _fits(numbers: pd.Series, dtype: Any) -> Any:
    """Say which numbers a column of integers can hold."""
    values = numbers.to_numpy(np.float64, na_value=np.nan)
    limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
    is_whole = (values == values.round()) & (limits.min <= values) & (values < limits.max + 1)
    return is_whole | (np.isnan(values) & hasattr(dtype, "na_value"))
