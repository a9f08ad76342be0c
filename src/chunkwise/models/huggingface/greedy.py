"""Greedy decoding, which no setting of a model's generation config can change."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import torch

from chunkwise.errors import ModelError
from chunkwise.models.huggingface.continuation import TokenIds
from chunkwise.models.huggingface.plain_pass import encoded_in
from chunkwise.models.huggingface.prefix_tree import Memory
from chunkwise.models.huggingface.shared_prefix import SharedPrefixPass

# Under these names, networks return and take what they have computed for earlier tokens.
_MEMORIES = ("cache", "past_key_values", "cache_params", "state")
_STEPS_TRIED = 3


class Greedy:
    """Takes the likeliest token, again and again."""

    def __init__(self, passes: SharedPrefixPass) -> None:
        self._plain, self._passes = passes.plain, passes

    def steps(self, prompt: TokenIds) -> Iterator[torch.Tensor]:
        """Yield each token's log-probabilities (vocabulary), given the likeliest before it."""
        if states := self._passes.states(prompt):
            return self._from_memory(prompt[-1:], {self._plain.cache_name: Memory(states)})
        return self._from_memory(prompt, {}) if self._remembers else self._afresh(prompt)

    @cached_property
    def _remembers(self) -> bool:
        """Whether a token at a time gives what whole passes do. A tuned prompt's does not."""
        prompt = tuple(range(3, 9))
        try:
            written = list(islice(self._from_memory(prompt, {}), _STEPS_TRIED))
        except (ModelError, ValueError):
            return False
        stem = tuple(int(each.argmax()) for each in written[:-1])
        [logits], _ = self._plain.logits([prompt], stem, _STEPS_TRIED, {})
        difference = torch.stack(written).exp() - logits.float().softmax(-1)
        return bool(difference.abs().sum(-1).max() <= self._passes.precision)

    def _from_memory(self, prompt: TokenIds, memory: dict[str, Any]) -> Iterator[torch.Tensor]:
        plain = self._plain
        inputs = plain.padded([prompt]) | memory
        fed = "input_ids" if plain.is_causal else "decoder_input_ids"
        if plain.is_causal:
            del inputs["attention_mask"]
        else:
            inputs[fed] = plain.padded([plain.answer_start])["input_ids"]
        while True:
            output = plain.last(1, use_cache=True, **inputs)
            yield (found := output.logits[0, -1].float().log_softmax(-1))
            [name] = (it for it in output if it in _MEMORIES)
            memory = {name if name in plain.parameters else plain.cache_name: output[name]}
            inputs |= {fed: found.argmax().view(1, 1), **memory}
            inputs |= {} if plain.is_causal else encoded_in(output)

    def _afresh(self, prompt: TokenIds) -> Iterator[torch.Tensor]:
        stem: TokenIds = ()
        encoded: dict[str, Any] = {}
        while True:
            logits, encoded = self._plain.logits([prompt], stem, 1, encoded)
            yield (found := logits[0, 0].float().log_softmax(-1))
            stem += (int(found.argmax()),)
