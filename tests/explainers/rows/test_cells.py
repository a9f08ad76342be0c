"""A cell is read alike by every route, and the model's own predictions say what is right."""

import json
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import chunkwise as cw

rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "income": rng.integers(150, 900, 120) * 100,
        "ratio": rng.integers(5, 60, 120) / 100,
        "weight": rng.integers(50, 120, 120),
        "job": rng.choice(["permanent", "temporary", "self employed"], 120),
    }
)
Y = (X.job != "permanent") * 2 - X.income / 25_000 + 3 * X.ratio + rng.normal(0, 0.4, 120) > 0
ROWS = X.head(12)
WITH_COMMA = ROWS.ratio.astype(str).str.replace(".", ",")
RULE = {"adverse": 1, "cutoff": 0.3}


def encoding(handle_unknown):
    encoder = OneHotEncoder(handle_unknown=handle_unknown), ["job"]
    columns = make_column_transformer(encoder, remainder=StandardScaler())
    return make_pipeline(columns, LogisticRegression()).fit(X, Y.astype(int))


PIPELINE = encoding("ignore")
CATBOOST = CatBoostClassifier(12, depth=3, one_hot_max_size=5, thread_count=1, verbose=0)
CATBOOST.set_params(allow_writing_files=False).fit(X, Y.astype(int), cat_features=["job"])
LIGHTGBM = LGBMClassifier(n_estimators=8, min_child_samples=5, min_data_per_group=1, verbose=-1)
LIGHTGBM.fit(X.astype({"job": "category"}), Y.astype(int))


def chance(model, rows):
    rows = rows.astype({"job": "category"}) if model is LIGHTGBM else rows
    return model.predict_proba(rows)[:, 1]


def grouped(numbers, mark="."):
    return numbers.map("{:,}".format).str.replace(",", mark)


@pytest.fixture
def reasons(command, tmp_path, monkeypatch):
    """Return the lines written, or with --id the explanation, or else the error."""
    monkeypatch.chdir(tmp_path)

    def ran(model, rows, background, *more, sep=","):
        monkeypatch.setattr("tabular.fitted", model, raising=False)
        rows.to_csv("rows.csv", index=False, sep=sep)
        background.to_csv("usual.csv", index=False)
        flags = ["--model", "tabular:fitted", "--background", "usual.csv", "--adverse", "1"]
        flags += ["--cutoff", "0.3"]
        flags += ["--json"] if "--id" in more else ["--out", "out.csv"]
        status, out, err = command("reasons", "rows.csv", *flags, *more)
        if status == 1:
            return err
        return json.loads(out) if "--id" in more else pd.read_csv("out.csv")

    return ran


CLEAN = {}  # the values of the first so many rows, by each of the models above


def assert_as_clean(lines, model, count=12):
    if (key := (id(model), count)) not in CLEAN:
        CLEAN[key] = cw.explain_rows(model, ROWS[:count], X, **RULE).values
    np.testing.assert_allclose(lines.probability, chance(model, ROWS[:count]))
    np.testing.assert_allclose(lines.filter(regex="^value_"), CLEAN[key], atol=1e-9)


@pytest.mark.parametrize(
    ("rows", "background", "sep"),
    [
        (ROWS.assign(income=grouped(ROWS.income)), X, ","),
        (ROWS.assign(income=grouped(ROWS.income))[:1], X, ";"),
        (ROWS, X.assign(income=grouped(X.income)), ","),
        (ROWS.assign(income=grouped(ROWS.income, ","), ratio=grouped(ROWS.ratio)), X, ";"),
        (ROWS.assign(income=grouped(ROWS.income, ","), ratio=WITH_COMMA), X, ";"),
        (ROWS.assign(weight=ROWS.weight.map("{:.3f}".format)), X, ","),
    ],
    ids=["rows", "one row", "background", "commas", "commas for both", "three places"],
)
def test_a_mark_is_read_as_the_other_table_shows(rows, background, sep, reasons):
    assert_as_clean(reasons(PIPELINE, rows, background, sep=sep), PIPELINE, len(rows))


def test_a_mark_that_nothing_settles_is_asked_about(reasons, command):
    both = X.assign(income=grouped(X.income))
    assert "'income' has '78.700' on line 2" in reasons(PIPELINE, both[:12], both)
    assert "--decimal" in command("score", "usual.csv", "--model", "tabular:fitted")[2]
    assert_as_clean(reasons(PIPELINE, both[:12], both, "--decimal", "comma"), PIPELINE)


def test_one_odd_cell_does_not_settle_a_column_against_the_background(reasons):
    rows = ROWS.assign(income=[*grouped(ROWS.income)[:11], "46.60"])
    assert "--decimal" in reasons(PIPELINE, rows, X)
    lines = reasons(PIPELINE, rows, X, "--decimal", "comma")
    np.testing.assert_allclose(lines.probability[:11], chance(PIPELINE, ROWS[:11]))
    assert "'46.60'" in lines.notes[11]


def test_text_for_a_number_is_read_in_python_as_in_a_file():
    rows = ROWS.assign(income=grouped(ROWS.income), ratio=ROWS.ratio.astype(str))
    found = cw.explain_rows(PIPELINE, rows, X, **RULE)
    np.testing.assert_allclose(found.scores.probability, chance(PIPELINE, ROWS))
    alone = cw.explain_row(PIPELINE, dict(rows.iloc[0]), X, **RULE)
    assert alone.probability == pytest.approx(chance(PIPELINE, ROWS)[0])
    assert "'78.700' is read as 78700" in found.scores.notes[0]
    assert found.scores.notes[0] in alone.notes


@pytest.mark.parametrize(
    ("column", "form", "other"), [("weight", "{} kg", "200 lb"), ("income", "€{}", "$500")]
)
def test_rows_may_have_the_backgrounds_unit_and_no_other(column, form, other, reasons, command):
    table = X.assign(**{column: X[column].map(form.format)})
    assert_as_clean(reasons(PIPELINE, table[:12], table, "--work", "kept"), PIPELINE)
    assert command("compare", "kept", "kept")[0] == 0
    lines = reasons(PIPELINE, ROWS[:2].assign(**{column: [ROWS[column][0], other]}), table)
    assert list(lines.status) == ["explained", "failed"]
    assert f"has {other!r}, and the background has numbers in" in lines.notes[1]


def test_a_few_numbers_with_a_unit_are_numbers_if_the_model_says_so(reasons):
    table = X.assign(weight=X.weight // 20 * 20)
    written = table.assign(weight=table.weight.map("{} kg".format))
    lines = reasons(LIGHTGBM, written[:12], written)
    np.testing.assert_allclose(lines.probability, chance(LIGHTGBM, table[:12]))


def test_thousands_written_as_k_are_not_taken_for_ones(reasons):
    table = X.assign(income=(X.income // 1000).map("{} k".format))
    assert "'78 k' on line 2, and the model may have been" in reasons(PIPELINE, ROWS, table)


@pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
@pytest.mark.parametrize("model", [CATBOOST, LIGHTGBM, PIPELINE], ids=lambda it: type(it).__name__)
def test_a_respelt_row_says_so_with_both_answers(model, reasons):
    rows = ROWS.assign(job=ROWS.job.str.upper())
    lines, found = reasons(model, rows, X), cw.explain_rows(model, rows, X, **RULE)
    assert_as_clean(lines, model)
    np.testing.assert_allclose(found.scores.probability, chance(model, ROWS))
    assert list(lines.notes) == list(found.scores.notes)
    as_written, as_read = chance(model, rows), chance(model, ROWS)
    assert ((as_written >= 0.3) != (as_read >= 0.3)).any()
    for job, note, *both in zip(ROWS.job, lines.notes, as_written, as_read, strict=True):
        assert f"{job.upper()!r} is read as {job!r}" in note
        told = [f"{it:.1%} ({'Declined' if it >= 0.3 else 'Approved'})" for it in both]
        assert all(it in note for it in told) if both[0] != both[1] else "the same either" in note


@pytest.mark.parametrize("model", [CATBOOST, LIGHTGBM], ids=["CatBoost", "LightGBM"])
def test_a_background_spelt_otherwise_than_the_model_is_not_followed(model, reasons):
    background = X.assign(job=X.job.str.upper() + " ")
    lines = reasons(model, ROWS, background)
    assert_as_clean(lines, model)
    found = cw.explain_rows(model, ROWS, background, **RULE)
    np.testing.assert_allclose(found.values, lines.filter(regex="^value_"), atol=1e-9)
    assert "such as" in " ".join(found.notes)


def test_cells_named_as_typed_are_not_respelt(reasons):
    rows = ROWS.assign(job=ROWS.job.str.upper())
    lines = reasons(PIPELINE, rows, X, "--categorical", "job")
    np.testing.assert_allclose(lines.probability, chance(PIPELINE, rows))
    assert lines.notes.str.contains("was not fitted on").all()


def test_a_column_that_is_kept_as_typed_is_so_in_the_breakdown_of_a_score():
    table = X.assign(job=X.job.str.upper())
    kept, respelt = (cw.score(table, model=PIPELINE, row=1, categorical=it) for it in ("job", ()))
    own = [chance(PIPELINE, it.head(1))[0] for it in (table, X)]
    assert abs(own[0] - own[1]) > 0.01
    for card, expected in zip((kept, respelt), own, strict=True):
        assert min(abs(card.breakdown.score - it) for it in (expected, 1 - expected)) < 1e-9


def test_a_spelling_that_catboost_knows_is_kept_whatever_the_background_has(reasons):
    """No change of case turns the background's spelling back into the model's."""
    table = X.replace({"permanent": "PermContract"})
    model = CatBoostClassifier(**CATBOOST.get_params()).fit(table, Y.astype(int), ["job"])
    rows = table[table.job == "PermContract"].head(4)
    lines = reasons(model, rows, table.assign(job=table.job.str.upper()))
    np.testing.assert_allclose(lines.probability, chance(model, rows))
    assert lines.notes.str.contains("apart from the background's 'PERMCONTRACT'").all()
    lacking = cw.explain_rows(model, rows, table[table.job != "PermContract"], **RULE)
    assert lacking.scores.notes.isna().all()


def test_so_is_one_that_a_function_knows():
    def by_rating(rows):
        return rows.ratio / 2 + 0.3 * (rows.job == "Aa") + 0.1 * (rows.job == "AA")

    table, rows = X.replace({"permanent": "AA"}), ROWS[:2].assign(job=["Aa", "aa"])
    found = cw.explain_row(by_rating, rows.iloc[0], table, **RULE)
    assert found.probability == pytest.approx(by_rating(rows)[0])
    assert "knows 'Aa' apart from" in " ".join(found.notes)
    with pytest.warns(cw.ChunkwiseWarning, match="'aa' is read as 'AA'"):
        many = cw.explain_rows(by_rating, rows, table, **RULE)
    np.testing.assert_allclose(many.scores.probability, by_rating(rows.replace({"aa": "AA"})))
    careless = cw.explain_rows(lambda it: by_rating(it.replace({"Aa": "AA"})), rows[:1], table)
    assert careless.scores.notes[0].endswith("the same either way.")


def test_codes_keep_their_category_however_a_spreadsheet_saved_them(reasons):
    table = X.assign(job=X.job.map({"permanent": "01", "temporary": "02", "self employed": "10"}))
    model = CatBoostClassifier(**CATBOOST.get_params()).fit(table, Y.astype(int), ["job"])
    lines = reasons(model, table[:12].astype({"job": float}), table)
    np.testing.assert_allclose(lines.probability, chance(model, table[:12]))


def test_a_model_that_refuses_the_spelling_given_says_so():
    rows = ROWS[:3].assign(job=["Permanent", "temporary", "permanent "])
    found = cw.explain_rows(encoding("error"), rows, X, **RULE)
    assert list(found.scores.notes.str.contains("refuses the row", na=False)) == [True, False, True]
    assert found.problems.empty


def by_none(rows):
    """Like scikit-learn's imputer, it takes NaN for missing and None for a category."""
    return chance(PIPELINE, rows.fillna({"job": "temporary"})) / (
        1 + np.array([job is None for job in rows.job])
    )


@pytest.mark.parametrize(
    ("model", "cells", "said", "warns"),
    [
        (CATBOOST, {"job": "permanant"}, "background has no 'permanant'", False),
        (CATBOOST, {"job": "Permanent"}, "'Permanent' is read as 'permanent'", True),
        (PIPELINE, {"job": "pilot"}, "not fitted on 'pilot'", False),
        (LIGHTGBM, {"job": "pilot", "income": None}, "'income' is missing", False),
        (
            PIPELINE,
            {"income": 46.6},
            f"46.6 is far outside the background's {X.income.min()} to",
            False,
        ),
        (by_none, {"job": None}, "answers otherwise", True),
    ],
    ids=["misspelt", "respelt", "unseen", "gap", "unit", "None"],
)
def test_a_row_has_the_same_notes_by_every_route(model, cells, said, warns, reasons, recwarn):
    row = X.iloc[0].to_dict() | cells
    rows = pd.concat([X[1:2].astype(object), pd.DataFrame([row], dtype=object)])
    background = X.astype({"job": "category" if model is LIGHTGBM else "string"})
    found = cw.explain_rows(model, rows, background, **RULE)
    clean, note = found.scores.notes
    assert clean is None
    assert said in note
    forms = row, pd.Series(row, dtype=object), pd.DataFrame([row]), list(row.values())
    for each in [found[1], *(cw.explain_row(model, it, background, **RULE) for it in forms)]:
        assert note in each.notes
    assert sum(note in str(each.message) for each in recwarn) == (1 + len(forms) if warns else 0)
    if model is not by_none:  # a file cannot hold None
        assert reasons(model, rows, X).notes[1] == note
        assert note in reasons(model, rows, X, "--id", 2)["notes"]


def test_reading_a_row_leaves_the_hosts_warning_filters_alone(monkeypatch):
    def model(rows):
        return rows.ratio

    def explained(at):
        return cw.explain_row(model, X.iloc[at].to_dict(), X[:20], progress=False).score

    explained(0)  # which imports what it needs
    callers, enter = [], warnings.catch_warnings.__enter__

    def entering(self):
        callers.append(sys._getframe(1).f_globals["__name__"])
        return enter(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", entering)
    with ThreadPoolExecutor(4) as pool:
        assert len(list(pool.map(explained, range(8)))) == 8
    assert not [name for name in callers if name.startswith("chunkwise")]
