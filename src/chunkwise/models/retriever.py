"""A sentence-transformers model as a retriever: loading it, and its prompts and windows."""

import inspect
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from posixpath import join
from typing import Any

from chunkwise.errors import InputError, ModelError, brief
from chunkwise.models.base import STEPS_OF_ROUNDING
from chunkwise.models.encoders import in_its_mode, name_of, traits_of
from chunkwise.models.function import BATCH_SIZE
from chunkwise.models.huggingface.device import choose_device
from chunkwise.models.huggingface.source import Source, loading
from chunkwise.models.options import ModelOptions
from chunkwise.models.provenance import Provenance
from chunkwise.models.similarity import Side, SimilarityModel
from chunkwise.notes import Note

_MODULES, _SETTINGS = "modules.json", "config_sentence_transformers.json"
_ROUTES = "router_config.json"
# For each of the library's tasks, the names that a model may give its prompt.
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
# Half precision moved the cosines of MiniLM, MPNet and E5 by 0.05 to 0.2 of its epsilon (RMS).
_STEPS_IN_A_COSINE = 0.3
_LOAD_IT = "load it yourself as a SentenceTransformer, and pass that"


def from_name(name: str, _: str | None, options: ModelOptions) -> SimilarityModel:
    from sentence_transformers import SentenceTransformer

    source = Source.of(name, options.revision)
    settings = {"use_safetensors": None if options.allow_pickle else True}
    with loading(name):
        _check_files(source, options.allow_pickle)
        encoder = SentenceTransformer(
            source.path,
            device=str(choose_device(options.device)),
            revision=options.revision,
            local_files_only=source.is_offline,
            model_kwargs=settings | ({"dtype": options.dtype} if options.dtype else {}),
        )
    model = from_encoder(encoder, name, replace(options, revision=source.commit(_MODULES)))
    # A router keeps each task's modules in folders that are named after the task.
    model.provenance = Provenance(sorted(Path(source.path).glob("[a-z]*_[0-9]_*")))
    return model


def from_encoder(given: Any, name: str | None, options: ModelOptions) -> SimilarityModel:
    """``given`` is an encoder, or its ``encode``, which reads queries and passages alike."""
    encoder: Any = given.__self__ if inspect.ismethod(given) else given
    default = encoder.prompts.get(encoder.default_prompt_name) or ""
    prompts = {
        task: next(filter(None, map(encoder.prompts.get, names)), "")
        for task, names in _PROMPT_NAMES.items()
    }
    has_prompts = any(prompts.values())
    if given is encoder and (has_prompts or _has_routes(encoder)):
        query, passage = (
            _side(encoder, task, prompt if has_prompts else default, options)
            for task, prompt in prompts.items()
        )
    else:
        query = passage = _side(encoder, None, default, options)
    return _Retriever(encoder, name or name_of(encoder), query, passage, options)


class _Retriever(SimilarityModel):
    def __init__(
        self, encoder: Any, name: str, query: Side, passage: Side, options: ModelOptions
    ) -> None:
        super().__init__(name, query, passage, options)
        self._encoder = encoder
        traits = traits_of(encoder, self.traits)
        rounding = traits.rounding * _STEPS_IN_A_COSINE / STEPS_OF_ROUNDING
        self.traits = replace(traits, rounding=rounding, cautions=_cautions(encoder))
        kinds = sorted({str(it.dtype).removeprefix("torch.") for it in encoder.parameters()})
        found = {"dtype": ", ".join(kinds), "dimensions": encoder.truncate_dim}
        details = ((what, str(it)) for what, it in found.items() if it not in (None, "float32"))
        self.info = replace(self.info, details=(*self.info.details, *details))

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        with super().borrowed(), in_its_mode(self._encoder):
            yield


def _side(encoder: Any, task: str | None, prompt: str, options: ModelOptions) -> Side:
    embed = partial(
        getattr(encoder, f"encode_{task}" if task else "encode"),
        prompt=prompt,
        batch_size=options.batch_size or BATCH_SIZE,
        show_progress_bar=False,
    )
    reader = _first_module(encoder, task)
    tokenizer = getattr(reader, "tokenizer", None)
    limit = getattr(reader, f"{task}_length", None) or getattr(reader, "max_seq_length", None)
    if not getattr(tokenizer, "is_fast", False) or limit in (None, inf):
        return Side(embed, options, prompt)
    if (options.window or 0) > limit:
        raise InputError(f"This model reads at most {limit} tokens; lower `window=`.")
    window = options.window or limit
    side = Side(embed, replace(options, tokenizer=tokenizer, window=window), prompt)
    side.window.reads_past_window = window < limit
    return side


def _first_module(encoder: Any, task: str | None) -> Any:
    """Return the module that tokenizes a task's texts."""
    first = encoder[0]
    if not hasattr(first, "sub_modules"):
        return first
    route = task or first.default_route
    return first.sub_modules[route][0] if route in first.sub_modules else first


def _has_routes(encoder: Any) -> bool:
    """Say whether queries and passages go through different modules, or have different limits."""
    marks = ("sub_modules", "query_length", "document_length")
    return any(getattr(module, mark, None) for module in encoder for mark in marks)


def _cautions(encoder: Any) -> tuple[Note, ...]:
    """Among unit vectors, the library's other measures but one rank as the cosine does."""
    measure, is_unit = encoder.similarity_fn_name, type(encoder[-1]).__name__ == "Normalize"
    if measure == "cosine" or (is_unit and measure != "manhattan"):
        return ()
    text = (
        f"This encoder's own similarity is {brief(measure)}, which may rank passages otherwise "
        "than the cosine that is explained. For its own, pass a function of a list of pairs, with "
        '`outputs="scores"`.'
    )
    return (Note("not-cosine", text),)


def _check_files(source: Source, allow_pickle: bool) -> None:
    """Refuse what the library would convert by a guess, or load by running the model's code."""
    name, listing, settings = source.name, source.file(_MODULES), source.file(_SETTINGS)
    if listing is None:
        source.tokenizer()  # if there is no such model, this says so
        raise ModelError(
            f"{name} has no {_MODULES}, which says how sentence-transformers makes an embedding. "
            f"If it does embed texts, {_LOAD_IT}; for a cross-encoder, leave `outputs=` out."
        )
    kind = json.loads(settings.read_bytes()).get("model_type") if settings else None
    if kind not in (None, "SentenceTransformer"):
        raise ModelError(
            f"{name} is a {brief(kind)}, and not a SentenceTransformer. For a cross-encoder, leave "
            "`outputs=` out; wrap any other in a function that embeds a list of texts."
        )
    modules = [(it["path"], it["type"]) for it in json.loads(listing.read_bytes())]
    for folder, module in modules:
        if module.endswith(".Router") and (routes := source.file(join(folder, _ROUTES))):
            inside = json.loads(routes.read_bytes())["types"]
            modules += [(join(folder, each), kind) for each, kind in inside.items()]
        if not module.startswith("sentence_transformers."):
            raise ModelError(f"{name} runs its own code. If you trust it, {_LOAD_IT}.")
        is_safe = allow_pickle or not folder or source.file(f"{folder}/model.safetensors")
        if not is_safe and source.file(f"{folder}/pytorch_model.bin"):
            raise ModelError(
                f"{name} has pickled weights in {brief(folder)}. If you trust them, pass "
                "`allow_pickle=True`."
            )
