"""Programs and scripts written for the release still find all that they name."""

import json

import pytest
from release import surface
from release.cases import HERE, assert_holds
from support import REVIEW, keywords

import chunkwise as cw

THEN = json.loads((HERE / "surface.json").read_text())
MODEL = ["--model", "support:keywords"]


def assert_still_takes(now, then):
    """Old calls bind as they did, and whatever is new can be left out."""
    needed = [each[0] for each in then if each[2] is None]  # these may have gained a default
    now = [[name, kind, None if name in needed else default] for name, kind, default in now]
    in_order = [each for each in then if each[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(in_order)] == in_order
    assert [each for each in then if each not in now] == []
    assert all(default or "VAR_" in kind for _, kind, default in (a for a in now if a not in then))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return surface.results(tmp_path_factory.mktemp("results"))


@pytest.mark.parametrize("name", THEN["names"])
def test_names_and_arguments(name):
    assert_still_takes(surface.names()[name], THEN["names"][name])


@pytest.mark.parametrize("kind", THEN["attributes"])
def test_attributes_of_results(kind, results):
    now = surface.attributes_of(results[kind])
    for name, arguments in THEN["attributes"][kind].items():
        assert_still_takes(now[name], arguments)


def test_a_loaded_model():
    model = cw.load_model(keywords, labels=["no", "yes"])
    with model.borrowed():
        outputs = model.predict(["It is long."], lambda calls: None)
    assert (outputs.labels, outputs.values.tolist()) == (("no", "yes"), [[0.5, 0.5]])
    assert (model.info.name, model.removals, model.has_gradients) == (
        "keywords",
        ("delete",),
        False,
    )


def test_errors_are_caught_as_before():
    from chunkwise.errors import InputError, ModelError

    with pytest.raises(InputError) as refusal:
        cw.explain(keywords, "")
    assert isinstance(refusal.value, ValueError)
    with pytest.raises(ModelError):
        cw.explain(lambda texts: 1 / 0, REVIEW)
    with pytest.warns(cw.ChunkwiseWarning, match="did not read"):
        cw.explain(cw.load_model(keywords, window=8), REVIEW)
    assert all(issubclass(each, cw.ChunkwiseError) for each in (InputError, ModelError))
    assert issubclass(cw.ChunkwiseWarning, UserWarning)


def test_options_passed_on_by_name(tmp_path):
    """These reach a run and an audit through ``**options``, where no signature shows them."""
    of_both = {"language": "de", "estimator": "exact", "removal": "delete", "scale": "probability"}
    of_both |= {"tolerance": 0.2, "budget": 99, "steps": None, "long": "windows", "seed": 1}
    of_a_run = {"by": "phrase", "method": "shap", "fixed": None, "refine": 1, "refine_by": "word"}
    of_models = {
        name: eval(default) for name, _, default in THEN["names"]["load_model"] if default
    } | {"labels": ["no", "yes"], "progress": False}
    run = cw.explain_corpus(
        keywords, ["So good."], tmp_path / "r", **of_both | of_a_run | of_models
    )
    e = next(iter(run)).explanation
    assert (e.label, e.scale, e.settings.by) == ("yes", "probability", "phrase")
    audit = cw.audit(keywords, ["Good. Dull."], tmp_path / "a", **of_both | of_models)
    assert audit.settings.items() >= of_both.items()


@pytest.mark.parametrize("name", THEN["flags"])
def test_flags(name):
    now, then = surface.flags()[name], THEN["flags"][name]
    assert_holds(now, then)
    assert not any(now[flag]["required"] for flag in now.keys() - then.keys())


def interrupted(texts):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--version"], 0),
        (["explain", REVIEW, *MODEL], 0),
        (["explain", " ", *MODEL], 1),
        (["explain", REVIEW, "--model", "support:nothing"], 1),
        (["explain", "--colour"], 2),
        (["run", "corpus.csv", "--out", "out"], 2),
        (["run", "corpus.csv", "--out", "out", *MODEL, "--limit", "1"], 0),
        (["run", "corpus.csv", "--out", "out", *MODEL, "--max-calls", "0", "--limit", "1"], 0),
        (["run", "corpus.csv", "--out", "out", *MODEL], 3),
        (["audit", "corpus.csv", "--out", "out", *MODEL], 3),
        (["export", "nowhere"], 1),
        (["explain", REVIEW, "--model", "release.test_surface:interrupted"], 130),
    ],
)
def test_exit_statuses(arguments, status, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.csv").write_text("id,text\n1,Good. Dull.\n2,\n")
    assert command(*arguments)[0] == status
