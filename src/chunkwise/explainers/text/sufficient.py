"""The flip's counterpart, which the model confirms too: these chunks alone keep the label."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.explanation.instance import Prediction
from chunkwise.explanation.parts import Sufficient
from chunkwise.explanation.plan import MOST_SETS_KEPT

_MOST_SETS = 256  # of one size, that are compared by an estimate
_MOST_SETS_IF_TRUE = comb(16, 8)
_LARGEST_SEARCHED = 8  # past this, an estimate only adds the next strongest chunk


def find_sufficient(
    values: Floats,
    margin: Callable[[Masks], Floats],
    ask: Callable[[Sequence[int]], Prediction | None],
    now: Prediction,
    is_true: bool,
) -> Sufficient | None:
    """Try the likeliest chunk alone, and then sets of the size that ``margin`` expects to do.

    ``margin`` guesses at no cost how far the label leads with only some chunks kept, and is the
    game itself if ``is_true``. ``ask`` keeps only some and calls the model, or gives None once it
    may not. If every set that was tried loses the label, it takes all the chunks.
    """
    chunks = len(values)
    order = np.argsort(-np.round(values / (abs(values).max() or 1), 9), kind="stable")

    @cache
    def likeliest(size: int) -> tuple[tuple[int, ...], bool]:
        most = _MOST_SETS_IF_TRUE if is_true else _MOST_SETS * (size <= _LARGEST_SEARCHED)
        pool = size
        while pool < chunks and comb(pool + 1, size) <= most:
            pool += 1
        sets = np.array(list(combinations(order[:pool].tolist(), size)))
        kept = np.zeros((len(sets), chunks), dtype=bool)
        np.put_along_axis(kept, sets, True, axis=1)
        leads = margin(kept)
        best = np.round(leads / (abs(leads).max() or 1), 9).argmax()
        return tuple(sorted(sets[best].tolist())), bool(leads[best] > 1e-9 * abs(values).max())

    def expected(fails: int, holds: int) -> int:
        """Return the least size between two that is guessed to do, or else the middle one."""
        sizes = range(fails + 1, holds)
        sizes = sizes[:: 1 + len(sizes) // 64]
        otherwise = holds - 1 if is_true else (fails + holds) // 2
        return next((size for size in sizes if likeliest(size)[1]), otherwise)

    found, fails = _confirmed(tuple(range(chunks)), now, now), 0
    for _ in range(MOST_SETS_KEPT):
        if found is None or len(found.chunks) == fails + 1:
            break
        kept, _ = likeliest(expected(fails, len(found.chunks)) if fails else 1)
        if (then := ask(kept)) is None:
            return found if len(found.chunks) < chunks else None
        if smaller := _confirmed(kept, then, now):
            found = smaller
        else:
            fails = len(kept)
    return found


def _confirmed(kept: tuple[int, ...], then: Prediction, now: Prediction) -> Sufficient | None:
    """A label that only ties with another has not been kept."""
    if then.label is None or then.label != now.label or then.is_tied:
        return None
    sure = None if then.probabilities is None else float(then.probabilities[then.label])
    return Sufficient(kept, sure)
