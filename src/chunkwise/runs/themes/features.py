"""The n-gram features that mark influential chunks: stock sentences, words and pairs of words.

A *term* is a word's stem, and a *wording* is a whole chunk without its case and punctuation.

Each feature claims the chunks that have it and that no earlier feature has claimed, so the list of
features sorts any chunk by its text alone.

Of thousands of words, some are found partly because their sentences were strong by luck, and the
same sentences would then overstate their effect. So words are sought in each half of the documents
apart, which leaves the other half to measure them.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import regex
import snowballstemmer
from scipy import sparse
from scipy.special import ndtr, ndtri
from scipy.stats import false_discovery_control, rankdata

from chunkwise.arrays import Floats, Indices
from chunkwise.errors import InputError
from chunkwise.text.languages import language_code
from chunkwise.text.markup import html_to_text
from chunkwise.text.spans import encodable

BOTH_HALVES = frozenset([0, 1])

# What counts for one label counts against the others. This weight names it for the one.
FOR_OVER_AGAINST = 1.5

_MOST_FEATURES = 300  # of each sort
_FEWEST_DOCUMENTS = 3  # for a word; a whole sentence needs only to recur
_WEAKEST = 0.5  # the least mean effect of a feature, as a share of the average chunk's largest
_FALSE_DISCOVERY_RATE = 0.05

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
# A script without spaces gives each two characters in a row as a word. An emoji is one too.
_WORD = regex.compile(
    rf"(?=([\w--[{_UNSPACED}]]++(?:'[a-z]++)?|\p{{Extended_Pictographic}}|[{_UNSPACED}]{{2}}))"
    rf"(?:[{_UNSPACED}]|\1)",
    regex.VERSION1,
)
_LONG_NUMBER = regex.compile(r"\d{3,}")
# scikit-learn's list of stop words has these too, though they carry meaning.
_MEANINGFUL = frozenset(
    "amount bill call cry detail empty fire found full interest serious system".split()  # noqa: SIM905
)


class ChunkTerms(NamedTuple):
    """The words of one chunk."""

    wording: str  # the same for chunks that differ only in case, punctuation and long numbers
    words: list[str]  # without stop words, such as "the"
    terms: list[str]  # the stem of each

    @classmethod
    def of(cls, text: str, language: str) -> "ChunkTerms":
        plain = normalize("NFKC", html_to_text(encodable(text))).casefold().replace("’", "'")
        plain = _LONG_NUMBER.sub("000", plain)
        found = _WORD.findall(plain)
        words = [word for word in found if _term(word, language)]
        terms = [_term(word, language) for word in words]
        return cls(" ".join(found) or plain.strip(), words, terms)

    def features(self) -> list[str]:
        """Return the chunk's wording, terms and pairs of terms. An = marks the wording."""
        return [f"={self.wording}", *self.terms, *map(" ".join, pairwise(self.terms))]


@lru_cache(100_000)
def _term(word: str, language: str) -> str:
    """Return a word's stem, or an empty string if the word says nothing by itself."""
    word = "not" if word.endswith("n't") else word.partition("'")[0]
    if word in _stop_words() or word == "000" or (len(word) == 1 and word.isascii()):
        return ""
    if (algorithm := _stemming_algorithm(language)) is None:
        return word
    # A stemmer holds state while it works, so each word gets its own. Making one is cheap.
    return str(snowballstemmer.stemmer(algorithm).stemWord(word)) or word


@cache
def _stemming_algorithm(language: str) -> str | None:
    """Return the name of Snowball's algorithm for a language, if it has one."""
    by_code = {"nb": "norwegian", "nn": "norwegian"}
    for name in snowballstemmer.algorithms():
        with suppress(InputError):  # a variant such as "porter" is not named for a language
            by_code[language_code(name)] = name
    return by_code.get(language_code(language))


@cache
def _stop_words() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS - _MEANINGFUL | {"did", "does", "just"})


@dataclass(frozen=True, eq=False)
class Feature:
    """A wording, a term or a pair of terms, whose chunks push one label one way."""

    key: str  # as in ``ChunkTerms.features``
    column: int  # of the label
    sign: int
    chunks: Indices  # those that it claims
    found_in: frozenset[int] = BOTH_HALVES  # the halves whose values cannot measure it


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
    """Return the sparse matrix (documents, chunks) that sums each document's chunks."""
    return sparse.csr_array((np.ones(len(document)), (document, np.arange(len(document)))))


def find_features(
    chunk_terms: Sequence[ChunkTerms],
    document: Indices,
    half: Indices,
    values: Floats,
    usual: float | None = None,
) -> list[Feature]:
    """Return the features in order of precedence.

    ``document`` (chunks) numbers each chunk's document, ``half`` (chunks) says which half that is
    in, and ``values`` is (chunks, labels). ``usual`` is the size of an average chunk's value, if
    that is not of these chunks alone.
    """
    has, keys = incidence(each.features() for each in chunk_terms)
    whole = _Search(has.tocsc(), keys, document, values, usual)
    # A sentence that recurs has no other words to be lucky in, so every document measures it.
    features = [replace(feature, found_in=frozenset()) for feature in whole.sentences()]
    for own in np.unique(half).tolist():
        rows = np.flatnonzero(half == own)
        part = _Search(has[rows].tocsc(), keys, document[rows], values[rows], usual)
        part.sentences()  # which claims their chunks, so that no word is credited with them
        features += whole.claimed(
            replace(feature, found_in=frozenset([own])) for feature in part.words()
        )
    # These are too rare to stand out in a half. Their direction is known, but not their size.
    return [*features, *whole.words()]


class _Search:
    """A greedy search for the feature that accounts for most of the values not yet claimed."""

    def __init__(
        self, has: Any, keys: list[str], document: Indices, values: Floats, usual: float | None
    ) -> None:
        self._has, self._keys, self._document, self._values = has, keys, document, values
        self._is_unclaimed = np.ones(len(values), bool)
        in_documents = (by_document(document) @ has).tocsr()  # (documents, keys)
        self._documents_with = np.bincount(in_documents.indices, minlength=len(keys))
        self._is_wording = np.array([key.startswith("=") for key in keys])
        self._weakest = max(_WEAKEST * (usual or np.abs(values).max(axis=1).mean()), 1e-9)
        # Normal scores, so that one extreme chunk cannot vouch for all of its words.
        self._scores = ndtri(rankdata(values, axis=0) / (len(values) + 1))
        # The covariance (labels) of the scores of two chunks of one document.
        sizes, sums = np.bincount(document), by_document(document) @ self._scores
        products = (sums**2).sum(axis=0) - (self._scores**2).sum(axis=0)
        self._covariance = np.clip(products / max(sizes @ (sizes - 1), 1), 0, 1)

    def sentences(self) -> list[Feature]:
        recurring = np.flatnonzero(self._is_wording & (self._documents_with > 1))
        return list(self._best_first(recurring, -np.inf))

    def words(self) -> list[Feature]:
        common = np.flatnonzero(~self._is_wording & (self._documents_with >= _FEWEST_DOCUMENTS))
        return list(self._best_first(*self._beyond_chance(common)))

    def claimed(self, features: Iterable[Feature]) -> list[Feature]:
        """Give features that were found elsewhere their chunks here, whatever those are worth."""
        places, found = {key: at for at, key in enumerate(self._keys)}, []
        for feature in features:
            chunks = self._unclaimed_chunks(places[feature.key])
            if len(np.unique(self._document[chunks])) >= _FEWEST_DOCUMENTS:
                self._is_unclaimed[chunks] = False
                found.append(replace(feature, chunks=chunks))
        return found

    def _unclaimed_chunks(self, at: int) -> Indices:
        chunks: Indices = self._has.indices[self._has.indptr[at] : self._has.indptr[at + 1]]
        return chunks[self._is_unclaimed[chunks]]

    def _beyond_chance(self, words: Indices) -> tuple[Indices, float]:
        """Return the words that Benjamini and Hochberg's rule keeps, and the z that it asks."""
        has = self._has[:, words]
        counts = by_document(self._document) @ has
        z = np.abs(self._z(has.T @ self._scores, has.sum(axis=0), (counts * counts).sum(axis=0)))
        if not z.size:
            return words, np.inf
        adjusted = false_discovery_control(2 * ndtr(-z), axis=None).reshape(z.shape)
        is_kept = adjusted <= _FALSE_DISCOVERY_RATE
        return words[is_kept.any(axis=1)], -float(ndtri(_FALSE_DISCOVERY_RATE * is_kept.mean() / 2))

    def _best_first(self, candidates: Indices, least_z: float) -> Iterator[Feature]:
        """Search lazily: a gain is worked out again only when its feature comes to the top."""
        queue, found = [(-np.inf, int(at)) for at in candidates], 0
        while queue and found < _MOST_FEATURES:
            _, at = heapq.heappop(queue)
            gain, feature = self._gain(at, least_z)
            if feature is None:
                continue
            if queue and -gain > queue[0][0]:
                heapq.heappush(queue, (-gain, at))
            else:
                self._is_unclaimed[feature.chunks], found = False, found + 1
                yield feature

    def _z(self, sums: Floats, chunks: Any, squares: Any) -> Floats:
        """Return z-scores. ``squares`` sums, over documents, the squared number of chunks."""
        variance = np.outer(chunks, 1 - self._covariance) + np.outer(squares, self._covariance)
        return np.asarray(sums / np.sqrt(variance))

    def _gain(self, at: int, least_z: float) -> tuple[float, Feature | None]:
        """Return the sum of squares that a feature would account for, if it is strong enough."""
        chunks = self._unclaimed_chunks(at)
        counts = np.unique(self._document[chunks], return_counts=True)[1]
        if len(counts) < (2 if self._is_wording[at] else _FEWEST_DOCUMENTS):
            return 0.0, None
        sums = self._values[chunks].sum(axis=0)
        column = int(np.argmax(np.maximum(sums * FOR_OVER_AGAINST, -sums)))
        sign, size = int(np.sign(sums[column])), float(abs(sums[column]))
        z = self._z(self._scores[chunks].sum(axis=0), len(chunks), counts @ counts)[0, column]
        if size < self._weakest * len(chunks) or sign * z < least_z:
            return 0.0, None
        return size**2 / (len(chunks) + 1), Feature(self._keys[at], column, sign, chunks)
