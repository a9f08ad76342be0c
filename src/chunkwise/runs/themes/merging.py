"""Which cues of one direction, such as "for positive", say the same thing."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage

from chunkwise.arrays import Floats
from chunkwise.runs.themes.cues import Cue, Indices, by_document, incidence, summing
from chunkwise.runs.themes.terms import ChunkTerms

Cues = list[Cue]

_STOCK = 0.4  # the mean cosine between a cue's chunks, from which it is a stock phrase
# The cosines at which groups merge.
_ALIKE_STOCK, _ALIKE, _SAME_SUBJECT, _SAME_WORDS = 0.15, 0.25, 0.3, 0.5
_FEWEST_IN_FAMILY = 4
_AS_STRONG = 3.0  # the greatest ratio between the effects of a family and of a member
_NEARLY = 2 / 3  # of a family's effect, which a lone chunk needs if it has no word in common
_MOST_STRAYS = 2_000


def chunks_of(cues: Sequence[Cue]) -> Indices:
    return np.concatenate([cue.chunks for cue in cues])


class Sample:
    """The chunks that groups are fitted on."""

    def __init__(self, said: Sequence[ChunkTerms], document: Indices, values: Floats) -> None:
        self.said, self.document, self.values = said, document, values
        self.has, self.terms = incidence(each.terms or [f"={each.wording}"] for each in said)
        counts = by_document(document) @ self.has
        rarity = np.log((counts.shape[0] + 1) / (counts > 0).sum(axis=0))
        self.subjects = _unit(counts.log1p() * rarity)  # (documents, terms)
        self.totals = by_document(document) @ values  # (documents, labels)

    def documents(self, cues: Cues) -> set[int]:
        return set(self.document[chunks_of(cues)].tolist())


class Direction:
    """A chunk is a vector of its terms, each weighted by how far it goes with this direction."""

    def __init__(self, sample: Sample, column: int, sign: int) -> None:
        self._sample, self._column, self._sign = sample, column, sign
        self.values = sign * sample.values[:, column]
        weights = (self.values @ sample.has) / (sample.has.sum(axis=0) + 1)
        self.vectors = _unit(sample.has * np.maximum(weights, 0))
        totals = sign * sample.totals
        leaning = totals[:, column] >= (totals.max(axis=1) if totals.shape[1] > 1 else 0)
        self._theirs = set(np.flatnonzero(leaning).tolist())  # the documents that lean this way

    def merged(self, cues: Cues, unclaimed: Indices) -> list[Cues]:
        """Group the cues. A stock phrase may also take in chunks that no cue has claimed."""
        stock = [[cue] for cue in cues if self._is_stock(cue)]
        words = [cue for cue in cues if [cue] not in stock]
        families, alone = self._families(self._by_words(stock, _ALIKE_STOCK))
        families, left = self._with_relatives(families, [*words, *self._strays(unclaimed)])
        strays = [cue for cue in left if len(cue.chunks) == 1]
        for family in families:
            family += self._stand_ins(family, strays)
            strays = [cue for cue in strays if cue not in family]
        loose = self._by_subject([[cue] for cue in words if cue in left])
        return self._by_words([*families, *self._by_words([*alone, *loose], _ALIKE)], _SAME_WORDS)

    def _is_stock(self, cue: Cue) -> bool:
        if " " not in self._sample.said[cue.chunks[0]].wording:
            return False  # in a run by words, every chunk recurs
        # By plain words, or a strong word would make all its chunks look alike.
        total, count = _unit(self._sample.has[cue.chunks]).sum(axis=0), len(cue.chunks)
        return bool(total @ total - count >= _STOCK * count * (count - 1))

    def _strays(self, unclaimed: Indices) -> Cues:
        strongest = unclaimed[np.argsort(-self.values[unclaimed], kind="stable")[:_MOST_STRAYS]]
        return [
            Cue(f"={self._sample.said[at].wording}", self._column, self._sign, np.array([at]))
            for at in strongest
        ]

    def _mean(self, cues: Cues) -> float:
        return float(self.values[chunks_of(cues)].mean())

    def _centres(self, groups: Sequence[Cues]) -> Any:
        return _unit(summing(list(map(chunks_of, groups)), len(self.values)) @ self.vectors)

    def _by_words(self, groups: list[Cues], least: float) -> list[Cues]:
        if len(groups) < 2:
            return groups
        centres = self._centres(groups)
        return _clustered(groups, (centres @ centres.T).toarray(), least)

    def _by_subject(self, groups: list[Cues]) -> list[Cues]:
        """Synonyms seldom share a sentence, but their documents stand out from the rest alike."""
        if len(groups) < 2 or not self._theirs:
            return groups
        subjects = self._sample.subjects
        documents = [np.array(sorted(self._sample.documents(each))) for each in groups]
        sizes = np.array(list(map(len, documents)))
        means = sparse.csr_array(summing(documents, subjects.shape[0]) / sizes[:, None]) @ subjects
        # Less what all of a label's documents share, which would make one theme of all its cues.
        usual = subjects[sorted(self._theirs)].mean(axis=0)
        along = means @ usual
        products = (means @ means.T).toarray() - np.add.outer(along, along) + usual @ usual
        lengths = np.sqrt(np.maximum(np.diag(products), 1e-9))
        return _clustered(groups, products / np.outer(lengths, lengths), _SAME_SUBJECT)

    def _families(self, groups: list[Cues]) -> tuple[list[Cues], list[Cues]]:
        """Join stock phrases that take each other's place, even with no word in common.

        A document has one wording of a disclaimer or another. So they are about as strong, and
        meet far less often than chance would have them among the documents that lean their way.
        Returns the families, and the groups that are in none.
        """
        left = [(each, self._sample.documents(each), self._mean(each)) for each in groups]
        left.sort(key=lambda each: -len(each[1]) * each[2])
        families: list[Cues] = []
        alone: list[Cues] = []
        while left:
            (first, covered, _), *others = left
            family, covered, expected, apart = list(first), set(covered), 0.0, []
            for group, documents, mean in others:
                by_chance = len(documents) * len(covered) / len(self._theirs | covered | documents)
                is_like = 1 / _AS_STRONG <= mean / self._mean(family) <= _AS_STRONG
                if is_like and len(documents & covered) <= by_chance / 4:
                    family, expected = family + group, expected + by_chance
                    covered |= documents
                else:
                    apart.append((group, documents, mean))
            # Two things in different documents are as likely to be two things.
            if len(left) - len(apart) < 3 or len(family) < _FEWEST_IN_FAMILY or expected < 1:
                family, apart = first, others
            (families if len(family) >= _FEWEST_IN_FAMILY else alone).append(family)
            left = apart
        return families, alone

    def _with_relatives(self, families: list[Cues], others: Cues) -> tuple[list[Cues], Cues]:
        """Give families their rarer wordings: alike, about as strong, and in other documents.

        Returns the families, and the ``others`` that none took.
        """
        if not families or not others:
            return families, others
        centres = self._centres([[cue] for cue in others])
        means = np.array([self._mean([cue]) for cue in others])
        is_free, grown = np.ones(len(others), bool), []
        for family in families:
            covered, room = self._sample.documents(family), len(chunks_of(family))
            nearness = (centres @ self._centres([[cue] for cue in family]).T).toarray().max(axis=1)
            nearness *= is_free & (means >= self._mean(family) / 2)
            grown.append(list(family))
            for at in np.argsort(-nearness, kind="stable")[: np.sum(nearness >= _ALIKE)]:
                size = len(others[at].chunks)  # at most doubled, or it would drift to other things
                if size <= room and len(covered & self._sample.documents([others[at]])) <= size / 4:
                    grown[-1].append(others[at])
                    is_free[at], room = False, room - size
        return grown, [cue for cue, it in zip(others, is_free, strict=True) if it]

    def _stand_ins(self, family: Cues, strays: Cues) -> Cues:
        """Return the lone chunks as strong as a family's, if they keep out of its documents."""
        least, covered = self._mean(family) * _NEARLY, self._sample.documents(family)
        strong = [cue for cue in strays if self._mean([cue]) >= least]
        apart = [cue for cue in strong if not self._sample.documents([cue]) & covered]
        by_chance = len(strong) * len(covered) / len(self._theirs | covered)
        return apart if by_chance >= 2 and len(strong) - len(apart) <= by_chance / 4 else []


def _clustered(groups: list[Cues], cosines: Floats, least: float) -> list[Cues]:
    """Average linkage, under which one shared word does not chain all groups together."""
    tree = linkage(np.maximum(1 - cosines[np.triu_indices(len(groups), 1)], 0), "average")
    found: dict[int, Cues] = defaultdict(list)
    for each, number in zip(groups, fcluster(tree, 1 - least, "distance"), strict=True):
        found[number] += each
    return list(found.values())


def _unit(rows: Any) -> Any:
    rows = sparse.csr_array(rows)
    lengths = np.sqrt((rows * rows).sum(axis=1))
    return sparse.csr_array(rows / np.maximum(lengths, 1e-12)[:, None])
