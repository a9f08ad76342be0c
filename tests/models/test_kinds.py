"""The table of kinds: what each takes and can do, and advice on what cannot be explained."""

import pytest
from sklearn.dummy import DummyClassifier

import chunkwise as cw
from chunkwise.models import kinds
from chunkwise.models.base import Billed, Sampling, Streaming, Timed
from chunkwise.models.function import FunctionModel
from chunkwise.models.options import ModelOptions
from chunkwise.models.sklearn import EstimatorModel
from chunkwise.options import declared

OTHER = "For another format, such as GGUF, MLflow, spaCy or Keras, serve the model"


@pytest.mark.parametrize(
    ("files", "given", "advice"),
    [
        (["m.GGUF"], "m.GGUF", f"is a file; .*{OTHER}"),
        (["MLmodel", "model.pkl"], "", f"has no config.json; .*{OTHER}"),
        (["config.cfg", "meta.json"], "", f"has no config.json; .*{OTHER}"),
        (["saved_model.pb"], "", f"has no config.json; .*{OTHER}"),
        (["best.pt"], "best.pt", f"is a file; .*{OTHER}"),
        (["model_head.pkl", "model.safetensors"], "", "SetFit model, whose head is a pickle"),
        (["a.onnx", "b.onnx"], "", "'a.onnx' and 'b.onnx'; give the path"),
    ],
)
def test_files_of_other_kinds(files, given, advice, tmp_path):
    for name in files:
        (tmp_path / name).write_text("{}")
    with pytest.raises(cw.ChunkwiseError, match=advice):
        cw.load_model(tmp_path / given)


def test_the_kinds_between_them_take_every_option_and_no_other():
    taken = {name for kind in (*kinds.NAMED_KINDS, *kinds.OBJECT_KINDS) for name in kind.options}
    for_every_model = {"window", "batch_size", "allow_pickle", "name", "cache"}
    assert taken == declared(ModelOptions).keys() - for_every_model


def test_a_new_kind_is_one_row(monkeypatch):
    class Lexicon:
        def __call__(self, texts):
            return [0.9 if "good" in text else 0.2 for text in texts]

    def matches(model, _):
        return isinstance(model, Lexicon)

    row = kinds.ModelKind("a lexicon", matches, "function:function_model", ("labels",))
    monkeypatch.setattr(kinds, "OBJECT_KINDS", (row, *kinds.OBJECT_KINDS))
    assert cw.explain(cw.load_model(Lexicon(), labels=["no", "yes"]), "So good.").label == "yes"
    with pytest.raises(cw.InputError, match="`outputs=` does not apply to a lexicon"):
        cw.load_model(Lexicon(), outputs="scores")


@pytest.mark.parametrize(
    ("given", "options", "abilities"),
    [
        (len, {}, {FunctionModel}),
        (DummyClassifier().fit([[0], [1]], [0, 1]), {}, {FunctionModel, EstimatorModel, Timed}),
        ("http://127.0.0.1/predict", {}, {Streaming}),
        (
            "http://127.0.0.1",
            {"prompt": "{text}", "labels": ["No", "Yes"], "served_model": "m"},
            {Streaming, Billed, Sampling},
        ),
    ],
)
def test_a_model_has_only_its_own_abilities(given, options, abilities):
    model = cw.load_model(given, **options)  # which sends no request
    every = (Billed, FunctionModel, EstimatorModel, Sampling, Streaming, Timed)
    assert {ability for ability in every if isinstance(model, ability)} == abilities
