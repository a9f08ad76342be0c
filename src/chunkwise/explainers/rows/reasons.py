"""Rows' reasons from their values, each with its main column where that is known."""

from dataclasses import replace

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.explainers.rows.batch import RowBatch
from chunkwise.explainers.rows.block import PortfolioInfo, RowBlock
from chunkwise.explanation.parts import Reason
from chunkwise.explanation.reasons import ranked_reasons
from chunkwise.explanation.record import Explanation
from chunkwise.models.tabular.reader import shown


def reasons_of_batch(
    info: PortfolioInfo, batch: RowBatch, results: RowBlock, by_column: Floats | None, count: int
) -> list[list[Reason]]:
    """Return each row's strongest reasons. ``by_column`` has the columns' values, if known."""
    values, stderr = results.values.to_numpy(), results.stderr.to_numpy()
    base, scores = results.facts[["base", "score"]].to_numpy().T
    order, is_uncertain = ranked_reasons(values, stderr, base, scores, info.sign)
    names = list(info.groups)
    pieces_of = [np.flatnonzero(batch.player_of == group) for group in range(batch.players)]
    cells = [batch.rows[column].array for column in batch.columns]

    def reason(row: int, rank: int, group: int) -> Reason:
        name, value, pieces = names[group], float(values[row, group]), pieces_of[group]
        column = cell = column_value = None
        if len(pieces) == 1:
            main, column_value = pieces[0], value
        elif by_column is not None:
            main = pieces[np.argmax(info.sign * by_column[row, pieces])]
            column_value = float(by_column[row, main])
        if column_value is not None:
            column, cell = str(batch.columns[main]), shown(cells[main][row])
        error, uncertain = float(stderr[row, group]), bool(is_uncertain[row, rank])
        wording = info.wording.get(name)
        return Reason(name, value, column, cell, column_value, error, uncertain, wording)

    return [
        [reason(row, rank, group) for rank, group in enumerate(groups) if group >= 0]
        for row, groups in enumerate(order[:, :count].tolist())
    ]


def reasons_of_unopened(info: PortfolioInfo, explanation: Explanation) -> list[Reason]:
    """Return all the reasons of a row of which only the values were worked out."""
    unopened = replace(explanation, settings=replace(explanation.settings, refine=0))
    reasons, cells = unopened.reasons(len(unopened.chunks)), dict(unopened.row)
    for at, reason in enumerate(reasons):
        column, *others = info.groups[reason.group]
        if reason.column is None and not others:  # a group of one column is its own main column
            cell = cells[column]
            reasons[at] = replace(reason, column=column, cell=cell, column_value=reason.value)
    return reasons
