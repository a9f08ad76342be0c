"""One plain statement that the model itself confirms: cut these out, and the label changes.

The chunks are really cut from the whole text, whatever the removal rule, and the model is asked
about what is left as if it were new. That is what a reader takes "without" to mean, and can try.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.explanation.instance import Prediction
from chunkwise.explanation.parts import Flip
from chunkwise.explanation.plan import MOST_CHUNKS_CUT

_MOST_CANDIDATES = 12  # chunks, among which sets are sought


def find_flip(
    values: Floats,
    margin: Callable[[Masks], Floats],
    ask: Callable[[Sequence[int]], Prediction | None],
    now: Prediction,
    labels: tuple[str, ...],
) -> Flip | None:
    """Try the likeliest set of each size, the smallest first. None means that none was tried.

    ``margin`` guesses at no cost how far the label leads with only some chunks kept. ``ask`` cuts
    some and calls the model, or gives None once it may not.
    """
    order = np.argsort(-np.round(values / (abs(values).max() or 1), 9), kind="stable")
    candidates, least = order[:_MOST_CANDIDATES], 1e-9 * abs(values).max()
    # A chunk that counts against the label on average may still hold it up in the whole text.
    whole, *without_each = margin(np.arange(len(values)) != np.r_[-1, candidates][:, None])
    supporters = int(((values[candidates] > least) | (whole - without_each > least)).sum())

    def likeliest(size: int) -> Iterator[tuple[int, ...]]:
        cuts = list(combinations(candidates.tolist(), size))
        kept = np.ones((len(cuts), len(values)), dtype=bool)
        np.put_along_axis(kept, np.array(cuts), False, axis=1)
        left = margin(kept)
        ranks = np.argsort(np.round(left / (abs(left).max() or 1), 9), kind="stable")
        return (tuple(sorted(cuts[at])) for at in ranks)

    def tried(cut: tuple[int, ...]) -> Flip | None:
        if (then := ask(cut)) is None:
            return None
        shown = now.label if then.label is None else then.label
        return Flip(
            chunks=cut,
            changed=then.label != now.label,
            label=None if then.label is None else labels[then.label],
            probability=None if then.probabilities is None else float(then.probabilities[shown]),
        )

    # A text of one chunk has nothing left without it.
    largest = min(MOST_CHUNKS_CUT, supporters, max(len(values) - 1, 2 * (len(values) > 1), 0))
    flip, runners_up = None, []
    for size in range(1, largest + 1):
        runners_up.append(likeliest(size))
        if (found := tried(next(runners_up[-1]))) is None:
            break
        if (flip := found).changed:
            break
    # The guess can be wrong, so the calls that are left go to the next likeliest smaller sets.
    for _ in range(MOST_CHUNKS_CUT - len(runners_up)):
        if not (flip and flip.changed and len(flip.chunks) > 1):
            break
        if (cut := next(runners_up[len(flip.chunks) - 2], None)) and (found := tried(cut)):
            flip = found if found.changed else flip
    return flip
