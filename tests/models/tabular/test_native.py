"""Boosters and statsmodels results, as objects and as files, against their own predictions."""

import json

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xgboost
from mixtures import assert_exact
from scipy.special import expit, softmax
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline

import chunkwise as cw
from chunkwise.models.tabular.model import TableModel

rng = np.random.default_rng(0)
# The categories are out of sorted order, so that codes made from a file's cells would be wrong.
X = pd.DataFrame(
    {
        "debt ratio": rng.normal(size=300),
        "job": pd.Categorical(rng.choice(["Self", "007", "NA"], 300), ["Self", "NA", "x", "007"]),
        "age": rng.integers(20, 70, 300),
        "branch": pd.Categorical(rng.choice([30, 10, 20], 300), [30, 10, 20]),
    }
)
RISK = X["debt ratio"] + 2 * (X.job == "007") - 2 * (X.branch == 10) + rng.normal(size=300)
BAD, GRADE, COUNT = (RISK > 0.5).astype(int), np.digitize(RISK, [-1, 1]), np.exp(RISK / 3).round()
PLAIN = X.astype({"job": str, "branch": int}).assign(id=range(300)).iloc[:, ::-1]
NUMBERS = X[["debt ratio", "age"]]


def lgb(target, table=X, categorical="auto", **parameters):
    parameters |= {"verbose": -1, "num_threads": 1, "min_data_per_group": 5, "cat_smooth": 1}
    rows = lightgbm.Dataset(table, target, categorical_feature=categorical)
    return lightgbm.train(parameters, rows, 5)


def matrix(table, target=None):
    return xgboost.DMatrix(table, target, enable_categorical=True)


def xgb(target, table=X, **parameters):
    return xgboost.train({"nthread": 1, "max_depth": 3} | parameters, matrix(table, target), 5)


def cat(target, loss, kind=catboost.CatBoost, table=X):
    settings = {"iterations": 5, "depth": 3, "thread_count": 1, "allow_writing_files": False}
    settings |= {"loss_function": loss, "verbose": False, "cat_features": ["job", "branch"]}
    return (kind(settings) if kind is catboost.CatBoost else kind(**settings)).fit(table, target)


def answers(model, table=PLAIN, **options):
    bound = TableModel(cw.load_model(model, **options), table.columns)
    return bound.predict(table[bound.columns])


def assert_answers(model, own, kind, table=PLAIN):
    outputs = answers(model, table)
    own = np.asarray(own).reshape(len(table), -1)
    assert outputs.kind == kind
    assert outputs.values[:, -own.shape[1] :] == pytest.approx(own, abs=1e-6)
    return outputs


@pytest.mark.parametrize(
    ("target", "parameters", "kind"),
    [
        (BAD, {"objective": "binary", "sigmoid": 0.5}, "probabilities"),
        (BAD, {"objective": "binary", "boosting": "rf", "feature_fraction": 0.7}, "probabilities"),
        (BAD, {"objective": "cross_entropy"}, "probabilities"),
        (GRADE, {"objective": "multiclass", "num_class": 3}, "probabilities"),
        (GRADE, {"objective": "multiclassova", "num_class": 3}, "probabilities"),
        (BAD, {"objective": "regression"}, "scores"),
        (COUNT, {"objective": "poisson"}, "scores"),
    ],
    ids=lambda it: it["objective"] if isinstance(it, dict) else "",
)
def test_lightgbm(target, parameters, kind, tmp_path):
    booster = lgb(target, **parameters)
    booster.save_model(path := tmp_path / "model.txt")
    for model in (booster, path):
        outputs = assert_answers(model, booster.predict(X), kind)
        if kind == "probabilities":
            from_logits = answers(model, outputs="logits").on("probability")
            assert from_logits == pytest.approx(outputs.values)


@pytest.mark.parametrize(
    ("target", "parameters", "link"),
    [
        (BAD, {"objective": "binary:logistic"}, expit),
        (BAD, {"objective": "binary:logitraw"}, expit),
        (BAD, {"objective": "reg:logistic", "booster": "dart"}, expit),
        (GRADE, {"objective": "multi:softmax", "num_class": 3}, lambda it: softmax(it, axis=1)),
        (BAD, {"objective": "reg:squarederror"}, np.asarray),
        (COUNT, {"objective": "count:poisson"}, np.exp),
    ],
    ids=lambda it: it["objective"] if isinstance(it, dict) else "",
)
def test_xgboost(target, parameters, link, tmp_path):
    booster = xgb(target, **parameters)
    own = link(booster.predict(matrix(X), output_margin=True))
    for path in (paths := [tmp_path / "model.json", tmp_path / "model.ubj"]):
        booster.save_model(path)
    for model in (booster, *paths):
        assert_answers(model, own, "scores" if link in (np.asarray, np.exp) else "probabilities")


@pytest.mark.parametrize(
    ("target", "loss", "kind"),
    [
        (np.where(BAD, "bad", "good"), "Logloss", catboost.CatBoostClassifier),
        (BAD, "CrossEntropy", catboost.CatBoostClassifier),
        (GRADE, "MultiClass", catboost.CatBoostClassifier),
        (RISK, "RMSE", catboost.CatBoostRegressor),
        (COUNT, "Poisson", catboost.CatBoostRegressor),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_catboost(target, loss, kind, tmp_path):
    fitted = cat(target, loss, kind)
    fitted.save_model(str(tmp_path / "model.cbm"))
    fitted.save_model(str(tmp_path / "model.json"), format="json")
    for model in (fitted, tmp_path / "model.cbm", tmp_path / "model.json"):
        if kind is catboost.CatBoostRegressor:
            assert_answers(model, fitted.predict(X), "scores")
        else:
            outputs = assert_answers(model, fitted.predict_proba(X), "probabilities")
            assert outputs.labels == tuple(map(str, np.unique(target)))


def test_a_catboost_file_keeps_its_threshold(tmp_path):
    fitted = cat(BAD, "Logloss", catboost.CatBoostClassifier)
    fitted.set_probability_threshold(0.01)
    fitted.save_model(str(path := tmp_path / "model.cbm"))
    at = fitted.predict_proba(X)[:, 1].argmin()
    e = cw.explain_row(path, PLAIN.iloc[at], PLAIN[:10])
    assert (e.predicted, e.probability < 0.5) == ("1", True)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_file_is_known_by_its_content_and_scored_on_a_csv(library, command, tmp_path):
    from sklearn.metrics import roc_auc_score

    if library == "lightgbm":
        own = (fitted := lgb(BAD, objective="binary")).predict(X)
    elif library == "xgboost":
        own = (fitted := xgb(BAD, objective="binary:logistic")).predict(matrix(X))
    else:
        own = (fitted := cat(BAD, "Logloss")).predict(X)
    fitted.save_model(str(path := tmp_path / "model.ubj"))
    for name in ("model.txt", "model"):
        path = path.rename(tmp_path / name)
        assert answers(path).labels == ("0", "1")
    PLAIN.assign(bad=BAD).to_csv(tmp_path / "loans.csv", index=False)
    flags = "--model", path, "--target", "bad", "--positive", "1", "--json"
    status, out, err = command("score", tmp_path / "loans.csv", *flags)
    assert status == 0, err
    [entry] = json.loads(out)["summary"]
    assert entry["performance"]["ROC-AUC"] == pytest.approx(roc_auc_score(BAD, own))


def test_wrappers_get_their_categories_too():
    inner = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1, min_data_per_group=5)
    other = xgboost.XGBClassifier(n_estimators=5, n_jobs=1, enable_categorical=True)
    for model in (inner, other, FixedThresholdClassifier(inner)):
        assert_answers(model.fit(X, BAD), model.predict_proba(X), "probabilities")


def test_a_wrappers_file_stops_at_its_best_round(tmp_path):
    model = xgboost.XGBClassifier(early_stopping_rounds=3, enable_categorical=True, n_jobs=1)
    model.fit(X, BAD, eval_set=[(X, 1 - BAD)], verbose=False).save_model(tmp_path / "model.json")
    assert_answers(tmp_path / "model.json", model.predict_proba(X), "probabilities")
    booster = model.get_booster()
    assert_answers(booster, booster.predict(matrix(X)), "probabilities")
    assert "All 4 rounds" in cw.explain_row(booster, X.iloc[0], X[:9]).notes[0]


def test_lightgbm_does_not_say_which_columns_had_categories():
    ordered = X.assign(job=X.job.cat.as_ordered())  # has a list, and is not declared
    booster = lgb(BAD, ordered, objective="binary")
    for table in (ordered, PLAIN):
        assert_answers(booster, booster.predict(ordered), "probabilities", table)
    numbered = X.astype({"branch": int})  # declared, and has no list
    booster = lgb(BAD, numbered, ["job", "branch"], objective="binary")
    assert_answers(booster, booster.predict(numbered), "probabilities")
    booster = lgb(BAD, X.assign(branch=X.branch.cat.as_ordered()), objective="binary")
    with pytest.raises(cw.ModelError, match="but not of which"):
        answers(booster)


def test_an_unseen_category_is_missing_to_lightgbm_and_refused_for_xgboost():
    table = PLAIN.assign(job=["Pilot", *PLAIN.job[1:]])
    booster = lgb(BAD, objective="binary")
    assert_answers(booster, booster.predict(X.assign(job=X.job[1:])), "probabilities", table)
    bound = TableModel(cw.load_model(booster), table.columns)
    assert "not fitted on 'Pilot'" in bound.unseen(table[bound.columns])[0]
    bound = TableModel(cw.load_model(xgb(BAD)), table.columns)
    [(at, problem)] = bound.problems(table[bound.columns]).items()
    assert at == 0
    assert problem.startswith("Column 'job' has 'Pilot', but the model knows only")


def test_categories_that_are_not_recorded_are_never_guessed():
    saved = json.loads(xgb(BAD).save_raw("json"))
    del saved["learner"]["gradient_booster"]["model"]["cats"]  # as before version 3.1
    old = xgboost.Booster(model_file=bytearray(json.dumps(saved).encode()))
    for booster in (old, xgb(BAD)[:3]):  # only some versions keep them in a slice
        assert_answers(booster, own := booster.predict(matrix(X)), "scores", X)
        if booster is old or booster.get_categories(export_to_arrow=True).empty():
            with pytest.raises(cw.ModelError, match=r"'job'.*XGBoost.*as a pandas category"):
                answers(booster, X.astype({"job": str}))
        else:
            assert_answers(booster, own, "scores", PLAIN)
    coded = X.assign(job=X.job.cat.codes, branch=X.branch.cat.codes)
    with pytest.raises(cw.ModelError, match="numbered categories and does not record"):
        answers(lgb(BAD, coded, ["job"]))
    with pytest.raises(cw.ModelError, match="CatBoost takes no missing category"):
        answers(cat(BAD, "Logloss"), PLAIN.assign(job=PLAIN.job[1:]))


# Cut short by XGBoost 3.2, the first record is not valid text, and the second is other text.
@pytest.mark.parametrize("jobs", [["Indépendant", "NA", "x", "東京"], ["éa", "b", "c", "d"]])
def test_categories_beyond_ascii_are_used_if_xgboost_records_them_whole(jobs):
    table = X.assign(job=X.job.cat.rename_categories(jobs))
    booster, as_text = xgb(RISK, table), table.astype({"job": str})

    def own(rows):
        return booster.predict(matrix(rows.astype(table.dtypes)))

    assert_exact(booster, own, table[30:32], table[:20], {})
    saved = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    if len(saved["cats"]["enc"][1]["values"]) == len("".join(jobs).encode()):
        assert_exact(booster, own, as_text[30:32], as_text[:20], {})
    else:
        with pytest.raises(cw.ModelError, match=r"'job'.*cut short.*as a pandas category"):
            answers(booster, as_text)


def test_xgboosts_raw_logits_are_log_odds():
    settings = {"n_estimators": 5, "max_depth": 3, "n_jobs": 1, "enable_categorical": True}
    model = xgboost.XGBClassifier(objective="binary:logitraw", **settings).fit(X, BAD)

    def margin(rows):
        return model.predict(rows, output_margin=True)

    for given in (model, cw.load_model(model, outputs="logits"), make_pipeline(model)):
        assert_exact(given, margin, X[30:31], X[:20], {}, label=1)
    assert_answers(model, expit(margin(X)), "probabilities")
    # Its own predict compares the log-odds with one half.
    decisions = cw.explain_rows(model, X, X[:20], adverse=1).scores.decision
    assert list(decisions.str.lower() == "declined") == list(model.predict(X) == 1)
    model.fit(X, np.column_stack([BAD, X.age > 40]))
    assert answers(model).values == pytest.approx(expit(margin(X)), abs=1e-6)


def test_a_category_among_numbers_is_read_by_its_value():
    booster = xgb(BAD, numbers := X[["age", "branch"]].astype(int))
    assert_answers(booster, booster.predict(matrix(numbers)), "scores", X)


def test_boosters_of_arrays_go_by_position():
    array = NUMBERS.to_numpy()
    for booster, given in ((lgb(RISK, array), array), (xgb(RISK, array), matrix(array))):
        assert_answers(booster, booster.predict(given), "scores", NUMBERS)
        e = cw.explain_row(booster, array[3], array[:20])
        assert e.score == pytest.approx(booster.predict(given)[3])
        with pytest.raises(cw.ModelError, match="fitted on 2 columns without names"):
            answers(booster)


def test_an_unknown_objective_is_refused_until_the_user_says_what_it_gives():
    def own(scores, rows):
        return expit(scores) - rows.get_label(), np.full(len(scores), 0.25)

    booster = lgb(BAD, objective=own)
    for unknown in (booster, xgb(BAD, objective="binary:hinge")):
        with pytest.raises(cw.ModelError, match="does not know what its numbers mean"):
            cw.load_model(unknown)
    stated = answers(booster, outputs="logits", labels=["good", "bad"])
    assert stated.on("log-odds")[:, stated.labels.index("bad")] == pytest.approx(booster.predict(X))


def test_a_booster_is_given_no_text():
    with pytest.raises(cw.ModelError, match=r"use cw\.explain_row"):
        cw.explain(lgb(BAD), "A text.")


def test_files_that_are_no_model_say_what_they_are(tmp_path):
    booster, path = lgb(BAD), tmp_path / "model.json"
    text = booster.model_to_string()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert_answers(path, booster.predict(X), "scores")
    for content, message in [
        (text[: len(text) // 3], "cut short"),
        (text[:-200], "cut short"),
        (text.replace("num_leaves=", "leaves=", 1), "Could not read"),
        (json.dumps(booster.dump_model()), "dump_model"),
        (f"[{xgb(BAD).get_dump(dump_format='json')[0]}]", "XGBoost's dump"),
        (xgb(BAD).save_raw("json").decode()[:900], "Could not read"),
        ('{"architectures": []}', "give its folder"),
        ("", "no model that chunkwise knows"),
    ]:
        path.write_text(content)
        with pytest.raises(cw.ModelError, match=message):
            cw.load_model(path)


DATA = PLAIN.assign(bad=BAD, grade=np.array(list("CAB"))[GRADE], count=COUNT)
RIGHT = "Q('debt ratio') + np.log(age) + job + C(branch)"


@pytest.mark.parametrize(
    ("fit", "kind"),
    [
        (lambda: smf.logit(f"bad ~ {RIGHT}", DATA).fit(disp=0), "probabilities"),
        (lambda: smf.probit(f"bad ~ {RIGHT}", DATA).fit(disp=0), "probabilities"),
        (lambda: smf.ols(f"bad ~ {RIGHT} + job:age", DATA).fit(), "scores"),
        (lambda: smf.glm(f"count ~ {RIGHT}", DATA, family=sm.families.Poisson()).fit(), "scores"),
        (lambda: smf.mnlogit(f"count.clip(0, 2) ~ {RIGHT}", DATA).fit(disp=0), "probabilities"),
    ],
    ids=["logit", "probit", "ols", "poisson", "mnlogit"],
)
def test_a_formula_reads_its_own_columns(fit, kind):
    results = fit()
    assert_answers(results, results.predict(DATA), kind, X)
    assert set(TableModel(cw.load_model(results), DATA.columns).columns) == set(X)


def test_a_binomial_formula_predicts_the_first_class_of_a_text_target():
    data = DATA.assign(outcome=np.where(BAD, "default", "repaid"), is_bad=BAD == 1)
    truth = smf.logit(f"bad ~ {RIGHT}", data).fit(disp=0).predict(data).to_numpy()
    for target, label in (("outcome", "default"), ("is_bad", "True"), ("bad", "1")):
        outputs = answers(smf.glm(f"{target} ~ {RIGHT}", data, family=sm.families.Binomial()).fit())
        assert outputs.values[:, outputs.labels.index(label)] == pytest.approx(truth)


@pytest.mark.parametrize("prepend", [True, False])
def test_the_constant_is_supplied(prepend):
    design = sm.add_constant(NUMBERS, prepend=prepend)
    named, bare = (sm.Logit(BAD, it).fit(disp=0) for it in (design, design.to_numpy()))
    for results, table in ((named, PLAIN), (named, design), (bare, NUMBERS), (bare, design)):
        assert_answers(results, named.predict(design), "probabilities", table)
    e = cw.explain_row(named, NUMBERS.iloc[0], NUMBERS, label=1)
    centred = NUMBERS.iloc[0] - NUMBERS.mean()
    assert e.values == pytest.approx(named.params[NUMBERS.columns] * centred)
    with pytest.raises(cw.ModelError, match="has its constant there"):
        answers(bare, NUMBERS.assign(id=range(300)))


def test_array_forms_keep_their_classes_and_extra_parameters():
    design = sm.add_constant(NUMBERS)
    results = sm.MNLogit(DATA.grade, design).fit(disp=0)
    assert assert_answers(results, results.predict(design), "probabilities").labels == (*"ABC",)
    results = sm.NegativeBinomial(np.exp(RISK).round(), design).fit(disp=0)
    assert_answers(results, results.predict(design), "scores")
    results = sm.OLS(RISK, NUMBERS).fit()
    assert_answers(results, results.predict(NUMBERS), "scores")


def test_what_statsmodels_cannot_answer_is_refused():
    results = smf.logit(f"bad ~ {RIGHT}", DATA).fit(disp=0)
    for table, message in [
        (PLAIN.assign(job="Pilot"), "'job' has 'Pilot', but the model knows only"),
        (PLAIN.assign(**{"debt ratio": np.nan}), "takes no missing cells"),
    ]:
        with pytest.raises(cw.ModelError, match=message):
            answers(results, table)
    for model, message in [
        (sm.Logit(BAD, NUMBERS), "not fitted"),
        (sm.Logit(BAD, NUMBERS, offset=X.age / 99).fit(disp=0), "offset"),
        (sm.tsa.AutoReg(RISK, 1).fit(), "cannot tell what a statsmodels AutoReg"),
    ]:
        with pytest.raises(cw.ModelError, match=message):
            cw.load_model(model)
