"""Fetching a classifier or a language model from the Hugging Face hub or a folder."""

import os
from pathlib import Path
from typing import Any

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
)

from chunkwise.errors import ModelError
from chunkwise.models.huggingface.adapter import Adapter
from chunkwise.models.huggingface.pooled import PooledClassifier, is_pooled
from chunkwise.models.huggingface.source import (
    ADAPTER_CONFIG,
    ASK_IT,
    GIVE_IT_A_HEAD,
    Source,
    is_language_model,
    loading,
    untrained_head,
)
from chunkwise.models.options import ModelOptions


def fetch(
    name: str, options: ModelOptions, encoder_only: bool = False, generative: bool = False
) -> tuple[Any, Any, str | None]:
    """Return the model, its tokenizer and its commit."""
    _check_folder(name)
    source = Source.of(name, options.revision)
    with loading(name):
        adapter = None if encoder_only else Adapter.at(source, options.allow_pickle)
        base = adapter.base(generative) if adapter else source
        config = adapter.config_for(base, generative) if adapter else base.load(AutoConfig)
        is_bare = not generative and (encoder_only or is_pooled(config))
        is_misused = not (is_bare or generative) and is_language_model(config.architectures)
        if is_misused and not (adapter or source.is_offline):
            raise untrained_head(name, ASK_IT)  # before gigabytes are fetched
        module, missing = _network(base, config, options, is_bare, generative)
        if is_bare and not encoder_only:
            module = PooledClassifier.load(module, base.path, base.revision, base.is_offline)
        if missing := [key for key in missing if not (adapter and adapter.has(key))]:
            if is_bare:
                raise ModelError(
                    f"{name} lacks weights such as {min(missing)}; use another encoder."
                )
            if adapter and not generative:
                raise adapter.without(missing)
            if generative:
                raise _cannot_answer(name)
            raise untrained_head(name, ASK_IT if is_misused else _advice(source))
        tokenizer = (source if not adapter or adapter.has_tokenizer else base).tokenizer()
        if adapter:
            module = adapter.applied(module, tokenizer)
        module.config.name_or_path = source.path  # which transformers sets to an adapter's base
    return module, tokenizer, source.commit(ADAPTER_CONFIG if adapter else "config.json")


def _network(
    source: Source, config: Any, options: ModelOptions, is_bare: bool, generative: bool
) -> tuple[Any, list[str]]:
    """Return the network, and the weights that transformers has filled with random numbers."""
    if generative:
        kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    elif not is_bare and "TokenClassification" in str(config.architectures):
        raise untrained_head(source.name)
    else:
        kind = AutoModel if is_bare else AutoModelForSequenceClassification
    try:
        module, report = source.load(
            kind,
            config=config,
            use_safetensors=None if options.allow_pickle else True,
            dtype=options.dtype or "auto",
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (OSError, ValueError) as error:
        if generative and "Unrecognized configuration class" in str(error):
            raise _cannot_answer(source.name) from error
        if _is_only_onnx(source):
            raise ModelError(f"{source.name} is in ONNX, so {_download(source)}") from error
        raise
    missing = [*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]
    # Mean pooling has no use for a pooler.
    return module, [key for key in missing if not (is_bare and "pooler" in key)]


def _advice(source: Source) -> str:
    if source.file("config_setfit.json"):
        return f" It is a SetFit model, so {_download(source)}"
    return GIVE_IT_A_HEAD if source.file("modules.json") else ""


def _is_only_onnx(source: Source) -> bool:
    """Only the hub is asked: a folder's ONNX file would have been taken in the first place."""
    has_graph = not source.is_offline and any(map(source.lists, ["onnx/model.onnx", "model.onnx"]))
    return has_graph and not source.lists("model.safetensors")


def _download(source: Source) -> str:
    return f"fetch it with `hf download {source.name} --local-dir FOLDER`, and give that folder."


def _cannot_answer(name: str) -> ModelError:
    return ModelError(
        f"{name} is not a language model with a trained head, so it cannot answer a prompt; leave "
        "the prompt out, or use an instruction-tuned model."
    )


def _check_folder(name: str) -> None:
    path = Path(os.path.expanduser(name))
    configs = ("config.json", ADAPTER_CONFIG)
    if path.is_dir() and not any((path / it).is_file() for it in configs):
        inside = sorted(found.parent for it in configs for found in path.glob(f"*/{it}"))
        remedy = f"a model in it, such as {inside[0]}" if inside else "what save_pretrained wrote"
        raise ModelError(f"The folder {name} has no config.json; give {remedy}.")
    if path.is_file():
        raise ModelError(f"{name} is a file; give the model's folder, or a .skops file.")
