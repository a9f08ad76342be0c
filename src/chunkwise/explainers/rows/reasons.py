"""The reasons of a block of rows, each with its main column where that is known or asked for."""

from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import pandas as pd

from chunkwise.errors import ModelError
from chunkwise.explainers.rows.batch import BlockExplainer
from chunkwise.explainers.rows.block import RowBlock
from chunkwise.explainers.rows.listing import shown
from chunkwise.explanation.parts import Reason
from chunkwise.explanation.reasons import ranked_reasons

_MainColumn = tuple[str | None, str | None, float | None]  # its name, its cell and its value


def reasons_of(
    blocks: BlockExplainer, rows: pd.DataFrame, block: RowBlock, count: int, columns: bool
) -> dict[int, list[Reason]]:
    """Return the strongest reasons of each explained row of ``rows``, by position.

    A closed form gives columns at little cost. Other models are asked only for ``columns``.
    """
    about, facts = blocks.about, block.facts.loc[rows.index]
    facts = facts[facts["problem"].isna()]
    found = {row: block.reasons[row][:count] for row in facts.index if row in block.reasons}
    if columns and any(len(members) > 1 for members in about.groups.values()):
        for row in () if blocks.opens_groups else facts.index:
            with suppress(ModelError):  # on some mixture of columns: the groups' reasons stand
                found[row] = blocks.opened(rows.loc[[row]]).reasons(count)
    rest = rows.loc[facts.index.difference(list(found))]
    for frame in blocks.explainer.reader.read(rest).frames:
        found |= _from_values(blocks, frame, block, count)
    return dict(sorted(found.items()))


def _from_values(
    blocks: BlockExplainer, rows: pd.DataFrame, block: RowBlock, count: int
) -> dict[int, list[Reason]]:
    about, groups, closed = blocks.about, blocks.explainer.groups, blocks.explainer.closed
    values, stderr = (each.loc[rows.index].to_numpy() for each in (block.values, block.stderr))
    base, scores = block.facts.loc[rows.index, ["base", "score"]].to_numpy().T
    order, is_uncertain = ranked_reasons(values, stderr, base, scores, about.sign)
    names, places = list(groups), {column: at for at, column in enumerate(rows)}
    cells = {name: column.array for name, column in rows.items()}
    by_column = None
    if closed and blocks.opens_groups and len(groups) < len(places):
        by_column = closed.column_values(rows)[..., closed.labels.index(about.label)]

    def main_column(row: int, members: list[Hashable], value: float) -> _MainColumn:
        column = members[0]
        if len(members) > 1:
            if by_column is None:
                return None, None, None
            own = by_column[row, [places[each] for each in members]]
            at = int(np.argmax(about.sign * own))
            column, value = members[at], float(own[at])
        return str(column), shown(cells[column][row]), value

    def reason(row: int, place: int, at: int) -> Reason:
        name, value = names[at], float(values[row, at])
        cause = main_column(row, groups[name], value)
        doubt = float(stderr[row, at]), bool(is_uncertain[row, place])
        return Reason(name, value, *cause, *doubt, about.wording.get(name))

    return {
        position: [reason(row, place, at) for place, at in enumerate(own) if at >= 0]
        for row, (position, own) in enumerate(zip(rows.index, order[:, :count], strict=True))
    }
