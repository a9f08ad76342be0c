"""The page shows what the model's owner gets from it, with the real libraries."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from support import REVIEW, keyword_logits, keywords

import chunkwise as cw

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["debt", "age", "late"])
Y = np.where(X.debt + X.late / 2 > 0.8, "decline", "approve")
THREE = np.digitize(X.debt, [-0.5, 0.5])


def booster(name):
    if name == "catboost":
        from catboost import CatBoostClassifier

        return CatBoostClassifier(20, verbose=False, allow_writing_files=False, thread_count=1)
    if name == "lightgbm":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=20, n_jobs=1)


BOOSTERS = pytest.mark.parametrize("name", ["catboost", "lightgbm", "xgboost"])


@BOOSTERS
def test_columns_go_by_name(name):
    model = booster(name).fit(X, Y == "decline")
    table = X[["late", "age", "debt"]].assign(id=range(200))[["id", "late", "age", "debt"]]
    for at in range(3):
        e = cw.explain_row(model, table.iloc[at], table, label=1)
        assert e.probability == pytest.approx(model.predict_proba(X.iloc[[at]])[0, 1], abs=1e-6)
        assert e.predicted == str(model.classes_[int(e.probability > 0.5)])


@BOOSTERS
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_model_of_arrays_gets_its_own_width(name):
    model = booster(name).fit(X.to_numpy(), Y == "decline")
    e = cw.explain_row(model, X.iloc[0], X, label=1)
    assert e.probability == pytest.approx(model.predict_proba(X.to_numpy()[:1])[0, 1], abs=1e-6)
    with pytest.raises(cw.ModelError, match="fitted on 3 columns"):
        cw.explain_row(model, X.assign(id=1).iloc[0], X.assign(id=1))


def test_a_sparse_background_stays_sparse():
    table = sparse.csr_matrix(X.clip(lower=0).to_numpy())
    model = booster("xgboost").fit(table, X.debt <= 0)
    at = int(X.debt.argmin())
    own, dense = (model.predict_proba(it)[at, 1] for it in (table, table.toarray()))
    assert abs(own - dense) > 0.5
    assert cw.explain_row(model, table[at], table, label=1).probability == pytest.approx(own)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.1),
        TunedThresholdClassifierCV(LogisticRegression(C=0.01), scoring="balanced_accuracy"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_models_own_threshold_decides(model, command, tmp_path):
    model.fit(X, Y)
    [at, *_] = np.flatnonzero(
        (model.predict(X) == "decline") & (model.predict_proba(X)[:, 1] < 0.5)
    )
    e = cw.explain_row(model, X.iloc[at], X)
    assert (e.predicted, e.label, e.probability < 0.5) == ("decline", "decline", True)
    assert "rule of its own" in e.to_html()

    joblib.dump(model, tmp_path / "model.joblib")
    X.assign(y=Y).to_csv(tmp_path / "table.csv", index=False)
    flags = ["--model", tmp_path / "model.joblib", "--allow-pickle", "--target", "y", "--json"]
    [entry] = json.loads(command("score", tmp_path / "table.csv", *flags)[1])["summary"]
    assert entry["performance"]["recall"] == np.mean(model.predict(X)[Y == "decline"] == "decline")


def test_a_texts_flip_follows_the_models_threshold():
    texts, labels = ["superb cast", "good music", "dull plot", "awful end"], ["ok"] * 2 + ["x"] * 2
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    model = FixedThresholdClassifier(pipeline, threshold=0.3).fit(texts, labels)
    e = cw.explain(model, text := "A superb cast. Good music. An awful end.")
    assert (e.predicted, e.probability < 0.5) == (model.predict([text])[0], True) == ("x", True)
    assert (e.flip.chunks, e.flip.label) == ((2,), model.predict(["A superb cast. Good music."])[0])
    assert e.flip.changed


def test_a_row_is_checked_with_its_own_dtypes(recwarn):
    def model(rows):
        return np.where(rows.rate.to_numpy(np.float64) > 0.1, 0.9, 0.2)

    background = pd.DataFrame({"rate": [0.05, 0.2]}, dtype=np.float32)  # where 0.1 is over 0.1
    cw.explain_row(model, pd.DataFrame({"rate": [0.3]}), background)
    assert not recwarn
    with pytest.warns(cw.ChunkwiseWarning, match="as you gave it.*'rate'"):
        cw.explain_row(model, pd.DataFrame({"rate": [0.1]}), background)


def test_pairs_of_classes_are_not_read_as_classes():
    model = SVC(decision_function_shape="ovo").fit(X, THREE)
    rest = SVC().fit(X, THREE).decision_function(X[:6])
    for at in range(6):
        e = cw.explain_row(model, X.iloc[at], X[:20])
        assert e.predicted == str(model.predict(X.iloc[[at]])[0])
        assert [each.score for each in e.outcomes] == pytest.approx(rest[at])
    assert model.decision_function_shape == "ovo"


def test_several_targets_of_three_classes_are_refused():
    model = MultiOutputClassifier(LogisticRegression()).fit(X, np.column_stack([THREE, 2 - THREE]))
    with pytest.raises(cw.ModelError, match="one at a time"):
        cw.explain_row(model, X.iloc[0], X)


@pytest.mark.parametrize("model", [RandomForestClassifier(3), "xgboost"], ids=["forest", "xgboost"])
def test_probabilities_are_never_read_as_logits(model):
    model = (booster(model) if isinstance(model, str) else model).fit(X, Y == "decline")
    with pytest.raises(cw.ModelError, match="no logits"):
        cw.load_model(model, outputs="logits")


def test_labels_that_stand_alone_are_told_from_every_answer():
    def model(texts):
        mild, toxic = {"toxic": 0.01, "threat": 0.03}, {"toxic": 0.99, "threat": 0.004}
        return [(toxic if "awful" in text else mild) | {"spam": 0.003} for text in texts]

    e = cw.explain(model, REVIEW)
    assert (e.exclusive, e.flip.changed, e.flip.label) == (False, True, None)
    assert "no longer applies" in e.to_html()


def test_multi_label_declares_that_probabilities_stand_alone():
    def model(texts):
        return np.column_stack([keywords(texts), 1 - keywords(texts)])

    assert cw.explain(model, REVIEW).exclusive
    declared = cw.explain(cw.load_model(model, multi_label=True), REVIEW)
    assert (declared.exclusive, declared.probability) == (
        False,
        pytest.approx(keywords([REVIEW])[0]),
    )


def test_a_probability_just_over_one_is_clipped():
    e = cw.explain(
        lambda texts: [[1.00001 if it else 0.5, 0 if it else 0.5] for it in texts], "Hi."
    )
    assert e.probability == pytest.approx(1)


def test_a_polars_frame_is_a_table():
    import polars

    model, frame = LogisticRegression().fit(X, Y), polars.from_pandas(X)
    assert cw.explain_row(model, frame[3], frame) == cw.explain_row(model, X.iloc[[3]], X)
    assert cw.interaction_strength(model, frame[:30]) == cw.interaction_strength(model, X[:30])


def test_the_page_says_how_a_bare_number_was_read():
    def loss_share(rows):
        return 0.2 + 0.02 * rows.debt

    assert (
        "give <code>scale=&#34;score&#34;</code>"
        in cw.explain_row(loss_share, X.iloc[0], X).to_html()
    )
    e = cw.explain_row(loss_share, X.iloc[0], X, scale="score")
    assert (e.notes, e.values[0]) == ((), pytest.approx(0.02 * (X.debt[0] - X.debt.mean())))


def test_stated_labels_name_the_output_whose_interaction_is_measured():
    def two(rows):
        return np.column_stack([rows.debt > 0, (rows.debt > 0) & (rows.age > 0)])

    model = cw.load_model(two, labels=["alone", "joint"])
    assert cw.interaction_strength(model, X[:30], label="alone").value == 0
    assert cw.interaction_strength(model, X[:30], label="joint").value > 0.1
    one = cw.load_model(lambda rows: two(rows)[:, 1], labels=["no", "yes"])
    assert cw.interaction_strength(one, X[:30]).value > 0.1


def test_many_labels_are_solved_in_blocks_up_to_a_stated_limit():
    def of(labels):
        def model(texts):
            evidence = keyword_logits(texts) + [sum(map(ord, it)) / 3000 for it in texts]
            return np.tanh(evidence / 4)[:, None] * np.linspace(-1, 1, labels)

        return cw.load_model(model, outputs="scores")

    text = f"{REVIEW} So good. So dull. It ends. Or not."
    many, two = cw.explain(of(200), text), cw.explain(of(2), text)
    assert many.values == pytest.approx(two.values, abs=1e-6)
    assert many.for_label("0").values == pytest.approx(-two.values, abs=1e-6)
    with pytest.raises(cw.ModelError, match="limit is 10,000"):
        cw.explain(of(10_001), text)
