"""In a run of one token, a few can stand for the rest."""

from dataclasses import dataclass

import numpy as np

from chunkwise.arrays import Indices, Masks
from chunkwise.models.huggingface.tokenization import Tokens

_AT_EACH_END = 2  # these border on words, which read their neighbours most closely
_ONE_IN = 4  # 1 in 8 would save a further 7% of the tokens, for nearly twice the error


@dataclass(frozen=True, eq=False)
class Thinned:
    tokens: Tokens  # all of them
    places: Indices  # of those that are computed
    counts: Indices  # how many each of those stands for

    def columns(self) -> Indices:
        """Return the ids, places and types of the tokens that are computed: (3, tokens)."""
        ids, types = self.tokens.ids, self.tokens.types
        sides = np.zeros_like(self.places) if types is None else types[self.places]
        return np.array([ids[self.places], self.places, sides])

    def as_bytes(self) -> bytes:
        return self.columns().tobytes() + self.counts.tobytes()


def thinned(tokens: Tokens, hidden: Masks | None = None) -> Thinned:
    """Keep the ends of each hidden run, and the middle token of each even share of the rest."""
    counts = np.ones(len(tokens.ids), np.intp)
    edges = np.flatnonzero([] if hidden is None else np.diff(hidden, prepend=False, append=False))
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if (inner := end - start - 2 * _AT_EACH_END) > 1:
            shares = -(-inner // _ONE_IN)
            cuts = start + _AT_EACH_END + np.arange(shares + 1) * inner // shares
            counts[cuts[0] : cuts[-1]] = 0
            counts[(cuts[:-1] + cuts[1:]) // 2] = np.diff(cuts)
    [places] = counts.nonzero()
    return Thinned(tokens, places, counts[places])


def tokens_left(stays: Masks) -> Indices:
    """Count what ``thinned`` leaves of each row of (sequences, tokens)."""
    places = np.arange(stays.shape[1], dtype=np.int32)
    # Each hidden token's place in its run, from 1. One in so many past the ends adds a share.
    in_run = places - np.maximum.accumulate(np.where(stays, places, -1), axis=1)
    inner = in_run - 2 * _AT_EACH_END
    left: Indices = ((inner <= 0) | (inner % _ONE_IN == 1)).sum(axis=1)
    return left
