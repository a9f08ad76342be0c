"""A saved explainer gives the same answers, for its own model only, and holds little."""

import datetime
import json
import os
import subprocess
import sys
import zipfile
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest
from borrowers import BAD, GROUPS, KINDS, RULE, TABLE, as_json, black_box, fitted, unfitted
from samples import FORMATS
from scipy.sparse import csr_matrix
from sklearn.linear_model import LinearRegression
from tabular import AWKWARD

import chunkwise as cw

SOME = TABLE.head(5)
ROWS = [*as_json(SOME), as_json(SOME)[0] | {"job": "Sales", "income": "31,000", "years": 900}]
NUMBERS = TABLE[["income", "late", "years"]]
MEMBER = "chunkwise-explainer.json"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "explainer.zip"


def document(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(MEMBER))


def stored_cells(path):
    return pd.DataFrame({it["name"]: it["data"]["cells"] for it in document(path)["columns"]})


def flat(value):
    """Yield all that is in parsed JSON, in order."""
    if isinstance(value, dict | list):
        for each in value.items() if isinstance(value, dict) else value:
            yield from flat(list(each) if isinstance(each, tuple) else each)
    else:
        yield value


def answers(explainer, rows=ROWS, table=SOME):
    found = [vars(explainer.reasons(row)) for row in rows]
    portfolio = explainer.explain_rows(table)
    found += [portfolio.notes, portfolio.stderr.to_dict(), portfolio.reasons().to_dict("list")]
    whole = json.loads(explainer.explain(rows[0], progress=False).to_json())
    whole.pop("kept", None)  # its bytes show the last digit
    return list(flat(json.loads(json.dumps([found, whole], default=vars))))


def assert_loads_alike(explainer, model, path, *rows):
    explainer.save(path)
    loaded = cw.RowExplainer.load(path, model)
    assert answers(loaded, *rows) == pytest.approx(
        answers(explainer, *rows), nan_ok=True, abs=1e-10
    )
    return loaded


@pytest.mark.parametrize("kind", KINDS)
def test_a_known_model_from_its_file_gives_the_same_answers(kind, path):
    joblib.dump(fitted(kind), path.with_name("model"))
    explainer = cw.RowExplainer(fitted(kind), TABLE, GROUPS, **RULE)
    assert_loads_alike(explainer, joblib.load(path.with_name("model")), path)


@pytest.mark.parametrize(
    ("kind", "name"), [("lightgbm", "m.txt"), ("xgboost", "m.json"), ("catboost", "m.cbm")]
)
def test_the_librarys_own_file_is_the_same_model(kind, name, path):
    model, file = fitted(kind), str(path.with_name(name))
    getattr(model, "booster_", model).save_model(file)
    explainer = cw.RowExplainer(model, TABLE, GROUPS, **RULE)
    explainer.save(path)
    found = cw.RowExplainer.load(path, file).reasons(ROWS[0])
    assert found.values == pytest.approx(explainer.reasons(ROWS[0]).values)


def test_a_sample_keeps_its_error_bars_and_only_its_own_rows(path):
    table = TABLE.astype({"job": object}).set_axis([f"applicant {at}" for at in TABLE.index])
    table.loc["applicant 100", "job"] = "Sales"  # a category that the sample lacks
    explainer = cw.RowExplainer(black_box, table, GROUPS, sample=40, seed=2, **RULE)
    loaded = assert_loads_alike(explainer, black_box, path)
    assert min(loaded.reasons(ROWS[0]).stderr.values()) > 0
    assert len(stored_cells(path)) == 40
    assert "Sales" not in set(stored_cells(path).job)
    text = json.dumps(document(path))
    assert "applicant" not in text
    assert sum(str(income) in text for income in TABLE.income) < 50  # the sample's, and extremes


@pytest.mark.parametrize("kind", ["lightgbm", "calibrated"])
def test_a_sample_of_a_known_models_background_stays_a_sample(kind, path):
    explainer = cw.RowExplainer(fitted(kind), TABLE, GROUPS, sample=40, **RULE)
    assert min(assert_loads_alike(explainer, fitted(kind), path).reasons(ROWS[0]).stderr.values())
    assert len(stored_cells(path)) == 40


def test_another_process_gets_the_same_answers(path):
    explainer = cw.RowExplainer(black_box, TABLE, GROUPS, sample=40, estimator="kernel", budget=70)
    explainer.save(path)
    program = (
        "import sys, borrowers as a, chunkwise as cw\n"
        "explainer = cw.RowExplainer.load(sys.argv[1], a.black_box)\n"
        "print(vars(explainer.reasons(a.as_json(a.TABLE)[0])))"
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    found = subprocess.check_output([sys.executable, "-c", program, path], env=env, text=True)
    assert found.strip() == str(vars(explainer.reasons(ROWS[0])))


def test_columns_that_the_model_does_not_read_are_not_saved(path):
    table = TABLE.assign(name=[f"Person {at}" for at in TABLE.index])[["name", *TABLE]]
    explainer = cw.RowExplainer(fitted("logistic"), table, GROUPS, **RULE)
    loaded = assert_loads_alike(explainer, fitted("logistic"), path)
    assert "Person" not in json.dumps(document(path))
    assert loaded.reasons(table.iloc[0].tolist()) == loaded.reasons(table.iloc[0])


def test_a_sum_of_columns_is_saved_with_no_row_that_is_anybodys(path):
    assert_loads_alike(cw.RowExplainer(fitted("logistic"), TABLE, GROUPS), fitted("logistic"), path)
    assert all(cells.dropna().is_monotonic_increasing for _, cells in stored_cells(path).items())


def test_trees_are_saved_with_one_number_for_each_bin(path):
    model = unfitted("lightgbm").fit(TABLE, BAD)
    cw.RowExplainer(model, TABLE, GROUPS, **RULE).save(path)
    splits = model.booster_.trees_to_dataframe().query("split_feature == 'income'")
    assert stored_cells(path).income.nunique() == splits.threshold.nunique() + 1
    loaded = cw.RowExplainer.load(path, model)
    model.fit(TABLE, 1 - BAD)
    for explain in (loaded.reasons, loaded.explain):
        with pytest.raises(cw.ModelError, match="suits only that model"):
            explain(ROWS[0])


def test_the_backgrounds_texts_are_not_saved(path):
    table = NUMBERS.head(20).assign(remark=["Paid late. Is kind.", "All is well. Truly."] * 10)

    def model(rows):
        return 1 / (1 + np.exp(1 - 3 * rows.remark.str.contains("late") - rows.late / 9))

    explainer = cw.RowExplainer(model, table, text="remark", **RULE)
    assert_loads_alike(explainer, model, path, as_json(table.head(1)), table.head(1))
    assert set(stored_cells(path).remark) == {""}


def test_dtypes_and_cells_survive(path):
    table = AWKWARD.assign(
        band=pd.cut([1, 5, 9, 5], [0, 3, 6, 10]),
        code=pd.Categorical([3, 1, 1, 3], [3, 2, 1]),
        zoned=AWKWARD.day.dt.tz_localize("Europe/Paris"),
        wait=pd.to_timedelta([1, 2, None, 4], "D"),
        month=pd.period_range("2024-01", periods=4, freq="M"),
        sure=pd.array([True, None, False, True], "boolean"),
        arrow=pd.array([1, None, 3, 4], "int32[pyarrow]"),
        odd=[Decimal("1.10"), datetime.date(2024, 1, 2), np.nan, "\N{SNOWMAN}"],
    ).rename(columns={"size": 5})
    seen = []

    def model(rows):
        seen.append(rows)
        return rows["count"] / 10

    cw.RowExplainer(model, table).save(path)
    seen.clear()
    cw.RowExplainer.load(path, model)
    pd.testing.assert_frame_equal(seen[0], table.reset_index(drop=True), check_exact=True)
    assert seen[0]["name"][1] is None
    with pytest.raises(cw.InputError, match="'odd' cannot be saved, since it holds a set"):
        cw.RowExplainer(model, table.assign(odd=[{1}] * 4)).save(path)


@pytest.mark.parametrize("form", [np.array, csr_matrix])
def test_a_model_of_arrays_is_still_given_arrays(form, path):
    def model(rows):
        assert type(rows) is type(table)
        return 1 / (1 + rows @ np.array([1e-5, 1, 0.1]))

    table = form(NUMBERS.head(30).to_numpy())
    assert_loads_alike(cw.RowExplainer(model, table), model, path, [[2e4, 1, 3]], table[:2])


def test_another_model_is_refused(path):
    table = NUMBERS.assign(rare=0.0)
    model = LinearRegression().fit(table, BAD)
    cw.RowExplainer(model, table).save(path)
    edited = LinearRegression().fit(table, BAD)
    edited.coef_[3] = 1  # which no row of the background shows
    others = {
        "other answers": LinearRegression().fit(table[1:], BAD[1:]),
        "weights differ": edited,
        "lacks a column": fitted("logistic"),
        "not the model": black_box,
    }
    for why, other in others.items():
        with pytest.raises(cw.ModelError, match=why):
            cw.RowExplainer.load(path, other)


def test_another_function_is_refused(path):
    weights = {"late": 0.1}

    def model(rows):
        return np.where(rows.late > 99, 0.9, 1 / (2 + weights["late"] * rows.late))

    def other(rows):
        return np.where(rows.late > 99, 0.8, 1 / (2 + weights["late"] * rows.late))

    cw.RowExplainer(model, NUMBERS).save(path)
    with pytest.raises(cw.ModelError, match="code differs"):
        cw.RowExplainer.load(path, other)
    weights["late"] = 0.101
    with pytest.raises(cw.ModelError, match="other answers"):
        cw.RowExplainer.load(path, model)


def test_a_noisy_model_is_its_own_model(path):
    rng = np.random.default_rng(0)

    def model(rows):
        return black_box(rows) * rng.uniform(0.9, 1, len(rows))

    cw.RowExplainer(model, SOME, GROUPS).save(path)
    assert min(cw.RowExplainer.load(path, model).reasons(ROWS[0]).stderr.values()) > 0


def test_an_explainer_whose_model_has_changed_is_not_saved(path):
    model = LinearRegression().fit(NUMBERS, BAD)
    explainer = cw.RowExplainer(model, NUMBERS)
    model.fit(NUMBERS, -BAD)
    with pytest.raises(cw.ModelError, match="has changed"):
        explainer.save(path)
    assert not path.exists()


def test_a_file_that_cannot_be_used_says_why(path):
    cw.RowExplainer(black_box, SOME).save(path)
    whole, data = path.read_bytes(), document(path)

    def zipped(changed):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(MEMBER, json.dumps(changed))
        return path.read_bytes()

    files = [
        ("damaged or cut short", whole[:-40]),
        ("damaged or cut short", whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]),
        ("damaged or cut short", zipped(data | {"columns": 3})),
        ("format version 3.*upgrade", zipped(data | {"format_version": 3})),
        ("not a saved explainer", b"a,b\n1,2\n"),
        ("not a saved explainer", b""),
    ]
    for why, content in files:
        path.write_bytes(content)
        with pytest.raises(cw.InputError, match=why):
            cw.RowExplainer.load(path, black_box)
    with pytest.raises(cw.InputError, match="Could not read"):
        cw.RowExplainer.load(path.with_name("none"), black_box)


def test_only_an_earlier_explainer_is_replaced_and_the_file_is_private(path):
    explainer = cw.RowExplainer(black_box, SOME)
    path.write_text("mine")
    with pytest.raises(cw.InputError, match="would overwrite"):
        explainer.save(path)
    assert path.read_text() == "mine"
    explainer.save(path, overwrite=True)
    first = path.read_bytes()
    cw.RowExplainer.load(path, black_box).save(path)
    assert path.read_bytes() == first
    assert path.stat().st_mode & 0o077 == 0


def sample_model():
    model = LinearRegression()
    model.coef_, model.intercept_ = np.array([-0.001, -20.0, 2.0]), 640.0
    model.feature_names_in_, model.n_features_in_ = np.array(list(NUMBERS), object), 3
    return model


def test_a_stored_sample_opens():
    """Its background is incomes of 10,000, 20,000 and 60,000; 0, 1 and 2 late; and 5 years."""
    explainer = cw.RowExplainer.load(FORMATS / "explainer-1.zip", sample_model())
    found = explainer.reasons({"income": 40_000, "late": 3, "years": 1})
    assert found.values == pytest.approx({"means": -18, "late": -40})
    assert [(it.wording, it.column) for it in found] == [(None, "late"), ("Means", "income")]
    assert (found.decision.level, found.decision.declined) == (542, True)


def test_a_stored_sample_with_conditions_opens():
    """Its background has 0 to 3 late, with an income of 10,000 and 5 years. 3 late is declined."""
    explainer = cw.RowExplainer.load(FORMATS / "explainer-2.zip", sample_model())
    found = explainer.reasons({"income": 10_000, "late": 3, "years": 4})
    assert [(it.wording, it.code) for it in found] == [("Often late", "L1")]
    assert found.values == pytest.approx({"means": -2, "history": -40})
    assert found.protected == pytest.approx({"years": -2})
    assert (found.trifles, found.reference) == (1, "approved")
