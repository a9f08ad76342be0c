"""A table of loans, and the truth about which of its columns a step's outputs change with."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from support import brute_force

import chunkwise as cw
from chunkwise.models.tabular.pipelines import Trace

AMOUNTS = ["LOAN", "VALUE", "DEBT"]


def _loans(count=160):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(count, 3)), columns=AMOUNTS)
    table["JOB"] = rng.choice(["clerk", "sales", "self", "other"], count)
    table["WHY"] = rng.choice(["home", "debt", "car"], count)
    target = np.log(table.LOAN / table.VALUE) + (table.JOB == "self") * table.DEBT
    target += table.WHY == "car"
    table.loc[::13, "DEBT"] = 0
    for at, name in enumerate(["VALUE", "DEBT", "JOB"]):
        table.loc[at + 1 :: 9 + at, name] = np.nan
    return table, target


LOANS, TARGET = _loans()


def cells_made(step, rows):
    made = step.transform(rows.copy())
    made = pd.DataFrame(made.toarray() if issparse(made) else made)
    return made.astype(object).where(made.notna(), "gap").to_numpy()


def changes_with(step, table):
    """Shuffle each column, and mark the outputs that move: (outputs, columns)."""
    usual, rng = cells_made(step, table), np.random.default_rng(1)
    moved = np.zeros((usual.shape[1], table.shape[1]), bool)
    for at, name in [*enumerate(table)] * 2:
        shuffled = table[name].take(rng.permutation(len(table))).set_axis(table.index)
        moved[:, at] |= (cells_made(step, table.assign(**{name: shuffled})) != usual).any(axis=0)
    return moved


def traced(step, table=LOANS, declared=None):
    """Return a step's trace, its sets and the true ones, having checked that none is too small."""
    trace = Trace([step], list(table), declared, table)
    truth = changes_with(step, table)
    found = trace.of(np.arange(len(truth)))
    assert not (truth & ~found).any()
    return trace, found, truth


def assert_tight(step, table=LOANS):
    trace, found, truth = traced(step, table)
    assert trace.unknown == []
    varies = truth.any(axis=1)
    np.testing.assert_array_equal(found[varies], truth[varies])
    return trace


def boosted(*steps, table=LOANS):
    booster = HistGradientBoostingRegressor(max_iter=12, min_samples_leaf=5, random_state=0)
    return make_pipeline(*steps, booster).fit(table, TARGET)


def assert_exact(model, groups, table=LOANS, **options):
    """Compare rows with and without gaps with brute force, and return their explanations."""
    members, rows, background = list(groups.values()), table.iloc[[0, 1, 3]], table.head(40)
    explanations = list(cw.explain_rows(model, rows, background, groups, **options))
    places = range(len(members))
    subsets = [each for size in range(len(members) + 1) for each in combinations(places, size)]
    for at, found in enumerate(explanations):
        own = rows.take([at] * len(background)).set_axis(background.index)
        mixed = [
            background.assign(**{name: own[name] for group in kept for name in members[group]})
            for kept in subsets
        ]
        scores = model.predict(pd.concat(mixed, ignore_index=True)).reshape(len(subsets), -1)
        means = dict(zip(subsets, scores.mean(axis=1), strict=True))
        truth = brute_force(lambda kept, means=means: means[tuple(sorted(kept))], len(members))
        assert found.settings.route == "closed form"
        np.testing.assert_allclose(found.values, truth, atol=1e-6)
    return explanations
