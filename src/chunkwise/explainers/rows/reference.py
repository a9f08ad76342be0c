"""Whom a row is compared with: the rows of the background that the model's own decisions choose."""

from math import ceil

import numpy as np
import pandas as pd

from chunkwise.errors import InputError, counted
from chunkwise.explainers.rows.decisions import Rule, written
from chunkwise.explainers.rows.options import NEAR_CUTOFF, RowOptions
from chunkwise.models.tabular.imputation import predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.notes import Note

_NEAR_SHARE, _FEWEST_NEAR = 0.1, 50  # of the approved rows


def reference_rows(
    model: TableModel, table: pd.DataFrame, options: RowOptions
) -> tuple[pd.DataFrame, Note, tuple[float, ...]]:
    """Return the rows that ``options.reference`` asks for, and a note that says who they are.

    Rows near the cut-off are taken only from its approved side. Their mean score is then approved
    too, so some group counts against every decline.

    Also return the mean and the deciles of all rows' levels. The chosen rows cannot show that a
    model has changed only in how it scores declines.
    """
    answers = predict_rows(model, table)
    rule = Rule.of(options.cutoff, options.adverse, answers)
    declined = rule.declined(answers, model.decide(table, answers) if rule.cutoff is None else None)
    if declined is None:
        raise InputError("`reference=` chooses rows by their decisions, so it needs `cutoff=`.")
    if declined.all():
        raise InputError(
            f"The model declines all {len(table):,} rows of the background, so `reference=` has no "
            "approved row to compare with; check `adverse=` and `cutoff=`, or give other rows."
        )
    levels, is_chosen = rule.levels(answers), ~declined
    who = f"{counted(int(is_chosen.sum()), 'row')} that the model approves"
    if options.reference == NEAR_CUTOFF:
        risks = rule.sign * levels
        approved = np.sort(risks[is_chosen])
        nearest = approved[-max(ceil(_NEAR_SHARE * len(approved)), _FEWEST_NEAR) :]
        is_chosen &= risks >= nearest[0]  # with any ties, so that the rows' order plays no part
        least, most = (
            written(level, rule.cutoff, rule.is_probability)
            for level in (levels[is_chosen].min(), levels[is_chosen].max())
        )
        rows = counted(int(is_chosen.sum()), "approved row")
        who = f"{rows} nearest the cut-off, at {least} to {most}"
    text = f"The comparison is with the {who}, out of the background's {len(table):,}."
    summary = np.r_[levels.mean(dtype=float), np.quantile(levels, np.linspace(0, 1, 11))].tolist()
    return table[is_chosen].reset_index(drop=True), Note("reference", text), tuple(summary)
