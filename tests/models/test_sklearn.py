"""scikit-learn pipelines, as objects and as files."""

import json
import sys

import joblib
import numpy as np
import pytest
import skops.io
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import REVIEW, REVIEW_VALUES

import chunkwise as cw

TRAINING = ["superb cast", "good music", "dull plot", "awful end"]


def fitted(estimator, targets=("pos", "pos", "neg", "neg")):
    return make_pipeline(CountVectorizer(), estimator).fit(TRAINING, np.array(targets))


@pytest.mark.parametrize(
    ("estimator", "targets", "label", "scale"),
    [
        (LogisticRegression(), ["pos", "pos", "neg", "neg"], "pos", "log-odds"),
        (LinearSVC(), ["pos", "pos", "neg", "neg"], "pos", "score"),
        (Ridge(), [5, 4, 2, 1], "score", "score"),
    ],
)
def test_a_linear_pipelines_values_are_its_coefficients(estimator, targets, label, scale):
    pipeline = fitted(estimator, targets)
    e = cw.explain(pipeline, REVIEW, label=label)
    counts = pipeline[0].transform([chunk.text for chunk in e.chunks])
    assert e.scale == scale
    assert e.values == pytest.approx(counts @ pipeline[1].coef_.ravel())


@pytest.mark.parametrize("wrapper", [OneVsRestClassifier, MultiOutputClassifier])
def test_a_multi_label_pipeline(wrapper):
    pipeline = fitted(wrapper(LogisticRegression()), [[1, 1], [1, 0], [0, 1], [0, 1]])
    e = cw.explain(pipeline, REVIEW, label=1)
    counts = pipeline[0].transform([chunk.text for chunk in e.chunks])
    assert e.values == pytest.approx(counts @ pipeline[1].estimators_[1].coef_[0])
    assert not e.exclusive


def test_saved_pipelines(tmp_path):
    pipeline = fitted(LogisticRegression())
    expected = cw.explain(pipeline, REVIEW).outcomes
    assert cw.explain(pipeline.predict_proba, REVIEW).outcomes == expected
    skops.io.dump(pipeline, tmp_path / "model.skops")
    assert cw.explain(tmp_path / "model.skops", REVIEW).outcomes == expected

    joblib.dump(pipeline, tmp_path / "model.joblib")
    pipeline[0].set_params(preprocessor=json.dumps)
    skops.io.dump(pipeline, tmp_path / "foreign.skops")
    for name in ("model.joblib", "foreign.skops"):
        with pytest.raises(cw.ChunkwiseError, match="`allow_pickle=True`"):
            cw.load_model(tmp_path / name)
    trusted = cw.load_model(tmp_path / "model.joblib", allow_pickle=True)
    assert cw.explain(trusted, REVIEW).outcomes == expected

    (tmp_path / "model.skops").write_text("not a model")
    with pytest.raises(cw.ChunkwiseError, match="Could not read"):
        cw.load_model(tmp_path / "model.skops")


def test_an_import_path():
    assert cw.explain("support:keywords", REVIEW).values == pytest.approx(REVIEW_VALUES)
    for name in ("support:absent", "absent.module:model"):
        with pytest.raises(cw.ChunkwiseError, match="Could not import"):
            cw.load_model(name)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the key digests bytecode")
def test_a_pipeline_keeps_the_key_under_which_earlier_caches_hold_its_answers():
    steps = TfidfVectorizer(), LogisticRegression()
    model = cw.load_model(make_pipeline(*steps).fit(["good", "bad"], [1, 0]))
    [key] = model.cache_keys()
    assert key.hex() == "c3299f11952aab97741143e774e75d47"
