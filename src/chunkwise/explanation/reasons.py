"""Which chunks are reasons, and in what order: for one row or for many at once."""

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks

Z_95 = 1.959964
ROUNDING = 1e-9  # of the scores' own size


def ranked_reasons(
    values: Floats, stderr: Floats, base: Floats | float, scores: Floats, sign: int = 1
) -> tuple[Indices, Masks]:
    """Order each row's chunks whose values have this sign, the strongest first.

    Values and errors are (rows, chunks), and so are both results: the chunk in each place, or -1
    past the last reason; and whether that chunk is uncertain, since its interval includes zero.
    """
    size = np.maximum(np.maximum(np.abs(base), abs(scores)), abs(values).max(axis=1))
    floor = ROUNDING * np.where(size > 0, size, 1)[:, None]
    strength = sign * values
    # Equal effects keep the chunks' order, however this machine happens to round them.
    order = np.argsort(-np.round(strength / floor), axis=1, kind="stable")
    counts = np.take_along_axis(strength > floor, order, axis=1)
    is_uncertain = np.take_along_axis(strength <= Z_95 * stderr, order, axis=1)
    return np.where(counts, order, -1), is_uncertain & counts
