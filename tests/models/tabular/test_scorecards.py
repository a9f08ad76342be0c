"""optbinning's Scorecard, in log-odds and in points, against brute force on the real one."""

from ast import literal_eval
from copy import deepcopy
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from additive_models import AMOUNT, GROUPS, TABLE, YES
from mixtures import assert_exact
from optbinning import BinningProcess, Scorecard
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC
from support import in_a_process

import chunkwise as cw
from chunkwise.models.tabular.structure import structure_of

pytestmark = pytest.mark.filterwarnings("ignore:::optbinning.*")

# In `late`, -1 is a special code, and in `age` so is 0.
X = TABLE.astype({"job": "str"})
USUAL = X.head(25)
ROWS = X.iloc[30:32].assign(job=pd.array([None, "pilot"], "str"), late=[2, -1])
PDO = {"pdo": 20, "odds": 50, "scorecard_points": 600}
SCALED = {"scaling_method": "pdo_odds", "scaling_method_params": PDO}
RANGED = {"scaling_method": "min_max", "scaling_method_params": {"min": 300, "max": 850}}
EMPIRICAL = {"metric_special": "empirical", "metric_missing": "empirical"}
SPECIAL = {"late": {"special_codes": [-1]}, "age": {"special_codes": {"none": 0, "odd": [7, 8]}}}
RARE = {"job": {"cat_cutoff": 0.17, "special_codes": ["e"]}}
CARDS = {  # the settings of the scorecard, of its binning and of its fit
    "plain": (SCALED, {}, {}),
    "unscaled": ({}, {}, {"metric_missing": 0.3}),
    "rounded": (SCALED | {"rounding": True, "intercept_based": True}, {}, EMPIRICAL),
    "reversed": (RANGED | {"reverse_scorecard": True, "rounding": True}, {}, EMPIRICAL),
    "special": (SCALED, {"binning_fit_params": SPECIAL | RARE}, EMPIRICAL),
    "special, fixed": (SCALED, {"binning_fit_params": SPECIAL}, {"metric_special": -0.5}),
    "selected": (SCALED, {"selection_criteria": {"iv": {"strategy": "highest", "top": 3}}}, {}),
    "coded": (SCALED, {"categorical_variables": ["job", "late"]}, EMPIRICAL),
}


def fit(settings, binning=None, fitting=None, estimator=None, y=YES, table=X):
    binning = {"categorical_variables": ["job"], "max_n_prebins": 6} | (binning or {})
    estimator = LogisticRegression() if estimator is None else estimator
    card = Scorecard(BinningProcess(list(table), **binning), estimator, **settings)
    return card.fit(table, y.astype(int) if y.dtype == bool else y, **(fitting or {}))


@cache
def card_of(name):
    return fit(*CARDS[name])


@pytest.mark.parametrize("name", [name for name in CARDS if name != "plain"])
def test_log_odds_and_points_equal_brute_force(name):
    card = card_of(name)
    assert_exact(card, card.decision_function, ROWS, USUAL, GROUPS, label=1)
    assert_exact(card.score, card.score, ROWS, USUAL, GROUPS)


@pytest.mark.parametrize("name", ["special", "coded"])
def test_every_cell_falls_in_the_scorecards_own_bin(name):
    card, rng = card_of(name), np.random.default_rng(0)
    rows = X.assign(job=rng.choice(np.array([*"abcdez", None]), 400), late=rng.integers(-2, 4, 400))
    for column in ("income", "debt", "age"):
        edges = card.binning_process_.get_binned_variable(column).splits
        near = [*edges, *np.nextafter(edges, -9), *np.nextafter(edges, 9)]
        rows[column] = rng.choice([*near, 0, -0.0, 7, 8, np.nan, 1e300, -np.inf], 400)
    for model, truth in ((card, card.decision_function), (card.score, card.score)):
        read = structure_of(cw.load_model(model).function.estimator, 5)
        for some in (rows, rows.head(30), rows.convert_dtypes().head(30)):
            found = read.features(some) @ read.terms.coefficients + read.terms.intercept
            np.testing.assert_allclose(found[:, 0], truth(rows[: len(some)]), rtol=0, atol=1e-9)


def test_a_continuous_target_has_predictions_and_points():
    card = fit(RANGED, {}, EMPIRICAL, LinearRegression(), AMOUNT)
    assert_exact(card, card.predict, ROWS, USUAL, GROUPS)
    assert_exact(card, card.score, ROWS, USUAL, GROUPS, adverse="low", cutoff=600)
    unscaled = fit({}, {}, EMPIRICAL, LinearRegression(), AMOUNT)
    assert_exact(unscaled, unscaled.predict, ROWS[:1], USUAL, GROUPS, adverse="high", cutoff=1)


def with_ratio(rows):
    return rows.assign(ratio=rows.debt / (rows.late + 2))


def test_it_picks_its_variables_by_name_from_what_a_step_makes():
    card = fit(SCALED, {}, EMPIRICAL, table=with_ratio(X)[["ratio", "age", "job", "income"]])
    model = make_pipeline(FunctionTransformer(with_ratio).fit(X), card)
    assert_exact(model, model.decision_function, ROWS[1:2], USUAL, GROUPS, label=1)
    assert_exact(
        model, lambda rows: card.score(with_ratio(rows)), ROWS[1:2], USUAL, GROUPS, scale="score"
    )


def test_estimators_that_are_not_logistic():
    card = fit(SCALED, estimator=LinearSVC())
    assert_exact(card, card.decision_function, ROWS[:1], USUAL, GROUPS, label=1)
    # optbinning fits only what has coefficients, so any other was put there afterwards.
    evidence = card.binning_process_.transform(X)
    card.estimator_ = GradientBoostingClassifier(n_estimators=5).fit(evidence, YES.astype(int))
    assert_exact(card, card.decision_function, ROWS[:1], USUAL, GROUPS, label=1)
    card.estimator_ = GaussianNB().fit(evidence, YES.astype(int))
    e = cw.explain_row(card, ROWS[:1], USUAL, GROUPS, label=1, refine=0)
    assert e.settings.route == "model"


@pytest.mark.parametrize(
    "options", [{"scale": "score"}, {"adverse": "low", "cutoff": 600}, {"adverse": "high"}]
)
def test_asking_for_a_score_gives_points(options):
    card = card_of("plain")
    for model in (card, cw.load_model(card, outputs="scores")):
        assert_exact(model, card.score, ROWS[:1], USUAL, GROUPS, **options)


def test_points_and_probabilities_of_one_loaded_model_do_not_share_a_cache():
    card, kept = card_of("plain"), cw.Cache()
    loaded, asked = cw.load_model(card), {"estimator": "kernel", "refine": 0, "cache": kept}
    odds = cw.explain_row(loaded, ROWS[:1], USUAL, GROUPS, label=1, **asked)
    points = cw.explain_row(loaded, ROWS[:1], USUAL, GROUPS, scale="score", **asked)
    assert odds.score == pytest.approx(card.decision_function(ROWS)[0])
    assert points.score == pytest.approx(card.score(ROWS)[0])


def test_what_could_confuse_points_and_probabilities_is_refused():
    card = card_of("plain")
    for model, options, message in (
        (card, {"adverse": 1, "cutoff": 600}, "must be between 0 and 1"),
        (card, {"adverse": "low", "cutoff": 600, "scale": "log-odds"}, "one of its labels"),
        (card_of("unscaled"), {"adverse": "high", "cutoff": 0.2}, "one of its labels"),
        (card.score, {"scale": "probability"}, "no probability scale"),
    ):
        with pytest.raises(cw.InputError, match=message):
            cw.explain_row(model, ROWS[:1], USUAL, **options)
    with pytest.raises(cw.ModelError, match="gives points, not probabilities"):
        cw.load_model(card.score, outputs="probabilities")
    with pytest.raises(cw.ModelError, match="not fitted"):
        cw.load_model(Scorecard(BinningProcess(["a"]), LogisticRegression()))


def test_a_binning_of_the_users_own_is_not_read_as_bins():
    card = deepcopy(card_of("plain"))
    variable = card.binning_process_.get_binned_variable("income")
    usual = variable.transform
    variable.transform = lambda x, **more: usual(x, **more) + (np.asarray(x) == 0.123)
    e = cw.explain_row(card, ROWS[:1], USUAL, GROUPS, refine=0)
    assert e.settings.route == "model"
    assert "not optbinning's plain OptimalBinning" in e.notes[0]


def test_codes_are_given_as_they_were_fitted_and_unseen_ones_are_noted():
    worded = X.astype({"late": "str"})
    card = fit(SCALED, {"categorical_variables": ["job", "late"]}, table=worded)
    found = cw.explain_rows(card.score, X[:9], USUAL)
    np.testing.assert_allclose(found.scores.score, card.score(worded[:9]))
    assert "not fitted on 'pilot'" in " ".join(cw.explain_row(card, ROWS[1:2], USUAL).notes)


@pytest.mark.parametrize("rule", [("1", "0.4"), ("low", "490")])
def test_a_saved_scorecard_reads_a_csv(rule, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Without the model's record, 01 would be read as a number, and NA as missing.
    table = X.assign(job=X.job.replace({"a": "01", "b": "02", "c": "03", "d": "NA", "e": "1"}))
    card = fit(SCALED, {"categorical_variables": ["job", "late"]}, EMPIRICAL, table=table)
    joblib.dump(card, "card.joblib")
    table[table.columns[::-1]].assign(unused=1).head(40).to_csv("rows.csv", index=False)
    given = ["rows.csv", "--model", "card.joblib", "--allow-pickle", "--background", "rows.csv"]
    status, _, err = command(
        "reasons", *given, "--adverse", rule[0], "--cutoff", rule[1], "--out", "out.csv"
    )
    assert status == 0, err
    found, rows = pd.read_csv("out.csv"), table.head(40)
    truth = card.score(rows) if rule[0] == "low" else card.decision_function(rows)
    declined = truth < 490 if rule[0] == "low" else card.predict_proba(rows)[:, 1] >= 0.4
    np.testing.assert_allclose(found.score, truth, atol=1e-4)
    assert 0 < declined.sum() < 40
    assert list(found.decision.str.lower() == "declined") == list(declined)


@pytest.mark.slow
def test_a_saved_explainer_knows_its_scorecard_in_another_process(tmp_path):
    card, row = deepcopy(card_of("special")), X.iloc[32].to_dict()
    explainer = cw.RowExplainer(card, USUAL, GROUPS, adverse="low", cutoff=600)
    explainer.save(saved := tmp_path / "explainer")
    joblib.dump(card, file := tmp_path / "card.joblib")
    script = (
        "import sys, joblib, chunkwise as cw; from math import nan\n"
        f"print(cw.RowExplainer.load(sys.argv[1], joblib.load(sys.argv[2])).reasons({row}).values)"
    )
    ran = in_a_process("-c", script, saved, file, PYTHONHASHSEED="7")
    assert literal_eval(ran.stdout or ran.stderr) == pytest.approx(explainer.reasons(row).values)
    # No row has the special code 7, so only the digest can show this edit.
    table = card._df_scorecard
    table.loc[((table.Variable == "age") & (table.Bin == "odd")).to_numpy(), "Points"] += 5
    with pytest.raises(cw.ChunkwiseError, match="weights differ"):
        cw.RowExplainer.load(saved, card)
