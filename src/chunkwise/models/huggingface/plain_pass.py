"""The ordinary way to ask a language model, which suits every architecture."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, describe
from chunkwise.models.huggingface.anatomy import input_device, replacing_forward, unwrapped
from chunkwise.models.huggingface.continuation import Continuation, Tables, TokenIds
from chunkwise.models.huggingface.network import Network
from chunkwise.models.huggingface.products import Products

_MOST_ROWS = 32  # prompts in one pass
MOST_LOGITS = 2**26  # from one pass; a longer continuation takes several


class PlainPass:
    """Passes over whole prompts, in padded batches. A ``dtype`` rounds their products."""

    def __init__(
        self, network: Network, batch_size: int | None, dtype: torch.dtype | None = None
    ) -> None:
        self.module = module = network.module
        self._network, self.products = network, Products(module, dtype)
        self.parameters = set(signature(unwrapped(module).forward).parameters)
        self.is_causal = not getattr(module.config, "is_encoder_decoder", False)
        self.answer_start = () if self.is_causal else _decoder_start(module)
        self.cache_name = "cache" if "cache" in self.parameters else "past_key_values"
        self.vocabulary = int(module.get_input_embeddings().weight.shape[0])
        self.most_positions = max(MOST_LOGITS // self.vocabulary, 1)  # with logits, in one pass
        # Dynamic quantization takes its scales from the whole batch, and LongRoPE its
        # frequencies from the longest row.
        self.is_quantized = network.is_quantized
        is_alone = self.is_quantized or "longrope" in str(module.config)
        self.most_rows = 1 if is_alone else min(batch_size or _MOST_ROWS, _MOST_ROWS)

    def tables(self, prompts: Sequence[TokenIds], after: Continuation) -> Tables:
        network = self._network
        padding = network.policy.prompt_padding
        most_rows = min(self.most_rows, self.most_positions // (after.depth + 1 + padding))
        waiting = sorted(range(len(prompts)), key=lambda at: -len(prompts[at]))
        while waiting:
            longest = len(prompts[waiting[0]])
            length = longest + after.depth
            rows = waiting[: max(1, min(network.tokens_at_once // length, most_rows))]
            rows = [at for at in rows if len(prompts[at]) >= longest - padding]
            work = partial(self._tables, [prompts[at] for at in rows], after)
            if (found := network.within_memory(work, len(rows), length)) is not None:
                del waiting[: len(rows)]
                yield dict(zip(rows, found, strict=True))

    def _tables(self, batch: list[TokenIds], after: Continuation) -> Floats:
        found, encoded = np.empty((len(batch), after.size, after.columns)), dict[str, Any]()
        for stem, rows in after.lines:
            for start in range(0, len(rows), self.most_positions):
                part = rows[start : start + self.most_positions]
                begun = stem[: start + len(part) - 1]
                logits, encoded = self.logits(batch, begun, len(part), encoded)
                read = after.rows(logits.flatten(0, 1), part * len(batch))
                found[:, part] = read.reshape(len(batch), len(part), -1)
        return found

    def next_logits(self, prompts: list[TokenIds]) -> torch.Tensor:
        """Return the logits (prompts, vocabulary) of each answer's first token."""
        return self.logits(prompts, (), 1, {})[0][:, 0]

    def logits(
        self, prompts: list[TokenIds], stem: TokenIds, count: int, encoded: dict[str, Any]
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """Return the last logits (prompts, count, vocabulary), and an encoder's output to reuse."""
        if not self.is_causal:
            answers = self.padded([self.answer_start + stem] * len(prompts))["input_ids"]
            output = self.last(count, **self.padded(prompts), **encoded, decoder_input_ids=answers)
            return output.logits[:, -count:], encoded_in(output)
        # No token looks ahead, so padding on the right changes nothing. Positions count from the
        # end, since a tuned prompt adds its own at the start.
        padding = [max(map(len, prompts)) - len(prompt) for prompt in prompts]
        inputs = self.padded([each + stem for each in prompts])
        logits = self.last(count + max(padding), **inputs).logits
        ends = [logits.shape[1] - each for each in padding]
        return torch.stack([logits[at, end - count : end] for at, end in enumerate(ends)]), {}

    def padded(self, rows: list[TokenIds]) -> dict[str, Any]:
        width, device = max(map(len, rows)), input_device(self.module)
        ids = [row + (0,) * (width - len(row)) for row in rows]
        mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
        return {
            "input_ids": torch.tensor(ids, device=device),
            "attention_mask": torch.tensor(mask, device=device),
        }

    def last(self, count: int, use_cache: bool = False, **inputs: Any) -> Any:
        """Run the network. Its output has logits for at least the last so many positions."""
        wishes = {"use_cache": use_cache, "logits_to_keep": count}
        inputs |= {name: wish for name, wish in wishes.items() if name in self.parameters}
        is_asked = "logits_to_keep" in inputs
        try:
            with nullcontext() if is_asked else self.logits_of(lambda it: it[..., -count:, :]):
                return self.call(**inputs)
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). Check that the tokenizer is the model's "
                "own; if memory ran out, lower `batch_size=` or `window=`, or use "
                '`dtype="bfloat16"`.'
            ) from error

    def logits_of(
        self, chosen: Callable[[torch.Tensor], torch.Tensor]
    ) -> AbstractContextManager[object]:
        """Inside the block, the head is given only some of the states (rows, tokens, size)."""
        if (head := self.module.get_output_embeddings()) is None:
            return nullcontext()
        forward = head.forward
        return replacing_forward(head, lambda states: forward(chosen(states)))

    def call(self, **inputs: Any) -> Any:
        # For a single token, choosing each product's route would cost more than it saves.
        is_step = inputs["input_ids"].numel() == 1 and not self.products.dtype
        with torch.no_grad() if is_step else self.products.in_use():
            return self.module(**inputs, return_dict=True)


def encoded_in(output: Any) -> dict[str, Any]:
    """Return the arguments that spare an encoder-decoder from reading its prompt again."""
    # Some architectures read more than the last state from their encoder's output.
    is_simple = "encoder_router_logits" not in dir(output)
    return {"encoder_outputs": (output.encoder_last_hidden_state,)} if is_simple else {}


def _decoder_start(module: Any) -> TokenIds:
    """Return what ``generate`` puts before an answer. BART adds a second token to the first."""

    def setting(name: str) -> int | None:
        found = (getattr(it, name, None) for it in (module.generation_config, module.config))
        return next((each for each in found if each is not None), None)

    start = setting("decoder_start_token_id")
    start = setting("bos_token_id") if start is None else start
    if start is None:
        raise ModelError(
            "This model does not say which token starts an answer; set decoder_start_token_id "
            "in its configuration."
        )
    forced = setting("forced_bos_token_id")
    return (start,) if forced is None else (start, forced)
