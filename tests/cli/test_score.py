import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import ROOT, SCROLLING, in_a_process, shape_of
from tabular import LOAN_GROUPS, LOANS, logistic

import chunkwise as cw
from chunkwise.models.tabular.dataset import read_dataset
from chunkwise.models.tabular.options import TableOptions
from chunkwise.tables.experiment import learners
from chunkwise.tables.performance import fold_interval
from chunkwise.tables.target import TargetColumn, positive_class

TABLE = pd.read_csv(LOANS)
GROUPS = {"<b>history</b>": ["late_payments", "years_of_credit"], "debt": ["debt_ratio", "same"]}
NUMBERS = ["late_payments", "years_of_credit", "debt_ratio"]


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """One run in a process of its own, which also tells what it imported."""
    folder = tmp_path_factory.mktemp("score")
    table = TABLE[["loan_id", *NUMBERS, "branch", "savings", "outcome"]].assign(same=1)[:300]
    table.rename(columns=str.upper).to_csv(folder / "data.csv", sep=";", decimal=",", index=False)
    lines = (f"{json.dumps(name)} = {json.dumps(columns)}" for name, columns in GROUPS.items())
    (folder / "groups.toml").write_text("\n".join(lines))
    arguments = ["--target", "outcome", "--groups", folder / "groups.toml", "--folds", "2"]
    arguments += ["--sample", "30", "--jobs", "1", "--json", "--html", folder / "report.html"]
    ran = in_a_process(
        "-X", "importtime", "-m", "chunkwise", "score", folder / "data.csv", *arguments
    )
    assert ran.returncode == 0, ran.stderr[-2000:]
    return json.loads(ran.stdout), ran.stderr, folder / "report.html"


def test_table_1_counts_what_the_models_really_read(experiment):
    card, _, _ = experiment
    scores = {entry["setting"]: entry["explainability"] for entry in card["summary"]}
    chunks = {name: (score["inputs"], score["outputs"]) for name, score in scores.items()}
    assert chunks == {"original": (5, 5), "domain": (3, 3), "constructed": (3, 2)}
    for score in scores.values():
        formula = (1 / score["inputs"] + 1 / score["outputs"] + 1 - score["interaction"]) / 3
        assert score["value"] == pytest.approx(formula)
    assert len(card["entries"]) == 15
    assert card["positive"] == "default"
    assert "'LOAN_ID' seems to hold identifiers" in card["notes"][0]
    assert "zero importance in every fold: 'SAME'" in card["notes"][1]


def test_performance_equals_scikit_learns_own_cross_validation(experiment):
    groups = {"history": NUMBERS[:2], "debt": NUMBERS[2:]}
    learner = GradientBoostingClassifier(random_state=0)
    model = make_pipeline(cw.ConstructedFeatures(groups), StandardScaler(), learner)
    folds, rows = StratifiedKFold(2, shuffle=True, random_state=0), TABLE[:300]
    truth = cross_val_score(model, rows, rows.outcome == "default", cv=folds, scoring="roc_auc")
    entries = {(each["setting"], each["learner"]): each for each in experiment[0]["entries"]}
    found = entries["constructed", "gradient boosting"]["by_fold"]["ROC-AUC"]
    assert found == pytest.approx(truth)
    [difference] = [
        each["value"]
        for each in experiment[0]["differences"]
        if list(each.values())[:3] == ["constructed", "gradient boosting", "ROC-AUC"]
    ]
    original = entries["original", "gradient boosting"]["performance"]["ROC-AUC"]
    assert difference == pytest.approx(original - truth.mean())


def test_the_breakdown_is_of_a_learner_that_never_saw_the_row(experiment):
    found, rows = experiment[0]["breakdown"], TABLE[:300]
    at, truth = found["row"] - 1, (rows.outcome == "default").astype(int)
    [train] = [
        train
        for train, test in StratifiedKFold(2, shuffle=True, random_state=0).split(rows, truth)
        if at in test
    ]
    groups = {"<b>history</b>": NUMBERS[:2], "debt": NUMBERS[2:]}
    learner = learners(TargetColumn("", truth, ("repaid", "default")), 0)[found["learner"]]
    model = make_pipeline(cw.ConstructedFeatures(groups), StandardScaler(), learner)
    model.fit(seen := rows[NUMBERS].iloc[train], truth[train])

    def mean(*kept):
        return model.predict_proba(seen.assign(**{it: rows[it][at] for it in kept}))[:, 1].mean()

    debt = (mean("debt_ratio") - mean() + mean(*NUMBERS) - mean(*NUMBERS[:2])) / 2
    shares = {each["chunk"]: each for each in found["contributions"]}
    assert (found["label"], found["truth"]) == ("default", rows.outcome[at])
    assert (found["base"], found["score"]) == pytest.approx((mean(), mean(*NUMBERS)))
    assert shares["debt"]["value"] == pytest.approx(debt)
    assert shares["debt"]["cells"] == {"DEBT_RATIO": f"{rows.debt_ratio[at]:g}"}


def test_the_interval_over_folds_by_hand():
    # Variance 2.5, times 1/5 + 1/4; Student's t at 4 degrees of freedom is 2.7764.
    assert fold_interval(np.arange(5.0)) == pytest.approx((2, 2 - 2.9449, 2 + 2.9449), abs=1e-3)


def test_no_table_command_imports_torch(experiment):
    assert " sklearn" in experiment[1]
    assert " torch" not in experiment[1].replace("array_api_compat.torch", "")


def test_format_version_1_keeps_its_fields(experiment):
    sample = json.loads((ROOT / "tests" / "formats" / "scorecard-1.json").read_text())
    assert shape_of(sample | {"groups": {}}) <= shape_of(experiment[0])


def test_the_report_in_a_browser(experiment, open_page):
    page = open_page(experiment[2].read_text("utf-8"), viewport={"width": 390, "height": 800})
    assert page.locator(".cw-multiples .cw-bar").count() == 2 * 6 * 6
    assert page.locator(".cw-fall li").count() == 2 + 2
    [loss] = [
        each
        for each in experiment[0]["differences"]
        if list(each.values())[:3] == ["constructed", "mean of learners", "ROC-AUC"]
    ]
    change, low, high = (f"{-loss[it]:+z.3f}".replace("-", "−") for it in ("value", "high", "low"))
    assert f"changes by {change} (95% interval {low} to {high}" in page.inner_text(".cw-lead")
    lead, card = page.inner_text(".cw-lead"), experiment[0]
    best = max(card["entries"], key=lambda it: it["performance"]["ROC-AUC"])
    assert "score as the easiest to explain" in lead.splitlines()[0]
    assert f"The best predictions here came from {best['learner']}" in lead
    assert lead.index("E runs from 0 to 1") < lead.index(" E is ")
    page.get_by_text("Method and figures").click()
    assert f"{change}\n{low} to {high}" in page.inner_text(".cw-multiples >> nth=1")
    assert page.locator(".cw-scroll").evaluate_all(SCROLLING) == 0
    assert "<b>history</b>" in page.inner_text("main")
    assert f"{experiment[0]['summary'][2]['explainability']['value']:.4f}" in page.inner_text(
        "main"
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_fitted_model_is_scored_as_it_is(command, tmp_path):
    model = LogisticRegression().fit(TABLE[NUMBERS], TABLE.outcome)
    skops.io.dump(model, path := tmp_path / "model.skops")
    arguments = ("score", LOANS, "--model", path, "--groups", LOAN_GROUPS, "--target", "outcome")
    status, out, _ = command(*arguments, "--json", "--weights", "0,0.5,0.5")
    by_column, by_group = json.loads(out)["summary"]
    strength = cw.interaction_strength(model, TABLE, LOAN_GROUPS).value
    assert status == 0
    assert (by_column["explainability"]["outputs"], by_group["explainability"]["inputs"]) == (3, 3)
    assert by_group["explainability"]["value"] == pytest.approx(0.5 / 2 + 0.5 * (1 - strength))
    truth, rows = TABLE.outcome == "default", TABLE[NUMBERS]
    recall = recall_score(truth, model.predict(rows) == "default")
    area = roc_auc_score(truth, model.predict_proba(rows)[:, 0])
    assert [by_group["performance"][m] for m in ("recall", "ROC-AUC")] == pytest.approx(
        [recall, area]
    )
    said = " ".join(command(*arguments)[1].split())
    assert f"{area:.3f}" in said
    assert "Grouping alone raises E for the same model" in said
    assert "Interaction (I)" not in said
    assert "Interaction (I)" in command(*arguments, "--details")[1]


def test_a_class_may_be_named_without_its_zero(tmp_path):
    (path := tmp_path / "data").write_text("n,grade\n5,01\n6,02\n")
    assert positive_class(read_dataset(path, "grade", None, TableOptions()), "2") == "02"


def marked_by(rare, usual):
    """The column ``code`` alone tells the outcome."""
    codes = np.where(TABLE.outcome == "default", rare, usual)
    return TABLE[["debt_ratio", "outcome"]].assign(code=codes)


@pytest.fixture
def scored(command, tmp_path, monkeypatch):
    """Fit a model that passes over unknown categories, and score it on the file ``data``."""

    def card_of(fitted_on):
        encoder = make_pipeline(
            SimpleImputer(strategy="constant"), OneHotEncoder(handle_unknown="ignore")
        )
        columns = make_column_transformer((encoder, ["code"]), remainder="passthrough")
        model = make_pipeline(columns, LogisticRegression())
        model.fit(fitted_on[["debt_ratio", "code"]], fitted_on.outcome)
        monkeypatch.setattr("tabular.fitted", model, raising=False)
        arguments = "--model", "tabular:fitted", "--target", "outcome"
        status, out, err = command("score", tmp_path / "data", *arguments, "--json")
        assert status == 0, err
        card = json.loads(out)
        return card["summary"][0]["performance"]["recall"], " ".join(card["notes"])

    return card_of


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize(
    "cells",
    [("Debt  consolidation ", "Car"), ("00123", "123"), ("CAR", "car"), ("NA", "EU"), ("5%", "9%")],
    ids=str,
)
def test_a_fitted_model_gets_cells_as_it_was_fitted_on_them(cells, kind, scored, tmp_path):
    table = marked_by(*cells)
    getattr(table, f"to_{kind}")(tmp_path / "data", index=False)
    recall, notes = scored(table)
    assert recall == 1
    assert "'code'" not in notes


@pytest.mark.parametrize(
    "content",
    [
        marked_by("00123", "00456").to_csv(index=False),
        marked_by("None", "Car").to_csv(index=False),
        marked_by("Home", "Car").to_csv(index=False).replace(",", ", "),
    ],
    ids=["zeros", "missing", "padded"],
)
def test_a_model_fitted_on_what_pandas_read(content, scored, tmp_path):
    (path := tmp_path / "data").write_text(content)
    assert scored(pd.read_csv(path).rename(columns=str.strip))[0] == 1


def test_a_text_column_that_is_empty_in_every_row(scored, command, tmp_path):
    (table := marked_by("Home", "Car")).assign(code=None).to_csv(tmp_path / "data", index=False)
    assert "reads 'code', empty in every row" in scored(table)[1]
    columns = make_column_transformer((OneHotEncoder(), ["code"]))
    model = make_pipeline(columns, LogisticRegression()).fit(table[["code"]], table.outcome)
    skops.io.dump(model, tmp_path / "model.skops")
    status, _, err = command("score", tmp_path / "data", "--model", tmp_path / "model.skops")
    assert status == 1
    assert "is empty in 'code', and the model fails on that" in err


def test_a_category_that_the_model_never_saw_is_named(scored, tmp_path):
    marked_by("home ", "Car").to_csv(tmp_path / "data", index=False)
    assert "was not fitted on 'home '" in scored(marked_by("House", "Car"))[1]
    assert "was not fitted on 'Car' and 'home '" in scored(marked_by("Home", "HOME"))[1]
    recall, notes = scored(marked_by("Home", "Car"))
    assert recall == 1
    assert "such as 'Home' for 'home '" in notes


def test_cells_are_untouched_for_a_model_that_tells_nothing_of_itself(tmp_path):
    table = pd.DataFrame({"job": ["A  b ", "a b"], "n": [1.0, 2.0], "zip": ["00123", "7"]})
    table.to_csv(path := tmp_path / "data", index=False)
    dataset = read_dataset(path, None, None, TableOptions(), model=cw.load_model(logistic))
    pd.testing.assert_frame_equal(dataset.features.reset_index(drop=True), pd.read_csv(path))
    assert "'00123' on line 2 goes to the model without its zeros" in dataset.notes[1]
    table = table.astype({"n": "float32", "job": pd.CategoricalDtype(["a b", "z", "A  b "])})
    table.to_parquet(path)
    dataset = read_dataset(path, None, None, TableOptions(), model=cw.load_model(logistic))
    pd.testing.assert_frame_equal(dataset.features.reset_index(drop=True), table)


def test_a_fitted_model_is_given_no_percentage_on_a_guessed_scale(command, tmp_path):
    skops.io.dump(LogisticRegression().fit(TABLE[NUMBERS], TABLE.outcome), tmp_path / "m.skops")
    arguments = "score", tmp_path / "data", "--model", tmp_path / "m.skops"
    percentages = TABLE.debt_ratio.map("{:.0%}".format)
    TABLE.assign(debt_ratio=percentages).to_csv(tmp_path / "data", index=False)
    status, _, err = command(*arguments)
    assert status == 1
    assert "'28%' on line 2, and the model may have been fitted on fractions" in err
    TABLE.assign(unread=percentages).to_csv(tmp_path / "data", index=False)
    status, _, err = command(*arguments)
    assert status == 0, err


@pytest.mark.parametrize(
    ("name", "cells", "is_feature"),
    [
        ("", range(600), False),
        ("account", np.random.default_rng(0).permutation(600) + 5000, False),
        ("account", [f"{at**2:08}" for at in np.random.default_rng(0).permutation(600)], False),
        ("customerID", np.arange(600) // 2 * 37, False),
        ("email", [f"person{at}@example.org" for at in range(600)], False),
        ("opened", ["01/02/2024", "03/04/2024"] * 300, False),
        ("region_id", np.arange(600) % 7, True),
        ("paid", np.random.default_rng(0).permutation(600) ** 2, True),
    ],
    ids=str,
)
def test_identifiers_are_left_out_unless_asked_for(name, cells, is_feature, tmp_path):
    TABLE[["income", "outcome"]].assign(**{name: cells}).to_csv(path := tmp_path / "t", index=False)
    name = name or "column 3"
    dataset = read_dataset(path, "outcome", None, TableOptions())
    assert (name in dataset.features, not dataset.notes) == (is_feature, is_feature)
    assert name in read_dataset(path, "outcome", None, TableOptions(keep=[name])).features


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give --target"),
        (("--target", "outcom"), "Did you mean 'outcome'"),
        (("--target", "loan_id"), "name one class with --positive"),
        (("--target", "branch", "--task", "regression"), "needs finite numbers"),
        (("--target", "outcome", "--cutoff", "20"), "for 20%, give 0.2"),
        (("--target", "outcome", "--adverse", "high"), "--adverse must be one of its labels"),
        (("--target", "outcome", "--adverse", "repaid", "--positive", "default"), "just --adverse"),
        (("--target", "income", "--cutoff", "9"), "--cutoff needs --adverse"),
        (("--target", "income", "--scale", "log-odds"), "no log-odds scale"),
        (("--target", "outcome", "--row", "601"), "from 1 to 600"),
        (("--target", "outcome", "--positive", "defalt"), "Did you mean 'default'"),
        (("--target", "income", "--groups", LOAN_GROUPS), "is the target"),
        (("--target", "outcome", "--groups", LOANS), "not valid TOML"),
        (("--target", "outcome", "--weights", "1,1,1"), "add up to 1"),
        (("--target", "page_views", "--positive", "13"), "at least 10 of each class"),
        (("--target", "outcome", "--html", LOANS), "would overwrite"),
        (("--model", "distilbert/distilgpt2"), "takes a .skops file"),
    ],
)
def test_bad_input_is_one_line(arguments, message, command):
    status, out, err = command("score", LOANS, *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


def test_the_function_gives_the_commands_result_from_a_data_frame(tmp_path, command):
    table = TABLE[[*NUMBERS, "outcome"]].dropna()[:200]
    table = table.assign(outcome=(table.outcome == "default").astype(int))
    model = LogisticRegression().fit(table[NUMBERS], table.outcome)
    table.to_csv(data := tmp_path / "data.csv", index=False)
    skops.io.dump(model, saved := tmp_path / "model.skops")
    flags = ["--target", "outcome", "--model", saved, "--positive", "1", "--row", "3", "--json"]
    printed = json.loads(command("score", data, *flags)[1])
    card = cw.score(table, "outcome", model=model, positive=1, row=3)
    found = json.loads(card.to_json())
    assert found["summary"][0]["explainability"] == printed["summary"][0]["explainability"]
    assert found["breakdown"]["contributions"] == printed["breakdown"]["contributions"]
    truth = roc_auc_score(table.outcome, model.predict_proba(table[NUMBERS])[:, 1])
    assert card.summary[0].performance["ROC-AUC"] == pytest.approx(truth)
    assert "ROC-AUC" in card.to_html()
    assert "the DataFrame" not in card._repr_html_()
    with pytest.raises(cw.InputError, match="DataFrame or a file"):
        cw.score([1, 2], "outcome")
    with pytest.raises(cw.InputError, match="Give `target=`"):
        cw.score(table)
