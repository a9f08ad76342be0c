"""Where a Hugging Face model comes from, and what to say when it cannot be loaded.

ONNX models and tokenizers use this module too, so it must not import torch.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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
from transformers import AutoTokenizer
from transformers.utils import cached_file
from transformers.utils import logging as transformers_logging

from chunkwise.errors import ChunkwiseError, ModelError, brief, describe
from chunkwise.models.huggingface.folders import FOR_OTHER_FORMATS

_SECONDS_TO_ANSWER = 10
_OF_LANGUAGE_MODELS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
ASK_IT = (
    ' It is a language model, so ask it a question: `prompt="… {text} …"` with its answers '
    "as `labels=`. For a chat's next turn, give a model with a chat template `labels=` alone."
)
GIVE_IT_A_HEAD = (
    " It gives embeddings, so fit a scikit-learn classifier on them and pass (encoder, "
    "classifier), or use a SetFit model. To explain the similarity of two texts, set "
    '`outputs="similarity"`.'
)


class NotAClassifier(ModelError):
    """A language model was given where a classifier was expected."""


@dataclass(frozen=True)
class Source:
    """A folder, or a repository on the hub. Its own code never runs."""

    name: str  # as the user gave it
    path: str
    revision: str | None
    is_offline: bool

    @classmethod
    def of(cls, name: str, revision: str | None) -> "Source":
        path = os.path.expanduser(name)
        if not os.path.isdir(path) and (name.startswith((".", "/", "~")) or name.count("/") > 1):
            raise ModelError(f"There is no model folder {name}; check the path.")
        with loading(name):
            is_offline = os.path.isdir(path) or not _hub_answers(path, revision)
        return cls(name, path, revision, is_offline)

    def load(self, kind: Any, **keywords: Any) -> Any:
        where = {"revision": self.revision, "local_files_only": self.is_offline}
        return kind.from_pretrained(self.path, trust_remote_code=False, **where, **keywords)

    def file(self, name: str) -> Path | None:
        """Return one of its files, fetched if need be."""
        try:
            found = cached_file(
                self.path, name, revision=self.revision, local_files_only=self.is_offline
            )
        except OSError:  # what is wrong with the whole comes up when the model is loaded
            return None
        return Path(found) if found else None

    def lists(self, name: str) -> bool:
        """Say whether the hub has a file, without fetching it."""
        try:
            get_hf_file_metadata(hf_hub_url(self.path, name, revision=self.revision))
        except Exception:  # the caller then raises the error that made it ask
            return False
        return True

    def tokenizer(self) -> Any:
        tokenizer = self.load(AutoTokenizer)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers has made one up
            raise ModelError(
                f"{self.name} has no tokenizer files; save the tokenizer beside the model."
            )
        return tokenizer

    def commit(self, of_file: str) -> str | None:
        if os.path.isdir(self.path):
            return None
        cached = try_to_load_from_cache(self.path, of_file, revision=self.revision)
        return Path(cached).parent.name if isinstance(cached, str) else self.revision


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Silence the libraries' logs, and turn their errors into one line with a remedy."""
    try:
        with quietly():
            yield
    except ChunkwiseError:
        raise
    except Exception as error:
        raise _failure(name, error) from error


def untrained_head(name: str, advice: str = "") -> ModelError:
    return (NotAClassifier if advice == ASK_IT else ModelError)(
        f"{name} has no trained head for classifying a text, so its answers would be random. "
        f"Use a model fine-tuned for sequence classification.{advice}"
    )


def is_language_model(*architectures: object) -> bool:
    return any(kind in str(architectures) for kind in _OF_LANGUAGE_MODELS)


def _hub_answers(name: str, revision: str | None) -> bool:
    """Say whether the hub is reachable. Its own client would retry for half a minute."""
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
            f"`allow_pickle=True`. {FOR_OTHER_FORMATS}"
        )
    elif "AutoModelForSequenceClassification" in message:
        why = "it is not a text classifier. Use a model fine-tuned for sequence classification"
    elif caused_by(errors.RevisionNotFoundError):
        why = "it has no such revision. Check the branch, tag or commit"
    elif ":" in name and caused_by(errors.HFValidationError):
        why = (
            "that is no name on the Hugging Face hub. For one of Ollama's models, give the "
            'server\'s URL, with `protocol="openai"` and `served_model=`'
        )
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
