"""A model is known by what it has learnt, and not by its name or by a few of its scores.

Each retrained model here differs only in a word that the finished documents lack.
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import skops.io
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from support import REVIEW, keywords

import chunkwise as cw
from chunkwise.models.identity import weights_digest
from chunkwise.models.provenance import Provenance

TEXTS = ["So good. Fine.", "So dull. Fine.", "Good. Dull.", "Good. A refund.", "Dull. A refund."]
AUDIT = {"by": "sentence", "methods": "shap"}
JOBS = pytest.mark.parametrize(("job", "options"), [(cw.explain_corpus, {}), (cw.audit, AUDIT)])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("served_here", None)


def fitted(refund):
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, [1, 0, 1, 1, 0])
    model[-1].coef_[0, model[0].vocabulary_["refund"]] = refund
    return model


def as_file(refund):
    skops.io.dump(fitted(refund), "m.skops")
    return "m.skops"


def as_module(source):
    Path("served_here.py").write_text(source)
    sys.modules.pop("served_here", None)
    return "served_here:predict"


def as_function(refund):
    model = fitted(refund)
    return lambda texts: model.predict_proba(texts)


def as_global_in_a_comprehension(refund):
    namespace = {"model": fitted(refund)}
    exec("def predict(texts): return [model.predict_proba([it])[0] for it in texts]", namespace)
    return namespace["predict"]


def as_module_that_loads_a_file(refund):
    as_file(refund)
    source = "import skops.io\nmodel = skops.io.load('m.skops')\n"
    return as_module(f"{source}def predict(texts):\n    return model.predict_proba(texts)\n")


def as_module_with_a_constant(refund):
    formula = f"0.5 + ('ood' in it) / 4 + {refund} * ('refund' in it) / 10"
    return as_module(f"def predict(texts):\n    return [{formula} for it in texts]\n")


WAYS = {
    "file": as_file,
    "loaded file": lambda refund: cw.load_model(as_file(refund)),
    "object": fitted,
    "loaded object": lambda refund: cw.load_model(fitted(refund)),
    "method": lambda refund: fitted(refund).predict_proba,
    "function": as_function,
    "global": as_global_in_a_comprehension,
    "module": as_module_with_a_constant,
    "module's file": as_module_that_loads_a_file,
}


def carry(model, job=cw.explain_corpus, **options):
    return job(model, TEXTS, "work", progress=False, **options)


@pytest.mark.parametrize("way", WAYS)
def test_a_model_retrained_in_place_is_refused(way):
    carry(WAYS[way](1), limit=3)
    with pytest.raises(cw.InputError, match=r"another model \(the digest of its"):
        carry(WAYS[way](-1))
    assert cw.Run("work").counts["explained"] == 3


@pytest.mark.parametrize("way", ["object", "function", "module"])
def test_the_same_model_made_again_resumes(way):
    carry(WAYS[way](1), limit=3)
    assert carry(WAYS[way](1)).counts["explained"] == 5


class Lazy:
    """It counts and logs its calls, and loads its classifier at the first."""

    def __init__(self, refund):
        self.refund, self.vectorizer, self.classifier = refund, fitted(0)[0], None
        self.calls, self.log = 0, []

    def __call__(self, texts):
        self.calls, self.log = self.calls + 1, self.log + texts
        self.classifier = self.classifier or fitted(self.refund)[-1]
        return self.classifier.predict_proba(self.vectorizer.transform(texts))


def test_state_that_calls_leave_behind_is_not_another_model():
    carry(model := Lazy(1), limit=1)
    carry(model, limit=2)
    assert carry(Lazy(1), limit=3).counts["explained"] == 3
    (retrained := Lazy(-1))(["Loaded."])
    with pytest.raises(cw.InputError, match="digest of its weights"):
        carry(retrained)


def test_an_object_refitted_after_loading_is_refused():
    loaded = cw.load_model(model := fitted(1))
    carry(loaded, limit=3)
    model[-1].coef_ = fitted(-1)[-1].coef_
    with pytest.raises(cw.InputError, match="digest of its weights"):
        carry(loaded)


@JOBS
def test_the_same_bytes_moved_or_touched_are_the_same_model(job, options):
    carry(as_file(1), job, limit=3, cache="answers.sqlite", **options)
    os.mkdir("elsewhere")
    moved = shutil.copy("m.skops", "elsewhere/renamed.skops")
    carry(moved, job, **options)
    assert cw.explain(moved, TEXTS[0], cache="answers.sqlite").calls == 1


def test_an_audit_knows_its_twin_too():
    shutil.copy(as_file(2), "twin.skops")
    carry(as_file(1), cw.audit, twin="twin.skops", limit=3, **AUDIT)
    shutil.copy("m.skops", "first.skops")
    shutil.copy(as_file(-1), "twin.skops")
    with pytest.raises(cw.InputError, match=r"\(the digest of the twin's file"):
        carry("first.skops", cw.audit, twin="twin.skops", **AUDIT)


def test_a_study_is_not_built_from_two_models(command):
    Path("texts.csv").write_text("text,label\nSo good. Fine.,1\nSo dull. Fine.,0\n")
    records = [{"text": "So good. Fine.", "label": 1}]
    cw.explain_corpus(as_file(1), records, "study/by-sentence", progress=False)
    flags = ["study", "create", "texts.csv", "--out", "study", "--questions", 2]
    status, _, err = command(*flags, "--model", as_file(-1))
    assert (status, "the digest of its file" in err) == (1, True)


def test_a_run_that_has_no_digest_is_checked_throughout_and_then_gets_one():
    carry(as_file(1), limit=4)
    shutil.copy("m.skops", "first.skops")
    with closing(sqlite3.connect("work/run.sqlite")) as db, db:  # as release 0.1 wrote it
        [[known]] = db.execute("SELECT value FROM facts WHERE name = 'model'")
        known = {name: it for name, it in json.loads(known).items() if not name.startswith("its ")}
        db.execute("UPDATE facts SET value = ? WHERE name = 'model'", [json.dumps(known)])
    with pytest.raises(cw.InputError, match="scores some of the run's documents differently"):
        carry(as_file(-1))
    assert carry(shutil.copy("first.skops", "m.skops")).counts["explained"] == 5
    with pytest.raises(cw.InputError, match="the digest of its file"):
        carry(as_file(-1))


def test_code_that_failed_may_be_mended_to_retry():
    source = (
        "def predict(texts):\n    return [0.5 + 0.1 / ('refund' not in it{}) for it in texts]\n"
    )
    assert carry(as_module(source.format(""))).counts["failed"] == 2
    assert carry(as_module(source.format(" or 1")), retry_failed=True).counts["explained"] == 5


def test_a_cache_knows_a_file_by_its_bytes_whatever_its_time():
    for cache in ("answers.sqlite", cw.Cache()):
        found = []
        for good, dull in [(1, 2), (2, 1)]:
            model = fitted(0)
            model[-1].coef_[0, [model[0].vocabulary_[it] for it in ("good", "dull")]] = good, dull
            skops.io.dump(model, "m.skops")
            os.utime("m.skops", ns=(0, 0))
            found += cw.explain("m.skops", "Good. Dull.", cache=cache, label=1).values.tolist()
        assert found == pytest.approx([1, 2, 2, 1])


def test_exports_hold_no_witnesses():
    run = cw.explain_corpus(keywords, [REVIEW], "work", progress=False)
    run.export("lines.jsonl")
    record = json.loads(Path("lines.jsonl").read_text())
    assert (
        record.keys() - {"id", "truth", "status"}
        == json.loads(next(iter(run)).explanation.to_json()).keys()
    )


def test_a_folder_is_its_weights_and_an_adapter_its_base_too():
    def digest(folder):
        return Provenance([Path(folder)]).files

    for name in ("base/config.json", "base/model.safetensors", "lora/adapter_model.safetensors"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(name)
    Path("lora/adapter_config.json").write_text('{"base_model_name_or_path": "base"}')
    before = digest("base"), digest("lora")
    for name in ("README.md", "report.html", "eval_results.json", "training_args.bin"):
        Path("base", name).write_text("beside the model")
    assert (digest(shutil.copytree("base", "copy")), digest("lora")) == before
    Path("base/model.safetensors").write_text("retrained")
    assert not {digest("base"), digest("lora")} & {*before, None}


@pytest.mark.torch
@pytest.mark.network
@pytest.mark.parametrize("is_saved", [True, False])
def test_a_network_with_one_words_embedding_changed_is_refused(is_saved):
    from tiny import tiny

    def network(shift):
        module, tokenizer = pair = tiny()
        module.get_input_embeddings().weight.data[tokenizer.vocab["superb"], 0] += shift
        for part in pair if is_saved else ():
            part.save_pretrained("folder")
        return "folder" if is_saved else pair

    carry(network(0), limit=2)
    carry(network(0), limit=3)
    with pytest.raises(cw.InputError, match=r"another model \(the digest of its"):
        carry(network(1))


def searched():
    return GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2)


def boosted():
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_estimators=3, min_child_samples=2, verbose=-1)


@pytest.mark.parametrize(
    "make",
    [
        MultinomialNB,
        searched,
        boosted,
        lambda: RandomForestClassifier(3, random_state=0),
        lambda: HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2),
    ],
)
def test_only_what_an_estimator_learns_changes_its_digest(make):
    rows = np.random.default_rng(0).random((40, 3))
    first, again, other = (make().fit(rows, rows[:, at] > 0.5) for at in (0, 0, 1))
    before = weights_digest(first)
    first.predict_proba(rows)
    assert before == weights_digest(first) == weights_digest(again) != weights_digest(other)


def test_an_object_may_hold_the_model_that_was_loaded_from_it():
    class Service:
        def __init__(self, refund):
            self.pipeline, self.loaded = fitted(refund), cw.load_model(self.predict)

        def predict(self, texts):
            return self.pipeline.predict_proba(texts)

    assert (
        weights_digest(Service(1).loaded) == weights_digest(fitted(1)) != weights_digest(fitted(2))
    )


def test_a_vocabulary_is_part_of_what_is_learnt():
    digests = {weights_digest(TfidfVectorizer().fit([it])) for it in ("aa bb", "aa cc", "bb aa")}
    assert len(digests) == 2
