import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from support import brute_force, logit
from tabular import AWKWARD, DATA, GROUPS, log_odds, logistic, step, strict_about_dtypes

import chunkwise as cw

ROW = DATA.iloc[3]


def tangled(d):
    return 1 / (1 + np.exp(-(d.x1 * d.x3 * d.x5 + np.sin(d.x2 * d.x4) - step(d) / 2)))


def value_of(columns, transform=logit):
    return transform(tangled(DATA.assign(**ROW[list(columns)]))).mean()


@pytest.mark.parametrize(("scale", "transform"), [("log-odds", logit), ("probability", np.array)])
def test_grouped_values_equal_brute_force(scale, transform):
    players = [["x1", "x2"], ["x3", "x4"], ["x5"], ["cat"]]
    truth = brute_force(lambda kept: value_of([c for p in kept for c in players[p]], transform), 4)
    e = cw.explain_row(tangled, ROW, DATA, {"A": players[0], "B": players[1]}, scale=scale, label=1)
    assert [chunk.text for chunk in e.chunks] == ["A", "B", "x5", "cat"]
    assert e.values == pytest.approx(truth, abs=1e-9)
    assert (e.base, e.score) == pytest.approx((value_of([], transform), value_of(DATA, transform)))
    assert (e.exact, e.converged, e.stderr.any()) == (True, True, False)


def test_columns_share_their_groups_value_as_owen_defined():
    e = cw.explain_row(tangled, ROW, DATA, GROUPS, label=1)
    companies = {(): 1 / 3, ("x3", "x4"): 1 / 6, ("x5", "cat"): 1 / 6, tuple(DATA)[2:]: 1 / 3}
    truth = sum(
        weight * brute_force(lambda kept, c=c: value_of([*c, *(f"x{p + 1}" for p in kept)]), 2)
        for c, weight in companies.items()
    )
    assert [column.value for column in e.chunks[0].children] == pytest.approx(truth)


def test_reasons_name_the_group_and_the_column_that_drives_it():
    row = {"x1": 2.0, "x2": 1.0, "x3": -1.5, "x4": 0.0, "x5": 0.0, "cat": "c"}
    e = cw.explain_row(logistic, row, background=DATA, groups=GROUPS)
    first, second = e.reasons()
    assert (first.group, first.column, first.cell) == ("A", "x1", "2")
    assert first.column_value == pytest.approx(1.5 * (2 - DATA.x1.mean()))
    assert (second.group, second.column, second.cell) == ("C", "cat", "c")
    assert [(each.group, each.column) for each in e.for_label("0").reasons()] == [("B", "x3")]
    assert (e.explainability.inputs, e.explainability.outputs) == (6, 3)
    assert cw.Explanation.from_json(e.to_json()) == e


def test_one_hot_columns_are_one_player():
    table = pd.get_dummies(DATA["cat"])

    def model(d):
        return 3.0 * d.a + 2.0 * d.b

    e = cw.explain_row(model, table.iloc[0], table, {"cat": list(table)}, scale="score")
    assert e.values == pytest.approx([2 - model(table).mean()])
    assert abs(e.values[0]) < sum(abs(column.value) for column in e.chunks[0].children)


@pytest.mark.parametrize("at", range(3))
@pytest.mark.parametrize("form", [lambda r: r, lambda r: r.iloc[0], lambda r: dict(r.iloc[0])])
def test_cells_reach_the_model_with_their_dtypes(at, form):
    e = cw.explain_row(strict_about_dtypes, form(AWKWARD.iloc[[at]]), AWKWARD, label=1)
    assert e.probability == pytest.approx(strict_about_dtypes(AWKWARD).iloc[at])
    assert {chunk.text for chunk in e.top(8)} <= {"count", "flag", "size"}


def test_a_series_that_turned_integers_into_floats():
    table = pd.DataFrame({"n": [1, 2, 3], "x": [0.5, 0.1, 0.3]})
    seen = set()
    cw.explain_row(lambda d: seen.add(d.n.dtype) or d.x, table.iloc[1], table)
    assert seen == {np.dtype("int64")}
    assert cw.explain_row(lambda d: d.n / 4, {"n": 2.5, "x": 0}, table).probability == 0.625


def test_a_sampled_background_widens_the_intervals_enough():
    table = DATA.sample(5000, replace=True, random_state=0)
    model = cw.load_model(log_odds, outputs="logits")
    truth = cw.explain_row(model, ROW, table, GROUPS, sample=5000)
    runs = [cw.explain_row(model, ROW, table, GROUPS, sample=200, seed=seed) for seed in range(15)]
    z = np.array([(run.values - truth.values) / run.stderr for run in runs])
    assert 0.7 < np.sqrt(np.mean(z**2)) < 1.4
    assert (truth.exact, runs[0].exact) == (True, False)
    assert "200 of the 5,000 rows" in runs[0].notes[0]


def test_many_columns_are_estimated_within_the_budget():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 16)))
    weights, sizes = np.linspace(-1, 1, 16), []
    model = cw.load_model(lambda d: sizes.append(len(d)) or d @ weights, outputs="scores")
    e = cw.explain_row(model, table.iloc[0], table, {"first": [0, 1, 2]}, budget=150)
    truth = (weights * (table.iloc[0] - table.mean())).to_numpy()
    assert e.values == pytest.approx([truth[:3].sum(), *truth[3:]])
    assert [column.value for column in e.chunks[0].children] == pytest.approx(truth[:3])
    assert sum(sizes) == (e.calls - 3) * 40 + 2 + 16  # the row alone twice, and in a mixed batch
    assert (e.exact, e.calls <= 150) == (False, True)


def test_scikit_learn_models():
    table, risk = DATA.drop(columns="cat"), np.where(logistic(DATA) > 0.5, "bad", "good")
    linear = LogisticRegression().fit(table.to_numpy(), risk)
    e = cw.explain_row(linear, table.to_numpy()[0], table.to_numpy(), label="good")
    assert e.values == pytest.approx(linear.coef_[0] * (table.iloc[0] - table.mean()).to_numpy())
    forest = RandomForestClassifier(5, random_state=0).fit(table, risk)
    e = cw.explain_row(forest, ROW, DATA, GROUPS)
    assert e.base + e.values.sum() == pytest.approx(e.score)
    assert e.scale == "probability"
    stated = cw.explain_row(forest, ROW, DATA, GROUPS, scale="log-odds")
    assert "probabilities of 0 or 1" in stated.notes[-1]
    assert e.to_shap().feature_names == ["A", "B", "C"]


def test_a_noisy_model_is_warned_of():
    rng = np.random.default_rng(0)
    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        cw.explain_row(lambda d: rng.random(len(d)), ROW, DATA, GROUPS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row": DATA}, "Give one row"),
        ({"row": ROW.rename({"cat": "cart"})}, "lacks one of .* Did you mean 'cart'"),
        ({"row": {**ROW, "x1": "high"}}, "cannot hold"),
        ({"row": [1, 2]}, "6 cells"),
        (
            {"row": {**ROW, "cat": "z"}, "background": DATA.astype({"cat": "category"})},
            "categories",
        ),
        ({"model": log_odds}, 'outputs="logits"'),
        ({"label": "bad"}, "Unknown label"),
        ({"budget": 3}, "too small for this row"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.explain_row(**{"model": logistic, "row": ROW, "background": DATA, **options})


def test_the_waterfall_leads_from_baseline_to_score(open_page):
    hostile = "<b>$1 & $2</b>"
    table = DATA.assign(**{hostile: "<img src=x>"})
    e = cw.explain_row(tangled, table.iloc[3], table, {hostile: ["x1", "x2", hostile]})
    page = open_page(e.to_html())
    panel = page.locator(".cw-panel:visible")
    boxes = [bar.bounding_box() for bar in panel.locator(".cw-bar").all()]
    start, end = (dot.bounding_box() for dot in panel.locator(".cw-level").all())
    pixels = (end["x"] - start["x"]) / (e.score - e.base)
    at = start["x"] + start["width"] / 2
    for box, chunk in zip(boxes, e.top(5), strict=True):
        assert box["x"] == pytest.approx(min(at, at := at + chunk.value * pixels), abs=2)
        assert box["width"] == pytest.approx(abs(chunk.value) * pixels, abs=2.5)
    panel.locator(".cw-parts summary").click()
    assert f"{hostile} = <img src=x>" in panel.inner_text()
    assert page.locator("b, img").count() == 0
