"""An interrupted training ends with the models of one that was never interrupted."""

import itertools
import json
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from filelock import FileLock
from safetensors.torch import load_file
from support import ROOT
from tiny import tiny

import chunkwise as cw
from chunkwise.auditing.training import checkpoints, models
from chunkwise.models.huggingface.network import Network

FORMATS = ROOT / "tests" / "formats"
ROWS = [
    {"text": f"Case {at}. " + f"So {word}. " * (1 + at % 3), "label": word}
    for at in range(20)
    for word in ("good", "dull")
]
RECIPE = {"learning_rates": 1e-2, "tuned_layers": (0, 2), "epochs": 2, "batch_size": 10}
RESULTS = ["init-1", "init-2", "test.jsonl", "training.json", "untrained"]
# Four batches are encoded; then three fits have two epochs of three steps.
TICKS = 4 + 3 * 2 * 3


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    network, tokenizer = tiny("bert", num_hidden_layers=3, hidden_dropout_prob=0.3)
    network.bert.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture
def train(encoder, monkeypatch):
    """Trains until so many batches have been encoded or learnt from, and returns their count."""
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 0)
    monkeypatch.setattr(Network, "rows_at_once", lambda *_: 10)

    def trained(out, stop_at=None, rows=ROWS, **options):
        ticks = itertools.count(1)

        @contextmanager
        def bar(*_):
            def advance(*_):
                if next(ticks) == stop_at:
                    raise KeyboardInterrupt

            yield advance

        monkeypatch.setattr(models, "progress_bar", bar)
        with suppress(KeyboardInterrupt):
            cw.train(rows, out, progress=False, **{"encoder": encoder} | RECIPE | options)
        return next(ticks) - 1

    return trained


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("tuned", [(0, 2), 2])
def test_no_step_is_made_twice_and_the_models_are_the_same(tuned, train, tmp_path):
    whole = train(tmp_path / "whole", tuned_layers=tuned)
    made, out = 0, tmp_path / "parts"
    while not (out / "training.json").exists():
        made += train(out, stop_at=2 + made % 3, tuned_layers=tuned)
        assert names(out) in (["unfinished"], RESULTS)
    assert made == whole == TICKS - (6 if tuned == 2 else 0)
    assert contents(out) == contents(tmp_path / "whole")


def test_work_since_the_last_checkpoint_is_made_again(train, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SECONDS_BETWEEN", 1e9)
    train(tmp_path / "whole")
    train(out := tmp_path / "parts", stop_at=2)
    assert names(out) == []  # nothing was saved, and nothing is left
    train(out, stop_at=4 + 6 + 5)
    assert train(out) == 3 + 6
    assert contents(out) == contents(tmp_path / "whole")


def test_an_interruption_among_the_last_moves_loses_nothing(train, tmp_path, monkeypatch):
    replace = Path.replace

    def failing(path, target):
        if path.name == "untrained":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", failing)
        train(tmp_path)
    assert names(tmp_path) == ["init-1", "init-2", "unfinished"]
    assert (train(tmp_path), names(tmp_path)) == (0, RESULTS)


def test_other_work_is_refused_and_left_alone(train, tmp_path):
    train(tmp_path, stop_at=6)
    before = contents(tmp_path)
    with pytest.raises(cw.InputError, match="differs in its epochs"):
        train(tmp_path, epochs=3)
    with pytest.raises(cw.InputError, match="differs in its documents"):
        train(tmp_path, rows=[row | {"text": f"{row['text']} So"} for row in ROWS])
    with pytest.raises(cw.InputError, match="encoder"):
        train(tmp_path, encoder=FORMATS / "models-1" / "init-1", tuned_layers=0)
    with FileLock(tmp_path / "unfinished" / "lock"), pytest.raises(cw.InputError, match="Another"):
        train(tmp_path)
    assert contents(tmp_path) | {"unfinished/lock": b""} == before | {"unfinished/lock": b""}


def test_a_folder_of_the_users_is_not_taken_for_ours(train, tmp_path):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished" / "novel.txt").write_text("It was")
    with pytest.raises(cw.InputError, match="already holds unfinished"):
        train(tmp_path)
    assert contents(tmp_path) == {"unfinished/novel.txt": b"It was"}


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_nothing_is_open_or_mapped_when_it_is_deleted(train, tmp_path, monkeypatch):
    """Windows refuses to delete such a file."""
    held, rmtree = [], shutil.rmtree

    def checking(folder):
        opened = [str(link.resolve()) for link in Path("/proc/self/fd").iterdir()]
        mapped = Path("/proc/self/maps").read_text().splitlines()
        held.append([each for each in opened + mapped if str(tmp_path) in each])
        rmtree(folder)

    train(tmp_path, stop_at=12)
    monkeypatch.setattr(checkpoints.shutil, "rmtree", checking)
    train(tmp_path)
    assert held == [[]]


def test_format_version_1_resumes(train, tmp_path):
    options = {"encoder": FORMATS / "models-1" / "init-1", "tuned_layers": 0}
    shutil.copytree(FORMATS / "unfinished-1", folder := tmp_path / "parts" / "unfinished")
    plan = (folder / "plan.json").read_text()
    (folder / "plan.json").write_text(json.dumps(json.loads(plan) | {"format_version": 2}))
    with pytest.raises(cw.InputError, match="upgrade chunkwise"):
        train(folder.parent, **options)
    (folder / "plan.json").write_text(plan)
    assert train(folder.parent, **options) == train(tmp_path / "whole", **options) - 6
    resumed, whole = (
        load_file(tmp_path / it / "init-1" / "head.safetensors") for it in ("parts", "whole")
    )
    assert resumed["2.weight"].numpy() == pytest.approx(whole["2.weight"].numpy(), abs=1e-3)


def test_checkpoints_and_the_test_texts_are_private(train, tmp_path):
    usual = os.umask(0)
    try:
        train(tmp_path, stop_at=6)
        unfinished = tmp_path / "unfinished"
        kept = [unfinished, *(it for it in unfinished.iterdir() if it.name != "lock")]
        assert {"states-2", "plan.json"} < {path.name for path in kept}
        assert not [path for path in kept if path.stat().st_mode & 0o077]
        train(tmp_path)
    finally:
        os.umask(usual)
    assert (tmp_path / "test.jsonl").stat().st_mode & 0o777 == 0o600
