"""How far two attributions of the same chunks agree on which matter most (Zafar et al., 4.2)."""

from collections.abc import Iterable
from itertools import combinations
from math import ceil, comb
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from chunkwise.arrays import Floats, Indices
from chunkwise.errors import InputError, brief, check_whole

_ROUNDING_DIGITS = 12  # values that differ only beyond this, relative to the largest, are tied


def jaccard(a: ArrayLike, b: ArrayLike, top: float = 0.25) -> float:
    """Return Jaccard@K%: the chunks in both top sets, as a share of those in either.

    Args:
        a: A value for each chunk, or an Explanation.
        b: Another, for the same chunks.
        top: The share of the n chunks in a top set. It holds the ``ceil(top × n)`` with the highest
            signed values, and ties go to the earlier chunk.
    """
    first, second = _checked(a), _checked(b)
    if len(first) != len(second):
        raise InputError(
            f"The attributions have {len(first):,} and {len(second):,} values; both must be of "
            "the same chunks."
        )
    tops = set(top_chunks(first, top)), set(top_chunks(second, top))
    return len(tops[0] & tops[1]) / len(tops[0] | tops[1])


def overlap(runs: Iterable[ArrayLike], top: float = 0.25) -> float:
    """Return the median Jaccard@K% over all pairs of runs (equation 3 of Zafar et al.)."""
    every = list(runs) if isinstance(runs, Iterable) else []
    if len(every) < 2:
        raise InputError(f"overlap needs the values of at least two runs, not {brief(runs)}.")
    return float(np.median([jaccard(*pair, top) for pair in combinations(every, 2)]))


def chance_jaccard(chunks: int, top: float = 0.25) -> float:
    """Return the expected Jaccard@K% of two random rankings of this many chunks."""
    n = check_whole("chunks", chunks, 1)
    k = top_count(n, top)
    ways = comb(n, k)  # the number that both tops hold is hypergeometric
    return sum(comb(k, i) * comb(n - k, k - i) / ways * i / (2 * k - i) for i in range(k + 1))


def ranked(values: Floats) -> Indices:
    """Order chunks from the strongest for the label to the strongest against it."""
    scaled = np.round(values / (abs(values).max() or 1), _ROUNDING_DIGITS)
    return np.argsort(-scaled, kind="stable")


def top_chunks(values: Floats, top: float) -> Indices:
    return ranked(values)[: top_count(len(values), top)]


def top_count(chunks: int, top: float) -> int:
    if isinstance(top, bool) or not (isinstance(top, Real) and 0 < top <= 1):
        raise InputError(f"top is a share above 0 and at most 1 (0.25 is 25%), not {brief(top)}.")
    return max(ceil(round(top * chunks, 9)), 1)  # in floats, 0.1 × 30 is a little over 3


def _checked(given: object) -> Floats:
    try:
        values = np.asarray(getattr(given, "values", given), dtype=np.float64)
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError(f"An attribution is a finite number for each chunk, not {brief(given)}.")
    return values
