"""The labels as a language model spells them, and asking the model for their probabilities."""

from collections.abc import Iterator, Sequence
from functools import partial
from inspect import signature
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, ModelError, brief, describe, listed
from chunkwise.models.huggingface.anatomy import unwrapped
from chunkwise.models.huggingface.network import Network
from chunkwise.models.prompt import spellings

TokenIds = tuple[int, ...]
_MOST_STEMS = 10_000
_ROWS_IN_DOUBLE = 32  # at once, each as long as the vocabulary
_LEAST_LOG = -1e4  # for a token that the model rules out
_LEAST_SHARE = 1e-12
_MOST_ROWS = 32  # prompts in one pass
# Batches of tables (stems, tokens), by the index of their prompts.
Tables = Iterator[dict[int, Floats]]


class LabelTokens:
    """Every way in which a language model can spell the labels, in tokens.

    A *stem* is an unfinished spelling, beginning with the empty one. The model's answer for one
    text is a *table* (stems, tokens): the log-probability that each of ``tokens`` comes next after
    each of ``stems``. If ``after_space``, the prompt's last space is part of every spelling.
    """

    def __init__(self, tokenizer: Any, labels: tuple[str, ...], after_space: bool = False) -> None:
        owner = _owners(tokenizer, labels, after_space)
        self.stems = sorted({ids[:end] for ids in owner for end in range(len(ids))})
        if len(self.stems) > _MOST_STEMS:
            raise InputError(
                f"The labels' spellings take {len(self.stems):,} tokens and the limit is "
                f"{_MOST_STEMS:,}; ask for shorter answers, such as a number for each label."
            )
        # The stems that no other continues. One pass over a stem covers all of its prefixes.
        self.longest_stems = sorted({*self.stems} - {stem[:-1] for stem in self.stems[1:]})
        self.tokens = sorted({token for ids in owner for token in ids})
        self.row_of = {stem: at for at, stem in enumerate(self.stems)}
        column = {token: at for at, token in enumerate(self.tokens)}
        steps = [(self.row_of[ids[:at]], column[it]) for ids in owner for at, it in enumerate(ids)]
        self._steps = tuple(np.transpose(steps))
        self._starts = [0, *accumulate(map(len, owner))][:-1]
        self._owners, self._count = list(owner.values()), len(labels)
        # Pairs of a spelling and the longest other one that it begins with.
        index = {ids: at for at, ids in enumerate(owner)}
        self._continued = []
        for ids, at in index.items():
            if shorter := [ids[:end] for end in range(len(ids)) if ids[:end] in index]:
                self._continued.append((at, index[shorter[-1]]))

    def rows(self, logits: torch.Tensor) -> Floats:
        """Turn logits (positions, vocabulary) into rows of a table."""
        logits = logits.cpu() if logits.device.type == "mps" else logits  # which has no doubles
        parts = torch.split(logits, _ROWS_IN_DOUBLE)
        found = torch.cat([part.double().log_softmax(-1)[:, self.tokens] for part in parts])
        return found.clamp(min=_LEAST_LOG).cpu().numpy()

    def log_probabilities(self, table: Floats) -> Floats:
        """Return, for each label, the log-probability that the answer begins with it."""
        spelt = np.add.reduceat(table[self._steps], self._starts)
        # An answer that goes on to "spam call" is not also the answer "spam".
        left = np.ones_like(spelt)
        for longer, shorter in self._continued:
            left[shorter] -= np.exp(spelt[longer] - spelt[shorter])
        found = np.full(self._count, -np.inf)
        np.logaddexp.at(found, self._owners, spelt + np.log(np.maximum(left, _LEAST_SHARE)))
        return found


def _owners(tokenizer: Any, labels: tuple[str, ...], after_space: bool) -> dict[TokenIds, int]:
    """Map every way to write a label in tokens to that label's index."""

    def encode(text: str) -> TokenIds:
        return tuple(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    owner: dict[TokenIds, int] = {}
    before = ":" if after_space else "\n"
    begun = encode(before)
    for at, label in enumerate(labels):
        # SentencePiece puts a space before a text, which an answer on a new line does not have.
        spelt = [each for each in spellings(label) if each.startswith(" ") or not after_space]
        continued = [encode(before + each) for each in spelt]
        ways = [ids[len(begun) :] for ids in continued if ids[: len(begun)] == begun]
        ways += map(encode, spelt)
        if not (ways := [ids for ids in ways if ids and tokenizer.unk_token_id not in ids]):
            raise InputError(
                f"This model's tokenizer cannot write the label {brief(label)}; ask for other "
                "answers, such as a letter for each label."
            )
        for ids in ways:
            if owner.setdefault(ids, at) != at:
                raise InputError(
                    f"The labels {listed([labels[owner[ids]], label])} are the same to this "
                    "model's tokenizer; ask for answers that differ more."
                )
    return owner


class PlainPass:
    """The ordinary way to ask a language model, which suits every architecture."""

    def __init__(self, network: Network, labels: LabelTokens, batch_size: int | None) -> None:
        self.module = module = network.module
        self._network, self.labels = network, labels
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
        labels, encoded = self.labels, dict[str, Any]()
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
        kept = self._accepted(logits_to_keep=count + max(padding))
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

    def _accepted(self, **keywords: Any) -> dict[str, Any]:
        return {name: value for name, value in keywords.items() if name in self.parameters}

    def _call(self, **inputs: Any) -> Any:
        try:
            with torch.no_grad():
                return self.module(**inputs, **self._accepted(use_cache=False), return_dict=True)
        except Exception as error:
            raise ModelError(
                f"The model failed ({describe(error)}). Check that the tokenizer is the model's "
                "own; if memory ran out, lower `batch_size=` or `window=`, or use "
                '`dtype="bfloat16"`.'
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
