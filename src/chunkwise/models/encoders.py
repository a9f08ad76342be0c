"""A sentence-transformers encoder under a head: as a pair, in a pipeline, or as SetFit keeps it."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

from chunkwise.errors import InputError, ModelError, describe, needing
from chunkwise.models import sklearn
from chunkwise.models.answers import epsilon_of
from chunkwise.models.base import TextModel, Traits
from chunkwise.models.function import Function, FunctionModel
from chunkwise.models.huggingface.device import choose_device
from chunkwise.models.huggingface.folders import SETFIT_HEAD
from chunkwise.models.huggingface.source import loading
from chunkwise.models.kinds import encoder_in, encoder_of_pipeline
from chunkwise.models.masker import Masker
from chunkwise.models.options import ModelOptions
from chunkwise.text.document import Document
from chunkwise.text.spans import Span

_FIRST_BIAS = 1e-2  # what SetFit's own head is initialised with


def from_pair(pair: tuple[Any, Any], name: str | None, options: ModelOptions) -> FunctionModel:
    encoder = encoder_in(pair)
    [head] = [part for part in pair if part is not encoder]
    name = name or f"{name_of(encoder)} → {type(head).__name__}"
    embed = partial(encoder.encode, show_progress_bar=False)
    return _with_head(encoder, embed, head, name, options)


def from_pipeline(pipeline: Any, name: str | None, options: ModelOptions) -> FunctionModel:
    encoder = encoder_of_pipeline(pipeline)
    plain = sklearn.estimator_model(pipeline, name, replace(options, tokenizer=None))
    name = name or f"{name_of(encoder)} → {type(pipeline.steps[-1][1]).__name__}"
    function, step = replace(plain.function, name=name, options=options), pipeline.steps[0][1]
    call = getattr(step, "func", None)
    call = call.func if isinstance(call, partial) else call
    is_bare = getattr(call, "__self__", None) is encoder  # so it embeds its input as it comes
    return (_EncodedModel if is_bare else _EncodingPipeline)(encoder, function)


def from_setfit(model: Any, name: str | None, options: ModelOptions) -> FunctionModel:
    embed = partial(model.encode, show_progress_bar=False)
    name = name or f"SetFit on {name_of(model.model_body)}"
    return _with_head(model.model_body, embed, model.model_head, name, options, model.labels)


def from_setfit_folder(name: str, _: str | None, options: ModelOptions) -> FunctionModel:
    """Load a saved SetFit model. The setfit package is needed only for a head of its own class."""
    path = Path(os.path.expanduser(name))
    head_file = path / SETFIT_HEAD if path.is_dir() else path
    with needing("A SetFit model", "sentence-transformers"):
        from sentence_transformers import SentenceTransformer

    with loading(name):
        device, saved = choose_device(options.device), head_file.with_name("config_setfit.json")
        settings = json.loads(saved.read_bytes()) if saved.is_file() else {}
        with needing("This model's head", "setfit"):
            head = joblib.load(head_file)
        encoder = SentenceTransformer(
            str(head_file.parent), device=str(device), local_files_only=True
        )
    embed = partial(
        encoder.encode,
        normalize_embeddings=bool(settings.get("normalize_embeddings")),
        show_progress_bar=False,
    )
    options = replace(options, device=None)
    return _with_head(encoder, embed, head, name, options, settings.get("labels"))


def _with_head(
    encoder: Any,
    embed: Callable[[Any], Any],
    head: Any,
    name: str,
    options: ModelOptions,
    names: list[str] | None = None,
) -> FunctionModel:
    """Join an encoder and a head. ``names`` are SetFit's labels for classes that are numbers."""
    if hasattr(head, "multitarget"):  # SetFit's own, a layer of torch
        if options.outputs not in (None, "probabilities"):
            raise InputError("SetFit's own head gives probabilities; leave `outputs=` out.")
        if head.linear.bias is not None and (head.linear.bias == _FIRST_BIAS).all():
            raise _untrained(name)

        # Caches on disk know the model by this function's bytecode, so it must not change.
        def score(texts: list[str]) -> Any:
            return head.predict_proba(head.linear.weight.new_tensor(embed(texts).tolist()))

        is_multi_label = head.multitarget if options.multi_label is None else options.multi_label
        kind = replace(options, multi_label=is_multi_label).kind("probabilities")
        labels = options.labels or (tuple(map(str, names)) if names else None)
        return _EncodedModel(encoder, Function(score, name, kind, labels, options))

    _check_fitted(head, name)
    classes = getattr(head, "classes_", [])
    has_targets = getattr(head, "multilabel_", False) or any(np.ndim(each) for each in classes)
    if has_targets and options.multi_label is None and hasattr(head, "predict_proba"):
        options = replace(options, multi_label=None if options.outputs == "scores" else True)
    if names and not options.labels and not any(isinstance(each, str) for each in classes):
        places = range(len(classes)) if has_targets else map(int, classes)
        try:
            options = replace(options, labels=tuple(names[at] for at in places))
        except IndexError:
            raise ModelError(
                f"{name} has classes that its labels do not name; give `labels=`."
            ) from None
    pipeline = Pipeline([("encoder", FunctionTransformer(embed)), ("head", head)])
    return _EncodedModel(encoder, sklearn.estimator_model(pipeline, name, options).function)


class _EncodedModel(FunctionModel):
    """A sentence encoder with a head. Its window is the encoder's limit.

    That is often below its tokenizer's: 256 tokens, not 512, for MiniLM.
    """

    def __init__(self, encoder: Any, function: Function) -> None:
        options, self._encoder = function.options, encoder
        tokenizer, limit = getattr(encoder, "tokenizer", None), encoder.max_seq_length
        is_narrowed = False
        if options.tokenizer is None and getattr(tokenizer, "is_fast", False):
            prompt = encoder.prompts.get(encoder.default_prompt_name) or ""
            limit -= len(tokenizer.tokenize(prompt.rstrip()))  # type: ignore[union-attr]
            if (options.window or 0) > limit:
                raise InputError(f"This model reads at most {limit} tokens; lower `window=`.")
            is_narrowed = (options.window or limit) < limit
            options = replace(options, tokenizer=tokenizer, window=options.window or limit)
        super().__init__(replace(function, options=options))
        self.reads_past_window = is_narrowed
        # A head sees only the embedding, and so can have no rule about sentences.
        self.traits = traits_of(encoder, self.traits)

    def check_input(self, document: Document) -> None:
        """The library would read a dict or a chat in a way of its own, which no head has seen."""
        TextModel.check_input(self, document)

    def borrowed(self) -> AbstractContextManager[object]:
        return in_its_mode(self._encoder)


class _EncodingPipeline(_EncodedModel):
    """A pipeline whose first step calls an encoder in its own way, and so may take fields.

    How it joins them is unknown, so they are explained only if all fit in the window together.
    """

    def check_input(self, document: Document) -> None:
        FunctionModel.check_input(self, document)
        if document.form and self.traits.has_known_window and not self.fits(document):
            raise InputError(
                "These texts together are more than the pipeline's encoder reads, and nothing says "
                "how it joins them or which it cuts. Shorten them, or pass the pipeline's "
                "predict_proba as the model, which does not report unread text."
            )

    def read(self, document: Document) -> Masker:
        if document.form:
            return Masker(document, document, self.predict, self._batch_size)
        return super().read(document)

    def fits(self, document: Document) -> bool:
        joined = Document(document.text, (Span(0, len(document.text)),))
        return super().fits(joined if document.form else document)


def traits_of(encoder: Any, traits: Traits) -> Traits:
    """Add to a model's traits what follows from its being this network."""
    traits = replace(traits, is_smooth=True)
    epsilon = max(map(epsilon_of, encoder.parameters()), default=0.0)
    return traits.in_half_precision(epsilon) if epsilon > np.finfo(np.float32).eps else traits


@contextmanager
def in_its_mode(encoder: Any) -> Iterator[None]:
    """Restore the training mode afterwards, since ``encode`` turns it off."""
    modes = [(part, part.training) for part in encoder.modules()]
    try:
        yield
    finally:
        for part, training in modes:
            part.training = training


def _check_fitted(head: Any, name: str) -> None:
    try:
        check_is_fitted(head)
    except NotFittedError as error:
        raise _untrained(name) from error
    except (TypeError, AttributeError) as error:
        raise ModelError(
            f"The head of {name} is not one of scikit-learn's ({describe(error)}); wrap both in a "
            "function of a list of texts, and give `tokenizer=`."
        ) from error


def _untrained(name: str) -> ModelError:
    return ModelError(f"The head of {name} has not been trained; fit it first.")


def name_of(encoder: Any) -> str:
    found = getattr(getattr(encoder, "tokenizer", None), "name_or_path", None)
    return str(found or type(encoder).__name__)
