"""Models by name, folder, file and import path, and what goes wrong with each."""

import json

import joblib
import numpy as np
import pytest
import skops.io
import torch
import transformers as hf
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import REVIEW, REVIEW_VALUES
from tiny import tiny

import chunkwise as cw

TRAINING = ["superb cast", "good music", "dull plot", "awful end"]


def saved(folder, model, tokenizer=None):
    for part in filter(None, (model, tokenizer)):
        part.save_pretrained(folder)
    return folder


def test_a_folder_gives_what_the_objects_give(tmp_path):
    pair = tiny()
    e = cw.explain(saved(tmp_path, *pair), REVIEW)
    assert e.outcomes == cw.explain(pair, REVIEW).outcomes
    assert e.model.name == str(tmp_path)


def test_a_named_model_may_run_in_lower_precision(tmp_path):
    folder = saved(tmp_path, *tiny())
    full, half = (cw.explain(cw.load_model(folder, dtype=it), REVIEW) for it in (None, "bfloat16"))
    assert [dict(e.model.details)["dtype"] for e in (full, half)] == ["float32", "bfloat16"]
    assert half.values == pytest.approx(full.values, abs=0.1)
    with pytest.raises(cw.ChunkwiseError, match="dtype does not apply to a loaded"):
        cw.load_model(tiny(), dtype=torch.bfloat16)
    with pytest.raises(cw.ChunkwiseError, match="Did you mean 'bfloat16'"):
        cw.load_model(folder, dtype="bfloat")


def test_a_hub_model_records_its_commit(demo_model):
    assert len(demo_model.info.revision) == 40


def test_a_model_without_a_trained_head_is_refused(tmp_path):
    model, tokenizer = tiny()
    saved(tmp_path, model.bert, tokenizer)
    fresh = hf.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    for given in (tmp_path, (fresh, tokenizer)):
        with pytest.raises(cw.ChunkwiseError, match="no trained head"):
            cw.load_model(given)
    with pytest.raises(cw.ChunkwiseError, match="no head"):
        cw.explain((model.bert, tokenizer), REVIEW)
    with pytest.raises(cw.ChunkwiseError, match="needs its tokenizer"):
        cw.load_model(model)
    torch.nn.init.normal_(fresh.classifier.bias)  # as fine-tuning would
    assert cw.explain((fresh, tokenizer), REVIEW).values.any()


def test_incomplete_folders_are_refused(tmp_path):
    with pytest.raises(cw.ChunkwiseError, match="no model folder"):
        cw.load_model(tmp_path / "absent")
    with pytest.raises(cw.ChunkwiseError, match=r"no config\.json"):
        cw.load_model(tmp_path)
    with pytest.raises(cw.ChunkwiseError, match="tokenizer"):
        cw.load_model(saved(tmp_path, tiny()[0]))


def test_pickled_weights_need_permission(tmp_path):
    model, _ = pair = tiny()
    (saved(tmp_path, *pair) / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(cw.ChunkwiseError, match="--allow-pickle"):
        cw.load_model(tmp_path)
    e = cw.explain(cw.load_model(tmp_path, allow_pickle=True), REVIEW)
    assert e.outcomes == cw.explain(pair, REVIEW).outcomes


def test_a_repositorys_own_code_never_runs(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(cw.ChunkwiseError, match="its own code"):
        cw.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "cuda:99"}, "not available"),
        ({"window": 4096}, "at most 512"),
        ({"candidate_labels": ["a", "b"]}, "no entailment label"),
        ({"timeout": 5}, "does not apply"),
    ],
)
def test_bad_options_for_a_transformer(options, message):
    with pytest.raises(cw.ChunkwiseError, match=message):
        cw.load_model(tiny(), **options)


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
        with pytest.raises(cw.ChunkwiseError, match="--allow-pickle"):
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
