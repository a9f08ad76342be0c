"""Shapley values of many rows by enumeration, with their mixtures predicted in shared batches."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats, Indices
from chunkwise.attribution.exact import all_coalitions, enumerate_values
from chunkwise.explainers.rows.errors import (
    clipping,
    counted_rounding,
    rounding_steps,
    sampling_variance,
)
from chunkwise.explainers.rows.explainer import RowExplainer
from chunkwise.explainers.rows.fallback import Fallback
from chunkwise.explanation.selfcheck import USUAL_PRECISION, difference_between
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.imputation import predict_mixed, predict_rows

_ASKED_AGAIN = 8  # of each row's mixtures: a model may be steady on real rows and noisy on these


class Enumerated(NamedTuple):
    values: Floats  # (rows, groups)
    variance: Floats  # that sampling the background adds
    base: Floats
    rounding: Floats  # the most that it moves any value of each row
    clipping: float  # the most that the probability floor moved any coalition's log-odds


def enumerated(
    explainer: RowExplainer, rows: pd.DataFrame, whole: Outputs, scale: str, label: int
) -> Enumerated:
    """Do the arithmetic of one row's game, for one label. ``whole`` has the rows' own answers."""
    model, groups, parts = explainer.modelled.model, explainer.modelled.chunks, explainer.parts
    background = explainer.rows.astype(rows.dtypes)
    table, size = pd.concat([background, rows], ignore_index=True), len(background)
    masks = all_coalitions(len(groups))[1:-1]  # with none kept, every row has the same mixtures

    def sources_of(numbers: Indices) -> dict[Hashable, Indices]:
        mixture, other = np.divmod(numbers, size)
        row, coalition = np.divmod(mixture, len(masks))
        by_group = np.where(masks[coalition].T, size + row, other)
        return {it: by_group[at] for at, members in enumerate(groups.values()) for it in members}

    plain, own = predict_rows(model, background), whole.on(scale)[:, label]
    mixed, steps, clipped = np.empty((3, len(rows) * len(masks) * size))
    each = len(masks) * size
    picked = np.random.default_rng(0).permutation(each)[:_ASKED_AGAIN]
    repeated = np.sort(np.add.outer(np.arange(len(rows)) * each, picked), axis=None)
    first = np.empty((len(repeated), len(plain.labels)))
    for at, outputs in predict_mixed(model, table, len(mixed), sources_of):
        mixed[at], steps[at] = outputs.on(scale)[:, label], rounding_steps(outputs, scale)[:, label]
        clipped[at] = clipping(outputs)
        here = slice(*np.searchsorted(repeated, [at[0], at[-1] + 1]))
        first[here] = outputs.values[repeated[here] - at[0]]
    for at, again in predict_mixed(model, table, len(first), lambda at: sources_of(repeated[at])):
        if difference_between(replace(again, values=first[at]), again) > USUAL_PRECISION:
            raise Fallback("noisy")

    # Differences are averaged, and not scores, so that a column that never matters gets 0.
    differences = np.zeros((len(rows), len(masks) + 2, size))
    differences[:, 0] = plain.on(scale)[:, label] - own[:, None]
    differences[:, 1:-1] = mixed.reshape(len(rows), len(masks), size) - own[:, None, None]
    of_parts = [differences[..., part::parts] for part in range(parts)] if parts > 1 else []
    means = np.stack([each.mean(axis=2) for each in (differences, *of_parts)])
    scores = means.reshape(-1, len(masks) + 2).T  # (coalitions, means × rows)
    values = enumerate_values(lambda _: scores, len(groups)).values.T
    values = values.reshape(len(means), len(rows), len(groups))
    reach, variance = abs(differences).max(axis=(1, 2)), np.zeros_like(values[0])
    if of_parts:
        variance = sampling_variance(values[1:], size, explainer.available, reach[:, None])
    of_ends = np.maximum(rounding_steps(whole, scale), rounding_steps(plain, scale).mean(axis=0))
    of_mixtures = steps.reshape(len(rows), len(masks), size).mean(axis=2).max(axis=1, initial=0)
    rounding = counted_rounding(np.maximum(of_ends[:, label], of_mixtures), reach)
    clips = [*clipped.reshape(-1, size).mean(axis=1), *clipping(whole), clipping(plain).mean()]
    return Enumerated(values[0] + 0.0, variance, own + means[0, :, 0], rounding, max(clips))
