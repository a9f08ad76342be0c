"""A scikit-learn vectorizer with a linear model, as arithmetic on the counts in a text's pieces.

A text's counts are the sum of its pieces', but for n-grams that reach from one piece into the next
that is kept (the *seams*). Its decision is ``tf(counts) · weights / norm + intercept``.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.models.masker import Declined

_VECTORIZERS = ("CountVectorizer", "TfidfVectorizer")
_MOST_LABELS, _LONGEST_GRAM = 64, 4
_CELLS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class WordCounts:
    """The fitted numbers of a vectorizer and a linear model."""

    vectorizer: Any
    scales: Floats  # each feature's idf
    weights: Floats  # (features, decisions)
    intercept: Floats
    is_sublinear: bool
    power: int  # of the norm; 0 for none

    @classmethod
    def read(cls, steps: Sequence[Any]) -> "WordCounts":
        """Read a pipeline's fitted steps, or raise ``Declined``."""
        _check_steps(steps)
        vectorizer, *between, last = steps
        is_bayes = hasattr(last, "feature_log_prob_")
        weights = last.feature_log_prob_ if is_bayes else getattr(last, "coef_", None)
        if weights is None:
            raise Declined(f"{type(last).__name__} is not a linear model")
        weights = np.atleast_2d(weights.toarray() if sparse.issparse(weights) else weights).T
        if weights.shape[1] > _MOST_LABELS:
            raise Declined(f"the model has more than {_MOST_LABELS} outputs")
        if len(weights) != len(vectorizer.vocabulary_):
            raise Declined("the model does not have one weight for each term")
        weighting = between[0] if between else vectorizer
        return cls(
            vectorizer,
            weighting.idf_ if getattr(weighting, "use_idf", False) else np.ones(len(weights)),
            weights,
            np.ravel(last.class_log_prior_ if is_bayes else getattr(last, "intercept_", 0)),
            getattr(weighting, "sublinear_tf", False),
            {"l1": 1, "l2": 2, None: 0}[getattr(weighting, "norm", None)],
        )

    def terms(self, counts: Floats) -> Floats:
        """Return the term frequencies that the vectorizer makes of some counts."""
        if self.vectorizer.binary:
            return np.minimum(counts, 1)
        if self.is_sublinear:
            return np.minimum(counts, 1) + np.log(np.maximum(counts, 1))
        return counts

    def parts(self, features: Indices) -> tuple[Floats, Floats]:
        """Return what a term of 1 adds to the decisions, and to the norm's sum."""
        scales = self.scales[features]
        return self.weights[features] * scales[:, None], scales**self.power

    def decisions(self, sums: Floats, sizes: Floats) -> Floats:
        """``sums`` is (…, decisions), and ``sizes`` is the sum under the norm's root, (…)."""
        if self.power:  # a term that is there is at least 1, and so is its idf
            norms = np.sqrt(np.maximum(sizes, 0)) if self.power == 2 else sizes
            sums = sums / np.where(sizes > 1e-6, norms, np.inf)[..., None]
        return sums + self.intercept


def _check_steps(steps: Sequence[Any]) -> None:
    """Accept only scikit-learn's own vectorizers, with none of the user's code in any step.

    Such code may hold a rule that a check on a few coalitions would not meet.
    """
    if not all(type(step).__module__.startswith("sklearn.") for step in steps):
        raise Declined("a step of the pipeline is not scikit-learn's own")
    names = [type(step).__name__ for step in steps[:-1]]
    if not names or names[0] not in _VECTORIZERS or names[1:] not in ([], ["TfidfTransformer"]):
        raise Declined("the pipeline is not a CountVectorizer or TfidfVectorizer and then a model")
    vectorizer = steps[0]
    if any(map(callable, (vectorizer.analyzer, vectorizer.preprocessor, vectorizer.tokenizer))):
        raise Declined("the vectorizer has a custom analyzer, preprocessor or tokenizer")
    if vectorizer.analyzer == "char":
        raise Declined("the vectorizer counts characters across words")
    if vectorizer.input != "content":
        raise Declined("the vectorizer reads files")
    if vectorizer.analyzer == "word" and vectorizer.ngram_range[1] > _LONGEST_GRAM:
        raise Declined(f"the vectorizer counts n-grams of more than {_LONGEST_GRAM} words")


class PieceCounts:
    """The term counts of a text's pieces, in order, and the decisions on any subset of them."""

    def __init__(self, model: WordCounts, pieces: Sequence[str]) -> None:
        self._model, vocabulary = model, model.vectorizer.vocabulary_
        analyzer = model.vectorizer.build_analyzer()
        found = [Counter(vocabulary[it] for it in analyzer(p) if it in vocabulary) for p in pieces]
        cells = [(at, *pair) for at, each in enumerate(found) for pair in each.items()]
        rows, features, counts = np.array(cells, np.intp).reshape(-1, 3).T
        self._features, columns = np.unique(features, return_inverse=True)
        shape = len(pieces), len(self._features)
        self._counts = sparse.csc_array((counts.astype(np.float64), (rows, columns)), shape)
        self._weights, self._sizes = model.parts(self._features)
        # A feature of one piece alone adds a constant, which spares most of the work.
        self._is_shared = is_shared = np.diff(self._counts.indptr) > 1
        terms = self._counts[:, ~is_shared]
        terms.data = model.terms(terms.data)
        self._own_sums = terms @ self._weights[~is_shared]
        self._own_sizes = terms.power(model.power or 1) @ self._sizes[~is_shared]
        self._shared = self._counts[:, is_shared].tocsr()
        self._seams = _Seams(model.vectorizer, pieces)
        self.has_seams = self._seams.longest > 1

    def decisions(self, masks: Masks, with_seams: bool) -> Floats:
        found = []
        for kept in self._batches(masks):
            _, sums, sizes = self._totals(kept)
            if with_seams and self.has_seams:
                self._add_seams(kept, sums, sizes)
            found.append(self._model.decisions(sums, sizes))
        return np.concatenate(found)

    def toggled(self, masks: Masks, groups: Sequence[Sequence[int]]) -> Floats:
        """Return decisions, without seams, as each group of pieces is added or removed in turn.

        The shape is (coalitions, groups, decisions). A group's pieces are all in or all out.
        """
        members = [(at, piece) for at, group in enumerate(groups) for piece in group]
        shape = len(groups), masks.shape[1]
        merge = sparse.csr_array((np.ones(len(members)), np.transpose(members)), shape)
        changes, model = (merge @ self._shared).tocoo(), self._model
        group, column, firsts = changes.row, changes.col, [group[0] for group in groups]
        weights = self._weights[self._is_shared][column]
        scales = self._sizes[self._is_shared][column]

        def summing(factors: Floats) -> Any:  # from the changes, to their groups' totals
            return sparse.csr_array(
                (factors, (group, np.arange(len(group)))), (shape[0], len(group))
            )

        into_sums, into_sizes = list(map(summing, weights.T)), summing(scales)
        own_sums, own_sizes, found = merge @ self._own_sums, merge @ self._own_sizes, []
        for kept in self._batches(masks):
            counts, sums, sizes = self._totals(kept)
            signs = np.where(kept[:, firsts], -1.0, 1.0)  # (coalitions, groups)
            before = model.terms(counts)[column]  # (changes, coalitions)
            after = model.terms(counts[column] + signs.T[group] * changes.data[:, None])
            more = np.stack([(each @ (after - before)).T for each in into_sums], axis=-1)
            larger = (into_sizes @ (after**model.power - before**model.power)).T
            sums = sums[:, None] + signs[..., None] * own_sums + more
            found.append(model.decisions(sums, sizes[:, None] + signs * own_sizes + larger))
        return np.concatenate(found)

    def _batches(self, masks: Masks) -> Iterator[Masks]:
        rows = max(_CELLS_AT_ONCE // max(self._shared.nnz, masks.shape[1]), 1)
        return (masks[start : start + rows] for start in range(0, len(masks), rows))

    def _totals(self, kept: Masks) -> tuple[Floats, Floats, Floats]:
        """Return the shared features' counts (features, coalitions), the sums and the sizes."""
        counts = self._shared.T @ kept.T.astype(np.float64)
        terms, is_shared = self._model.terms(counts).T, self._is_shared
        sums = kept @ self._own_sums + terms @ self._weights[is_shared]
        sizes = kept @ self._own_sizes + terms ** (self._model.power or 1) @ self._sizes[is_shared]
        return counts, sums, sizes

    def _add_seams(self, kept: Masks, sums: Floats, sizes: Floats) -> None:
        model, (rows, features) = self._model, self._seams.grams(kept)
        cells, more = np.unique(rows * len(model.scales) + features, return_counts=True)
        rows, features = np.divmod(cells, len(model.scales))
        counts = np.zeros(len(cells))
        # A few of them stand inside pieces too.
        if (is_inside := np.isin(features, self._features)).any():
            columns = self._counts[:, np.searchsorted(self._features, features[is_inside])]
            counts[is_inside] = columns.multiply(kept[rows[is_inside]].T).sum(axis=0)
        before, after = model.terms(counts), model.terms(counts + more)
        weights, scales = model.parts(features)
        np.add.at(sums, rows, (after - before)[:, None] * weights)
        np.add.at(sizes, rows, (after**model.power - before**model.power) * scales)


class _Seams:
    """The n-grams that reach from one kept piece into the next, found from the pieces' edges."""

    def __init__(self, vectorizer: Any, pieces: Sequence[str]) -> None:
        self._vocabulary = vectorizer.vocabulary_
        grams: tuple[int, int] = vectorizer.ngram_range if vectorizer.analyzer == "word" else (1, 1)
        self._shortest, self.longest = grams
        prepared, tokenized = vectorizer.build_preprocessor(), vectorizer.build_tokenizer()
        dropped, reach, edges = vectorizer.get_stop_words() or (), self.longest - 1, []
        for at, piece in enumerate(pieces if reach else ()):
            words = [word for word in tokenized(prepared(piece)) if word not in dropped]
            edges += [
                (at, word) for word in words[:reach] + words[max(reach, len(words) - reach) :]
            ]
        self._words = list(dict.fromkeys(word for _, word in edges))
        numbers = {word: at for at, word in enumerate(self._words)}
        self._pieces = np.array([at for at, _ in edges], np.intp)
        self._numbers = np.array([numbers[word] for _, word in edges], np.int64)
        self._features: dict[tuple[int, int], int] = {}  # by length and key; -1 for none

    def grams(self, kept: Masks) -> tuple[Indices, Indices]:
        """Return the coalition and the feature of each such n-gram that the model knows."""
        rows, edges = np.nonzero(kept[:, self._pieces])
        pieces, numbers, found = self._pieces[edges], self._numbers[edges], []
        for length in range(max(self._shortest, 2), self.longest + 1):
            first, last = slice(None, 1 - length), slice(length - 1, None)
            starts = np.flatnonzero((rows[first] == rows[last]) & (pieces[first] != pieces[last]))
            keys = sum(numbers[starts + at] * len(self._words) ** at for at in range(length))
            distinct, of_start = np.unique(keys, return_inverse=True)
            features = np.array([self._feature(length, key) for key in distinct.tolist()], np.intp)
            is_known = features[of_start] >= 0
            found.append((rows[starts[is_known]], features[of_start[is_known]]))
        coalitions, known = map(np.concatenate, zip(*found, strict=True))
        return coalitions, known

    def _feature(self, length: int, key: int) -> int:
        if (length, key) not in self._features:
            count = len(self._words)
            gram = " ".join(self._words[key // count**at % count] for at in range(length))
            self._features[length, key] = self._vocabulary.get(gram, -1)
        return self._features[length, key]
