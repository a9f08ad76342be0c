"""The background rows that are used, and the error that comes of using only a sample of them."""

from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import pandas as pd

from chunkwise.arrays import Floats
from chunkwise.explanation.parts import ROUNDING, Z_95

PARTS_OF_SAMPLE = 20
_STUDENT = (2.093 / 1.96) ** 2  # since the sample's variance is itself estimated from 20 parts
_CHANCE_SKEW = 1.0  # a skewness that 20 parts from a normal distribution seldom exceed


@dataclass(frozen=True, eq=False)
class BackgroundSample:
    """The rows that hidden groups take their cells from: all that were given, or a sample."""

    full: pd.DataFrame  # every row that was given, in the model's columns
    available: int  # how many of those count
    drawn: pd.DataFrame  # the most of them that the model is called on
    rows: pd.DataFrame  # that the values are against: those drawn, or all for a closed form
    _rng: np.random.Generator

    @classmethod
    def of(cls, full: pd.DataFrame, available: int, most: int, seed: int) -> "BackgroundSample":
        rng, drawn = np.random.default_rng(seed), full.head(available)
        if available > most:
            drawn = drawn.take(rng.choice(available, most, replace=False))
        return cls(full, available, drawn, drawn, rng)

    @property
    def is_sampled(self) -> bool:
        return len(self.rows) < self.available

    @property
    def parts(self) -> int:
        """The number of parts that the rows are split into, to estimate a sample's error."""
        return PARTS_OF_SAMPLE if self.is_sampled else 1

    def generator(self) -> np.random.Generator:
        """Return one row's random numbers, which continue from those that drew the sample."""
        return deepcopy(self._rng)

    def with_variance(self, values: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """Return the values against all the rows, and the variance that sampling adds to them.

        For a sample, ``values`` has those against each part too: its last axis is
        (1 + parts) × outputs. That of both results is outputs.
        """
        if not self.is_sampled:
            return values, np.zeros_like(values)
        whole, *parts = np.split(values, 1 + self.parts, axis=-1)
        return whole, _sampling_variance(np.array(parts), len(self.rows), self.available, reach)


def _sampling_variance(by_part: Floats, used: int, available: int, reach: Floats) -> Floats:
    """Return the variance that sampling adds to values, given each part's values: (parts, ...).

    Parts that all agree do not show that the rows left out agree too, since a rare kind of row may
    be in none of them. So the error is at least what one more row would make if it added as much
    again as the value. For a value of 0 that row is taken to add ``reach``, the furthest that any
    mixed row's score lay from the explained row's; or 1, if no score differed at all.
    """
    of_parts = _STUDENT * by_part.var(axis=0, ddof=1) / len(by_part) * _skew_factor(by_part) ** 2
    size, reach = abs(by_part).max(axis=0), np.where(reach > 0, reach, 1.0)
    of_one_row = (np.where(size > ROUNDING * reach, size, reach) / used) ** 2
    variance: Floats = np.maximum(of_parts, of_one_row) * (1 - used / available)
    return variance


def _skew_factor(by_part: Floats) -> Floats:
    """Return the factor by which an interval grows when a few rare rows make most of a value.

    A sample with too few of them understates both the value and its spread. The factor is the
    first-order term of the score interval for a count, and the parts' skewness shows the count.
    """
    centred = by_part - by_part.mean(axis=0)
    spread = centred.std(axis=0)
    skewness = ((centred / np.where(spread > 0, spread, 1)) ** 3).mean(axis=0)
    factor: Floats = 1 + Z_95 * np.maximum(abs(skewness) - _CHANCE_SKEW, 0) / len(by_part) ** 0.5
    return factor
