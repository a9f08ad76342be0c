"""Is it the user's model, on the user's text, that gets explained?"""

import numpy as np
import pytest
import torch
import transformers as hf
from support import brute_force
from tiny import ARCHITECTURES, log_odds, logits, plain_logits, record_ids, tiny

import chunkwise as cw
from chunkwise.models.huggingface import device

SENTENCES = ["The cast is superb.", "The plot drags on for far too long.", "I left.", "Why not?"]
TEXT = " ".join(SENTENCES)
AWKWARD = [
    "Paid 😡😡 twice. Łódź office.",
    "Wait… the ﬁle is gone. Help.",
    "Dr. Wu gave 2.5 mg.\r\n\r\nNo rash.",
    "我被多扣款了。请退款！",
    "Great start.<br /><br />Then it drags.",
]
NLI = {"id2label": {0: "contradiction", 1: "neutral", 2: "entailment"}}
NLI["label2id"] = {name: index for index, name in NLI["id2label"].items()}


def by_hand(pair, removal, label):
    """The game, from each sentence tokenized alone and one unpadded forward pass."""
    model, tokenizer = pair
    pieces = [
        tokenizer(" " * bool(at) + sentence, add_special_tokens=False)["input_ids"]
        for at, sentence in enumerate(SENTENCES)
    ]
    marks = tokenizer("")["input_ids"]
    filler = {"unk": [tokenizer.unk_token_id], "mask": [tokenizer.mask_token_id], "delete": []}

    def value(kept):
        body = [
            token
            for at, piece in enumerate(pieces)
            for token in (piece if at in kept else filler[removal] * len(piece))
        ]
        ids = marks[:1] + body + marks[1:] or [tokenizer.bos_token_id]
        return log_odds(logits(model, input_ids=ids), label)

    return value


@pytest.mark.parametrize("removal", ["unk", "mask", "delete"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_values_equal_brute_force(architecture, removal):
    pair = tiny(architecture, num_labels=3)
    if architecture == "gpt2" and removal != "delete":
        with pytest.raises(cw.ChunkwiseError, match='use `removal="delete"`'):
            cw.explain(pair, TEXT, removal=removal)
        return
    e = cw.explain(pair, TEXT, removal=removal, label=2)
    truth = brute_force(by_hand(pair, removal, 2), 4)
    assert abs(truth).max() > 0.01
    assert e.values == pytest.approx(truth, abs=1e-4)
    assert e.score == pytest.approx(log_odds(plain_logits(pair, TEXT), 2), abs=1e-4)


@pytest.mark.parametrize("architecture", ["bert", "roberta", "xlm-roberta", "gpt2"])
def test_awkward_text_reaches_the_model_as_its_tokenizer_gives_it(architecture):
    model, tokenizer = pair = tiny(architecture)
    seen = record_ids(model)
    for text in AWKWARD:
        seen.clear()
        e = cw.explain(pair, text, removal="delete")
        assert seen[0] == tokenizer(text)["input_ids"]
        assert len(e.chunks) == 2
        # Every token has an owner: with both chunks gone, only what lay between them is left.
        left = tokenizer.decode(min(seen, key=len), skip_special_tokens=True)
        # A token such as ".<" goes with the sentence that it starts in.
        assert "".join(left.split()).lstrip("<") == ("br/><br/>" if "<br" in text else "")


@pytest.mark.parametrize("architecture", ["bert", "roberta", "xlm-roberta"])
def test_chunks_do_not_depend_on_the_tokenizer(architecture):
    pair = tiny(architecture)
    chunks = cw.explain(pair, "It failed.Again. Why?").chunks
    assert [(chunk.start, chunk.end) for chunk in chunks] == [(0, 10), (10, 16), (17, 21)]
    for text in AWKWARD[:4]:
        for by in ("token", "word"):
            e = cw.explain(pair, text, by=by, budget=30)
            assert "".join(chunk.text for chunk in e.chunks) == "".join(text.split())


def test_words_merge_their_sub_words():
    pair = tiny()
    words, tokens = (cw.explain(pair, "Unwatchably dull.", by=by) for by in ("word", "token"))
    assert [chunk.text for chunk in words.chunks] == ["Unwatchably", "dull", "."]
    assert len(tokens.chunks) == len(pair[1].tokenize("Unwatchably dull.")) > 3


def test_indirect_values_are_the_tokens_summed():
    pair, text = tiny(), "Not bad. I left early."
    tokens = cw.explain(pair, text, by="token", estimator="exact").values
    indirect = cw.explain(pair, text, method="shap-indirect", estimator="exact")
    assert indirect.values == pytest.approx([tokens[:3].sum(), tokens[3:].sum()])
    assert indirect.values != pytest.approx(cw.explain(pair, text).values, abs=1e-3)
    sampled = cw.explain(pair, text, method="shap-indirect", budget=50)
    assert sampled.stderr[0] == pytest.approx(sampled.stderr[1], rel=1e-3)  # their sum is known
    assert abs(sampled.values[0] - indirect.values[0]) < 4 * sampled.stderr[0]


def test_every_method_starts_from_the_same_baseline():
    pair, text = tiny("roberta"), "A hard\nwrapped  line. Next."
    bases = [cw.explain(pair, text, method=m).base for m in ("shap", "shap-indirect", "ig")]
    assert bases == pytest.approx([bases[0]] * 3, abs=1e-5)


def test_special_tokens_stay_under_mean_pooling():
    model, tokenizer = pair = tiny("modernbert")
    seen = record_ids(model)
    e = cw.explain(pair, "Thanks. It broke.")
    assert {(ids[0], ids[-1]) for ids in seen} == {(tokenizer.cls_token_id, tokenizer.sep_token_id)}
    assert e.base + e.values.sum() == pytest.approx(e.score)


@pytest.mark.parametrize(("fixed", "chunks"), [(None, 3), ("first", 1), ("second", 2)])
def test_the_tokenizer_builds_a_pair(fixed, chunks):
    model, _ = pair = tiny()
    sides = ("Rent is due monthly. Pay now.", "Rent is yearly.")
    e = cw.explain(pair, sides, fixed=fixed, removal="delete", label=1)
    assert len(e.chunks) == chunks
    assert e.score == pytest.approx(log_odds(plain_logits(pair, *sides), 1), abs=1e-5)
    left = [
        [side if name == fixed else ""]
        for side, name in zip(sides, ("first", "second"), strict=True)
    ]
    empty = {name: rows[0] for name, rows in pair[1](*left).items()}
    assert e.base == pytest.approx(log_odds(logits(model, **empty), 1), abs=1e-5)
    assert [part.of(e.text) for part in e.parts] == list(sides)


@pytest.mark.parametrize("method", ["shap", "ig"])
def test_the_model_is_explained_without_dropout_and_handed_back_as_it_came(method):
    model, tokenizer = pair = tiny()
    expected = cw.explain(pair, TEXT, method=method)
    model.train()
    model.bert.pooler.eval().requires_grad_(False)

    def state():
        weights = [(w.requires_grad, w.grad, w.shape, w.device) for w in model.parameters()]
        parts = [(part.training, len(part._forward_hooks)) for part in model.modules()]
        return weights, parts, len(tokenizer)

    before = state()
    assert cw.explain(pair, TEXT, method=method) == expected
    assert state() == before
    with pytest.raises(cw.ChunkwiseError):
        cw.explain(pair, TEXT, label="none")
    assert state() == before


def test_labels_go_by_index():
    pair = tiny(id2label={1: "spam", 0: "ham"}, label2id={"spam": 1, "ham": 0})
    e = cw.explain(pair, TEXT, label="spam", scale="logit")
    assert e.labels == ("ham", "spam")
    assert e.score == pytest.approx(plain_logits(pair, TEXT)[1], abs=1e-5)


@pytest.mark.parametrize(
    "head",
    [
        {"num_labels": 3},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1},
        {"num_labels": 1, "problem_type": "regression"},
    ],
)
def test_each_kind_of_head_agrees_with_its_pipeline(head):
    model, tokenizer = tiny(**head)
    pipeline = hf.pipeline("text-classification", model=model, tokenizer=tokenizer)
    e = cw.explain(pipeline, TEXT)
    for answer in pipeline(TEXT, top_k=None):
        one = e.for_label(answer["label"])
        ours = one.score if head.get("problem_type") == "regression" else one.probability
        assert ours == pytest.approx(answer["score"], abs=1e-5)
    assert e.outcomes == cw.explain((model, tokenizer), TEXT).outcomes


def test_a_pipeline_that_does_more_than_we_replay_is_refused():
    class Prefixing(hf.TextClassificationPipeline):
        def preprocess(self, inputs, **options):
            return super().preprocess("Review: " + inputs, **options)

    model, tokenizer = tiny()
    with pytest.raises(cw.ChunkwiseError, match="Wrap it in a function"):
        cw.explain(Prefixing(model=model, tokenizer=tokenizer), TEXT)


def test_a_network_that_stays_random_gets_a_warning():
    model, _ = pair = tiny()
    model.classifier.register_forward_hook(lambda _m, _i, out: out + torch.randn_like(out))
    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        cw.explain(pair, TEXT)


@pytest.mark.parametrize("architecture", ["bert", "bart"])
@pytest.mark.parametrize(
    ("labels", "multi_label"),
    [(["billing"], False), (["billing", "late delivery"], False), (["billing", "fraud"], True)],
)
def test_zero_shot_matches_the_pipeline_and_keeps_the_hypothesis(architecture, labels, multi_label):
    model, tokenizer = tiny(architecture, **NLI)
    pipeline = hf.pipeline("zero-shot-classification", model=model, tokenizer=tokenizer)
    text = "Charged twice. Call me."
    expected = pipeline(text, candidate_labels=labels, multi_label=multi_label)
    seen = record_ids(model)
    e = cw.explain(cw.load_model(pipeline, candidate_labels=labels, multi_label=multi_label), text)
    ours = [e.for_label(label).probability for label in expected["labels"]]
    assert ours == pytest.approx(expected["scores"], abs=1e-5)
    assert all("this example is" in tokenizer.decode(ids).lower() for ids in seen)
    assert len(seen) == e.calls * len(labels)


@pytest.mark.parametrize("removal", ["unk", "delete"])
@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_text_past_the_window_is_unread_and_never_slides_into_view(architecture, removal):
    model, tokenizer = pair = tiny(architecture)
    text = "Routine clause. " * 300 + "Either party may terminate."
    seen = record_ids(model)
    with pytest.warns(cw.ChunkwiseWarning, match="did not read"):
        e = cw.explain(pair, text, removal=removal, label=1, budget=560)
    [unread] = e.unread
    assert unread.end == len(text)
    assert not text[e.chunks[-1].end : unread.start].strip()
    assert len(e.values) == len(e.chunks) < 200
    assert not any("terminate" in tokenizer.decode(ids) for ids in seen)
    plain = plain_logits(pair, text, truncation=True, max_length=512)
    assert e.score == pytest.approx(log_odds(plain, 1), abs=1e-5)


def test_a_tokenizer_that_cuts_from_the_left(monkeypatch):
    _, tokenizer = pair = tiny()
    monkeypatch.setattr(tokenizer, "truncation_side", "left")
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain(cw.load_model(pair, window=8), TEXT)
    assert [chunk.text for chunk in e.chunks] == SENTENCES[2:]
    assert e.unread[0].of(TEXT) == " ".join(SENTENCES[:2])


def test_the_window_of_roberta_leaves_out_its_reserved_positions():
    with pytest.warns(cw.ChunkwiseWarning):
        e = cw.explain(tiny("roberta", max_position_embeddings=12), TEXT)
    assert dict(e.model.details)["window"] == "10 tokens"


def test_a_chunk_with_no_tokens_has_no_effect():
    e = cw.explain(tiny(), "Good. Bad.", by=[(0, 5), (5, 6), (6, 10)])
    assert e.values[1] == 0
    assert e.values[[0, 2]] == pytest.approx(cw.explain(tiny(), "Good. Bad.").values)


def test_a_decoder_that_pads_with_its_end_token():
    pair = tiny("gpt2", pad_token_id=50256)
    e = cw.explain(pair, TEXT, label=1)
    assert e.settings.removal == "delete"
    assert e.values == pytest.approx(brute_force(by_hand(pair, "delete", 1), 4), abs=1e-4)


def test_batches_are_bounded_by_tokens_and_shrink_when_memory_runs_out():
    model, _ = pair = tiny()
    text = " ".join(SENTENCES * 2)
    sizes = []

    def watch(_model, _arguments, inputs):
        sizes.append(inputs["input_ids"].numel())
        if sizes[-1] > limit:
            raise torch.OutOfMemoryError

    model.register_forward_pre_hook(watch, with_kwargs=True)
    limit = np.inf
    roomy = cw.explain(pair, text, estimator="exact")
    assert 2048 < max(sizes) <= 4096  # for so narrow a network
    assert [device.ON_CPU.tokens_for(width) for width in (256, 768, None)] == [2048, 1024, 1024]
    limit = 200
    assert cw.explain(pair, text, estimator="exact").values == pytest.approx(roomy.values, abs=1e-5)


def test_half_precision_passes_the_self_check():
    model, tokenizer = tiny()
    exact = cw.explain((model, tokenizer), TEXT, label=1)
    rough = cw.explain((model.to(torch.bfloat16), tokenizer), TEXT, label=1)
    assert rough.values == pytest.approx(exact.values, abs=0.1)
    assert not rough.noise


@pytest.mark.parametrize(
    "options",
    [
        {"refine": 2},
        {"scale": "probability"},
        {"versus": 0},
        {"method": "shap-indirect", "by": "word"},
    ],
    ids=lambda options: next(iter(options)),
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_rounding_of_half_precision_is_in_the_intervals(dtype, options):
    (model, tokenizer), text = tiny(num_labels=3), "Good film. Dull, sad end."
    asked = {"label": 1, "estimator": "exact", **options}
    full = cw.explain((model, tokenizer), text, **asked)
    half = cw.explain((model.to(dtype), tokenizer), text, **asked)
    assert (full.exact, half.exact) == (True, False)
    for true, found in zip(full.chunks, half.chunks, strict=True):
        for one, other in zip((true, *true.children), (found, *found.children), strict=True):
            assert abs(other.value - one.value) <= 1.96 * other.stderr < 10 * torch.finfo(dtype).eps
