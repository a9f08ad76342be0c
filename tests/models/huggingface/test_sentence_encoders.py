"""Sentence encoders under a head, and functions that bring their tokenizer."""

import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from small import SENTENCES, TEXT, network, saved, words
from support import Spy, brute_force, keywords, logit

import chunkwise as cw
from chunkwise.models import kinds

pytestmark = pytest.mark.filterwarnings("ignore:The model did not read")


@pytest.fixture
def encoder(tmp_path):
    folder = saved(tmp_path / "body", network(auto=hf.AutoModel), words(model_max_length=64))
    encoder = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    encoder.max_seq_length = 12  # two sentences
    return encoder


def fitted(encoder, classes=("b", "a", "c", "a"), head=None, **how):
    return (head or LogisticRegression()).fit(encoder.encode(SENTENCES, **how), classes)


def probabilities(e):
    return [outcome.probability for outcome in e.outcomes]


def unread(e):
    return [span.of(e.text) for span in e.unread]


@pytest.mark.parametrize(
    "joined",
    [
        lambda encoder, head: (encoder, head),
        lambda encoder, head: make_pipeline(FunctionTransformer(encoder.encode), head),
        lambda encoder, head: make_pipeline(FunctionTransformer(lambda x: encoder.encode(x)), head),
    ],
    ids=["pair", "method", "closure"],
)
def test_an_encoder_and_its_head(joined, encoder):
    head = fitted(encoder)
    [own] = head.predict_proba(encoder.encode([TEXT]))
    e = cw.explain(joined(encoder.train(), head), TEXT)
    assert (e.labels, probabilities(e)) == (("a", "b", "c"), pytest.approx(own, abs=1e-5))
    assert (unread(e), encoder.training) == (["It ends. Why not?"], True)
    assert "body → LogisticRegression" in e.model.name


def test_a_run_that_read_such_a_pipeline_without_its_window_is_not_continued(encoder, tmp_path):
    pipeline = make_pipeline(FunctionTransformer(encoder.encode), fitted(encoder))
    texts, options = ["It is. So.", TEXT], {"out": tmp_path, "progress": False}
    with patch.object(kinds, "encoder_of_pipeline", return_value=None):  # as in release 0.1
        cw.explain_corpus(pipeline, texts, limit=1, **options)
    with pytest.raises(cw.InputError, match="another model"):
        cw.explain_corpus(pipeline, texts, **options)
    assert cw.Run(tmp_path).counts["explained"] == 1


def test_a_prompt_takes_up_some_of_the_window_and_the_user_may_narrow_it(encoder):
    encoder.prompts["query"], encoder.default_prompt_name = "query: ", "query"
    pair = encoder, fitted(encoder)
    assert unread(cw.explain(pair, TEXT)) == ["dull. It ends. Why not?"]
    assert unread(cw.explain(cw.load_model(pair, window=8), TEXT))[0].startswith("plot")


def setfit_folder(folder, encoder, head, labels):
    """The files that SetFit 1.2's save_pretrained writes."""
    encoder.save(str(folder), create_model_card=False)
    joblib.dump(head, folder / "model_head.pkl")
    settings = {"normalize_embeddings": True, "labels": labels}
    (folder / "config_setfit.json").write_text(json.dumps(settings))
    return cw.load_model(folder, allow_pickle=True)


@pytest.mark.parametrize(
    ("classes", "labels"),
    [([2, 0, 2, 0], ("zero", "two")), (["two", "one", "two", "one"], ("one", "two"))],
)
def test_a_setfit_folder(classes, labels, encoder, tmp_path):
    head = fitted(encoder, classes, normalize_embeddings=True)
    e = cw.explain(setfit_folder(tmp_path / "fit", encoder, head, ["zero", "one", "two"]), TEXT)
    [own] = head.predict_proba(encoder.encode([TEXT], normalize_embeddings=True))
    assert (e.labels, probabilities(e)) == (labels, pytest.approx(own, abs=1e-5))
    assert (unread(e), e.model.name) == (["It ends. Why not?"], str(tmp_path / "fit"))


def test_setfit_with_several_targets(encoder, tmp_path):
    targets, how = np.array([[1, 0], [1, 1], [0, 1], [0, 0]]), {"normalize_embeddings": True}
    head = fitted(encoder, targets, MultiOutputClassifier(LogisticRegression()), **how)
    e = cw.explain(setfit_folder(tmp_path / "fit", encoder, head, ["fee", "late"]), TEXT)
    own = [each[0, 1] for each in head.predict_proba(encoder.encode([TEXT], **how))]
    assert (e.labels, e.exclusive) == (("fee", "late"), False)
    assert probabilities(e) == pytest.approx(own, abs=1e-5)


class Differentiable(torch.nn.Module):
    """What we use of SetFit 1.2's SetFitHead."""

    def __init__(self):
        super().__init__()
        self.linear, self.multitarget = torch.nn.Linear(16, 2), False

    def predict_proba(self, embeddings):
        return self.linear(embeddings).softmax(-1)


def test_a_loaded_setfit_model_with_a_head_of_torch(encoder):
    head, embed = Differentiable(), partial(encoder.encode, convert_to_tensor=True)
    model = SimpleNamespace(model_body=encoder, model_head=head, labels=["no", "yes"], encode=embed)
    e = cw.explain(model, TEXT)
    [own] = head.predict_proba(embed([TEXT]).clone()).tolist()
    assert (e.labels, probabilities(e)) == (("no", "yes"), pytest.approx(own, abs=1e-5))
    torch.nn.init.constant_(head.linear.bias, 0.01)  # as SetFit makes it
    with pytest.raises(cw.ChunkwiseError, match="has not been trained"):
        cw.load_model(model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_rounding_is_allowed_for_only_in_half_precision(dtype, encoder):
    head = fitted(encoder)
    traits = cw.load_model((encoder.to(dtype), head)).traits
    expected = (1e-3, 0) if dtype == torch.float32 else (0.1, 3 * torch.finfo(dtype).eps)
    assert (traits.precision, traits.rounding) == expected


def test_an_encoder_without_a_trained_head(encoder, tmp_path):
    encoder.save(str(tmp_path / "bare"), create_model_card=False)
    for given in (encoder, tmp_path / "bare"):
        with pytest.raises(cw.ChunkwiseError, match=r"pass \(encoder, classifier\)"):
            cw.load_model(given)
    with pytest.raises(cw.ChunkwiseError, match="has not been trained"):
        cw.load_model((encoder, LogisticRegression()))


def reading(tokenizer, **cut):
    return Spy(lambda texts: keywords(tokenizer.decode(tokenizer(texts, **cut)["input_ids"])))


def test_a_tokenizer_shows_what_a_function_leaves_unread(tmp_path):
    tokenizer = words(model_max_length=14)
    model = reading(tokenizer, truncation=True)
    backend = words().backend_tokenizer
    backend.enable_truncation(14)
    for given in (tokenizer, str(saved(tmp_path, tokenizer)), backend):
        e = cw.explain(cw.load_model(model, tokenizer=given), TEXT, by="token")
        assert (unread(e), e.chunks[-1].text) == (["s. Why not?"], "end")
        assert not any("tokenizer is not known" in note for note in e.notes)
    e = cw.explain(cw.load_model(model, tokenizer=tokenizer), TEXT, long="windows")
    assert (len(e.windows), e.unread) == (2, ())


def test_a_function_may_cut_on_the_left():
    tokenizer = words(truncation_side="left")
    model = reading(tokenizer, truncation=True, max_length=14)
    e = cw.explain(cw.load_model(model, tokenizer=tokenizer, window=14), TEXT, label=1)
    assert (unread(e), e.values) == (["The cast is superb."], pytest.approx([-0.5, 0, 0]))


def test_a_window_that_the_function_reads_past_is_found_out():
    model = cw.load_model(keywords, tokenizer=words(), window=8)
    with pytest.raises(cw.ChunkwiseError, match="reads past its window"):
        cw.explain(model, TEXT)


@pytest.mark.parametrize("given", [{"text": "It ends."}, [{"role": "user", "content": "It ends."}]])
def test_a_bare_encoder_takes_no_fields_or_chats(encoder, given):
    head = fitted(encoder)
    for model in (encoder, head), make_pipeline(FunctionTransformer(encoder.encode), head):
        with pytest.raises(cw.InputError, match="reads a text or a pair"):
            cw.explain(model, given)


def test_a_pipeline_that_joins_fields_for_its_encoder(encoder):
    step = FunctionTransformer(lambda rows: encoder.encode(list(rows.subject + " " + rows.body)))
    rows = pd.DataFrame({"subject": SENTENCES, "body": SENTENCES[::-1]})
    pipeline = make_pipeline(step, LogisticRegression()).fit(rows, [0, 1, 0, 1])
    ticket = {"subject": "Why not?", "body": "It ends."}

    def value(kept):
        row = {name: text * (at in kept) for at, (name, text) in enumerate(ticket.items())}
        return logit(pipeline.predict_proba(pd.DataFrame([row]))[0, 1])

    e = cw.explain(pipeline, ticket, label="1")
    assert e.values == pytest.approx(brute_force(value, 2), abs=1e-4)
    with pytest.raises(cw.InputError, match="pass the pipeline's predict_proba"):
        cw.explain(pipeline, ticket | {"body": TEXT})
    assert len(cw.explain(pipeline.predict_proba, ticket | {"body": TEXT}).chunks) == 5
