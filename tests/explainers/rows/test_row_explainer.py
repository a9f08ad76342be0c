"""A ``RowExplainer`` that is used again gives what a fresh call gives."""

import sys
from concurrent.futures import ThreadPoolExecutor
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression

import chunkwise as cw
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.options import declared

TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abcd"))
GROUPS = {"ab": ["a", "b"]}
# Only the last row has mixtures to which ``vetoed`` gives 0, which changes that row's scale.
ROWS = TABLE.head(3).assign(a=[0.5, -1.0, 9.0], c=0.0)
BOOSTED = GradientBoostingClassifier(n_estimators=5, random_state=0)
BOOSTED.fit(TABLE, (TABLE.a + TABLE.b * TABLE.c > 0).astype(int))


def vetoed(rows):
    chance = 1 / (1 + np.exp(rows.b * rows.c * rows.d - np.tanh(rows.a)))
    return np.where((rows.a == 9) & (rows.c > 1), 0, chance)


def numbers(e):
    chunks = [each for chunk in e.chunks for each in (chunk, *chunk.children)]
    return [e.base, e.score, *(number for it in chunks for number in (it.value, it.stderr))]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (BOOSTED, {"adverse": 1, "cutoff": 0.4}),
        (vetoed, {"sample": 40, "seed": 3}),
        (vetoed, {"estimator": "kernel", "budget": 60}),
    ],
)
def test_any_order_and_several_threads_give_what_fresh_calls_give(model, options):
    fresh = [cw.explain_row(model, ROWS.iloc[at], TABLE, GROUPS, **options) for at in range(3)]
    fresh_rows = cw.explain_rows(model, ROWS[:2], TABLE, GROUPS, **options)
    explainer, order = cw.RowExplainer(model, TABLE, GROUPS, **options), [2, 0, 1, 2, 0]
    explainer.explain_rows(ROWS)
    in_turn = [explainer.explain(ROWS.iloc[at]) for at in order]
    unused, interval = cw.RowExplainer(model, TABLE, GROUPS, **options), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            batch = pool.submit(unused.explain_rows, ROWS[:2])
            together = list(pool.map(unused.explain, [ROWS.iloc[at] for at in order]))
    finally:
        sys.setswitchinterval(interval)

    for at, e in zip(order * 2, [*in_turn, *together], strict=True):
        # Trees switch to tables once they have seen enough rows, which changes only the rounding.
        np.testing.assert_allclose(numbers(e), numbers(fresh[at]), rtol=0, atol=1e-13)
        assert (e.settings, e.notes, e.calls) == (
            fresh[at].settings,
            fresh[at].notes,
            fresh[at].calls,
        )
    for found in (explainer.explain_rows(ROWS[:2]), batch.result()):
        assert (found.scale, found.notes) == (fresh_rows.scale, fresh_rows.notes)
        np.testing.assert_allclose(found.values, fresh_rows.values, rtol=0, atol=1e-13)
    if model is vetoed:
        assert [e.scale for e in fresh] == ["log-odds", "log-odds", "probability"]


@pytest.mark.parametrize("model", [BOOSTED, vetoed])
def test_changing_the_background_or_the_groups_afterwards_changes_nothing(model):
    cells, groups = TABLE.to_numpy(copy=True), {"ab": ["a", "b"]}
    background = pd.DataFrame(cells, columns=TABLE.columns, copy=False)
    explainer = cw.RowExplainer(model, background, groups, adverse=1)
    cells[:] = 7
    background["d"] = -1.0
    groups["ab"].append("c")
    assert explainer.explain(ROWS.iloc[0]) == cw.explain_row(
        model, ROWS.iloc[0], TABLE, GROUPS, adverse=1
    )
    truth = cw.explain_rows(model, ROWS[:2], TABLE, GROUPS, adverse=1)
    np.testing.assert_allclose(explainer.explain_rows(ROWS[:2]).values, truth.values, atol=1e-13)


def test_a_model_that_is_edited_later_is_not_explained_by_its_old_terms():
    """The row's ``a`` is 0, so its own answer does not show that the weight of ``a`` has gone."""
    model, row = LinearRegression().fit(TABLE, TABLE.sum(axis=1)), TABLE.head(1).assign(a=0.0)
    explainer = cw.RowExplainer(model, TABLE)
    assert explainer.explain_rows(row).values.a[0] == pytest.approx(-TABLE.a.mean())
    model.coef_[0] = 0
    truth = (model.coef_ * (row - TABLE.mean())).to_numpy()
    np.testing.assert_allclose([explainer.explain(row).values], truth, atol=1e-12)
    np.testing.assert_allclose(explainer.explain_rows(row).values, truth, atol=1e-12)


def test_an_edit_that_shows_in_only_one_background_row_is_noticed():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(2000, 2)), columns=["a", "b"])
    table["rare"] = np.where(table.index == 1000, 2000.0, 0.0)
    model, row = LinearRegression().fit(table, table.sum(axis=1)), table.head(1)
    explainer = cw.RowExplainer(model, table)
    assert explainer.explain(row).values[2] == pytest.approx(-1)
    model.coef_[2] = 0
    assert explainer.explain(row).values[2] == pytest.approx(0, abs=1e-9)
    assert explainer.explain_rows(row).values.rare[0] == pytest.approx(0, abs=1e-9)


def test_changing_the_rows_afterwards_changes_nothing():
    rows = ROWS.set_axis(pd.Index(list("xyz"), name="id")).copy()
    truth, found = (cw.explain_rows(BOOSTED, it, TABLE, GROUPS) for it in (rows.copy(), rows))
    rows.iloc[:, :], rows.index.name = 5.0, "renamed"
    assert found.values.index.name == "id"
    pd.testing.assert_frame_equal(found.reasons(), truth.reasons())
    assert numbers(found[1]) == pytest.approx(numbers(truth[1]))


def test_a_label_for_one_call_is_not_kept():
    explainer = cw.RowExplainer(BOOSTED, TABLE, label=0)
    assert [explainer.explain(ROWS.iloc[0], label=it).label for it in (1, None)] == ["1", "0"]
    assert [explainer.explain_rows(ROWS, label=it).label for it in (1, None)] == ["1", "0"]


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (BOOSTED, {}, None),
        (BOOSTED, {"scale": "probability"}, "not a sum of terms on the probability scale"),
        (BOOSTED, {"sample": 40}, "`sample=`"),
        (BOOSTED, {"estimator": "kernel"}, "kernel"),
        (BOOSTED, {"versus": 0, "label": 1}, "`versus=`"),
    ],
)
def test_the_closed_form_says_why_it_gave_way(model, options, reason):
    [use] = cw.explain_row(model, ROWS.iloc[0], TABLE, refine=0, **options).shortcuts[:1]
    assert (use.name, use.used) == ("closed form", reason is None)
    assert use.reason is None if reason is None else reason in use.reason


def test_bad_options_are_refused_when_the_explainer_is_made():
    with pytest.raises(cw.InputError, match=r"Unknown option 'cutof'.*Did you mean 'cutoff'"):
        cw.RowExplainer(BOOSTED, TABLE, cutof=0.2)
    with pytest.raises(cw.InputError, match="`cutoff=` needs `adverse=`"):
        cw.RowExplainer(BOOSTED, TABLE, cutoff=0.2)
    with pytest.raises(cw.InputError, match="`versus=` is for one row"):
        cw.RowExplainer(BOOSTED, TABLE, versus=0).explain_rows(ROWS)


def test_both_functions_take_the_declared_options_with_their_defaults():
    defaults = {name: each.default for name, each in declared(RowOptions).items()}
    for function, missing in [(cw.explain_row, set()), (cw.explain_rows, {"versus"})]:
        parameters = signature(function).parameters.values()
        own = {it.name: it.default for it in parameters if it.kind is it.KEYWORD_ONLY}
        expected = {name: defaults[name] for name in defaults.keys() - missing}
        assert own == expected | {"progress": None, "cache": None}
        assert all(f"    {it.name}: " in function.__doc__ for it in parameters)


def test_mixtures_may_fall_into_batches_anywhere():
    """A linear model's values are known, and 7 divides neither the background nor its parts."""
    weights = np.array([1.0, -2.0, 0.5, 0.0])
    linear = LinearRegression().fit(TABLE, TABLE @ weights)
    whole, pieces = (
        cw.load_model(lambda rows: rows @ weights, outputs="scores", batch_size=size)
        for size in (10_000, 7)
    )
    found = cw.explain_rows(pieces, ROWS[:2], TABLE[:9])
    np.testing.assert_allclose(found.values, weights * (ROWS[:2] - TABLE[:9].mean()), atol=1e-12)
    for model in (whole, linear):
        first, second = (
            cw.explain_rows(it, ROWS[:1], TABLE, {"abc": list("abc")}, sample=45)
            for it in (model, pieces)
        )
        np.testing.assert_allclose(first.values, second.values, atol=1e-12)
        np.testing.assert_allclose(first.stderr.abc, second.stderr.abc, atol=1e-12)
