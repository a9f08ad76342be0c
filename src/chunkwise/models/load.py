"""``cw.load_model``: tells the kinds of model apart. Heavy libraries load only when needed."""

import os
import sys
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chunkwise.errors import InputError, ModelError, brief, needing
from chunkwise.importing import IMPORT_PATH, imported
from chunkwise.models import kinds, sklearn
from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile, cache_path
from chunkwise.models.function import BATCH_SIZE, Function, FunctionModel
from chunkwise.models.identity import state_of
from chunkwise.models.options import ModelOptions
from chunkwise.models.provenance import Provenance
from chunkwise.models.tabular import saved
from chunkwise.models.tabular.native import is_native
from chunkwise.models.tabular.native.predictor import native_model
from chunkwise.options import documenting, gathered

_DECIDING = ("outputs", "labels", "multi_label", "candidate_labels")  # and not in a model's info


@documenting(ModelOptions)
def load_model(
    model: object,
    *,
    outputs: str | None = None,
    labels: Iterable[object] | None = None,
    multi_label: bool | None = None,
    window: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    candidate_labels: Iterable[str] | None = None,
    hypothesis_template: str | None = None,
    prompt: str | os.PathLike[str] | None = None,
    protocol: str | None = None,
    served_model: str | None = None,
    request: object = None,
    response: object = None,
    headers: object = None,
    concurrency: int | None = None,
    max_tokens: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    name: str | None = None,
    tokenizer: object = None,
    timeout: float | None = None,
    allow_pickle: bool = False,
) -> TextModel:
    """Load a classifier once, to explain many texts or rows with it.

    Args:
        model: A Hugging Face name, folder (an adapter's, SetFit's or ONNX too), pipeline or
            (model, tokenizer); (sentence encoder, classifier); a function, async or not, of a list
            of texts or of a DataFrame; a fitted scikit-learn, LightGBM, XGBoost, CatBoost or
            statsmodels model, or its file; a ``package.module:object`` that names any of these;
            or an endpoint's URL.
    """
    return load(model, gathered(ModelOptions, locals()))


def load(model: object, options: ModelOptions) -> TextModel:
    if options.cache is not None:
        CacheFile(options.cache)  # refused now, and not by each document
    if isinstance(model, TextModel):
        return model if options == ModelOptions() else _adopting(_copied(model, options), options)
    if isinstance(model, str | os.PathLike):
        loaded = _from_name(os.fspath(model), options)
    else:
        loaded = _from_object(model, None, options)
    if not loaded.traits.is_remote:
        loaded.provenance = _provenance(model, loaded, options)
    return _adopting(loaded, options)


def load_for_tables(model: object) -> FunctionModel:
    """Load a model that is to be given a table's rows. One that is loaded is returned as it is."""
    # A hub name is refused without trying it, since trying would import torch.
    is_other_name = isinstance(model, str | os.PathLike) and not names_an_object(os.fspath(model))
    loaded = None if is_other_name else load_model(model)
    if loaded is not None and loaded.traits.is_remote:
        raise ModelError(
            "An endpoint is given texts; for a table, wrap it in a function of a DataFrame."
        )
    if not isinstance(loaded, FunctionModel):
        raise ModelError(
            f"{brief(model)} is not a model of tables. Give a fitted model, its file "
            f"({', '.join(saved.safe_suffixes())}), a function of a DataFrame, or "
            "package.module:object."
        )
    if loaded.cache is not None:
        raise InputError(
            "A cache file keeps answers about texts. For a table, load the model without "
            "`cache=`, and pass `cache=cw.Cache()` to explain_row."
        )
    return loaded


def _provenance(model: object, loaded: TextModel, options: ModelOptions) -> Provenance:
    chosen = [getattr(options, name) for name in _DECIDING]
    provenance = partial(
        Provenance,
        options=chosen,
        origin=(*loaded.provenance.origin, loaded.info, chosen, state_of(files_of(model))),
        code=loaded.function.call if isinstance(loaded, FunctionModel) else None,
    )
    if not isinstance(model, str | os.PathLike):
        return provenance(given=model)
    name = os.fspath(model)
    path = Path(os.path.expanduser(name))
    if saved.is_model_file(path) or not names_an_object(name):
        return provenance([path], is_fixed=True)
    given = imported(name, ModelError)
    source = getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
    return provenance([Path(source)] if source else [], given)


def options_for_another(other: object, first: object, options: ModelOptions) -> ModelOptions:
    """Return the options that a second model shares with the one that they were given for."""
    servers = {urlsplit(it)[:2] if isinstance(it, str) else None for it in (first, other)}
    headers = options.headers if len(servers) == 1 else None  # a key is for one server
    tokenizer = None if is_hub_name(other) or isinstance(other, tuple) else options.tokenizer
    return replace(options, revision=None, name=None, headers=headers, tokenizer=tokenizer)


def _adopting(model: TextModel, options: ModelOptions) -> TextModel:
    model.info = replace(model.info, name=options.name or model.info.name)
    model.cache = options.cache or model.cache
    return model


def _copied(model: TextModel, options: ModelOptions) -> TextModel:
    """A loaded model can still be given a name or a cache. The caller's own stays as it was."""
    if replace(options, cache=None, name=None) != ModelOptions():
        raise InputError("This model is already loaded; give its options where it is loaded.")
    return copy(model)


def names_an_object(name: str) -> bool:
    """Say whether a name is that of a saved estimator or an importable object."""
    path = Path(os.path.expanduser(name))
    if saved.is_model_file(path):
        return not _is_url(name) and not os.path.isdir(path)
    return bool(IMPORT_PATH.fullmatch(name)) and not os.path.exists(path)


def is_hub_name(model: object) -> bool:
    """Say whether this can only be a Hugging Face name or folder."""
    if not isinstance(model, str | os.PathLike):
        return False
    return not (_is_url(os.fspath(model)) or names_an_object(os.fspath(model)))


def files_of(*models: object) -> list[Path]:
    """Return the files and folders that models are loaded from, so that none is written over."""
    names = [os.path.expanduser(it) for it in models if isinstance(it, str | os.PathLike)]
    modules = [name.split(":")[0] for name in names if IMPORT_PATH.fullmatch(name)]
    paths = [*names, *(module.replace(".", "/") + ".py" for module in modules)]
    return [Path(path) for path in paths if os.path.exists(path)]


def inputs_of(model: object, options: Mapping[str, Any]) -> list[Path]:
    """Return the same with the prompt's file and the cache, from the options as they were given."""
    cache = options.get("cache") and cache_path("cache", options["cache"])
    return files_of(model, options.get("prompt"), cache)


def _is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def _from_name(name: str, options: ModelOptions) -> TextModel:
    if _is_url(name):
        from chunkwise.models.http.endpoint import endpoint_model

        return endpoint_model(name, options)
    if not name.strip():
        raise ModelError("The model's name is empty; give a Hugging Face name or a folder.")
    if names_an_object(name):
        path = Path(os.path.expanduser(name))
        if saved.is_model_file(path):
            return _from_object(saved.read_file(path, options.allow_pickle), name, options)
        return _from_object(imported(name, ModelError), name, options)
    if (found := kinds.from_path(name, options)) is not None:  # ONNX, SetFit, or advice
        return found
    if options.prompt is not None:
        return _prompted(name, options)

    with needing(f"{brief(name)}, taken for a Hugging Face model,", "torch", "transformers"):
        from chunkwise.models.huggingface.pretrained import from_pretrained

    return from_pretrained(name, options)


def _from_object(model: Any, name: str | None, options: ModelOptions) -> TextModel:
    if isinstance(model, TextModel):
        return _copied(model, options)
    if (found := kinds.from_object(model, name, options)) is not None:
        return found
    if isinstance(model, tuple) or _is_from_transformers(model):
        if options.prompt is not None:
            return _prompted(model, options)
        with needing("A Hugging Face model", "torch", "transformers"):
            from chunkwise.models.huggingface.pretrained import from_objects

        return from_objects(model, options)
    if is_native(model):
        return native_model(model, name, options)
    if sklearn.is_estimator(model):
        return sklearn.estimator_model(model, name, options)
    if callable(model):
        options.allow("a function", "outputs", "labels", "multi_label", "tokenizer")
        function = Function(
            model,
            name or getattr(model, "__name__", type(model).__name__),
            options.kind("probabilities"),
            options.labels or sklearn.labels_of_method(model),
            options,
            getattr(model, "__self__", None),
            gives_targets=sklearn.is_method_of_regressor(model),
        )
        return FunctionModel(function, options.batch_size or BATCH_SIZE)
    raise ModelError(
        f"{brief(model)} is not a model. Give a Hugging Face name, folder, pipeline or (model, "
        "tokenizer), a scikit-learn pipeline, a URL, or a function of a list of texts."
    )


def _prompted(model: Any, options: ModelOptions) -> TextModel:
    with needing("A local language model", "torch", "transformers"):
        from chunkwise.models.huggingface.prompted import prompted_model

    return prompted_model(model, options)


def _is_from_transformers(model: object) -> bool:
    return any(kind.__module__.startswith("transformers.") for kind in type(model).__mro__)
