"""The values are exact whether or not the code of a ``FunctionTransformer`` can be followed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from support import brute_force

import chunkwise as cw
from chunkwise.models.tabular.pipelines import Trace

X = pd.DataFrame(np.random.default_rng(0).lognormal(size=(150, 3)), columns=["a", "b", "c"])
Y = X.a + X.b / X.c
AMOUNTS, RARE_A, RARE_B = ["c", "a"], X.a[7], X.b[90]


def explained(*steps, groups=None):
    """Return the columns that any feature may combine, having checked against brute force."""
    model = make_pipeline(*steps, LinearRegression()).fit(X, Y)
    members = list(groups.values()) if groups else [[name] for name in X]

    def value(kept):
        cells = {name: X[name][7] for at in kept for name in members[at]}
        return model.predict(X.assign(**cells)).mean()

    e = cw.explain_row(model, X.iloc[7], X, groups)
    np.testing.assert_allclose(e.values, brute_force(value, len(members)), atol=1e-9)
    sources = Trace(model[:-1], list(X), None, X).of(np.arange(model[-1].n_features_in_))
    return set(X.columns[sources[sources.sum(axis=1) > 1].any(axis=0)])


def logs_of_amounts(rows):
    rows = rows.copy()
    rows[AMOUNTS] = np.log1p(rows[AMOUNTS].clip(lower=0))
    for name in AMOUNTS:
        rows[f"{name} is large"] = (rows[name] > 1).astype(int)
    return rows.drop(columns="a")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.log(x + 1),
        lambda x: np.sign(x) * np.log1p(abs(x.fillna(0).values)),
        lambda x: np.where(x > 2, 2, np.clip(x, 0.5, None)),
        lambda x: x.assign(a=np.sqrt(x.a), square=x["c"] ** 2)[["square", "b", "a"]],
        logs_of_amounts,
    ],
)
def test_arithmetic_on_one_column_at_a_time_combines_none(function):
    assert explained(FunctionTransformer(function)) == set()


def test_so_it_does_on_an_array_and_with_arguments():
    step = FunctionTransformer(lambda x, shift: np.log(x + shift), kw_args={"shift": 2})
    assert explained(SimpleImputer(), step) == set()


def test_a_ratio_combines_its_columns_within_a_group_or_across_groups():
    step = FunctionTransformer(lambda x: x.assign(ratio=x.b / x.c))
    assert explained(step, groups={"a": ["a"], "bc": ["b", "c"]}) == {"b", "c"}
    assert explained(step, groups={"ab": ["a", "b"], "c": ["c"]}) == {"b", "c"}


def rare_rule(rows):
    """No real row sets it off, and few mixed rows do."""
    return rows.assign(c=rows.c + 500 * ((rows.a == RARE_A) & (rows.b == RARE_B)))


def only_for_frames(rows):
    if isinstance(rows, pd.DataFrame):
        return rows.assign(c=rows.c + 500 * ((rows.a == RARE_A) & (rows.b == RARE_B)))
    return rows


def forgiving(rows):
    rows = rows.copy()
    try:
        rows.loc[(rows.a == RARE_A) & (rows.b == RARE_B), "c"] = 500
    except:  # noqa: E722
        return rows
    return rows


def by_attribute(rows):
    rows = rows.copy()
    rows.c = rows.c + 500 * ((rows.a == RARE_A) & (rows.b == RARE_B))
    return rows


def by_mask(rows):
    rows = rows.copy()
    rows[(rows.a == RARE_A) & (rows.b == RARE_B)] = 500
    return rows


def by_branch(rows):
    is_rare = (rows.a == RARE_A) & (rows.b == RARE_B)
    return rows.assign(c=rows.c + 500 * is_rare) if is_rare.any() else rows


def by_place(rows):
    cells = rows.to_numpy().copy()
    cells[:, 2] += 500 * ((cells[:, 0] == RARE_A) & (cells[:, 1] == RARE_B))
    return cells


@pytest.mark.parametrize(
    "function",
    [
        rare_rule,
        only_for_frames,
        forgiving,
        by_attribute,
        by_mask,
        by_branch,
        by_place,
        lambda x: only_for_frames(x),
        lambda x, rule=only_for_frames: rule(x),
        lambda x: x.assign(c=x.c.clip(upper=np.where((x.a == RARE_A) & (x.b == RARE_B), -9, 99))),
    ],
)
def test_a_rare_rule_across_columns_is_in_the_values_however_it_is_written(function):
    assert explained(FunctionTransformer(function)) == {"a", "b", "c"}
