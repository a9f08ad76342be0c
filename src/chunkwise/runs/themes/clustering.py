"""Clustering the features of one direction, such as "for positive", by what they say.

A *group* is any list of features. A *cluster* is a group of stock phrases that take each other's
place, such as the wordings of a disclaimer. A *singleton* is a strong chunk that no feature claims.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage

from chunkwise.arrays import Floats, Indices
from chunkwise.runs.themes.features import ChunkTerms, Feature, by_document, incidence, summing

Features = list[Feature]

_STOCK = 0.4  # the mean cosine between a feature's chunks, from which it is a stock phrase
# The least cosines at which groups merge.
_ALIKE_STOCK, _ALIKE, _SAME_TOPIC, _SAME_WORDS = 0.15, 0.25, 0.3, 0.5
_FEWEST_IN_CLUSTER = 4
_AS_STRONG = 3.0  # the greatest ratio between the effects of a cluster and of its member
_NEARLY = 2 / 3  # of a cluster's effect, which a singleton needs if it has no word in common
_MOST_SINGLETONS = 2_000


def chunks_of(features: Sequence[Feature]) -> Indices:
    return np.concatenate([feature.chunks for feature in features])


class Sample:
    """The chunks that groups are fitted on."""

    def __init__(
        self, chunk_terms: Sequence[ChunkTerms], document: Indices, values: Floats
    ) -> None:
        self.chunk_terms, self.document, self.values = chunk_terms, document, values
        self.has, self.terms = incidence(each.terms or [f"={each.wording}"] for each in chunk_terms)
        counts = by_document(document) @ self.has
        rarity = np.log((counts.shape[0] + 1) / (counts > 0).sum(axis=0))
        self.topics = _unit(counts.log1p() * rarity)  # (documents, terms)
        self.totals = by_document(document) @ values  # (documents, labels)

    def documents(self, features: Features) -> set[int]:
        return set(self.document[chunks_of(features)].tolist())


class Direction:
    """One label and one sign. A chunk's vector weights each term by how far it pushes that way."""

    def __init__(self, sample: Sample, column: int, sign: int) -> None:
        self._sample, self._column, self._sign = sample, column, sign
        self.values = sign * sample.values[:, column]
        weights = (self.values @ sample.has) / (sample.has.sum(axis=0) + 1)
        self.vectors = _unit(sample.has * np.maximum(weights, 0))
        totals = sign * sample.totals
        leaning = totals[:, column] >= (totals.max(axis=1) if totals.shape[1] > 1 else 0)
        self._leaning = set(np.flatnonzero(leaning).tolist())  # the documents that lean this way

    def merged(self, features: Features, unclaimed: Indices) -> list[Features]:
        """Group the features. A cluster may also take in chunks that no feature has claimed."""
        stock = [[feature] for feature in features if self._is_stock(feature)]
        words = [feature for feature in features if [feature] not in stock]
        clusters, alone = self._clusters(self._by_words(stock, _ALIKE_STOCK))
        clusters, left = self._with_rarer_wordings(clusters, [*words, *self._singletons(unclaimed)])
        singletons = [feature for feature in left if len(feature.chunks) == 1]
        for cluster in clusters:
            cluster += self._paraphrases(cluster, singletons)
            singletons = [feature for feature in singletons if feature not in cluster]
        loose = self._by_topic([[feature] for feature in words if feature in left])
        return self._by_words([*clusters, *self._by_words([*alone, *loose], _ALIKE)], _SAME_WORDS)

    def _is_stock(self, feature: Feature) -> bool:
        if " " not in self._sample.chunk_terms[feature.chunks[0]].wording:
            return False  # in a run by words, every chunk recurs
        # Terms are not weighted here, or one strong word would make all its chunks look alike.
        total, count = _unit(self._sample.has[feature.chunks]).sum(axis=0), len(feature.chunks)
        return bool(total @ total - count >= _STOCK * count * (count - 1))

    def _singletons(self, unclaimed: Indices) -> Features:
        strongest = unclaimed[np.argsort(-self.values[unclaimed], kind="stable")[:_MOST_SINGLETONS]]
        keys = {at: f"={self._sample.chunk_terms[at].wording}" for at in strongest}
        return [Feature(key, self._column, self._sign, np.array([at])) for at, key in keys.items()]

    def _mean(self, features: Features) -> float:
        return float(self.values[chunks_of(features)].mean())

    def _centres(self, groups: Sequence[Features]) -> Any:
        return _unit(summing(list(map(chunks_of, groups)), len(self.values)) @ self.vectors)

    def _by_words(self, groups: list[Features], least: float) -> list[Features]:
        if len(groups) < 2:
            return groups
        centres = self._centres(groups)
        return _linked(groups, (centres @ centres.T).toarray(), least)

    def _by_topic(self, groups: list[Features]) -> list[Features]:
        """Merge synonyms, which seldom share a sentence, but occur in documents of one topic."""
        if len(groups) < 2 or not self._leaning:
            return groups
        topics = self._sample.topics
        documents = [np.array(sorted(self._sample.documents(each))) for each in groups]
        sizes = np.array(list(map(len, documents)))
        means = sparse.csr_array(summing(documents, topics.shape[0]) / sizes[:, None]) @ topics
        # Subtract what all of a label's documents share, which would merge all of its features.
        usual = topics[sorted(self._leaning)].mean(axis=0)
        along = means @ usual
        products = (means @ means.T).toarray() - np.add.outer(along, along) + usual @ usual
        lengths = np.sqrt(np.maximum(np.diag(products), 1e-9))
        return _linked(groups, products / np.outer(lengths, lengths), _SAME_TOPIC)

    def _clusters(self, groups: list[Features]) -> tuple[list[Features], list[Features]]:
        """Join stock phrases that take each other's place, even with no word in common.

        A document has one wording of a disclaimer or another. So they are about as strong, and
        meet far less often than chance would have them among the documents that lean their way.
        Returns the clusters, and the groups that are in none.
        """
        left = [(each, self._sample.documents(each), self._mean(each)) for each in groups]
        left.sort(key=lambda each: -len(each[1]) * each[2])
        clusters: list[Features] = []
        alone: list[Features] = []
        while left:
            (first, covered, _), *others = left
            cluster, covered, expected, apart = list(first), set(covered), 0.0, []
            for group, documents, mean in others:
                by_chance = len(documents) * len(covered) / len(self._leaning | covered | documents)
                is_like = 1 / _AS_STRONG <= mean / self._mean(cluster) <= _AS_STRONG
                if is_like and len(documents & covered) <= by_chance / 4:
                    cluster, expected = cluster + group, expected + by_chance
                    covered |= documents
                else:
                    apart.append((group, documents, mean))
            # Two groups that never meet may well be unrelated; it takes three.
            if len(left) - len(apart) < 3 or len(cluster) < _FEWEST_IN_CLUSTER or expected < 1:
                cluster, apart = first, others
            (clusters if len(cluster) >= _FEWEST_IN_CLUSTER else alone).append(cluster)
            left = apart
        return clusters, alone

    def _with_rarer_wordings(
        self, clusters: list[Features], others: Features
    ) -> tuple[list[Features], Features]:
        """Give clusters their rarer wordings: alike, about as strong, and in other documents.

        Returns the clusters, and the ``others`` that none took.
        """
        if not clusters or not others:
            return clusters, others
        centres = self._centres([[feature] for feature in others])
        means = np.array([self._mean([feature]) for feature in others])
        is_unclaimed, grown = np.ones(len(others), bool), []
        for cluster in clusters:
            covered, room = self._sample.documents(cluster), len(chunks_of(cluster))
            cosines = centres @ self._centres([[feature] for feature in cluster]).T
            nearness = cosines.toarray().max(axis=1)
            nearness *= is_unclaimed & (means >= self._mean(cluster) / 2)
            grown.append(list(cluster))
            for at in np.argsort(-nearness, kind="stable")[: np.sum(nearness >= _ALIKE)]:
                size = len(others[at].chunks)  # a cluster may only double, or it would drift
                if size <= room and len(covered & self._sample.documents([others[at]])) <= size / 4:
                    grown[-1].append(others[at])
                    is_unclaimed[at], room = False, room - size
        return grown, list(compress(others, is_unclaimed))

    def _paraphrases(self, cluster: Features, singletons: Features) -> Features:
        """Return the singletons as strong as a cluster's, if they keep out of its documents."""
        least, covered = self._mean(cluster) * _NEARLY, self._sample.documents(cluster)
        strong = [feature for feature in singletons if self._mean([feature]) >= least]
        apart = [feature for feature in strong if not self._sample.documents([feature]) & covered]
        by_chance = len(strong) * len(covered) / len(self._leaning | covered)
        return apart if by_chance >= 2 and len(strong) - len(apart) <= by_chance / 4 else []


def _linked(groups: list[Features], cosines: Floats, least: float) -> list[Features]:
    """Average linkage, under which one shared word does not chain all groups together."""
    tree = linkage(np.maximum(1 - cosines[np.triu_indices(len(groups), 1)], 0), "average")
    found: dict[int, Features] = defaultdict(list)
    for each, number in zip(groups, fcluster(tree, 1 - least, "distance"), strict=True):
        found[number] += each
    return list(found.values())


def _unit(rows: Any) -> Any:
    """Scale each row to unit length."""
    rows = sparse.csr_array(rows)
    lengths = np.sqrt((rows * rows).sum(axis=1))
    return sparse.csr_array(rows / np.maximum(lengths, 1e-12)[:, None])
