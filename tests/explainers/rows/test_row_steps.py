"""Steps that misbehave only on mixed rows, and features too many for the walk to hold."""

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from mixtures import assert_exact
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor, StackingRegressor, VotingRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import chunkwise as cw
from chunkwise.attribution.linear import LinearGame
from chunkwise.attribution.trees.game import TreeGame
from chunkwise.models.tabular import sums

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.integers(9, size=(200, 4)), columns=list("abcd"), dtype=float)
TARGET = TABLE.a + TABLE.b * TABLE.c / 4
GROUPS = {"ab": ["a", "b"]}
# No real row has both of these cells.
ROW, BACKGROUND = TABLE.head(1).assign(c=77.0), TABLE.tail(40).assign(d=[55.0, 1, 2, 3] * 10)
LAST = {"trees": lambda: lgb.LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1), "linear": Ridge}


def is_rare(rows):
    return (rows.c == 77) & (rows.d == 55)


def unknown(function):
    """Return a step whose code cannot be followed."""
    return FunctionTransformer(lambda rows: function(rows) if isinstance(rows, object) else None)


@pytest.mark.parametrize("last", LAST)
@pytest.mark.parametrize(
    "step", [lambda d: d[~is_rare(d)], lambda d: pd.concat([d, d[is_rare(d)]]).sort_index()]
)
def test_a_step_that_drops_or_repeats_mixed_rows_gives_no_values(step, last):
    model = make_pipeline(unknown(step), LAST[last]()).fit(TABLE, TARGET)
    with pytest.raises(cw.ModelError):
        cw.explain_row(model, ROW, BACKGROUND, GROUPS)


@pytest.mark.parametrize("last", LAST)
def test_a_step_that_adds_a_column_for_mixed_rows_gives_no_values(last):
    step = unknown(lambda d: np.c_[d.d, d] if is_rare(d).any() else d.to_numpy())
    model = make_pipeline(step, LAST[last]()).fit(TABLE, TARGET)
    with pytest.raises(cw.ModelError):
        cw.explain_row(model, ROW, BACKGROUND, GROUPS)


@pytest.mark.parametrize("last", LAST)
def test_a_step_that_is_random_on_some_mixed_rows_is_not_exact(last):
    rng = np.random.default_rng(0)
    step = unknown(lambda d: d.assign(a=d.a + is_rare(d) * rng.normal(0, 5, len(d))))
    model = make_pipeline(step, LAST[last]()).fit(TABLE, TARGET)
    with pytest.warns(UserWarning, match="not deterministic"):
        portfolio = cw.explain_rows(model, ROW, BACKGROUND, GROUPS)
    assert portfolio.stderr.to_numpy().any()


def test_a_median_that_only_mixed_rows_move_is_noticed():
    def filled(rows):
        return rows.assign(a=rows.a.mask(rows.d == 55, rows.a.median()))

    background = BACKGROUND.assign(a=4.0)
    model = make_pipeline(unknown(filled), Ridge()).fit(TABLE, TARGET)
    with pytest.warns(UserWarning, match="rest of the batch"):
        cw.explain_rows(model, ROW.assign(a=8.0), background, GROUPS)


def overwrite(rows):
    rows.loc[(rows.c == 77) & (rows.d == 55), "a"] = 30.0
    return rows


def add_a_column(rows):
    rows["e"] = rows.b * rows.c
    return rows


@pytest.mark.parametrize(
    ("first", "second", "route"),
    [(overwrite, None, "model"), (add_a_column, add_a_column, "terms")],
)
def test_a_member_may_change_the_table_that_the_next_is_given(first, second, route):
    members = [make_pipeline(it, Ridge()) for it in (unknown(first), FunctionTransformer(second))]
    vote = VotingRegressor(list(zip("ab", members, strict=True)))
    # The first step records the table's names before any column is added.
    model = make_pipeline(FunctionTransformer(), vote).fit(TABLE.copy(), TARGET)
    assert_exact(model, model.predict, ROW, BACKGROUND, GROUPS, route)


def test_versions_that_would_not_fit_are_never_made(monkeypatch):
    model = make_pipeline(PCA(), RandomForestRegressor(2, random_state=0)).fit(TABLE, TARGET)
    assert_exact(model, model.predict, ROW, BACKGROUND, GROUPS)
    rows = pd.concat([TABLE.tail(1), ROW])
    by_terms = cw.RowExplainer(model, TABLE, GROUPS, sample=40)
    walked = by_terms.explain_rows(rows)
    monkeypatch.setattr(sums, "_MOST_BYTES", 1000)
    monkeypatch.delattr(TreeGame, "_compared")
    assert_exact(model, model.predict, ROW, BACKGROUND, GROUPS, "model")
    assert by_terms.explain(ROW).settings.route == "terms"
    np.testing.assert_allclose(by_terms.explain_rows(rows).values, walked.values, atol=1e-12)


def test_inputs_that_a_stack_passes_on_need_no_game(monkeypatch):
    trees = LAST["trees"]()
    model = StackingRegressor([("a", trees)], passthrough=True, cv=2).fit(TABLE, TARGET)
    monkeypatch.setattr(sums, "_MOST_BYTES", 1000)
    monkeypatch.setattr(sums, "_MANY_OUTPUTS", 2)
    monkeypatch.delattr(LinearGame, "scores")
    assert_exact(model, model.predict, ROW, BACKGROUND, GROUPS, "terms")


def test_a_linear_model_that_reads_no_column_has_no_reasons():
    model = Lasso(1e6).fit(TABLE, TARGET)
    e = cw.explain_row(model, ROW, BACKGROUND, GROUPS)
    assert (e.settings.route, e.values.tolist()) == ("closed form", [0, 0, 0])
    assert e.base == pytest.approx(TARGET.mean())
