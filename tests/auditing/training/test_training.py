"""chunkwise train, on tiny encoders and a task that one word decides."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, shape_of
from tiny import tiny

import chunkwise as cw
from chunkwise.auditing.training import frozen as frozen_module
from chunkwise.auditing.training.checkpoints import Checkpoints
from chunkwise.auditing.training.examples import split_examples
from chunkwise.auditing.training.frozen import Frozen
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.pooled import PooledClassifier, mean_pooled
from chunkwise.models.huggingface.tokenization import Filled, Tokenizer
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.runs.corpus.documents import Item

SAMPLE = ROOT / "tests" / "formats" / "models-1"
ROWS = [
    {"text": f"Case {at}. " + f"So {word}. " * (2 + at % 3), "label": label}
    for at in range(50)
    for word, label in (("good", "Yes"), ("dull", "no"))
]


@pytest.fixture
def train(tmp_path, command):
    def trained(*flags, rows=ROWS, out="models"):
        if not (encoder := tmp_path / "encoder").exists():
            network, tokenizer = tiny("bert", num_hidden_layers=3, initializer_range=0.1)
            network.bert.save_pretrained(encoder)
            tokenizer.save_pretrained(encoder)
        pd.DataFrame(rows).to_csv(path := tmp_path / "rows.csv", index=False)
        return command("train", path, "--encoder", encoder, "--out", tmp_path / out, *flags)

    return trained


@pytest.mark.parametrize("tuned", [0, 2])
def test_three_models_load_and_score_as_reported(tuned, train, tmp_path):
    flags = ["--tuned-layers", tuned, "--learning-rates", "1e-9,1e-2", "--batch-size", "8"]
    status, out, _ = train(*flags, "--epochs", "8", "--json")
    record, folder = json.loads(out), tmp_path / "models"
    assert (status, record["documents"]) == (0, {"train": 72, "validation": 8, "test": 20})
    assert (record["chosen"]["learning_rate"], record["candidates"][0]["best_epoch"]) == (0.01, 1)
    assert record["accuracy"]["init-1"] >= 0.9
    assert not record["notes"]
    assert shape_of(json.loads((SAMPLE / "training.json").read_text())) <= shape_of(record)
    test, said = pd.read_json(folder / "test.jsonl", lines=True), {}
    for name, accuracy in record["accuracy"].items():
        outputs = cw.load_model(folder / name).predict(list(test.text), NOT_COUNTED)
        said[name] = np.array(outputs.labels)[outputs.values.argmax(axis=1)]
        assert np.mean(said[name] == test.label) == accuracy
    assert np.mean(said["init-1"] == said["untrained"]) == record["agreement"]["untrained"]

    pretrained = load_file(tmp_path / "encoder" / "model.safetensors")
    first, twin, untrained = (load_file(folder / name / "model.safetensors") for name in said)
    changed = {name.split(".")[2] for name in first if not first[name].equal(pretrained[name])}
    assert changed == ({"1", "2"} if tuned else set())
    assert all(first[name].equal(untrained[name]) for name in first)
    assert all(first[name].equal(twin[name]) for name in first) == (not tuned)
    heads = {float(load_file(folder / name / "head.safetensors")["0.bias"][0]) for name in said}
    assert len(heads) == 3

    options = {"by": "sentence", "methods": ["shap", "ig"], "limit": 1, "progress": False}
    found = cw.audit(folder, None, tmp_path / "audit", **options)
    assert (set(found.agreement), found.documents) == ({"twin", "untrained"}, 1)
    assert "already holds init-1" in train()[2]


def test_a_model_that_learnt_nothing_is_called_so(train):
    rows = [{"text": f"Case {at}.", "label": "no" if at % 5 else "yes"} for at in range(50)]
    status, _, said = train("--tuned-layers", "0", "--learning-rates", "1e-3", rows=rows)
    assert status == 0
    assert "does no better" in said


@pytest.mark.parametrize("architecture", ["bert", "distilbert", "roberta", "distilroberta"])
def test_cached_layers_are_not_run_again_and_give_the_same(architecture, tmp_path):
    depth = {"n_layers" if architecture == "distilbert" else "num_hidden_layers": 3}
    network, tokenizer = tiny(architecture, **depth)
    encoder, texts = network.base_model, [row["text"] for row in ROWS[:6]]
    tokens = [Tokenizer(tokenizer, 512, None).plain(Filled((text,))) for text in texts]
    frozen = Frozen(
        Network(PooledClassifier(encoder, torch.nn.Identity()), None, None), tokens, [2]
    )
    (kept := Checkpoints(tmp_path)).folder.mkdir()
    assert frozen.encode(kept, lambda *_: None) == []
    with torch.no_grad():
        plain = torch.cat(
            [mean_pooled(encoder, tokenizer(it, return_tensors="pt")) for it in texts]
        )
        for weight in frozen.last(3)[0].parameters():
            weight.fill_(torch.nan)
        for tuned in (0, 2):
            assert frozen.pooled(np.arange(6), tuned).numpy() == pytest.approx(
                plain.numpy(), abs=0.02
            )


def test_encoding_halves_its_passes_and_each_shortage_has_its_remedy(train, tmp_path, monkeypatch):
    def pooled(encoder, inputs):
        if inputs["input_ids"].numel() > most[torch.is_grad_enabled()]:
            raise RuntimeError(failure)
        return mean_pooled(encoder, inputs)

    flags = ["--tuned-layers", "1", "--learning-rates", "1e-2", "--epochs", "1"]
    assert train(*flags, out="roomy")[0] == 0
    monkeypatch.setattr(frozen_module, "mean_pooled", pooled)
    failure = "MPS backend out of memory (MPS allocated: 9.01 GB, other allocations: 1 MB"
    most = [5, 5]  # tokens in a pass, without and with gradients
    assert "to encode a single text; free some, or lower --window" in train(*flags)[2]
    most = [400, 5]
    assert "to fit; free some, or lower --batch-size" in train(*flags)[2]
    most = [np.inf, np.inf]
    assert train(*flags)[0] == 0  # from the states that were encoded in small passes
    roomy, tight = (
        load_file(tmp_path / it / "init-1/head.safetensors") for it in ("roomy", "models")
    )
    assert tight["2.weight"].numpy() == pytest.approx(roomy["2.weight"].numpy(), abs=1e-3)
    most, failure = [5, 5], "CUDA error: unspecified launch failure"
    assert "The GPU failed" in train(*flags, out="other")[2]


def test_copies_stay_on_one_side_and_classes_keep_their_shares():
    items = [Item(str(at), "aab"[at % 3], f"Text {at}", None) for at in range(300)]
    items += [
        item._replace(text=f"{item.text.upper()} ", truth=f"{item.truth.upper()}.")
        for item in items[:90]
    ]
    found = split_examples([*items, Item("x", None, "No label", None)], seed=1)
    parts = [{items[at].id for at in part} for part in (found.train, found.validation, found.test)]
    assert list(map(len, parts)) == [216, 24, 60]
    assert len(set.union(*parts)) == 300
    assert sum(int(name) % 3 == 2 for name in parts[2]) == 20
    assert (found.labels, len(found.notes)) == (["a", "b"], 3)


def test_format_version_1_opens(tmp_path):
    shutil.copytree(SAMPLE / "init-1", folder := tmp_path / "model")
    e = cw.explain(folder, "So good. So dull.")
    expected = json.loads((SAMPLE / "values.json").read_text())
    assert e.values == pytest.approx(expected, abs=1e-4)
    config = json.loads((folder / "config.json").read_text()) | {"chunkwise_format_version": 2}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(cw.ChunkwiseError, match="upgrade chunkwise"):
        cw.load_model(folder)


@pytest.mark.parametrize(
    ("flags", "rows", "message"),
    [
        (["--tuned-layers", "4"], ROWS, "has 3 layers"),
        (["--learning-rates", "fast"], ROWS, "takes numbers"),
        ([], ROWS[:5], "at least 20"),
        ([], ROWS[::2], "1 label"),
        ([], [{"text": row["text"]} for row in ROWS], "--label-column"),
    ],
)
def test_bad_input_is_one_line(flags, rows, message, train):
    status, _, err = train("--quiet", *flags, rows=rows)
    assert (status, message in err.splitlines()[-1]) == (1, True)
