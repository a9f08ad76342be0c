"""Fitting the process to a game's scores, on one thread."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from chunkwise.attribution.game import Floats, Masks
from chunkwise.attribution.gp.effort import Effort
from chunkwise.attribution.gp.process import GaussianProcess

# The arithmetic is cubic in the number of calls. Past this many, regression takes over.
MOST_CALLS = 2048
ROUNDING = 1e-5  # of float32 scores, relative to their range


def scaled(scores: Floats) -> tuple[Floats, Floats]:
    """Return each output's scores on [-1, 1], as the priors assume, and its half range."""
    low, high = scores.min(axis=0), scores.max(axis=0)
    half_range = np.where(high > low, (high - low) / 2, 1.0)
    return (scores - (low + high) / 2) / half_range, half_range


def fitted(
    start: GaussianProcess, seen: Masks, scores: Floats, effort: Effort, rng: np.random.Generator
) -> GaussianProcess:
    rows = rng.permutation(len(scores))
    return start.refit(seen[rows], scores[rows], effort)


def one_thread() -> AbstractContextManager[object]:
    """These matrices are small: BLAS threads would only fight the model's for the cores."""
    limit: AbstractContextManager[object] = _thread_pools().limit(limits=1, user_api="blas")
    return limit


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
