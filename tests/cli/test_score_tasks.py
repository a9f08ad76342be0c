"""``chunkwise score`` with a cut-off, on other scales, and for amounts and several classes."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp, somersd
from sklearn import metrics
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tabular import LOANS

import chunkwise as cw
from chunkwise.tables import experiment

TABLE = pd.read_csv(LOANS)[:200]
X = TABLE[["late_payments", "years_of_credit", "debt_ratio"]]
BAD = (TABLE.outcome == "default").to_numpy()
LOSS = 1000 * X.debt_ratio * X.late_payments + 20 * X.years_of_credit + 0.5
GRADE = pd.qcut(LOSS, 3, labels=["C", "A", "B"]).astype(str)
GROUPS = {"history": ["late_payments", "years_of_credit"], "debt": ["debt_ratio"]}


@pytest.fixture
def score(command, tmp_path, monkeypatch):
    """Return the card and the terminal's text; the experiment has only two quick learners."""
    every = experiment.learners

    def two(target, seed):
        found = every(target, seed)
        quick = found["gradient boosting"].set_params(n_estimators=5)
        return {"linear SVM": found["linear SVM"], "gradient boosting": quick}

    monkeypatch.setattr(experiment, "learners", two)
    monkeypatch.setattr(experiment, "columns_that_matter", lambda table, *_: list(table))
    (tmp_path / "groups.toml").write_text("\n".join(f"{k} = {v}" for k, v in GROUPS.items()))

    def run(target, *flags, model=None):
        X.assign(y=target).to_csv(tmp_path / "data.csv", index=False)
        monkeypatch.setattr("tabular.fitted", model, raising=False)
        flags += ("--model", "tabular:fitted") if model else ("--folds", "2", "--sample", "20")
        flags += ("--target", "y", "--groups", tmp_path / "groups.toml", "--jobs", "1")
        page = tmp_path / "page.html"
        status, out, err = command("score", tmp_path / "data.csv", *flags, "--json", "--html", page)
        assert status == 0, err
        return json.loads(out), page.read_text("utf-8")

    return run


def test_gini_ks_and_the_cut_off(score):
    model = LogisticRegression().fit(X, TABLE.outcome)
    card, page = score(TABLE.outcome, "--cutoff", "0.2", "--row", "3", model=model)
    risk = model.predict_proba(X)[:, 0]
    expected = {
        "Gini": somersd(BAD, risk).statistic,
        "KS": ks_2samp(risk[BAD], risk[~BAD]).statistic,
        "recall": np.mean(risk[BAD] >= 0.2),
        "share declined": np.mean(risk >= 0.2),
        "bad rate of the approved": BAD[risk < 0.2].mean(),
    }
    found = card["summary"][0]["performance"]
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    word = "Declined" if risk[2] >= 0.2 else "Approved"
    assert f"Row 3. {word}: {risk[2]:.0%} against a cut-off of 20%" in page
    # As on an applicant's page, what raises the adverse label's probability is blue.
    steps = re.findall(r'class="cw-bar cw-bar-(for|against)"', page)
    values = [it["value"] for it in card["breakdown"]["contributions"]]
    assert steps == ["for" if value > 0 else "against" for value in values]


def test_a_points_scorecard_declines_below_its_pass_mark(score):
    def points(rows):
        return 600 - 30 * rows.late_payments + 2 * rows.years_of_credit

    flags = "--outputs", "scores", "--cutoff", "580", "--adverse", "low"
    card, page = score(TABLE.outcome, *flags, model=points)
    found = card["summary"][0]["performance"]
    assert found["ROC-AUC"] == pytest.approx(metrics.roc_auc_score(BAD, -points(X)))
    assert found["recall"] == pytest.approx(np.mean(points(X)[BAD] < 580))
    assert "declined when its score is under 580" in page


def test_a_logistic_model_interacts_only_through_its_sigmoid(score):
    model = LogisticRegression().fit(X, TABLE.outcome)
    card, _ = score(TABLE.outcome, model=model)
    strengths = cw.interaction_strength(model, X).per_chunk
    assert card["summary"][0]["explainability"]["interaction"] > 0.05
    assert card["summary"][0]["strongest"] == {max(strengths, key=strengths.get): 1}
    card, page = score(TABLE.outcome, "--scale", "log-odds", "--row", "1", model=model)
    assert card["summary"][0]["explainability"]["interaction"] == pytest.approx(0, abs=1e-9)
    assert "effect on the log-odds depends on the others" in page
    values = {each["chunk"]: each["value"] for each in card["breakdown"]["contributions"]}
    debt = -model.coef_[0, 2] * (X.debt_ratio[0] - X.debt_ratio.mean())
    assert values["debt"] == pytest.approx(debt)


def test_a_fitted_regression(score):
    model = LinearRegression().fit(X, LOSS)
    found = score(LOSS, model=model)[0]["summary"][0]["performance"]
    errors = model.predict(X) - LOSS
    truth = {"R²": model.score(X, LOSS), "RMSE": errors.std(ddof=0), "MAE": errors.abs().mean()}
    assert found == pytest.approx(truth)


def test_a_fitted_model_of_several_classes(score):
    model = LogisticRegression(max_iter=999).fit(X, GRADE)
    found = score(GRADE, model=model)[0]["summary"][0]["performance"]
    area = metrics.roc_auc_score(GRADE, model.predict_proba(X), multi_class="ovr")
    f1 = metrics.f1_score(GRADE, model.predict(X), average="macro")
    assert [found[name] for name in ("accuracy", "macro F1", "macro ROC-AUC")] == pytest.approx(
        [model.score(X, GRADE), f1, area]
    )


def test_the_experiment_on_an_amount(score):
    card, page = score(LOSS)
    learner = GradientBoostingRegressor(n_estimators=5, random_state=0)
    model = make_pipeline(cw.ConstructedFeatures(GROUPS), StandardScaler(), learner)
    truth = cross_val_score(model, X, LOSS, cv=KFold(2, shuffle=True, random_state=0))
    entries = {(each["setting"], each["learner"]): each for each in card["entries"]}
    assert card["task"] == "regression"
    assert entries["constructed", "gradient boosting"]["by_fold"]["R²"] == pytest.approx(truth)
    assert entries["original", "linear SVM"]["strongest"] == {}
    assert card["domain_is_original"]
    assert "the domain setting is the same as the original" in page
    assert "What changes with only the columns" not in page


def test_the_experiment_on_several_classes(score):
    card, page = score(GRADE)
    constructed = card["summary"][2]
    assert card["classes"] == ["A", "B", "C"]
    assert constructed["explainability"]["outputs"] == len(constructed["per_chunk"]) == 2
    assert constructed["performance"]["macro ROC-AUC"] > 0.8
    assert card["breakdown"]["label"] in card["classes"]
    assert "in 3 classes of y" in page
