"""Fetching a classifier from the Hugging Face hub or a folder, with one-line failures."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_url,
    try_to_load_from_cache,
)
from huggingface_hub.utils import are_progress_bars_disabled, enable_progress_bars
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)
from transformers.utils import logging as transformers_logging

from chunkwise.errors import ModelError, brief, describe
from chunkwise.models.huggingface.pooled import PooledClassifier, is_pooled
from chunkwise.models.options import ModelOptions

_SECONDS_TO_ANSWER = 10


def fetch(
    name: str, options: ModelOptions, encoder_only: bool = False, generative: bool = False
) -> tuple[Any, Any, str | None]:
    """Return the model, its tokenizer and its commit. The repository's code never runs."""
    source, revision = _checked_source(name), options.revision
    try:
        with quietly():
            offline = Path(source).is_dir() or not _hub_answers(source, revision)
            common = {"revision": revision, "trust_remote_code": False, "local_files_only": offline}
            config = AutoConfig.from_pretrained(source, **common)
            is_bare = not generative and (encoder_only or is_pooled(config))
            if generative:
                kind = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
            elif not is_bare and "TokenClassification" in str(config.architectures):
                raise untrained_head(name)
            else:
                kind = AutoModel if is_bare else AutoModelForSequenceClassification
            module, loading = kind.from_pretrained(
                source,
                use_safetensors=None if options.allow_pickle else True,
                dtype=options.dtype or "auto",
                output_loading_info=True,
                **common,
            )
            if is_bare and not encoder_only:
                module = PooledClassifier.load(module, source, revision, offline)
            tokenizer = AutoTokenizer.from_pretrained(source, **common)
    except ModelError:
        raise
    except Exception as error:
        if generative and "Unrecognized configuration class" in str(error):
            raise _cannot_answer(name) from error
        raise _failure(name, error) from error
    # transformers has filled these with random numbers. Mean pooling has no use for a pooler.
    if missing := [key for key in loading["missing_keys"] if not (is_bare and "pooler" in key)]:
        lacking = ModelError(f"{name} lacks weights such as {min(missing)}; use another encoder.")
        if generative:
            raise _cannot_answer(name)
        raise lacking if is_bare else untrained_head(name)
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # and has made up a tokenizer
        raise ModelError(f"{name} has no tokenizer files; save the tokenizer beside the model.")
    if Path(source).is_dir():
        return module, tokenizer, None
    cached = try_to_load_from_cache(source, "config.json", revision=revision)
    return module, tokenizer, Path(cached).parent.name if isinstance(cached, str) else revision


def untrained_head(name: str, otherwise: str = "") -> ModelError:
    return ModelError(
        f"{name} has no trained head for classifying a text, so its answers would be random. "
        f"Use a model fine-tuned for sequence classification.{otherwise}"
    )


def _cannot_answer(name: str) -> ModelError:
    return ModelError(
        f"{name} is not a language model with a trained head, so it cannot answer a prompt; leave "
        "the prompt out, or use an instruction-tuned model."
    )


def _checked_source(name: str) -> str:
    source = os.path.expanduser(name)
    path = Path(source)
    if path.is_dir() and not (path / "config.json").is_file():
        inside = sorted(config.parent for config in path.glob("*/config.json"))
        remedy = f"a model in it, such as {inside[0]}" if inside else "what save_pretrained wrote"
        raise ModelError(f"The folder {name} has no config.json; give {remedy}.")
    if path.is_file():
        raise ModelError(f"{name} is a file; give the model's folder, or a .skops file.")
    if not path.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise ModelError(f"There is no model folder {name}; check the path.")
    return source


def _hub_answers(name: str, revision: str | None) -> bool:
    """Ask once. Left to itself, the hub's client retries for half a minute."""
    url = hf_hub_url(name, "config.json", revision=revision)
    try:
        get_hf_file_metadata(url, timeout=_SECONDS_TO_ANSWER)
    except Exception as error:  # a refusal is an answer too; a time-out gets the usual patience
        return getattr(error, "response", None) is not None or "ReadTimeout" in repr(error)
    return True


def _failure(name: str, error: BaseException) -> ModelError:
    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    statuses = {getattr(getattr(each, "response", None), "status_code", None) for each in causes}
    message = str(error)

    def caused_by(kind: type) -> bool:
        return any(isinstance(each, kind) for each in causes)

    if "trust_remote_code" in message:
        why = "it runs its own code. If you trust it, load it yourself and pass (model, tokenizer)"
    elif "model.safetensors" in message and "connect" not in message:
        why = (
            "it has no safetensors weights. If it has pickled ones and you trust them, pass "
            "--allow-pickle (allow_pickle=True)"
        )
    elif "AutoModelForSequenceClassification" in message:
        why = "it is not a text classifier. Use a model fine-tuned for sequence classification"
    elif caused_by(errors.RevisionNotFoundError):
        why = "it has no such revision. Check the branch, tag or commit"
    elif statuses & {401, 403, 404} or caused_by(errors.HFValidationError):
        why = (
            "there is no such folder, and no such model open to you on the Hugging Face hub. "
            "Check the name; for a private or gated model, log in with `hf auth login`"
        )
    elif caused_by(errors.LocalEntryNotFoundError) or "connect" in message.lower():
        offline = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else "the hub is unreachable"
        why = f"it is not downloaded yet and {offline}. Connect to the network, or give a folder"
    else:
        why = f"{describe(error)}. Check that it is a complete Hugging Face classifier"
    return ModelError(f"Could not load the model {brief(name, 200)}: {why}.")


@contextmanager
def quietly() -> Iterator[None]:
    """Silence load reports and retry logs, whose substance we report ourselves."""
    loggers = [logging.getLogger(name) for name in ("transformers", "huggingface_hub")]
    levels = [logger.level for logger in loggers]
    hide_bars = transformers_logging.is_progress_bar_enabled() and not are_progress_bars_disabled()
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    if hide_bars:
        transformers_logging.disable_progress_bar()  # and with it the hub's
        if sys.stderr.isatty():  # a person should still see a download's progress
            enable_progress_bars()
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
        if hide_bars:
            transformers_logging.enable_progress_bar()
