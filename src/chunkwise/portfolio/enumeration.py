"""Shapley values of many rows by enumeration, with their mixtures predicted in shared batches."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from chunkwise.attribution.exact import all_coalitions, enumerate_values
from chunkwise.attribution.game import Floats, Indices
from chunkwise.subjects.row_explainer import RowExplainer, sampling_variance
from chunkwise.tables.imputation import predict_mixed, predict_rows


def enumerated(
    explainer: RowExplainer, rows: pd.DataFrame, own: Floats, scale: str, label: int
) -> tuple[Floats, Floats, Floats, bool]:
    """Return values and errors (rows, groups), bases, and whether a probability was 0 or 1.

    ``own`` is each row's score. This is the arithmetic of one row's game, for one label.
    """
    model, groups, parts = explainer.modelled.model, explainer.modelled.chunks, explainer.parts
    background = explainer.rows.astype(rows.dtypes)
    table, size = pd.concat([background, rows], ignore_index=True), len(background)
    masks = all_coalitions(len(groups))[1:-1]  # with none kept, every row has the same mixtures

    def sources_of(numbers: Indices) -> dict[Hashable, Indices]:
        mixture, other = np.divmod(numbers, size)
        row, coalition = np.divmod(mixture, len(masks))
        by_group = np.where(masks[coalition].T, size + row, other)
        return {it: by_group[at] for at, members in enumerate(groups.values()) for it in members}

    plain = predict_rows(model, background)
    mixed, hit_floor = np.empty(len(rows) * len(masks) * size), bool(plain.at_floor.any())
    for at, outputs in predict_mixed(model, table, len(mixed), sources_of):
        mixed[at] = outputs.on(scale)[:, label]
        hit_floor |= bool(outputs.at_floor.any())

    # Differences are averaged, and not scores, so that a column that never matters gets 0.
    differences = np.zeros((len(rows), len(masks) + 2, size))
    differences[:, 0] = plain.on(scale)[:, label] - own[:, None]
    differences[:, 1:-1] = mixed.reshape(len(rows), len(masks), size) - own[:, None, None]
    of_parts = [differences[..., part::parts] for part in range(parts)] if parts > 1 else []
    means = np.stack([each.mean(axis=2) for each in (differences, *of_parts)])
    scores = means.reshape(-1, len(masks) + 2).T  # (coalitions, means × rows)
    values = enumerate_values(lambda _: scores, len(groups)).values.T
    values = values.reshape(len(means), len(rows), len(groups))
    variance = (
        sampling_variance(values[1:], size, explainer.available)
        if of_parts
        else np.zeros_like(values[0])
    )
    return values[0] + 0.0, np.sqrt(variance), own + means[0, :, 0], hit_floor
