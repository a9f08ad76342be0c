"""Cells of a kind that the model may never have met, and yet answers for in silence."""

import numpy as np
import pandas as pd

from chunkwise.errors import brief, folded
from chunkwise.files.rows import as_text
from chunkwise.models.load import load_model
from chunkwise.models.schema import fitted_categories
from chunkwise.subjects.row_explainer import RowExplainer


class Strangers:
    def __init__(self, explainer: RowExplainer) -> None:
        table, fitted = explainer.modelled.table, fitted_categories(load_model(explainer.given))
        self._categories = {name: it for name in table if (it := fitted.get(folded(str(name))))}
        grouped = (name for members in explainer.groups.values() for name in members)
        self._complete = [name for name in grouped if not table[name].hasnans]

    def notes(self, rows: pd.DataFrame) -> list[str | None]:
        """Return each row's note on its unknown categories and unusual gaps, if it has any."""
        found: list[list[str]] = [[] for _ in range(len(rows))]
        for name, known in self._categories.items():
            column = rows[name]
            for at in np.flatnonzero(column.notna() & ~column.isin(known)).tolist():
                if as_text(cell := column.iloc[at]) not in known:
                    shown = brief(cell if isinstance(cell, str) else as_text(cell), 40)
                    found[at].append(f"In {brief(name)}, the model was not fitted on {shown}.")
        for name in self._complete:
            for at in np.flatnonzero(rows[name].isna()).tolist():
                found[at].append(f"{brief(name)} is missing, as it never is in the background.")
        return [" ".join(own) or None for own in found]
