"""Values by brute force, from a model's own answers about every mixture of a row and a table."""

from itertools import permutations, product

import numpy as np
import pandas as pd

import chunkwise as cw


def owen_values(score, row, background, groups):
    """Average each column's gain over the orders that keep groups whole."""
    columns, size = list(background), len(background)
    grouped = [name for members in groups.values() for name in members]
    players = [*groups.values(), *([name] for name in columns if name not in grouped)]
    both, kept = pd.concat([background, row], ignore_index=True), np.arange(2 ** len(columns))
    mixed = pd.DataFrame(
        {
            name: both[name]
            .take(np.where(kept[:, None] >> at & 1, size, np.arange(size)).ravel())
            .reset_index(drop=True)
            for at, name in enumerate(columns)
        }
    )
    worth = np.asarray(score(mixed), float).reshape(len(kept), size).mean(axis=1)
    orders = np.array(
        [
            [columns.index(name) for members in inside for name in members]
            for order in permutations(players)
            for inside in product(*map(permutations, order))
        ]
    )
    joined = np.cumsum(2**orders, axis=1)
    gains = worth[joined] - worth[joined - 2**orders]
    return {name: gains[orders == at].mean() for at, name in enumerate(columns)}, worth[0]


def assert_exact(model, score, rows, background, groups, route="closed form", **options):
    """Each row's values, by group and by column, are those of brute force on ``score``."""
    explainer = cw.RowExplainer(model, background, groups, **options)
    for at in range(len(rows)):
        row = rows.iloc[[at]]
        expected, base = owen_values(score, row, background, groups)
        e, found = explainer.explain(row), {}
        assert (e.settings.route, e.exact) == (route, True), e.notes
        for chunk in e.chunks:
            members = groups.get(chunk.text, [chunk.text])
            assert abs(chunk.value - sum(expected[name] for name in members)) < 1e-6
            found |= {each.text: each.value for each in chunk.children or [chunk]}
        assert found.keys() == expected.keys()
        assert max(abs(found[name] - expected[name]) for name in found) < 1e-6
        assert abs(e.base - base) < 1e-6
        assert max(map(abs, expected.values())) > 0.01
