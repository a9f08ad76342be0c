"""The GPU's policy, applied on the CPU and held against the plain path."""

import gc
import threading
import weakref
from dataclasses import replace
from unittest.mock import Mock

import accelerate
import numpy as np
import pytest
import torch
import transformers as hf
from tiny import tiny
from tiny_prompted import TEXT as FOR_A_PROMPT
from tiny_prompted import language_model, prompted

import chunkwise as cw
from chunkwise.explanation.settings import Settings
from chunkwise.models.huggingface import device
from chunkwise.models.options import ModelOptions
from chunkwise.runs.explain_corpus import ExplainJob
from chunkwise.runs.jobs.job import Batch, work_on
from chunkwise.runs.jobs.tasks import Task

SENTENCES = ["The cast is superb.", "The plot drags on for far too long.", "I left.", "Why not?"]
TEXT = " ".join(SENTENCES)
SHORT = {f"s{at}": f"Take {at} is fine. {SENTENCES[at % 4]}" for at in range(10)}
LONG = {f"l{at}": " ".join(f"Part {at * n} is {'very ' * (n % 3)}bad." for n in range(10))
        for at in (1, 2)}  # fmt: skip
# As torch words them, in c10/cuda, ATen/cuda/Exceptions.h and ATen/mps/MPSAllocator.mm.
SHORTAGES = [
    (torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 20.00 MiB."),
    (torch.AcceleratorError, "CUDA error: out of memory"),
    (RuntimeError, "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    (RuntimeError, "MPS backend out of memory (MPS allocated: 9.01 GB, other allocations: 1 MB"),
    (RuntimeError, "Invalid buffer size: 19.45 GB"),
]


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    return lambda **other: monkeypatch.setattr(device, "ON_CPU", replace(device.ON_GPU, **other))


def watch(model, then=lambda ids: None):
    """A list that fills with each pass's ids."""
    passes = []

    def record(_model, _arguments, inputs):
        passes.append(inputs["input_ids"])
        then(inputs["input_ids"])

    model.register_forward_pre_hook(record, with_kwargs=True)
    return passes


def deberta():
    _, tokenizer = tiny()
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}
    sizes = {"vocab_size": len(tokenizer), "intermediate_size": 16, "pooler_hidden_size": 16}
    config = hf.DebertaV2Config(**shape, **relative, **sizes, initializer_range=0.3)
    torch.manual_seed(0)
    return hf.DebertaV2ForSequenceClassification(config).eval(), tokenizer


def options_of(explanation):
    settings = vars(explanation.settings)
    return {name: value for name, value in settings.items() if name != "split_version"}


def results(pair, documents, folder, **options):
    run = cw.explain_corpus(pair, documents, folder, progress=False, budget=40, **options)
    return {it.id: it.explanation and it.explanation.to_json() for it in run}


@pytest.mark.parametrize("make", [tiny, deberta, lambda: tiny("gpt2", pad_token_id=50256)])
def test_padding_saves_passes_and_changes_no_value(make, as_on_a_gpu):
    passes = watch((pair := make())[0])
    plain, before = cw.explain(pair, TEXT, removal="delete"), len(passes)
    as_on_a_gpu()
    padded = cw.explain(pair, TEXT, removal="delete")
    assert abs(plain.values).max() > 0.01
    assert padded.values == pytest.approx(plain.values, abs=1e-4)
    assert padded.calls == plain.calls
    assert len(passes) - before <= 0.6 * before  # the checks and the flip go alone either way


def test_a_model_that_reads_its_padding_is_not_padded(as_on_a_gpu):
    config = hf.FNetConfig(hidden_size=16, num_hidden_layers=1, intermediate_size=16)
    torch.manual_seed(0)
    config.update({"initializer_range": 0.3, "pad_token_id": 0})
    pair = hf.FNetForSequenceClassification(config).eval(), tiny()[1]  # it takes no mask
    plain = cw.explain(pair, TEXT, removal="delete")
    as_on_a_gpu()
    passes = watch(pair[0])
    assert cw.explain(pair, TEXT, removal="delete").values == pytest.approx(plain.values, abs=1e-5)
    assert any((ids == 0).any() for ids in passes)  # it was tried


def test_windows_share_passes_within_the_same_calls(as_on_a_gpu):
    passes = watch((pair := tiny())[0])
    model, text = cw.load_model(pair, window=24), " ".join(LONG.values())
    as_on_a_gpu(lanes=1)
    plain, before = cw.explain(model, text, long="windows"), len(passes)
    as_on_a_gpu(lanes=4)
    shared, after = cw.explain(model, text, long="windows"), len(passes)
    assert len(plain.windows) > 4
    assert shared.values == pytest.approx(plain.values, abs=1e-5)
    assert shared.calls == plain.calls
    assert after - before < 0.75 * before  # each whole window still has a pass of its own

    threads = set()
    watched = cw.explain(
        model, text, long="windows", progress=lambda _: threads.add(threading.get_ident())
    )
    assert watched == shared
    assert threads == {threading.get_ident()}
    with pytest.raises(cw.ChunkwiseError, match="Stopped"):
        cw.explain(model, text, long="windows", progress=lambda it: it.calls > 8 and it.stop())


def test_a_run_is_the_same_to_the_bit_in_any_company(as_on_a_gpu, tmp_path):
    passes = watch((pair := tiny())[0])
    documents = SHORT | LONG
    plain = results(pair, documents, tmp_path / "plain")
    as_on_a_gpu()
    first = results(pair, documents, tmp_path / "first")
    assert results(pair, dict(reversed(documents.items())), tmp_path / "reversed") == first

    capped = results(pair, documents, tmp_path / "capped", max_calls=60)
    done = [cw.Explanation.from_json(it) for it in capped.values() if it]
    assert 0 < len(done) < len(documents)
    assert sum(e.calls for e in done) <= 60
    assert results(pair, documents, tmp_path / "capped") == first

    # A Ray worker is given several documents in one batch.
    job = ExplainJob(pair, ModelOptions(), Settings(budget=40), None, None)
    tasks = [Task(at, len(text), text) for at, text in enumerate(documents.values())]
    assert [it.json for it in work_on(job, Batch(tasks, None))] == list(first.values())

    for name in SHORT:
        now, then = (cw.Explanation.from_json(it[name]) for it in (first, plain))
        assert now.values == pytest.approx(then.values, abs=1e-5)
    numbers = torch.tensor([pair[1].vocab[str(at)] for at in range(10)])  # of "Take 0" and so on
    assert max(torch.isin(numbers, ids[:, 2:3]).sum() for ids in passes) == 1  # none is shared
    long = cw.Explanation.from_json(first["l1"])
    assert not long.exact
    assert np.array_equal(cw.explain(pair, long.text, **options_of(long)).values, long.values)


def test_documents_share_no_pass_if_company_moves_their_scores(as_on_a_gpu, tmp_path):
    model, _ = pair = tiny()
    model.classifier.register_forward_hook(lambda _, __, out: out + 1e-5 * out.mean())
    as_on_a_gpu()
    first = results(pair, SHORT, tmp_path / "first")
    assert results(pair, dict(reversed(SHORT.items())), tmp_path / "reversed") == first


def test_one_documents_failure_leaves_the_others_as_they_were(as_on_a_gpu, tmp_path):
    model, tokenizer = pair = tiny()
    as_on_a_gpu()
    sound = results(pair, SHORT, tmp_path / "sound")
    watch(model, lambda ids: 1 / int(not (ids == tokenizer.vocab["poison"]).any()))
    found = results(pair, {"bad": "It is poison. Truly."} | SHORT, tmp_path / "run")
    assert found == sound | {"bad": None}


def test_ctrl_c_keeps_what_is_finished_and_gives_the_model_back(as_on_a_gpu, tmp_path):
    model, _ = pair = tiny()
    as_on_a_gpu()
    whole = results(pair, SHORT, tmp_path / "whole")

    def interrupt(ids):
        if is_armed and (ids == pair[1].vocab["9"]).any():
            raise KeyboardInterrupt

    is_armed = True
    watch(model.train(), interrupt)
    with pytest.raises(KeyboardInterrupt):
        results(pair, SHORT, tmp_path / "run")
    assert model.training
    assert cw.Run(tmp_path / "run").counts["explained"] > 0
    is_armed = False
    assert results(pair, SHORT, tmp_path / "run") == whole


def test_a_model_is_moved_once_for_a_run_or_a_block(tmp_path):
    class Elsewhere(hf.BertForSequenceClassification):
        device = home = torch.device("cpu", 1)

        def to(self, device):
            moves.append(device)
            self.device = device
            return self

    model, tokenizer = tiny()
    model.__class__, moves = Elsewhere, []
    results((model.train(), tokenizer), SHORT, tmp_path, device="cpu")
    assert moves == [torch.device("cpu"), Elsewhere.home]
    loaded = cw.load_model((model, tokenizer), device="cpu")
    with loaded.borrowed():
        assert cw.explain(loaded, TEXT) == cw.explain(loaded, TEXT)
    assert moves == [torch.device("cpu"), Elsewhere.home] * 2
    assert model.training
    assert all(weight.requires_grad for weight in model.parameters())


def short_of_memory(model, limit, kind=SHORTAGES[3][0], message=SHORTAGES[3][1]):
    """Fail on passes of more tokens than the limit. Return what the failed passes held."""
    held = []

    def allocate(ids):
        assert not any(each() for each in held), "a failed pass still holds memory"
        if ids.numel() > limit:
            activations = type("Activations", (), {})()
            held.append(weakref.ref(activations))
            raise kind(message)

    watch(model, allocate)
    return held


@pytest.mark.parametrize(("kind", "message"), SHORTAGES)
@pytest.mark.parametrize("asked", [{}, {"method": "ig", "steps": 12}], ids=["shap", "ig"])
def test_passes_shrink_until_they_fit(kind, message, asked, as_on_a_gpu):
    pair = tiny()
    as_on_a_gpu()
    roomy = cw.explain(pair, TEXT, **asked)
    failed = short_of_memory(pair[0], 100, kind, message)
    gc.disable()
    try:
        tight = cw.explain(pair, TEXT, **asked)
    finally:
        gc.enable()
    assert tight.values == pytest.approx(roomy.values, abs=1e-5)
    assert tight.calls == roomy.calls
    assert 0 < len(failed) <= 3


def test_memory_may_run_out_in_the_backward_pass():
    model, _ = pair = tiny()
    roomy, failed = cw.explain(pair, TEXT, method="ig", steps=12), []

    def backward(gradient):
        if len(gradient) > 2:
            failed.append(len(gradient))
            raise torch.OutOfMemoryError

    def forward(_layer, _given, output):
        if output.requires_grad:
            output.register_hook(backward)

    model.classifier.register_forward_hook(forward)
    tight = cw.explain(pair, TEXT, method="ig", steps=12)
    assert failed
    assert tight.values == pytest.approx(roomy.values, abs=1e-5)


def test_a_prompted_model_survives_too(as_on_a_gpu):
    pair = language_model()
    passes = watch(pair[0])
    roomy = cw.explain(prompted(pair), FOR_A_PROMPT, label="Yes")
    longest = len(prompted(pair).prompt_for(FOR_A_PROMPT))
    assert max(ids.numel() for ids in passes) > longest + 8
    as_on_a_gpu()
    failed = short_of_memory(pair[0], longest + 8)
    tight = cw.explain(prompted(pair), FOR_A_PROMPT, label="Yes")
    assert len(failed) > 1
    assert tight.values == pytest.approx(roomy.values, abs=1e-3)


def test_no_room_for_one_text_and_other_faults_are_told_apart():
    short_of_memory((pair := tiny())[0], 5)
    with pytest.raises(cw.ChunkwiseError, match="ran out on a single text"):
        cw.explain(pair, TEXT)
    failed = short_of_memory((pair := tiny())[0], 100, message="CUDA error: device-side assert")
    with pytest.raises(cw.ChunkwiseError, match="device-side assert"):
        cw.explain(pair, TEXT)
    assert len(failed) == 1


@pytest.mark.parametrize("kind", ["lanes", "one at a time", "a function"])
def test_a_lasting_cuda_error_stops_a_run_and_fails_no_document(kind, as_on_a_gpu, tmp_path):
    class Dying(hf.BertForSequenceClassification):
        device = torch.device("cpu", 1)

        def to(self, device):
            fail_if_dead()
            self.device = device
            return self

    def fail_if_dead(ids=None):
        if is_armed and (failures or (ids is not None and (ids == tokenizer.vocab["9"]).any())):
            failures.append(ids)
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered\n…")

    def function(texts):
        with torch.no_grad():
            return model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.softmax(1)

    (model, tokenizer), failures, is_armed = tiny(), [], True
    watch(model.train(kind != "a function"), fail_if_dead)
    as_on_a_gpu(lanes=2 if kind == "lanes" else 1)
    given, options = function, {}
    if kind != "a function":
        model.__class__, given, options = Dying, (model, tokenizer), {"device": "cpu"}
    documents = {name: SHORT[name] for name in ("s2", "s6", "s9", "s3")}
    with pytest.raises(cw.ModelError, match=r"The GPU failed \(CUDA error: an illegal memory"):
        results(given, documents, tmp_path, **options)
    counts = cw.Run(tmp_path).counts
    assert (counts["failed"], counts["explained"] > 0) == (0, True)
    assert sum(ids is not None for ids in failures) == 1
    assert model.training == (kind != "a function")
    is_armed = False
    assert all(results(given, documents, tmp_path, **options).values())


def test_an_error_of_one_launch_fails_only_its_document(tmp_path):
    def launch(ids):
        if (ids == pair[1].vocab["1"]).any():
            raise RuntimeError("CUDA error: invalid configuration argument")

    watch((pair := tiny())[0], launch)
    found = results(pair, {name: SHORT[name] for name in ("s0", "s1", "s2")}, tmp_path)
    assert [name for name in found if not found[name]] == ["s1"]


@pytest.mark.parametrize("asked", [{}, {"method": "ig", "steps": 4}], ids=["shap", "ig"])
def test_a_model_whose_first_weights_are_offloaded_is_explained(asked, tmp_path):
    model, _ = pair = tiny()
    plain = cw.explain(pair, TEXT, **asked)
    places = {"bert": "disk", "dropout": "cpu", "classifier": "cpu"}
    accelerate.dispatch_model(model, places, main_device="cpu", offload_dir=tmp_path)
    assert model.device.type == "meta"
    for options in ({}, {"device": "cpu"}):
        found = cw.explain(cw.load_model(pair, **options), TEXT, **asked)
        assert found.values == pytest.approx(plain.values, abs=1e-5)
    assert all(weight.requires_grad for weight in model.parameters())
    with pytest.raises(cw.ModelError, match="accelerate runs this model on cpu"):
        cw.load_model(pair, device="meta")


def test_a_device_may_be_numbered_as_for_a_pipeline(monkeypatch):
    assert ModelOptions(device=-1).device == "cpu"
    monkeypatch.setattr(torch.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch, "empty", lambda _, device: Mock(device=torch.device(device)))
    assert device.choose_device(ModelOptions(device=0).device) == torch.device("cuda:0")


def test_tf32_keeps_the_fast_paths_and_is_in_the_intervals(as_on_a_gpu, monkeypatch):
    def in_tf32(rows, weight, bias=None):
        return linear(rows.half().float(), weight.half().float(), bias)  # which has its digits

    pair, linear = tiny(), torch.nn.functional.linear
    plain = cw.explain(pair, TEXT, removal="delete")
    assert not plain.stderr.any()
    as_on_a_gpu()
    monkeypatch.setattr(torch.nn.functional, "linear", in_tf32)
    found = cw.explain(pair, TEXT, removal="delete")
    assert [it.used for it in found.shortcuts if it.name == "last layer"] == [True]
    assert abs(found.values - plain.values).max() > 1e-5
    assert (abs(found.values - plain.values) < 1.96 * found.stderr).all()
    assert found.stderr.max() < 0.01
