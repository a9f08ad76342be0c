"""The cues that mark influential chunks: stock sentences, words and pairs of words.

Each cue claims the chunks that have it and that no earlier cue has claimed, so the list of
cues sorts any chunk by its text alone.

Of thousands of words, some are found partly because their sentences were strong by luck, and the
same sentences would then overstate their effect. So words are sought in each half of the documents
apart, which leaves the other half to measure them.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import ndtr, ndtri
from scipy.stats import false_discovery_control, rankdata

from chunkwise.arrays import Floats
from chunkwise.runs.themes.terms import ChunkTerms

Indices = NDArray[np.intp]

BOTH_HALVES = frozenset([0, 1])

_MOST_CUES = 300  # of each sort
_FEWEST_DOCUMENTS = 3  # for a word; a whole sentence needs only to recur
_WEAKEST = 0.5  # mean effect of a cue, as a share of the average chunk's largest
_FOR_OVER_AGAINST = 1.5  # what counts for one label counts against others, and is named for the one
_FALSE = 0.05  # the share of the words kept that may have only seemed to matter


@dataclass(frozen=True, eq=False)
class Cue:
    key: str  # as in ``ChunkTerms.cues``
    column: int
    sign: int
    chunks: Indices  # those that it claims
    found_in: frozenset[int] = BOTH_HALVES  # of the documents; their values cannot measure it


def incidence(rows: Iterable[Iterable[str]]) -> tuple[Any, list[str]]:
    """Return a sparse matrix of which keys each row has, and the keys."""
    places: dict[str, int] = {}
    columns, ends = [], [0]
    for row in rows:
        columns += [places.setdefault(key, len(places)) for key in dict.fromkeys(row)]
        ends.append(len(columns))
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns, ends), (len(ends) - 1, len(places))), list(places)


def summing(groups: Sequence[Indices], rows: int) -> Any:
    """Return the sparse matrix (groups, rows) whose product with another sums each group's rows."""
    ends = np.cumsum([0, *map(len, groups)])
    return sparse.csr_array((np.ones(ends[-1]), np.concatenate(groups), ends), (len(groups), rows))


def by_document(document: Indices) -> Any:
    return sparse.csr_array((np.ones(len(document)), (document, np.arange(len(document)))))


def find_cues(
    said: Sequence[ChunkTerms], document: Indices, half: Indices, values: Floats
) -> list[Cue]:
    """Return the cues in order of precedence.

    ``document`` (chunks) numbers each chunk's document, ``half`` (chunks) says which half that is
    in, and ``values`` is (chunks, labels).
    """
    has, keys = incidence(each.cues() for each in said)
    whole = _Search(has.tocsc(), keys, document, values)
    # A sentence that recurs has no other words to be lucky in, so every document measures it.
    cues = [replace(cue, found_in=frozenset()) for cue in whole.sentences()]
    for own in np.unique(half).tolist():
        rows = np.flatnonzero(half == own)
        part = _Search(has[rows].tocsc(), keys, document[rows], values[rows])
        part.sentences()
        cues += whole.claimed(replace(cue, found_in=frozenset([own])) for cue in part.words())
    # These are too rare to stand out in a half. Their direction is known, but not their size.
    return [*cues, *whole.words()]


class _Search:
    """A greedy search for the cue that accounts for most of the values not yet claimed."""

    def __init__(self, has: Any, keys: list[str], document: Indices, values: Floats) -> None:
        self._has, self._keys, self._document, self._values = has, keys, document, values
        self._free = np.ones(len(values), bool)
        self._spread = np.bincount((by_document(document) @ has).tocsr().indices, None, len(keys))
        self._is_wording = np.array([key.startswith("=") for key in keys])
        self._weakest = max(_WEAKEST * np.abs(values).max(axis=1).mean(), 1e-9)
        # Normal scores, so that one extreme chunk cannot vouch for all of its words.
        self._scores = ndtri(rankdata(values, axis=0) / (len(values) + 1))
        # The covariance (labels) of the scores of two chunks of one document.
        sizes, sums = np.bincount(document), by_document(document) @ self._scores
        products = (sums**2).sum(axis=0) - (self._scores**2).sum(axis=0)
        self._kinship = np.clip(products / max(sizes @ (sizes - 1), 1), 0, 1)

    def sentences(self) -> list[Cue]:
        recurring = np.flatnonzero(self._is_wording & (self._spread > 1))
        return list(self._best_first(recurring, -np.inf))

    def words(self) -> list[Cue]:
        common = np.flatnonzero(~self._is_wording & (self._spread >= _FEWEST_DOCUMENTS))
        return list(self._best_first(*self._beyond_chance(common)))

    def claimed(self, cues: Iterable[Cue]) -> list[Cue]:
        """Give cues that were found elsewhere their chunks here, whatever the values of those."""
        places, found = {key: at for at, key in enumerate(self._keys)}, []
        for cue in cues:
            chunks = self._free_chunks(places[cue.key])
            if len(np.unique(self._document[chunks])) >= _FEWEST_DOCUMENTS:
                self._free[chunks] = False
                found.append(replace(cue, chunks=chunks))
        return found

    def _free_chunks(self, at: int) -> Indices:
        chunks: Indices = self._has.indices[self._has.indptr[at] : self._has.indptr[at + 1]]
        return chunks[self._free[chunks]]

    def _beyond_chance(self, words: Indices) -> tuple[Indices, float]:
        """Return the words that Benjamini and Hochberg's rule keeps, and the z that it asks."""
        has = self._has[:, words]
        counts = by_document(self._document) @ has
        z = np.abs(self._z(has.T @ self._scores, has.sum(axis=0), (counts * counts).sum(axis=0)))
        if not z.size:
            return words, np.inf
        is_kept = false_discovery_control(2 * ndtr(-z), axis=None).reshape(z.shape) <= _FALSE
        return words[is_kept.any(axis=1)], -float(ndtri(_FALSE * is_kept.mean() / 2))

    def _best_first(self, candidates: Indices, least_z: float) -> Iterator[Cue]:
        """A gain is worked out again only when its cue comes to the top."""
        queue, found = [(-np.inf, int(at)) for at in candidates], 0
        while queue and found < _MOST_CUES:
            _, at = heapq.heappop(queue)
            gain, cue = self._judged(at, least_z)
            if cue is None:
                continue
            if queue and -gain > queue[0][0]:
                heapq.heappush(queue, (-gain, at))
            else:
                self._free[cue.chunks], found = False, found + 1
                yield cue

    def _z(self, sums: Floats, chunks: Any, squares: Any) -> Floats:
        """``squares`` sums the squared number of a cue's chunks over the documents."""
        variance = np.outer(chunks, 1 - self._kinship) + np.outer(squares, self._kinship)
        return np.asarray(sums / np.sqrt(variance))

    def _judged(self, at: int, least_z: float) -> tuple[float, Cue | None]:
        chunks = self._free_chunks(at)
        counts = np.unique(self._document[chunks], return_counts=True)[1]
        if len(counts) < (2 if self._keys[at].startswith("=") else _FEWEST_DOCUMENTS):
            return 0.0, None
        sums = self._values[chunks].sum(axis=0)
        column = int(np.argmax(np.maximum(sums * _FOR_OVER_AGAINST, -sums)))
        sign, size = int(np.sign(sums[column])), float(abs(sums[column]))
        z = self._z(self._scores[chunks].sum(axis=0), len(chunks), counts @ counts)[0, column]
        if size < self._weakest * len(chunks) or sign * z < least_z:
            return 0.0, None
        return size**2 / (len(chunks) + 1), Cue(self._keys[at], column, sign, chunks)
