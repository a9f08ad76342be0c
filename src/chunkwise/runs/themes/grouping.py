"""Chunks grouped by what they say: features that push the same way, merged where they are alike."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from chunkwise.arrays import Floats, Indices
from chunkwise.runs.themes.clustering import Direction, Features, Sample, chunks_of
from chunkwise.runs.themes.features import BOTH_HALVES, ChunkTerms, by_document, find_features
from chunkwise.text.markup import html_to_text
from chunkwise.text.printable import one_line
from chunkwise.text.spans import encodable

T = TypeVar("T")
_Chunked = TypeVar("_Chunked", bound=tuple[Any, ...])  # whose first item is the chunks
Valued = tuple[Sequence[str], Floats]  # a document's chunks, and their values (chunks, labels)

MOST_DOCUMENTS, _MOST_CHUNKS, MOST_GROUPS = 5_000, 60_000, 60
_WORDS_KEPT, _WORDS_IN_NAME, _LONGEST_NAME = 8, 4, 80
_FAINTEST_WORD = 1 / 12  # of the weight of a group's first


@dataclass(frozen=True)
class Group:
    """A theme before it is measured."""

    name: str
    words: tuple[str, ...]
    column: int  # of the label that it counts for or against
    sign: int
    strength: float  # in the chunks that it was fitted on


class _Rule(NamedTuple):
    """Where a feature sends a chunk. Of a chunk's rules, the one of least precedence wins."""

    precedence: int
    group: int  # or -1 for none
    found_in: frozenset[int]  # the halves whose values cannot measure it


class Members(NamedTuple):
    """The places of one group's chunks in a document."""

    chunks: list[int]
    held_out: list[int]  # those whose values had no part in finding the feature that claims them


@dataclass(frozen=True)
class Grouping:
    """The fitted groups, and the rules that sort any chunk into one by its text."""

    groups: tuple[Group, ...]
    rules: dict[str, _Rule]  # by feature
    documents: int = 0  # that it was fitted on
    halves: dict[bytes, int] = field(default_factory=dict)  # of those, by digest
    language: str = "en"  # in which words are stemmed
    # For the chunks that it was fitted on, so that they need not be split into words again.
    rule_of_text: dict[str, _Rule] = field(default_factory=dict)

    def assign(self, texts: Iterable[str]) -> list[int]:
        """Return each chunk's group, or -1. Values play no part, so they can then be measured."""
        return [self._rule(text).group for text in texts]

    def members(self, texts: Sequence[str]) -> dict[int, Members]:
        """Sort all the chunks of one document, by group."""
        half, found = self.halves.get(_digest(texts)), dict[int, Members]()
        for at, rule in enumerate(map(self._rule, texts)):
            if rule.group >= 0:
                own = found.setdefault(rule.group, Members([], []))
                own.chunks.append(at)
                if half not in rule.found_in:
                    own.held_out.append(at)
        return found

    def _rule(self, text: str) -> _Rule:
        if (known := self.rule_of_text.get(text)) is not None:
            return known
        return _first_rule(self.rules, ChunkTerms.of(text, self.language))


def _first_rule(rules: dict[str, _Rule], chunk: ChunkTerms) -> _Rule:
    applying = filter(None, map(rules.get, chunk.features()))
    return min(applying, default=_Rule(len(rules), -1, BOTH_HALVES))


def sampled(items: Iterable[T], count: int) -> Iterator[T]:
    """Take at most ``MOST_DOCUMENTS`` of the items, at random, since a file may be periodic."""
    chosen = np.random.default_rng(0).permutation(count) < MOST_DOCUMENTS
    return compress(items, chosen)


def fit_grouping(
    documents: Iterable[Valued], language: str = "en", usual: float | None = None
) -> Grouping:
    """Fit groups to distinct documents. A value that is not known is NaN, or has no column.

    A group must be strong beside the ``usual`` size of a value, by default that of these chunks.
    """
    fitted_on = bounded_sample(documents)
    if len(fitted_on) < 2:
        return Grouping((), {}, len(fitted_on))
    texts = [text for each, _ in fitted_on for text in each]
    chunk_terms = [ChunkTerms.of(text, language) for text in texts]
    document = np.repeat(np.arange(len(fitted_on)), [len(each) for each, _ in fitted_on])
    width = max(each.shape[1] for _, each in fitted_on)
    padded = [np.pad(each, [(0, 0), (0, width - each.shape[1])]) for _, each in fitted_on]
    values = np.nan_to_num(np.concatenate(padded))
    # In the order of their digests, since a file's own order may alternate between labels.
    digests = [_digest(each) for each, _ in fitted_on]
    halves = {digest: at % 2 for at, digest in enumerate(sorted(set(digests)))}
    half = np.array([halves[digest] for digest in digests])[document]
    if not (features := find_features(chunk_terms, document, half, values, usual)):
        return Grouping((), {}, len(fitted_on))
    found = _merged(features, Sample(chunk_terms, document, values), texts)
    group_of = {feature.key: at for at, (_, own) in enumerate(found) for feature in own}
    rules: dict[str, _Rule] = {}
    # Singletons that a group has taken in come after the features that the search found.
    for feature in [*features, *(feature for _, own in found for feature in own)]:
        if feature.key not in rules:
            rules[feature.key] = _Rule(len(rules), group_of.get(feature.key, -1), feature.found_in)
    groups = tuple(group for group, _ in found)
    known = {text: _first_rule(rules, own) for text, own in zip(texts, chunk_terms, strict=True)}
    return Grouping(groups, rules, len(fitted_on), halves, language, known)


def _merged(features: Features, sample: Sample, texts: list[str]) -> list[tuple[Group, Features]]:
    """Merge the features of each direction into named groups, and return the strongest."""
    by_direction = defaultdict(list)
    for feature in features:
        by_direction[feature.column, feature.sign].append(feature)
    unclaimed, found = np.setdiff1d(np.arange(len(texts)), chunks_of(features)), []
    for (column, sign), alike in by_direction.items():
        direction = Direction(sample, column, sign)
        for members in direction.merged(alike, unclaimed):
            chunks = chunks_of(members)
            unclaimed = np.setdiff1d(unclaimed, chunks, assume_unique=True)
            words = _words(chunks, sample, direction)
            if words and len({sample.chunk_terms[at].wording for at in chunks}) > 1:
                name = ", ".join(words[:_WORDS_IN_NAME])
            else:
                name = html_to_text(texts[chunks[0]])
            size = strength(direction.values[chunks].mean(), len(chunks))
            found.append((Group(one_line(name, _LONGEST_NAME), words, column, sign, size), members))
    return sorted(found, key=lambda each: -each[0].strength)[:MOST_GROUPS]


def _digest(texts: Sequence[str]) -> bytes:
    return blake2b(encodable("\n".join(texts)).encode(), digest_size=8).digest()


def bounded_sample(documents: Iterable[_Chunked]) -> list[_Chunked]:
    """Keep a random sample of whole documents, of a bounded number of chunks."""
    rng, chunks = np.random.default_rng(0), 0
    heap: list[tuple[float, int, _Chunked]] = []
    for at, each in enumerate(documents):
        if len(each[0]):
            heapq.heappush(heap, (rng.random(), at, each))
            chunks += len(each[0])
        while chunks > _MOST_CHUNKS and len(heap) > 2:
            chunks -= len(heapq.heappop(heap)[2][0])
    return [each for _, _, each in sorted(heap, key=lambda kept: kept[1])]


def strength(mean: float, chunks: int) -> float:
    """Return how much of the values' sum of squares a group's mean accounts for."""
    return float(chunks * mean**2)


def _words(chunks: Indices, sample: Sample, direction: Direction) -> tuple[str, ...]:
    """Return the words that weigh most in some chunks' effect, each in its usual form."""
    weights = np.maximum(direction.values[chunks], 0) @ direction.vectors[chunks]
    spread = ((by_document(sample.document[chunks]) @ sample.has[chunks]) > 0).sum(axis=0)
    weights *= (spread >= 2) * (weights > _FAINTEST_WORD * weights.max())
    best = np.argsort(-weights, kind="stable")[: min(_WORDS_KEPT, np.count_nonzero(weights))]
    forms: dict[str, Counter[str]] = {sample.terms[at]: Counter() for at in best}
    for each in map(sample.chunk_terms.__getitem__, chunks):
        for term, word in zip(each.terms, each.words, strict=True):
            if term in forms:
                forms[term][word] += 1
    found = [max(it, key=it.__getitem__) for it in forms.values() if it]
    return tuple(word for at, word in enumerate(found) if not (at and word.isdigit()))
