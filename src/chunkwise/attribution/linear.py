"""Exact Shapley values of a linear model against a background, for any number of rows."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.cubes import (
    BACKGROUND,
    NOT_FREE,
    OWN,
    Cubes,
    Features,
    Rows,
    distinct_sets,
    opening,
    players_in_each,
)
from chunkwise.attribution.exact import all_coalitions, shapley_weights, weights_of_others


class LinearGame:
    """The games of a linear model, one for each row. The players are groups of columns.

    Features with the same sources are summed into one *term*. A term of one player adds the same to
    every coalition, so its value is the row's term less the background's mean. A term of several
    players is a small game of its own. Arguments and results are as for ``TreeGame``.
    """

    def __init__(
        self,
        coefficients: Floats,  # (features, outputs)
        intercept: Floats,
        background: Features,
        sources: Masks,
        group_of: Indices,
    ) -> None:
        self._group_of, self._outputs = group_of, len(intercept)
        self._sources, term_of = distinct_sets(sources)
        features, outputs = np.indices(coefficients.shape).reshape(2, -1)
        cells = features, term_of[features] * len(intercept) + outputs
        size = len(coefficients), len(self._sources) * len(intercept)
        self._by_term = csr_array((coefficients.ravel(), cells), size)
        # Terms are measured from one row's, so that one that never varies gets exactly 0.
        self._first: Floats | float = 0.0
        self._first = self._terms(background[:1])
        self._background = self._terms(background)
        self._mean, self._rest = self._background.mean(axis=0), intercept + self._first[0].sum(0)
        self.base: Floats = self._rest + self._mean.sum(axis=0)
        self._plays: dict[int | None, tuple[Cubes, csr_array]] = {}

    def prepare(self, group: int | None = None) -> None:
        self._played(group)

    def values(self, rows: Rows, group: int | None = None) -> Floats:
        cubes, weights = self._played(group)
        means = np.zeros((len(rows), len(cubes.feature_of), self._outputs))
        if means.size:
            for at, mixed in enumerate(self._mixed(rows, cubes)):
                means[at] = mixed.mean(axis=1)
        # Measured from the background's mean, a term's entry for the background is 0.
        own = self._terms(rows.features) - self._mean
        entries = np.concatenate([own, means - self._mean[cubes.feature_of]], axis=1)
        values: Floats = weights @ entries.swapaxes(0, 1).reshape(-1, len(rows) * self._outputs)
        return values.reshape(-1, len(rows), self._outputs).swapaxes(0, 1)

    def scores(self, rows: Rows, kept: Masks, each: bool = False) -> Iterator[Floats]:
        cubes = Cubes(self._sources, np.full(kept.shape[1], NOT_FREE), kept)
        background = self._background.swapaxes(0, 1) if each else self._mean[:, None]
        of_hidden = np.tensordot(cubes.versions == BACKGROUND, background, 1) + self._rest
        is_own = (cubes.versions == OWN).astype(np.float64)
        mask, term = np.nonzero(cubes.versions >= 0)
        cells = np.ones(len(mask)), (mask, cubes.versions[mask, term])
        has_version = csr_array(cells, (len(kept), len(cubes.feature_of)))
        for own, mixed in zip(self._terms(rows.features), self._mixed(rows, cubes), strict=True):
            found = of_hidden + (is_own @ own)[:, None]
            if len(mixed):
                mixed = mixed if each else mixed.mean(axis=1)
                found += (has_version @ mixed.reshape(len(mixed), -1)).reshape(found.shape)
            yield found

    def _played(self, group: int | None) -> tuple[Cubes, csr_array]:
        return self._plays.get(group) or self._plays.setdefault(group, self._play(group))

    def _play(self, group: int | None) -> tuple[Cubes, csr_array]:
        """Return what each term, and then each mixed version, adds to each player's value."""
        player_of, first = opening(self._group_of, group)
        is_wanted = self._sources[:, player_of >= first].any(axis=1)
        is_plain = players_in_each(self._sources, player_of) == 1
        spanning = is_wanted & ~is_plain
        cubes, terms = Cubes(self._sources & spanning[:, None], player_of), len(self._sources)
        plain = np.flatnonzero(is_wanted & is_plain)
        piece_of = player_of[self._sources[plain].argmax(axis=1)] - first
        cells = [np.array([np.ones(len(plain)), piece_of, plain])]
        for term in np.flatnonzero(spanning):
            players = cubes.players[slice(*cubes.player_starts[term : term + 2])]
            versions = cubes.versions[0, slice(*cubes.entry_starts[term : term + 2])][1:]
            pieces = players[players >= first] - first
            # Owen's weights: the other groups take the low bits of an entry's number.
            around = weights_of_others(len(players) - len(pieces))
            weights = np.kron(shapley_weights(all_coalitions(len(pieces))), around)[:, 1:]
            places = np.where(versions == OWN, term, terms + versions)
            cells.append(np.reshape(np.broadcast_arrays(weights, pieces[:, None], places), (3, -1)))
        data, *indices = np.hstack(cells)
        shape = cubes.free - first, terms + len(cubes.feature_of)
        return cubes, csr_array((data, np.array(indices, np.intp)), shape)

    def _mixed(self, rows: Rows, cubes: Cubes) -> Iterator[Floats]:
        """Yield each row's mixed versions of terms: (versions, background, outputs)."""
        mixed, runs = rows.mixed(cubes.mixtures), cubes.by_mixture()
        for _ in range(len(rows)):
            found = np.empty((len(cubes.feature_of), len(self._background), self._outputs))
            for run in runs:
                found[run] = self._terms(next(mixed))[:, cubes.feature_of[run]].swapaxes(0, 1)
            yield found

    def _terms(self, features: Features) -> Floats:
        """Return (rows, terms, outputs)."""
        terms = features @ self._by_term
        terms = terms if isinstance(terms, np.ndarray) else terms.toarray()
        shape = len(terms), len(self._sources), self._outputs
        return np.asarray(terms.reshape(shape) - self._first)
