"""A pipeline is explained on the text that it reads, and checked by its owner's own call."""

import pytest
import transformers as hf
from tiny import log_odds, plain_logits, tiny

import chunkwise as cw

TEXT = "The cast is superb and so is the music. The plot drags on for far too long. I left early."
NLI = {"id2label": {0: "contradiction", 1: "entailment"}}
NLI["label2id"] = {name: index for index, name in NLI["id2label"].items()}
pytestmark = pytest.mark.filterwarnings("ignore:The model did not read", "ignore:`max_length`")


@pytest.fixture
def stating_12(monkeypatch):
    """This builds networks whose tokenizer states a limit of 12 tokens. The text has 25."""

    def build(architecture="bert", **settings):
        model, tokenizer = tiny(architecture, **settings)
        monkeypatch.setattr(tokenizer, "model_max_length", 12)
        return {"model": model, "tokenizer": tokenizer}

    return build


def assert_same_answer(e, answer):
    assert e.predicted == answer["label"]
    assert e.probability == pytest.approx(answer["score"], abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "is_cut"),
    [
        ({}, False),
        ({"truncation": True}, True),
        ({"max_length": 16}, True),
        ({"truncation": True, "max_length": 1000}, False),
        ({"truncation": False, "max_length": 16}, False),
        ({"padding": True, "max_length": 16}, False),
        ({"padding": "max_length", "truncation": True, "max_length": 40}, False),
    ],
)
def test_the_text_is_cut_only_where_the_pipeline_cuts_it(stating_12, settings, is_cut):
    pipeline = hf.pipeline("text-classification", **stating_12(), **settings)
    e = cw.explain(pipeline, TEXT)
    assert_same_answer(e, pipeline(TEXT)[0])
    assert bool(e.unread) == is_cut


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("modernbert", {"max_position_embeddings": 16}),
        ("deberta", {"max_position_embeddings": 16, "position_biased_input": False}),
        ("t5", {}),
    ],
)
def test_a_network_with_no_last_position_reads_it_all(stating_12, architecture, settings):
    pipeline = hf.pipeline("text-classification", **stating_12(architecture, **settings))
    e = cw.explain(pipeline, TEXT)
    assert_same_answer(e, pipeline(TEXT)[0])
    assert not e.unread
    assert len(cw.explain(pipeline, TEXT, long="windows").windows) > 1


@pytest.mark.parametrize(
    ("positions", "settings", "window", "read"),
    [(20, {}, None, 20), (512, {}, 16, 16), (512, {"truncation": True}, 20, 20)],
)
def test_the_last_position_or_the_callers_window_still_cuts(
    stating_12, positions, settings, window, read
):
    parts = stating_12(max_position_embeddings=positions)
    model = cw.load_model(hf.pipeline("text-classification", **parts, **settings), window=window)
    for text in (TEXT, TEXT[:56]):
        plain = plain_logits(parts.values(), text, truncation=True, max_length=read)
        assert cw.explain(model, text, label=1).score == pytest.approx(log_odds(plain, 1), abs=1e-5)
    assert cw.explain(model, TEXT).unread


def test_a_pair_is_cut_on_the_side_that_the_pipeline_names(stating_12):
    settings = {"truncation": "only_second", "max_length": 30}
    pipeline = hf.pipeline("text-classification", **stating_12(), **settings)
    e = cw.explain(pipeline, (TEXT, "Was it any good? Tell me."))
    assert_same_answer(e, pipeline([{"text": TEXT, "text_pair": "Was it any good? Tell me."}])[0])
    assert all(span.start > len(TEXT) for span in e.unread)


class CutsUnasked(hf.TextClassificationPipeline):
    def preprocess(self, inputs, **options):
        return super().preprocess(inputs, **{"truncation": True, "max_length": 8} | options)


class SigmoidUnasked(hf.TextClassificationPipeline):
    def postprocess(self, outputs, function_to_apply=None, **options):
        applied = (
            function_to_apply or hf.pipelines.text_classification.ClassificationFunction.SIGMOID
        )
        return super().postprocess(outputs, applied, **options)


@pytest.mark.parametrize("kind", [CutsUnasked, SigmoidUnasked])
def test_the_check_leaves_a_pipelines_own_ways_alone_and_so_can_fail(kind):
    model, tokenizer = tiny()
    with pytest.raises(cw.ChunkwiseError, match="in a function"):
        cw.explain(kind(model=model, tokenizer=tokenizer), TEXT)


@pytest.mark.parametrize("applied", ["softmax", "sigmoid", "none"])
@pytest.mark.parametrize("sureness", [1, 30])
def test_the_check_passes_on_the_pipelines_own_scores_however_sure(applied, sureness):
    model, tokenizer = tiny(num_labels=3)
    model.classifier.weight.data *= sureness
    settings = {"model": model, "tokenizer": tokenizer, "function_to_apply": applied}
    pipeline = hf.pipeline("text-classification", **settings)
    [answer] = pipeline(TEXT)
    e = cw.explain(pipeline, TEXT, label=answer["label"])
    ours = e.score if applied == "none" else e.probability
    assert ours == pytest.approx(answer["score"], rel=1e-4)
    assert not any("deterministic" in note for note in e.notes)


def test_zero_shot_is_checked_against_its_pipeline_whatever_its_tokenizer_states():
    class Prefixing(hf.ZeroShotClassificationPipeline):
        def preprocess(self, inputs, **options):
            return super().preprocess("Review: " + inputs, **options)

    model, tokenizer = tiny(max_position_embeddings=24, **NLI)
    parts, labels = {"model": model, "tokenizer": tokenizer}, ["film", "food"]
    with pytest.raises(cw.ChunkwiseError, match="in a function"):
        cw.explain(cw.load_model(Prefixing(**parts), candidate_labels=labels), "Good. Long.")
    stock = hf.pipeline("zero-shot-classification", **parts)
    assert cw.explain(cw.load_model(stock, candidate_labels=labels), TEXT).unread
