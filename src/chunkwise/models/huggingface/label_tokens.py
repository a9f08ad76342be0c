"""The labels as a language model spells them, and their probabilities."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief, listed
from chunkwise.models.huggingface.continuation import (
    LEAST_LOG,
    ROWS_IN_CACHE,
    Continuation,
    TokenIds,
)
from chunkwise.models.prompt import spellings

_MOST_STEMS = 10_000
_LEAST_SHARE = 1e-12


class LabelTokens(Continuation):
    """Every way in which a language model can spell the labels, in tokens.

    Its stems are the unfinished spellings, and its table has a column for each of ``tokens``. If
    ``after_space``, the prompt's last space is part of every spelling.
    """

    def __init__(self, tokenizer: Any, labels: tuple[str, ...], after_space: bool = False) -> None:
        owner = _owners(tokenizer, labels, after_space)
        stems = sorted({ids[:end] for ids in owner for end in range(len(ids))})
        if len(stems) > _MOST_STEMS:
            raise InputError(
                f"The labels' spellings take {len(stems):,} tokens and the limit is "
                f"{_MOST_STEMS:,}; ask for shorter answers, such as a number for each label."
            )
        row_of = {stem: at for at, stem in enumerate(stems)}
        self.steps = [(row_of[stem[:-1]], stem[-1]) for stem in stems[1:]]
        self.lines = [
            (stem, [row_of[stem[:end]] for end in range(len(stem) + 1)])
            for stem in sorted({*stems} - {stem[:-1] for stem in stems[1:]})
        ]
        self.tokens = sorted({token for ids in owner for token in ids})
        self.columns = len(self.tokens)
        column = {token: at for at, token in enumerate(self.tokens)}
        cells = [(row_of[ids[:at]], column[it]) for ids in owner for at, it in enumerate(ids)]
        self._cells = tuple(np.transpose(cells))
        self._starts = [0, *accumulate(map(len, owner))][:-1]
        self._owners, self._count = list(owner.values()), len(labels)
        # Pairs of a spelling and the longest other one that it begins with.
        index = {ids: at for at, ids in enumerate(owner)}
        self._continued = []
        for ids, at in index.items():
            if shorter := [ids[:end] for end in range(len(ids)) if ids[:end] in index]:
                self._continued.append((at, index[shorter[-1]]))

    def rows(self, logits: torch.Tensor, stems: Sequence[int]) -> Floats:
        logits = logits.cpu() if logits.device.type == "mps" else logits  # which has no doubles
        parts = torch.split(logits, ROWS_IN_CACHE)
        found = torch.cat([part.double().log_softmax(-1)[:, self.tokens] for part in parts])
        return found.clamp(min=LEAST_LOG).cpu().numpy()

    def log_probabilities(self, table: Floats) -> Floats:
        """Return, for each label, the log-probability that the answer begins with it."""
        spelt = np.add.reduceat(table[self._cells], self._starts)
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
