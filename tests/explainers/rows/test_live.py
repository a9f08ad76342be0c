"""``RowExplainer.reasons`` gives one row what a table of it gets, and stays right in a service."""

import copy
import gc
import logging
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
from borrowers import BAD, GROUPS, KINDS, RULE, TABLE, as_json, black_box, fitted, unfitted
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from threadpoolctl import threadpool_info

import chunkwise as cw
from chunkwise.models.tabular.reader import RowReader

SOME = TABLE.head(8)
ROW = as_json(TABLE.dropna())[0]
NUMBERS = TABLE[["income", "late", "years"]]


def assert_as_in_a_table(explainer, table, k=4, columns=False):
    portfolio = explainer.explain_rows(table)
    lines = portfolio.reasons(k, columns=columns)
    assert len(lines)
    for at, row in enumerate(as_json(table)):
        found, facts = explainer.reasons(row, k, columns=columns), portfolio.scores.iloc[at]
        own = lines[lines.position == at].drop(columns=["row", "position", "rank"])
        for reason, line in zip(found, as_json(own), strict=True):
            assert vars(reason) == pytest.approx(line, abs=1e-12)
        assert found.values == pytest.approx(dict(portfolio.values.iloc[at]), abs=1e-12)
        assert found.stderr == pytest.approx(dict(portfolio.stderr.iloc[at]), abs=1e-12)
        assert (found.label, found.scale) == (portfolio.label, portfolio.scale)
        assert (found.base, found.score) == pytest.approx((facts.base, facts.score))
        probability = None if pd.isna(facts.probability) else pytest.approx(facts.probability)
        assert (found.predicted, found.probability) == (facts.predicted, probability)


@pytest.mark.parametrize("kind", KINDS)
def test_a_known_model_gives_the_reasons_of_a_table_and_its_own_decision(kind):
    model = fitted(kind)
    explainer = cw.RowExplainer(model, TABLE, GROUPS, **RULE)
    assert SOME.debt.hasnans
    assert_as_in_a_table(explainer, SOME)
    for at, row in enumerate(as_json(SOME)):
        found, level = explainer.reasons(row), model.predict_proba(SOME.iloc[[at]])[0, 1]
        assert (found.decision.level, found.decision.declined) == (level, level >= 0.3)
        assert found.predicted == str(model.predict(SOME.iloc[[at]])[0])
        assert found.notes == ()
    assert explainer.reasons(ROW).decision == explainer.explain(ROW).decision


@pytest.mark.parametrize(
    ("options", "columns"),
    [
        ({}, False),
        (RULE, True),
        ({"sample": 50, "label": 0}, False),
        ({"estimator": "kernel"}, False),
    ],
)
def test_a_black_box_gives_the_reasons_of_a_table(options, columns):
    explainer = cw.RowExplainer(black_box, TABLE, GROUPS, **options)
    assert_as_in_a_table(explainer, SOME.head(3), 2, columns)
    assert (explainer.reasons(ROW).decision is None) == ("adverse" not in options)


@pytest.mark.parametrize("columns", [False, True])
@pytest.mark.parametrize("top", ["income", "late"])
def test_a_ratio_within_or_across_groups(top, columns):
    def with_ratio(rows):
        return rows.assign(ratio=rows[top] / rows.years)

    model = make_pipeline(FunctionTransformer(with_ratio), unfitted("lightgbm")).fit(NUMBERS, BAD)
    explainer = cw.RowExplainer(model, NUMBERS, {"means": ["years", "income"]}, **RULE)
    assert_as_in_a_table(explainer, NUMBERS.head(4), columns=columns)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["lightgbm", "xgboost"])
def test_a_booster_of_numbers_answers_as_it_does_for_a_frame(kind):
    table = TABLE.drop(columns="job")
    model = unfitted(kind).fit(table, BAD)
    booster = model.booster_ if kind == "lightgbm" else model.get_booster()
    for given, error in [(model, 0), (booster, 1e-6)]:
        explainer = cw.RowExplainer(given, table, **RULE)
        found = [explainer.reasons(row) for row in as_json(table.head(8))]
        truth = pytest.approx(model.predict_proba(table.head(8))[:, 1], rel=0, abs=error)
        assert np.array([each.decision.level for each in found]) == truth
        assert not any(each.notes for each in found)


@pytest.mark.parametrize("kind", ["lightgbm", "xgboost", "catboost"])
def test_a_dict_of_numbers_needs_no_frame_and_gets_what_a_frame_gets(kind, monkeypatch):
    table = TABLE.drop(columns="job").astype({"late": np.int8, "years": np.float32})
    model = unfitted(kind)
    if kind == "catboost":
        model.set_params(cat_features=[])
    explainer = cw.RowExplainer(model.fit(table, BAD), table, {"a": ["late", "income"]}, **RULE)
    rows = as_json(table.head(30))
    assert any(None in row.values() for row in rows)
    by_frame = [explainer.reasons(table.iloc[[at]]) for at in range(len(rows))]
    assert "check its unit" in explainer.reasons(rows[0] | {"income": 1e12}).notes[0]
    monkeypatch.setattr(RowReader, "one", None)
    assert [vars(explainer.reasons(row)) for row in rows] == list(map(vars, by_frame))


def test_a_score_whose_low_values_are_adverse():
    points = LinearRegression().fit(NUMBERS, 600 - 50 * BAD)
    explainer = cw.RowExplainer(points, NUMBERS, {"a": ["income", "late"]}, adverse="low")
    assert_as_in_a_table(explainer, NUMBERS.head(6))


def test_sentences_are_reasons_too():
    table = NUMBERS.head(20).assign(remark=["Paid late. Is kind.", "All is well. Truly."] * 10)

    def model(rows):
        return 1 / (1 + np.exp(1 - 3 * rows.remark.str.contains("late") - rows.late / 9))

    explainer = cw.RowExplainer(model, table, text="remark", **RULE)
    assert_as_in_a_table(explainer, table.head(2))
    assert explainer.reasons(as_json(table)[0])[0].cell.strip() == "Paid late."


@pytest.mark.filterwarnings("error")
def test_noise_is_noted_and_not_warned_of():
    rng = np.random.default_rng(0)
    explainer = cw.RowExplainer(lambda X: black_box(X) * rng.uniform(0.9, 1, len(X)), SOME, GROUPS)
    found = explainer.reasons(ROW)
    assert "not-deterministic" in [note.code for note in found.notes]
    assert min(found.stderr.values()) > 0


def test_the_models_own_threshold_decides():
    plain = LogisticRegression().fit(NUMBERS[["late"]], BAD)
    strict = FixedThresholdClassifier(plain, threshold=0.05).fit(NUMBERS[["late"]], BAD)
    boosted = unfitted("catboost").fit(TABLE, BAD)
    boosted.set_probability_threshold(0.05)
    safest = TABLE.iloc[[boosted.predict_proba(TABLE)[:, 1].argmin()]].assign(late=0)
    for model in (strict, boosted):
        found = cw.RowExplainer(model, TABLE, adverse=1).reasons(safest)
        assert found.probability < 0.5
        assert (found.predicted, found.decision.declined) == ("1", True)


def test_the_model_is_called_once_for_a_row(monkeypatch):
    model, calls = fitted("lightgbm"), []
    explainer = cw.RowExplainer(model, TABLE, GROUPS, adverse=1).warm_up()
    kind = type(model.booster_)
    predict = kind.predict
    monkeypatch.setattr(kind, "predict", lambda *a, **k: calls.append(1) or predict(*a, **k))
    explainer.reasons(ROW | {"debt": None})
    assert len(calls) == 1


def test_the_result_is_a_sequence_that_cannot_be_changed():
    explainer = cw.RowExplainer(fitted("logistic"), TABLE, GROUPS, **RULE)
    row = {"income": 9000.0, "debt": 0.99, "late": 4, "job": "self", "years": 3}
    found = explainer.reasons(row)
    assert isinstance(found, cw.Reasons)
    assert len(found) == 3
    assert found == list(found) == [found[0], *found[1:]]
    assert found != found[:2] == explainer.reasons(row, 2)
    assert explainer.reasons(row, 0) == []
    with pytest.raises(FrozenInstanceError):
        found.decision = None
    found.values.clear()
    assert len(explainer.reasons(row).values) == 3
    with pytest.raises(cw.InputError, match="`k=`"):
        explainer.reasons(row, -1)


@pytest.fixture(scope="module")
def logistic():
    return cw.RowExplainer(fitted("logistic"), TABLE, GROUPS, **RULE)


def test_any_form_of_a_row_gives_the_same(logistic):
    frame = TABLE.dropna().head(1)
    forms = [
        frame,
        frame.iloc[0],
        list(ROW.values()),
        {name: str(cell) for name, cell in ROW.items()},
        {name.upper(): frame[name].array[0] for name in reversed(ROW)},
    ]
    assert [logistic.reasons(row) for row in forms] == [logistic.reasons(ROW)] * len(forms)
    gaps = [logistic.reasons(ROW | {"debt": gap}) for gap in (None, np.nan, pd.NA, "")]
    assert all(list(each) == list(gaps[0]) and each.values == gaps[0].values for each in gaps)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("income", "plenty"),
        ("income", [1]),
        ("income", np.inf),
        ("late", {}),
        ("late", 10**400),
        ("job", "pilot"),
        ("job", None),
    ],
)
def test_a_bad_cell_is_named(logistic, column, cell):
    with pytest.raises(cw.InputError, match=f"'{column}'") as caught:
        logistic.reasons(ROW | {column: cell})
    assert caught.value.column == column


def test_a_model_that_fails_on_every_row_blames_no_cell():
    is_down = []
    explainer = cw.RowExplainer(lambda X: black_box(X)[: 1 // 0 if is_down else None], SOME)
    explainer.warm_up()
    is_down.append(True)
    with pytest.raises(cw.ModelError, match="ZeroDivisionError"):
        explainer.reasons(ROW)


def test_a_misspelt_key_is_refused_and_an_extra_one_is_noted(logistic):
    misspelt = {name.replace("income", "incme"): cell for name, cell in ROW.items()}
    with pytest.raises(cw.InputError, match=r"'income'.*Did you mean 'incme'") as caught:
        logistic.reasons(misspelt)
    assert caught.value.column == "income"
    found = logistic.reasons(ROW | {"dept": 0.5})
    assert list(found) == list(logistic.reasons(ROW))
    assert [(note.code, "'dept'" in note) for note in found.notes] == [("keys-not-read", True)]


@pytest.mark.filterwarnings("error")
def test_notes_on_cells(logistic):
    [far] = logistic.reasons(ROW | {"income": 31.0}).notes
    assert "check its unit" in far
    [respelt] = logistic.reasons(ROW | {"job": "Sales "}).notes
    assert "is read as 'sales'" in respelt


def test_none_is_noted_where_the_model_tells_it_from_nan():
    table = TABLE[["job"]].astype("category").where(TABLE.late < 3)
    steps = SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    model = make_pipeline(*steps, LogisticRegression()).fit(table, BAD)
    explainer = cw.RowExplainer(model, table)
    for cell, is_noted in [(None, True), (np.nan, False), (None, True)]:
        codes = [note.code for note in explainer.reasons({"job": cell}).notes]
        assert ("reading-changed-answer" in codes) == is_noted


def test_what_one_row_reveals_changes_no_other_row():
    def vetoed(rows):
        return np.where((rows.years == 40) & (rows.late > 1), 0, black_box(rows))

    explainer = cw.RowExplainer(vetoed, TABLE.head(40), GROUPS)
    before = explainer.reasons(ROW)
    assert explainer.reasons(ROW | {"years": 40}).scale == "probability"
    assert before.scale == "log-odds"
    assert explainer.reasons(ROW) == before


def assert_explains_the_model_as_it_is_now(explainer, model, table, row):
    found, truth = explainer.reasons(row), cw.RowExplainer(model, table).reasons(row)
    assert found.values == pytest.approx(truth.values, abs=1e-4)
    assert "no-closed-form" in [note.code for note in found.notes]


@pytest.mark.parametrize("kind", KINDS)
def test_a_refit_is_noticed(kind):
    model, table = unfitted(kind).fit(TABLE, BAD), TABLE.head(30)
    explainer = cw.RowExplainer(model, table).warm_up()
    model.fit(TABLE, 1 - BAD)
    assert_explains_the_model_as_it_is_now(explainer, model, table, ROW)


def test_edits_that_leave_the_rows_own_answer_alone_are_noticed():
    table, row = NUMBERS.head(30), ROW | {"late": 0}
    linear = LinearRegression().fit(NUMBERS, BAD)
    forest = RandomForestClassifier(2, max_depth=2, random_state=0).fit(NUMBERS, BAD)
    explainers = [cw.RowExplainer(model, table).warm_up() for model in (linear, forest)]
    linear.coef_[1] = 0
    tree, cells = forest.estimators_[0].tree_, np.float32([[row[name] for name in table]])
    tree.value[np.arange(tree.node_count) != tree.apply(cells)] = 0.5
    for explainer, model in zip(explainers, (linear, forest), strict=True):
        assert_explains_the_model_as_it_is_now(explainer, model, table, row)


def test_swapped_categories_are_noticed():
    table = TABLE[["job", "late"]].astype({"job": object}).head(30)
    steps = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = make_pipeline(steps, LinearRegression()).fit(table, BAD.head(30))
    explainer = cw.RowExplainer(model, table).warm_up()
    steps.transformers_[0][1].categories_[0][:] = ["sales", "office", "self"]
    assert_explains_the_model_as_it_is_now(explainer, model, table, {"job": "self", "late": 1})


def test_an_edit_inside_a_booster_that_one_row_shows_holds_for_all():
    model, table = unfitted("lightgbm").fit(TABLE, BAD), TABLE.head(30)
    explainer = cw.RowExplainer(model, table).warm_up()
    leaves = model.predict(table, pred_leaf=True)[:, 0]
    model.booster_.set_leaf_output(0, int(leaves[0]), 2.0)
    for at in (0, np.argmax(leaves != leaves[0])):
        assert_explains_the_model_as_it_is_now(explainer, model, table, as_json(table)[at])


def test_an_attribute_that_changes_nothing_keeps_the_closed_form():
    model = LinearRegression().fit(NUMBERS, BAD)
    explainer = cw.RowExplainer(model, NUMBERS)
    before = explainer.reasons(ROW)
    model.coef_, model.owner = model.coef_.copy(), "risk"
    assert explainer.reasons(ROW) == before


def test_a_warm_explainer_can_be_copied():
    explainer = cw.RowExplainer(fitted("histogram"), TABLE, GROUPS).warm_up()
    assert copy.deepcopy(explainer).reasons(ROW) == explainer.reasons(ROW)


def process_state():
    return (
        list(warnings.filters),
        np.geterr(),
        repr(np.random.get_state()),  # noqa: NPY002 (it is the global state that is at stake)
        {it["filepath"]: it["num_threads"] for it in threadpool_info()},
        (logging.root.level, list(logging.root.handlers)),
        signal.getsignal(signal.SIGINT),
    )


@pytest.mark.parametrize("kind", ["lightgbm", "logistic"])
def test_threads_get_the_serial_answers_bit_for_bit(kind):
    rows = [*as_json(TABLE.head(14)), ROW | {"job": "SELF"}, ROW | {"income": "31"}]
    serial, shared = (cw.RowExplainer(fitted(kind), TABLE, GROUPS, **RULE) for _ in range(2))
    alone, interval = list(map(serial.reasons, rows)), sys.getswitchinterval()
    before = process_state()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:  # which all meet an explainer that is not yet warm
            together = list(pool.map(shared.reasons, rows))
    finally:
        sys.setswitchinterval(interval)
    assert together == alone
    assert process_state() == before


def test_nothing_of_a_row_is_kept():
    explainer = cw.RowExplainer(fitted("lightgbm"), TABLE.astype({"job": object}), GROUPS, **RULE)
    income, job, key = float("20000.5"), "".join("pilot"), "".join("id")
    gc.collect()
    before = list(map(sys.getrefcount, (income, job, key)))
    assert explainer.reasons(ROW | {"income": income, "job": job, key: 7}).notes
    gc.collect()
    assert list(map(sys.getrefcount, (income, job, key))) == before
