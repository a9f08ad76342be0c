"""The table of the kinds of model that ``cw.load_model`` accepts.

To add a kind, write a module with a function ``(given, name, options) -> TextModel``, and add a row
to ``NAMED_KINDS``, ``OBJECT_KINDS`` or ``EMBEDDING_KINDS``, where the first match wins.
A kind is recognised without importing its library, which may be slow or absent.
"""

import inspect
import logging
import pkgutil
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from chunkwise.errors import ModelError, brief, listed, needing
from chunkwise.models.base import TextModel
from chunkwise.models.huggingface import folders
from chunkwise.models.options import ModelOptions
from chunkwise.models.sklearn import is_estimator
from chunkwise.models.tabular.libraries import is_a, is_native, is_scorecard

_ONNX_OBJECT = (
    "Give an ONNX model as its folder or its .onnx file, with config.json and the tokenizer "
    "beside it; or wrap it in a function of a list of texts."
)
# These objects would otherwise pass for a function or a regressor. Keys are (package, class).
_LOOKALIKES = {
    ("sentence_transformers", "SentenceTransformer"): (
        "A SentenceTransformer gives embeddings, and not labels. Fit a scikit-learn classifier on "
        "them and pass (encoder, classifier), or use a SetFit model. To explain the similarity of "
        'two texts, set `outputs="similarity"`.'
    ),
    ("sentence_transformers", "CrossEncoder"): (
        "Give a CrossEncoder's name or folder, or pass (its.model, its.tokenizer)."
    ),
    ("onnxruntime", "InferenceSession"): _ONNX_OBJECT,
    ("optimum", "ORTModel"): _ONNX_OBJECT,
}


@dataclass(frozen=True)
class ModelKind:
    """One row of the table."""

    description: str  # what messages call it
    # It may raise a ModelError instead, for a model of this kind that cannot be loaded as given.
    matches: Callable[[Any, ModelOptions], bool]
    loader: str  # "module:function" within this package, imported only when it is needed
    options: tuple[str, ...]  # those that it takes, besides the ones that every model takes
    packages: tuple[str, ...] = ()  # the optional packages that it needs

    def load(self, given: object, name: str | None, options: ModelOptions) -> TextModel:
        """``name`` is the string by which the user named the model, if it was not an object."""
        options.allow(self.description, *self.options)
        purpose = f"{brief(name or type(given).__name__)}, taken for {self.description},"
        with needing(purpose, *self.packages) if self.packages else nullcontext():
            loader = pkgutil.resolve_name(f"{__package__}.{self.loader}")
        model: TextModel = loader(given, name, options)
        return model


def kind_of(given: object, options: ModelOptions) -> ModelKind:
    """Return the first kind that matches a URL, a Hugging Face name, a folder or an object."""
    if options.outputs == "similarity":
        return _kind_that_embeds(given, options)
    _refuse_lookalike(given, options)
    for kind in NAMED_KINDS if isinstance(given, str) else OBJECT_KINDS:
        if kind.matches(given, options):
            return kind
    raise ModelError(
        f"{brief(given)} is not a model. Give a Hugging Face name, folder, pipeline or (model, "
        "tokenizer), a scikit-learn pipeline, a URL, or a function of a list of texts."
    )


def _kind_that_embeds(given: object, options: ModelOptions) -> ModelKind:
    for kind in EMBEDDING_KINDS:
        if kind.matches(given, options):
            return kind
    # A URL may hold a key, so it is not quoted.
    what = "an endpoint" if isinstance(given, str) else f"a {type(given).__name__}"
    raise ModelError(
        '`outputs="similarity"` needs a sentence-transformers model, its name or folder, or a '
        f"function that embeds a list of texts, and not {what}; wrap it in such a function."
    )


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def encoder_in(parts: tuple[object, ...]) -> Any:
    """Return the sentence encoder among some objects, or None."""
    return next(filter(_is_encoder, parts), None)


def encoder_of_pipeline(pipeline: object) -> Any:
    """Return the sentence encoder that a pipeline's first step calls, or None.

    The step may hold the encoder, its ``encode``, or a function that calls it. Without the encoder
    we could not know its window, and would credit chunks that it never reads.
    """
    steps = getattr(pipeline, "steps", None) if is_a(pipeline, "sklearn", "Pipeline") else None
    if not steps:
        return None
    held = list(getattr(steps[0][1], "__dict__", {}).values())
    held = [each.func if isinstance(each, partial) else each for each in held]
    for function in list(filter(inspect.isfunction, held)):
        outer = inspect.getclosurevars(function)
        held += [*outer.nonlocals.values(), *outer.globals.values()]
    return encoder_in(tuple(each.__self__ if inspect.ismethod(each) else each for each in held))


def _is_setfit_folder(name: str, options: ModelOptions) -> bool:
    if not any(file.name == folders.SETFIT_HEAD for file in folders.files_at(name)):
        return False
    if not options.allow_pickle:
        raise ModelError(
            f"{name} is a SetFit model, whose head is a pickle, which can run any code. If you "
            "trust it, pass `allow_pickle=True`."
        )
    return True


def _is_onnx(name: str, options: ModelOptions) -> bool:
    """Weights that transformers may load are preferred to an ONNX file beside them."""
    for file in folders.files_at(name):
        is_pickled = file.match("*_model*.bin") and "openvino" not in file.name
        if file.suffix == ".safetensors" or (is_pickled and options.allow_pickle):
            return False
    if not (graphs := folders.onnx_graphs(name)):
        return False
    if options.prompt is not None or options.writes_answers:
        raise ModelError(f"{name} is in ONNX, which cannot be prompted here; give the original.")
    if len(graphs) > 1 and not any(graph.name == "model.onnx" for graph in graphs):
        names = listed(graph.name for graph in graphs)
        raise ModelError(f"{name} holds {names}; give the path of the one to explain.")
    logging.getLogger("transformers").addFilter(_is_not_about_torch)
    return True


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    """Without torch, transformers warns on import that no model will be available."""
    return "PyTorch was not found" not in str(record.msg)


def _is_for_transformers(name: str, _: ModelOptions) -> bool:
    folders.check_transformers_folder(name)  # before torch is imported, which is slow or impossible
    return True


def _is_encoder(thing: object) -> bool:
    return is_a(thing, "sentence_transformers", "SentenceTransformer")


def _is_encoder_or_its_method(model: Any, _: ModelOptions) -> bool:
    is_encode = inspect.ismethod(model) and model.__name__ == "encode"
    return _is_encoder(model.__self__ if is_encode else model)


def _is_plain_function(model: object, _: ModelOptions) -> bool:
    """These libraries' networks can be called too, but not with texts."""
    is_network = is_a(model, "sentence_transformers") or is_a(model, "transformers")
    return callable(model) and not is_network


def _is_setfit(model: object, _: ModelOptions) -> bool:
    return _is_encoder(getattr(model, "model_body", None)) and hasattr(model, "model_head")


def _is_encoder_and_head(model: object, _: ModelOptions) -> bool:
    if not (isinstance(model, tuple) and len(model) == 2) or encoder_in(model) is None:
        return False
    return any(is_estimator(part) and not _is_encoder(part) for part in model)


def _is_encoder_pipeline(model: object, _: ModelOptions) -> bool:
    return encoder_of_pipeline(model) is not None and is_estimator(model)


def _is_points(model: Any, _: ModelOptions) -> bool:
    return inspect.ismethod(model) and model.__name__ == "score" and is_scorecard(model.__self__)


def _is_from_transformers(model: object) -> bool:
    return isinstance(model, tuple) or is_a(model, "transformers")


def _refuse_lookalike(model: object, options: ModelOptions) -> None:
    """Refuse an object that is not a classifier, but has the methods of one."""
    if _is_encoder_and_head(model, options):
        return
    for part in model if isinstance(model, tuple) and len(model) == 2 else (model,):
        for (package, name), advice in _LOOKALIKES.items():
            if is_a(part, package, name):
                raise ModelError(advice)


_READING = ("outputs", "labels", "multi_label")
_CLASSIFIER = (*_READING, "candidate_labels", "hypothesis_template")
_PROMPTED = ("prompt", "labels", "device")
_ANSWERING = ("prompt", "outputs", "answer_tokens", "device")
_ENDPOINT = (
    *("protocol", "served_model", "revision", "request", "response", "headers"),
    *("timeout", "concurrency", "prompt", "parse", "max_tokens", "tokenizer"),
    *("answer_tokens", "measure", "still_made"),
)
_TORCH = ("torch", "transformers")

NAMED_KINDS = (
    ModelKind(
        "an endpoint",
        lambda name, _: is_url(name),
        "http.endpoint:endpoint_model",
        (*_READING, *_ENDPOINT),
    ),
    ModelKind(
        "a SetFit model",
        _is_setfit_folder,
        "encoders:from_setfit_folder",
        (*_READING, "device"),
        ("sentence-transformers",),
    ),
    ModelKind(
        "an ONNX model",
        _is_onnx,
        "huggingface.onnx:onnx_model",
        _CLASSIFIER,
        ("onnxruntime", "transformers"),
    ),
    ModelKind(
        "a language model that writes answers",
        lambda name, options: options.writes_answers and _is_for_transformers(name, options),
        "huggingface.answering:from_name",
        (*_ANSWERING, "dtype", "revision"),
        _TORCH,
    ),
    ModelKind(
        "a prompted model",
        lambda name, options: options.prompt is not None and _is_for_transformers(name, options),
        "huggingface.prompted:from_name",
        (*_PROMPTED, "dtype", "revision"),
        _TORCH,
    ),
    ModelKind(
        "a Hugging Face model",
        _is_for_transformers,
        "huggingface.pretrained:from_name",
        (*_CLASSIFIER, "device", "dtype", "revision"),
        _TORCH,
    ),
)
OBJECT_KINDS = (
    ModelKind(
        "a function that answers",
        lambda model, options: options.outputs == "answers" and _is_plain_function(model, options),
        "regeneration:AnsweringFunction",
        ("outputs", "measure", "still_made"),
    ),
    ModelKind("a loaded SetFit model", _is_setfit, "encoders:from_setfit", _READING),
    ModelKind(
        "a sentence encoder and its head", _is_encoder_and_head, "encoders:from_pair", _READING
    ),
    ModelKind(
        "a pipeline with a sentence encoder",
        _is_encoder_pipeline,
        "encoders:from_pipeline",
        (*_READING, "tokenizer"),
    ),
    ModelKind(
        "a loaded language model that writes answers",
        lambda model, options: options.writes_answers and _is_from_transformers(model),
        "huggingface.answering:from_objects",
        _ANSWERING,
        _TORCH,
    ),
    ModelKind(
        "a loaded language model",
        lambda model, options: options.prompt is not None and _is_from_transformers(model),
        "huggingface.prompted:from_objects",
        _PROMPTED,
        _TORCH,
    ),
    ModelKind(
        "a pipeline, which has its own device",
        lambda model, _: is_a(model, "transformers") and hasattr(model, "_postprocess_params"),
        "huggingface.pretrained:from_pipeline",
        _CLASSIFIER,
        _TORCH,
    ),
    ModelKind(
        "a loaded Hugging Face model",
        lambda model, _: _is_from_transformers(model),
        "huggingface.pretrained:from_pair",
        (*_CLASSIFIER, "device"),
        _TORCH,
    ),
    ModelKind(
        "a booster or a statsmodels result",
        lambda model, _: is_native(model),
        "tabular.libraries:native_model",
        _READING,
    ),
    ModelKind(
        "a scikit-learn model",
        lambda model, _: is_estimator(model),
        "sklearn:estimator_model",
        (*_READING, "tokenizer"),
    ),
    ModelKind("a Scorecard's points", _is_points, "sklearn:points_model", ("outputs", "labels")),
    ModelKind(
        "a function",
        lambda model, _: callable(model),
        "function:function_model",
        (*_READING, "tokenizer"),
    ),
)
EMBEDDING_KINDS = (
    ModelKind(
        "a sentence encoder",
        lambda name, _: isinstance(name, str) and not is_url(name),
        "retriever:from_name",
        ("outputs", "device", "dtype", "revision"),
        ("sentence-transformers",),
    ),
    ModelKind(
        "a loaded sentence encoder",
        _is_encoder_or_its_method,
        "retriever:from_encoder",
        ("outputs",),
    ),
    ModelKind(
        "a function that embeds",
        _is_plain_function,
        "similarity:from_function",
        ("outputs", "tokenizer"),
    ),
)
