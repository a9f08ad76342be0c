"""``cw.load_model``: from whatever names a model to a ``TextModel``, by the table in ``kinds``."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.importing import IMPORT_PATH, imported
from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile, cache_path
from chunkwise.models.function import FunctionModel
from chunkwise.models.generative import GenerativeModel
from chunkwise.models.kinds import is_url, kind_of
from chunkwise.models.options import ModelOptions
from chunkwise.models.provenance import Provenance, file_stats
from chunkwise.models.sklearn import EstimatorModel, points_model
from chunkwise.models.tabular import saved
from chunkwise.models.tabular.libraries import is_scorecard, last_estimator
from chunkwise.options import documenting, gathered

# The options that decide a model's answers and are not in its ``ModelInfo``.
_DECIDING = ("outputs", "labels", "multi_label", "candidate_labels")


@documenting(ModelOptions)
def load_model(
    model: object,
    *,
    outputs: str | None = None,
    labels: Iterable[object] | Mapping[Any, float] | None = None,
    multi_label: bool | None = None,
    window: int | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    candidate_labels: Iterable[str] | None = None,
    hypothesis_template: str | None = None,
    prompt: str | os.PathLike[str] | Sequence[Mapping[str, str] | str] | None = None,
    parse: object = None,
    answer_tokens: int | None = None,
    measure: str | None = None,
    still_made: object = None,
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
    """Load a model once, to explain many texts, rows or answers with it.

    Args:
        model: A Hugging Face name, folder (an adapter's, SetFit's or ONNX too), pipeline or
            (model, tokenizer); (sentence encoder, classifier); a function, async or not, of a list
            of texts or of a DataFrame; a fitted scikit-learn, LightGBM, XGBoost, CatBoost,
            statsmodels, optbinning or InterpretML model, or its file; a ``package.module:object``
            that names any of these; or an endpoint's URL. With ``outputs="similarity"``, a sentence
            encoder or its name, or a function that embeds a list of texts. A language model with a
            ``prompt`` and no ``labels`` is for ``cw.explain_answer``, as is any model with
            ``outputs="answers"``.
    """
    return load(model, gathered(ModelOptions, locals()))


def load(model: object, options: ModelOptions) -> TextModel:
    if options.cache is not None:
        CacheFile(options.cache)  # so that a bad path is refused now, and not for each document
    if isinstance(model, TextModel):
        if options == ModelOptions():
            return model
        return _with_name_and_cache(_copied(model, options), options)
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else None
    given = model if name is None else _named_by(name, options)
    if isinstance(given, TextModel):
        loaded = _copied(given, options)
    else:
        loaded = kind_of(given, options).load(given, name, options)
    if not loaded.traits.is_remote:
        loaded.provenance = _provenance(name, given, loaded, options)
    return _with_name_and_cache(loaded, options)


def load_for_tables(
    model: object, scale: str | None = None, adverse: object = None
) -> FunctionModel:
    """Load a model that is to be given a table's rows. One that is loaded is not loaded again.

    A scorecard has both probabilities and points, and ``scale`` and ``adverse`` choose which.
    """
    # A hub name is refused without trying it, since trying would import torch.
    loaded = None if is_hub_name(model) else load_model(model)
    if loaded is not None and loaded.traits.is_remote:  # its URL may hold a key, so is not quoted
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
    if not _asks_for_points(loaded, scale, adverse):
        return loaded
    function = loaded.function
    points = points_model(function.estimator, loaded.info.name, function.options)
    points.provenance = copy(loaded.provenance)
    points.provenance.origin += (points.info, "points")
    points.provenance.options = [loaded.provenance.options, "points"]
    return points


def _asks_for_points(model: FunctionModel, scale: str | None, adverse: object) -> bool:
    """A scorecard that was never scaled has points too, but only in the units of its estimator."""
    function = model.function
    card = last_estimator(function.estimator)
    if not (isinstance(model, EstimatorModel) and is_scorecard(card)):
        return False
    is_scaled = card.scaling_method is not None
    if scale == "score":
        return is_scaled or not function.gives_targets
    is_direction = str(adverse) in {"low", "high"} - set(function.labels or ())
    return is_scaled and is_direction and scale is None


def _named_by(name: str, options: ModelOptions) -> object:
    """Return the object that a model file or an import path holds, or else the name itself."""
    if not name.strip():
        raise ModelError("The model's name is empty; give a Hugging Face name or a folder.")
    if is_url(name) or not names_an_object(name):
        return name
    path = Path(os.path.expanduser(name))
    if saved.is_model_file(path):
        found = saved.read_file(path, options.allow_pickle)
    else:
        found = imported(name, ModelError)
    if isinstance(found, str):
        raise ModelError(f"{name} is not a model but the string {brief(found)}; give that itself.")
    return found


def _provenance(
    name: str | None, given: object, loaded: TextModel, options: ModelOptions
) -> Provenance:
    """``given`` is the user's own object, or what ``name`` was found to name."""
    chosen = [getattr(options, option) for option in _DECIDING]
    provenance = partial(
        Provenance,
        options=chosen,
        origin=(*loaded.provenance.origin, loaded.info, chosen, file_stats(files_of(name))),
        code=loaded.function.call if isinstance(loaded, FunctionModel) else loaded.provenance.code,
    )
    if name is None:
        return provenance(given=given)
    path = Path(os.path.expanduser(name))
    if saved.is_model_file(path) or not names_an_object(name):
        return provenance([path, *loaded.provenance.paths], is_fixed=True)
    source = getattr(sys.modules.get(name.partition(":")[0]), "__file__", None)
    return provenance([Path(source)] if source else [], given)


def options_for_another(other: object, first: object, options: ModelOptions) -> ModelOptions:
    """Return the options that a second model shares with the one that they were given for."""
    servers = {urlsplit(it)[:2] if isinstance(it, str) else None for it in (first, other)}
    headers = options.headers if len(servers) == 1 else None  # a key is for one server
    tokenizer = None if is_hub_name(other) or isinstance(other, tuple) else options.tokenizer
    return replace(options, revision=None, name=None, headers=headers, tokenizer=tokenizer)


def _with_name_and_cache(model: TextModel, options: ModelOptions) -> TextModel:
    model.info = replace(model.info, name=options.name or model.info.name)
    model.cache = options.cache or model.cache
    return model


def _copied(model: TextModel, options: ModelOptions) -> TextModel:
    """Copy a loaded model, so that a new name or cache leaves the caller's own as it was."""
    outputs = options.outputs if isinstance(model, GenerativeModel) else None
    already = ModelOptions(outputs=outputs and "answers")
    if replace(options, cache=None, name=None) != already:
        raise InputError("This model is already loaded; give its options where it is loaded.")
    return copy(model)


def names_an_object(name: str) -> bool:
    """Say whether a name is that of a saved estimator or an importable object."""
    path = Path(os.path.expanduser(name))
    if saved.is_model_file(path):
        return not is_url(name) and not os.path.isdir(path)
    return bool(IMPORT_PATH.fullmatch(name)) and not os.path.exists(path)


def is_hub_name(model: object) -> bool:
    """Say whether this can only be a Hugging Face name or folder."""
    if not isinstance(model, str | os.PathLike):
        return False
    return not (is_url(os.fspath(model)) or names_an_object(os.fspath(model)))


def files_of(*models: object) -> list[Path]:
    """Return the files and folders that models are loaded from, so that none is written over."""
    names = [os.path.expanduser(it) for it in models if isinstance(it, str | os.PathLike)]
    modules = [name.split(":")[0] for name in names if IMPORT_PATH.fullmatch(name)]
    paths = [*names, *(module.replace(".", "/") + ".py" for module in modules)]
    return [Path(path) for path in paths if os.path.exists(path)]


def inputs_of(model: object, options: Mapping[str, Any]) -> list[Path]:
    """Return a model's files, its prompt's file and its cache, from the options as given."""
    cache = cache_path("cache", options["cache"]) if options.get("cache") else None
    return files_of(model, options.get("prompt"), cache)
