import additive_models
import numpy as np
import pandas as pd
import pytest
from additive_models import fitted
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeRegressor
from tabular import (
    AWKWARD,
    DATA,
    EXPECTED,
    FUNCTIONS,
    GROUPS,
    logistic,
    mixed,
    product,
    strict_about_dtypes,
)

import chunkwise as cw


def close(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_matches_iml_and_hstats(name):
    function, expected = FUNCTIONS[name], EXPECTED["functions"][name]
    assert list(function(DATA.head())) == close(expected["first_predictions"])
    found = cw.interaction_strength(function, DATA, pairs=True)
    assert found.per_chunk == close(expected["h_overall"])
    assert found.total == close(expected["h2_total"])
    for pair, h in expected["h_pairwise"].items():
        assert found.pairwise[tuple(pair.split(":"))] == close(h or 0)  # 0/0 is 0
    grouped = cw.interaction_strength(function, DATA, GROUPS)
    assert grouped.per_chunk == close(expected["grouped_h_overall"])
    assert grouped.total == close(expected["grouped_h2_total"])
    assert (found.exact, found.stderr, found.rows) == (True, 0, 150)


def test_h_above_one_is_kept_but_clipped_in_the_score():
    found = cw.interaction_strength(mixed, DATA)
    assert found.per_chunk["x1"] > 1.5
    assert found.value == 1
    assert "counts as 1" in found.notes[0]


def test_summaries():
    expected = EXPECTED["functions"]["logistic"]
    strengths = list(expected["h_overall"].values())
    values = [
        cw.interaction_strength(logistic, DATA, summary=name).value
        for name in ("max", "mean", "total")
    ]
    assert values == close([max(strengths), np.mean(strengths), expected["h2_total"]])


def test_a_constant_model_has_none():
    found = cw.interaction_strength(lambda rows: np.full(len(rows), 0.1), DATA, pairs=True)
    assert {found.value, found.total, *found.per_chunk.values(), *found.pairwise.values()} == {0}
    assert cw.explainability(1, 1, found.value) == pytest.approx(1)


def test_pairs_are_symmetric_and_column_order_is_nothing():
    forward = cw.interaction_strength(logistic, DATA, pairs=[("x3", "x1")])
    backward = cw.interaction_strength(logistic, DATA.iloc[::-1, ::-1], pairs=[("X1", "x3")])
    assert forward.pairwise["x1", "x3"] == forward.pairwise["x3", "x1"] > 0
    assert backward.pairwise == close(forward.pairwise)
    assert backward.per_chunk == close(forward.per_chunk)


def test_cells_reach_the_model_with_their_dtypes():
    found = cw.interaction_strength(strict_about_dtypes, AWKWARD)
    assert found.per_chunk["size"] > 0 == found.per_chunk["day"]


def test_batches_are_bounded_and_change_nothing():
    sizes = []
    model = cw.load_model(lambda rows: sizes.append(len(rows)) or logistic(rows), batch_size=997)
    found = cw.interaction_strength(model, DATA, GROUPS)
    assert (max(sizes), sum(sizes)) == (997, found.predicted_rows)
    assert found.per_chunk == close(EXPECTED["functions"]["logistic"]["grouped_h_overall"])


def test_south_german_credit_is_exact_within_its_cost(shared_data):
    table = pd.read_csv(shared_data / "south_german_credit.csv").drop(columns="credit_risk")
    sizes = []
    found = cw.interaction_strength(
        lambda d: sizes.append(len(d)) or d.age * d.credit_amount, table
    )
    assert (found.exact, len(found.per_chunk)) == (True, 20)
    assert sum(sizes) <= 1_200_000


def test_a_samples_error_bars_cover_the_closed_form():
    # Of independent standard normals, a + b + a·b has a third of its variance in the product.
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 2)), columns=["a", "b"])
    runs = [
        cw.interaction_strength(lambda d: d.a + d.b + d.a * d.b, table, sample=1000, seed=seed)
        for seed in range(20)
    ]
    misses = np.array([run.value - 3**-0.5 for run in runs])
    assert 0.6 < np.sqrt(np.mean(misses**2)) / np.mean([run.stderr for run in runs]) < 1.5
    assert (runs[0].exact, runs[0].rows) == (False, 1000)
    assert "1,000 of the table's 100,000 rows" in runs[0].notes[0]
    assert cw.interaction_strength(lambda d: d.a * d.b, table).rows == 2000


def test_a_linear_classifier_interacts_only_on_the_probability_scale():
    table = DATA.drop(columns="cat")
    model = LogisticRegression().fit(table, logistic(DATA) > 0.5)
    assert cw.interaction_strength(model, table).value > 0.2
    # The model picks its own columns, in its own order.
    found = cw.interaction_strength(model, DATA.iloc[:, ::-1], scale="log-odds")
    assert found.value == pytest.approx(0, abs=1e-6)
    assert "'cat'" in found.notes[0]


def test_arrays_stay_arrays_and_outputs_can_be_told_apart():
    def two_outputs(rows):
        return np.column_stack([rows[:, 0], rows[:, 2] * rows[:, 3]])

    array = DATA.drop(columns="cat").to_numpy()
    first, second = (cw.interaction_strength(two_outputs, array, label=at) for at in (0, 1))
    assert (first.value, second.total) == close((0, EXPECTED["functions"]["product"]["h2_total"]))


def test_an_ungrouped_column_is_its_own_chunk(tmp_path):
    path = tmp_path / "groups.toml"
    path.write_bytes('[groups]\r\nB = ["X3", "x4 "]\r\n'.encode("utf-16"))
    found = cw.interaction_strength(product, DATA, path)
    assert list(found.per_chunk) == ["B", "x1", "x2", "x5", "cat"]
    assert found.value == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"a": ["x1"], "b": ["x1", "x2"]}}, "'x1' is in both 'a' and 'b'"),
        ({"groups": {"a": ["cart"]}}, "Did you mean 'cat'"),
        ({"groups": {"x1": ["x2"]}}, "'x1' names both a group and a column"),
        ({"groups": {"a": []}}, "must list its columns"),
        ({"groups": "hmq"}, "shipped mappings: hmeq"),
        ({"groups": [["x1"]]}, "must map names"),
        ({"pairs": ("x1", "x2")}, "list of pairs"),
        ({"X": DATA.head(0)}, "X is empty"),
        ({"X": [[1, 2]]}, "must be a pandas DataFrame"),
        ({"X": DATA[["x3", "x3"]]}, "more than one column called 'x3'"),
        ({"model": "distilbert/distilgpt2"}, "not a model of tables"),
        ({"model": lambda rows: rows.missing}, "The model failed"),
        ({"model": lambda rows: [0.5]}, "returned 1 rows for 150 rows"),
        ({"model": lambda rows: rows.x1 * np.nan}, "NaN"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.interaction_strength(**{"model": product, "X": DATA, **options})


def summary_of(found):
    return [found.total, *found.per_chunk.values(), *found.pairwise.values()]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lightgbm", {"scale": "log-odds"}),
        ("lightgbm", {}),
        ("lightgbm", {"groups": None, "label": 1}),
        ("lightgbm classes", {}),
        ("lightgbm classes", {"scale": "log-odds", "label": 2}),
        ("catboost amount", {}),
        ("forest", {"groups": None, "label": 1}),
        ("extra trees", {}),
        ("extra trees", {"scale": "log-odds"}),
        ("logistic", {}),
        ("logistic classes", {}),
        ("lasso", {}),
    ],
)
def test_the_terms_of_a_model_give_what_calling_it_gives(name, options):
    model, table, _ = fitted(name)
    table, options = table.head(70), {"groups": additive_models.GROUPS, "pairs": True} | options
    found = cw.interaction_strength(model, table, **options)
    called = cw.interaction_strength(opaque(model), table, **options)
    assert summary_of(found) == close(summary_of(called))
    assert found.predicted_rows < 700 < called.predicted_rows


def opaque(model):
    if not hasattr(model, "predict_proba"):
        return lambda rows: model.predict(rows)
    return cw.load_model(lambda rows: model.predict_proba(rows), labels=[*map(str, model.classes_)])


def test_trees_are_exact_on_a_table_too_large_to_call_them_on():
    table = pd.DataFrame(np.random.default_rng(0).choice([-1.0, 1.0], (40_000, 2)))
    table = pd.concat([table, -table, table * [1, -1], table * [-1, 1]]).add_prefix("x")
    tree = DecisionTreeRegressor().fit(table, table.x0 + table.x1 + table.x0 * table.x1)
    found = cw.interaction_strength(tree, table + np.random.default_rng(1).random(table.shape) / 2)
    assert (found.exact, found.rows, found.value) == (True, 160_000, close(3**-0.5))


def test_a_sample_of_a_tree_model_is_the_same_sample():
    model, table, _ = fitted("lightgbm")
    found, called = (
        cw.interaction_strength(it, table, sample=200) for it in (model, opaque(model))
    )
    assert (found.exact, found.rows) == (False, 200)
    assert [found.value, found.stderr] == close([called.value, called.stderr])


def test_the_margins_of_several_boosted_classes_can_be_measured():
    model, table, _ = fitted("lightgbm classes")
    found = cw.interaction_strength(model, table.head(70), scale="logit")
    called = cw.interaction_strength(lambda d: model.predict(d, raw_score=True), table.head(70))
    assert summary_of(found) == close(summary_of(called))
