"""A local language model with its prompt: what classifying and answering have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from chunkwise.errors import ModelError
from chunkwise.models.base import STEPS_OF_ROUNDING, Traits
from chunkwise.models.huggingface.anatomy import dtype_name, unwrapped
from chunkwise.models.huggingface.cached_keys import CachedKeys
from chunkwise.models.huggingface.device import choose_device, low_precision, moved
from chunkwise.models.huggingface.heads import details_of
from chunkwise.models.huggingface.hub import fetch
from chunkwise.models.huggingface.network import module_and_tokenizer, network_for, window_of
from chunkwise.models.huggingface.plain_pass import PlainPass
from chunkwise.models.huggingface.prompt_tokens import PromptTokenizer
from chunkwise.models.huggingface.shared_prefix import SharedPrefixPass
from chunkwise.models.masker import MOST_INPUTS_AT_ONCE
from chunkwise.models.options import ModelOptions
from chunkwise.models.template import Template

# A language model's logits reach 30 or so, where bfloat16 moves in steps of an eighth.
_PRECISION = {torch.bfloat16: 0.5, torch.float16: 0.1}


def fetched(name: str, options: ModelOptions) -> tuple[Any, Any, ModelOptions]:
    """Return a language model on its device, its tokenizer, and the options that are left."""
    device = choose_device(options.device)
    # Most are saved in bfloat16, whose rounding is as large as a sentence's effect.
    loading = replace(options, dtype=options.dtype or "float32")
    module, tokenizer, commit = fetch(name, loading, generative=True)
    return moved(module, device), tokenizer, replace(options, device=None, revision=commit)


def pair_in(given: Any) -> tuple[Any, Any]:
    """Take a pipeline, or a (model, tokenizer) pair."""
    is_pipeline = hasattr(given, "_postprocess_params")
    pair = module_and_tokenizer((given.model, given.tokenizer) if is_pipeline else given)
    if pair is None:
        raise ModelError(
            "A language model needs its tokenizer: pass (model, tokenizer), a pipeline or a name."
        )
    return pair


class LanguageModel:
    """A network, its prompt, and every kind of pass over it.

    ``spare`` is how many tokens of a causal model's window are kept for what follows the prompt.
    """

    def __init__(
        self, module: Any, tokenizer: Any, template: Template, options: ModelOptions, spare: int = 0
    ) -> None:
        self.network = network = network_for(module, options)
        self.plain = plain = PlainPass(network, options.batch_size)
        self.window = window = window_of(module, tokenizer, options.window)
        room = window - spare * plain.is_causal if window else None
        self.chat = PromptTokenizer(tokenizer, template, room)
        self.details = ("dtype", dtype_name(module.dtype)), *details_of(window, options)
        self.traits = self._traits()
        self.passes = SharedPrefixPass(plain, self.traits.precision)
        may_round = not (options.dtype or network.half_precision or network.is_quantized)
        # In float16, the activations of many language models overflow.
        is_quick = module.dtype == torch.float32 and low_precision(network.device) == torch.bfloat16
        self.rounded = (
            PlainPass(network, options.batch_size, torch.bfloat16)
            if may_round and is_quick
            else None
        )
        self.cached_keys = CachedKeys(self.passes, self.rounded or plain)
        # More prompts at once share more, but a cache on disk is written only between batches.
        self.at_once = MOST_INPUTS_AT_ONCE if options.cache is None else 32
        self._borrowers = 0

    def _traits(self) -> Traits:
        traits = Traits(is_smooth=True)
        if not (dtype := self.network.half_precision):
            return traits
        # The logits are themselves rounded, and the more coarsely the larger they are.
        with self.network.borrowed():
            [logits] = self.plain.next_logits([self.chat.blank()])
        steps = STEPS_OF_ROUNDING + abs(float(logits.max())) / 2
        precision = _PRECISION.get(dtype, traits.precision)
        return replace(traits, precision=precision, rounding=steps * torch.finfo(dtype).eps)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """What a block computes is dropped, so that no result depends on the documents before it.

        An inner block that has only written an answer leaves its keys for the answer's scoring.
        """
        with self.network.borrowed():
            self._borrowers += 1
            try:
                yield
            finally:
                self._borrowers -= 1
                if self.passes.has_scored or not self._borrowers:
                    self.passes.forget()
                    self.cached_keys.forget()


def check_kinds(module: Any, tokenizer: Any) -> None:
    inner = unwrapped(module)
    if not (hasattr(inner, "can_generate") and inner.can_generate()):
        raise ModelError(
            f"{type(inner).__name__} cannot answer a prompt. Load a language model with "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM; for a classifier, leave `prompt=` out."
        )
    if not getattr(tokenizer, "is_fast", False):
        raise ModelError(
            f"{type(tokenizer).__name__} cannot say where its tokens are in the text; use a fast "
            "tokenizer."
        )
