"""The labels as a language model spells them, and their probabilities from its logits."""

from itertools import accumulate
from typing import Any

import numpy as np
import torch

from chunkwise.arrays import Floats
from chunkwise.errors import InputError, brief, listed
from chunkwise.models.prompt import spellings

TokenIds = tuple[int, ...]
_MOST_STEMS = 10_000
_ROWS_IN_DOUBLE = 32  # at once, each as long as the vocabulary
_LEAST_LOG = -1e4  # for a token that the model rules out
_LEAST_SHARE = 1e-12


class LabelTokens:
    """A stem is an unfinished spelling, the empty one first. The model is asked about each.

    Its answer for one text is a table (stems, tokens): the log-probability that each of
    ``tokens`` comes next after each of ``stems``.
    """

    def __init__(self, tokenizer: Any, labels: tuple[str, ...]) -> None:
        owner = _owners(tokenizer, labels)
        self.stems = sorted({ids[:end] for ids in owner for end in range(len(ids))})
        if len(self.stems) > _MOST_STEMS:
            raise InputError(
                f"The labels' spellings take {len(self.stems):,} tokens and the limit is "
                f"{_MOST_STEMS:,}; ask for shorter answers, such as a number for each label."
            )
        # Those that no other stem continues. A pass over one answers for all its beginnings.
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


def _owners(tokenizer: Any, labels: tuple[str, ...]) -> dict[TokenIds, int]:
    """Map every way to write a label in tokens to that label's index."""

    def encode(text: str) -> TokenIds:
        return tuple(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    owner: dict[TokenIds, int] = {}
    line = encode("\n")
    for at, label in enumerate(labels):
        # SentencePiece puts a space before a text, which an answer on a new line does not have.
        on_a_line = [encode("\n" + each) for each in spellings(label)]
        ways = [ids[len(line) :] for ids in on_a_line if ids[: len(line)] == line]
        ways += map(encode, spellings(label))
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
