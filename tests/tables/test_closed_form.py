"""Closed forms against brute force, which asks the real model about every mixture."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from additive_models import CASES, GROUPS, fitted

from chunkwise.attribution.exact import all_coalitions
from chunkwise.tables.closed_form import closed_form
from chunkwise.tables.imputation import Modelled, predict_rows


def formed(model, background, groups=GROUPS, scale=None):
    modelled = Modelled.of(model, background, groups, "background")
    return closed_form(modelled.model, modelled.table, modelled.chunks, scale), modelled


def brute_force(modelled, row, scale):
    """Score every coalition of columns, and average gains over orders that keep groups whole."""
    table, columns = modelled.table, list(modelled.table)
    masks = all_coalitions(len(columns))
    both = pd.concat([table, row[columns]], ignore_index=True)
    sources = np.where(masks[:, None, :], len(table), np.arange(len(table))[:, None])
    mixed = {name: both[name].array.take(sources[..., at].ravel()) for at, name in enumerate(table)}
    outputs = predict_rows(modelled.model, pd.DataFrame(mixed))
    if scale == "logit" and outputs.kind == "probabilities":  # known up to a shift in each row
        scores = centred(np.log(outputs.values))
    else:
        scores = outputs.on(scale)
    game = scores.reshape(len(masks), len(table), -1).mean(axis=1)
    groups = [[columns.index(name) for name in members] for members in modelled.chunks.values()]
    orders = np.array(
        [
            np.concatenate(inside)
            for order in permutations(groups)
            for inside in product(*map(permutations, order))
        ]
    )
    joined = np.cumsum(2**orders, axis=1)
    gains = game[joined] - game[joined - 2**orders]
    by_column = np.array([gains[orders == at].mean(axis=0) for at in range(len(columns))])
    by_group = np.array([by_column[members].sum(axis=0) for members in groups])
    kept = all_coalitions(len(groups)) @ [sum(2**at for at in members) for members in groups]
    return by_group, by_column, game[kept]


def centred(scores):
    return scores - scores.mean(axis=-1, keepdims=True)


def check(model, table, scale, groups=GROUPS, asked=None):
    form, modelled = formed(model, table.head(30), groups, asked)
    assert form.scale == scale
    rows = table.iloc[30:32]
    outputs = predict_rows(modelled.model, rows[modelled.model.columns])
    assert form.agrees(rows, outputs).all()
    shift = centred if scale == "logit" and outputs.kind == "probabilities" else np.asarray
    masks = all_coalitions(len(modelled.chunks))
    found = form.values(rows), form.column_values(rows), form.coalitions(rows, masks)
    assert abs(found[0]).max() > 0.01
    for at in range(len(rows)):
        expected = brute_force(modelled, rows.iloc[[at]], scale)
        for ours, truth in zip(found, expected, strict=True):
            np.testing.assert_allclose(shift(ours[at]), truth, rtol=0, atol=1e-6)
    first = np.isin(modelled.model.columns, next(iter(modelled.chunks.values())))
    np.testing.assert_allclose(form.opened(rows, 0), found[1][:, first], atol=1e-12)
    np.testing.assert_allclose(form.base + found[0].sum(axis=1), form.scores(rows), atol=1e-12)


@pytest.mark.parametrize("name", CASES)
def test_it_equals_brute_force(name):
    model, table, scale = fitted(name)
    check(model, table, scale)
