"""Asking a language model in the ordinary way, which suits every architecture."""

from collections.abc import Iterator, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, describe
from chunkwise.models.huggingface.anatomy import unwrapped
from chunkwise.models.huggingface.label_tokens import LabelTokens, TokenIds
from chunkwise.models.huggingface.network import Network

# Batches of tables (stems, tokens), by the index of their prompts.
Tables = Iterator[dict[int, Floats]]
_MOST_ROWS = 32


class PlainPass:
    def __init__(self, network: Network, labels: LabelTokens, batch_size: int | None) -> None:
        self.module = module = network.module
        self._network, self._labels = network, labels
        self.parameters = set(signature(unwrapped(module).forward).parameters)
        self.is_causal = not getattr(module.config, "is_encoder_decoder", False)
        self._answer_start = () if self.is_causal else _decoder_start(module)
        # Dynamic quantization takes its scales from the whole batch, and LongRoPE its
        # frequencies from the longest row.
        self.is_quantized = network.is_quantized
        is_alone = self.is_quantized or "longrope" in str(module.config)
        self.most_rows = 1 if is_alone else min(batch_size or _MOST_ROWS, _MOST_ROWS)

    def tables(self, prompts: Sequence[TokenIds]) -> Tables:
        network = self._network
        waiting = sorted(range(len(prompts)), key=lambda at: -len(prompts[at]))
        while waiting:
            longest = len(prompts[waiting[0]])
            rows = waiting[: max(1, min(network.tokens_at_once // longest, self.most_rows))]
            shortest = longest - network.policy.prompt_padding
            rows = [at for at in rows if len(prompts[at]) >= shortest]
            work = partial(self._tables, [prompts[at] for at in rows])
            if (found := network.within_memory(work, len(rows), longest)) is not None:
                del waiting[: len(rows)]
                yield dict(zip(rows, found, strict=True))

    def _tables(self, batch: list[TokenIds]) -> Floats:
        labels, encoded = self._labels, dict[str, Any]()
        found = np.empty((len(batch), len(labels.stems), len(labels.tokens)))
        for stem in labels.longest_stems:
            logits, encoded = self._logits(batch, stem, encoded)
            begun = [labels.row_of[stem[:end]] for end in range(len(stem) + 1)]
            found[:, begun] = labels.rows(logits.flatten(0, 1)).reshape(*logits.shape[:2], -1)
        return found

    def next_logits(self, prompts: list[TokenIds]) -> torch.Tensor:
        """Return the logits (prompts, vocabulary) of each answer's first token."""
        return self._logits(prompts, (), {})[0][:, 0]

    def _logits(
        self, prompts: list[TokenIds], stem: TokenIds, encoded: dict[str, Any]
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """Return logits (prompts, 1 + stem, vocabulary), and an encoder's output, to use again."""
        count = len(stem) + 1
        if not self.is_causal:
            answers = self._padded([self._answer_start + stem] * len(prompts))["input_ids"]
            output = self._call(**self._padded(prompts), **encoded, decoder_input_ids=answers)
            # Some architectures read more than the last state from their encoder's output.
            is_simple = "encoder_router_logits" not in dir(output)
            state = {"encoder_outputs": (output.encoder_last_hidden_state,)} if is_simple else {}
            return output.logits[:, -count:], state
        # No token looks ahead, so padding on the right changes nothing. Positions count from the
        # end, since a tuned prompt adds its own at the start.
        padding = [max(map(len, prompts)) - len(prompt) for prompt in prompts]
        kept = self._if_taken(logits_to_keep=count + max(padding))
        logits = self._call(**self._padded([each + stem for each in prompts]), **kept).logits
        ends = [logits.shape[1] - each for each in padding]
        return torch.stack([logits[at, end - count : end] for at, end in enumerate(ends)]), {}

    def _padded(self, rows: list[TokenIds]) -> dict[str, torch.Tensor]:
        width, device = max(map(len, rows)), self.module.device
        ids = [row + (0,) * (width - len(row)) for row in rows]
        mask = [[1] * len(row) + [0] * (width - len(row)) for row in rows]
        return {
            "input_ids": torch.tensor(ids, device=device),
            "attention_mask": torch.tensor(mask, device=device),
        }

    def _if_taken(self, **keywords: Any) -> dict[str, Any]:
        return {name: value for name, value in keywords.items() if name in self.parameters}

    def _call(self, **inputs: Any) -> Any:
        try:
            with torch.no_grad():
                return self.module(**inputs, **self._if_taken(use_cache=False), return_dict=True)
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). Check that the tokenizer is the model's "
                "own; if memory ran out, lower batch_size or window, or set dtype to bfloat16."
            ) from error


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
