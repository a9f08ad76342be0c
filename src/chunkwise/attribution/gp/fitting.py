"""Fitting the process to a game's scores, on one thread."""

from contextlib import AbstractContextManager, ExitStack
from functools import cache
from threading import Lock

import numpy as np
from threadpoolctl import ThreadpoolController

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.gp.effort import Effort
from chunkwise.attribution.gp.process import GaussianProcess

# The arithmetic is cubic in the number of calls. Past this many, regression takes over.
MOST_CALLS = 2048
ROUNDING = 1e-5  # of float32 scores, relative to their range
_FEWEST_FITTED, _SHARE_FITTED = 200, 0.3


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


def fitted_of_steps(calls: int, rng: np.random.Generator) -> Indices:
    """Choose the calls that the pooling model is fitted to, in a game that moves in steps.

    Fitted to them all, it puts a sharp step right between them. It is flat at every call, so
    leaving one out, which is done on its derivatives, would show no miss where a new call does.
    """
    return rng.permutation(calls)[: max(_FEWEST_FITTED, int(_SHARE_FITTED * calls))]


def one_thread() -> AbstractContextManager[None]:
    """These matrices are small: BLAS threads would only fight the model's for the cores."""
    return _ONE_THREAD


class _OneThread:
    """The limit on BLAS is for the whole process, so only the last thread to leave may lift it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


_ONE_THREAD = _OneThread()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
