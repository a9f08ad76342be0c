"""A model of a table, taken apart into terms that each read single columns, and then checked.

Nothing read from a model is trusted. The terms must give the model's own answers, on real rows
and on mixtures of rows, before they stand in for it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.attribution.game import Floats, Indices, Masks
from chunkwise.attribution.linear import Features
from chunkwise.attribution.trees.bits import batches
from chunkwise.errors import ChunkwiseError
from chunkwise.models.outputs import Outputs, sigmoid, softmax
from chunkwise.models.structure.base import CONSTANT, UNKNOWN, Linear, NoStructure
from chunkwise.models.structure.reading import structure_of
from chunkwise.models.table import TableModel
from chunkwise.tables.imputation import predict_rows

_CHECKED_ROWS = 512  # real ones, and as many mixtures
_MIXTURES, _FEWEST_MIXTURES_A_ROW = 4096, 16  # tried on steps that are not known by their type
_MOST_PROBED_CELLS = 50_000_000
_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "identity": np.asarray,
    "sigmoid": sigmoid,
    "softmax": softmax,
    "exp": np.exp,
}


@dataclass(frozen=True)
class Link:
    """A model's answers are ``function(outputs @ mix + offset)``."""

    name: str
    mix: Floats  # (outputs, labels)
    offset: Floats | float = 0.0

    def before(self, outputs: Floats) -> Floats:
        return outputs @ self.mix + self.offset

    def __call__(self, outputs: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.asarray(_LINKS[self.name](self.before(outputs)))


class Decomposition:
    """Making one calls the model on about a thousand rows, and may raise ``NoStructure``."""

    def __init__(self, model: TableModel, table: pd.DataFrame) -> None:
        self._model, self._table = model, table[model.columns].reset_index(drop=True)
        self._structure = structure = structure_of(model.estimator, len(model.columns))
        self.terms, self._rng = structure.terms, np.random.default_rng(0)
        self.table_features = self.features(self._table)
        self._sources, self._probed = structure.sources.copy(), structure.sources == UNKNOWN
        if self._probed.any():
            self._probe()
        self.column_of: Indices = np.maximum(self._sources, 0)  # by feature

        real = self._telling_rows()
        mixtures = self._mixtures(real)
        rows = pd.concat([self._table.take(real), mixtures], ignore_index=True)
        self.answers = answers = predict_rows(model, rows)
        # The features come from other batches than the answers, in case a step looks across rows.
        features = self.table_features[real], self.features(mixtures)
        outputs = np.concatenate([self.outputs(each) for each in features])
        links = _links(outputs.shape[1], len(answers.labels))
        fitting = (link for link in links if self._matches(link, outputs, answers).all())
        if (link := next(fitting, None)) is None:
            raise NoStructure
        self.link: Link = link

    @property
    def additive_scales(self) -> dict[str, Link]:
        """These are where the model is a sum, the usual one first, and how to reach each."""
        link, kind = self.link, self.answers.kind
        if kind.endswith("probabilities"):
            scale = {"identity": "probability", "sigmoid": "log-odds", "softmax": "logit"}
            return {scale[link.name]: link} if link.name in scale else {}
        if link.name != "identity":
            return {}
        if kind == "scores":
            return {"score": link}
        if kind == "multi-label logits":
            return {"log-odds": link, "logit": link}
        if len(self.answers.labels) == 2:
            apart = np.array([[1.0, -1.0], [-1.0, 1.0]])
            offset = (link.offset + np.zeros(2)) @ apart
            return {"log-odds": replace(link, mix=link.mix @ apart, offset=offset), "logit": link}
        return {"logit": link}

    def features(self, rows: pd.DataFrame) -> Features:
        return self._structure.features(self._model.as_given(rows[self._model.columns]))

    def answers_from(self, outputs: Floats) -> Outputs:
        return replace(self.answers, values=self.link(outputs))

    def agrees(self, rows: pd.DataFrame, answers: Outputs) -> Masks:
        found = self._matches(self.link, self.outputs(self.features(rows)), answers)
        return found & self._stays_apart(rows) if self._probed.any() else found

    def outputs(self, features: Features) -> Floats:
        if isinstance(self.terms, Linear):
            return np.asarray(features @ self.terms.coefficients + self.terms.intercept)
        return self.terms.outputs(self.terms.bins(features))

    def _matches(self, link: Link, outputs: Floats, answers: Outputs) -> Masks:
        """Allow for the rounding of sums before the link, and of the answer after it."""
        expected = link(outputs)
        of_sums, of_answer = (2e-5, 3e-7) if self._structure.is_single else (1e-9, 1e-12)
        size = abs(outputs).max(axis=1, keepdims=True) + self._usual_size
        if link.name == "identity":
            allowed = of_sums * size
        elif link.name == "exp":
            allowed = of_sums * (size + 1) * expected
        else:
            allowed = of_sums * (size + 1) * expected * (1 - expected) + of_answer
        close = np.isfinite(expected) & (abs(expected - answers.values) <= allowed)
        return np.asarray(close.all(axis=1))

    @property
    def _usual_size(self) -> float:
        """A sum near 0 is rounded as coarsely as the terms that cancel in it."""
        largest = 0.0 if isinstance(self.terms, Linear) else abs(self.terms.value).max()
        return float(largest + abs(self.terms.intercept).max() + 1e-12)

    def _telling_rows(self) -> Indices:
        """Pick rows at random, one of each category, and each feature's extremes and gaps."""
        count, features = len(self._table), self.table_features
        chosen = [self._rng.choice(count, min(count, _CHECKED_ROWS), replace=False)]
        for _, column in self._table.select_dtypes(exclude="number").items():
            chosen.append(np.flatnonzero(~column.astype(str).duplicated())[:_CHECKED_ROWS])
        if not issparse(features):
            ends = (np.fmin.reduce(features), np.fmax.reduce(features))
            marks = (np.isnan(features), features == 0, *(features == end for end in ends))
            chosen += [marked.argmax(axis=0) for marked in marks]
        return np.unique(np.concatenate(chosen))

    def _mixtures(self, real: Indices) -> pd.DataFrame:
        sources = self._rng.choice(real, (self._table.shape[1], _CHECKED_ROWS))
        return _gathered(self._table, sources)

    def _probe(self) -> None:
        """Find the column that moves each feature of an unknown step. There must not be two."""
        if self.table_features.shape[0] * self._probed.sum() > _MOST_PROBED_CELLS:
            raise NoStructure
        self._of_table = self._of_unknown_steps(self.table_features)
        real = self._telling_rows()
        extremes = (self._of_table.argmin(axis=0), self._of_table.argmax(axis=0))
        real = np.unique(np.concatenate([real, *extremes]))
        found = np.full(self._of_table.shape[1], CONSTANT)
        for column in range(self._table.shape[1]):
            sources = np.tile(real, (self._table.shape[1], 1))
            sources[column] = np.roll(real, 1)
            moved = self._of_unknown_steps(self.features(_gathered(self._table, sources)))
            moves = ~_alike(moved, self._of_table[real]).all(axis=0)
            if (found[moves] != CONSTANT).any():
                raise NoStructure
            found[moves] = column
        self._sources[self._probed] = found
        checked = self._table.take(self._rng.permutation(len(self._table))[:_MIXTURES])
        if not self._stays_apart(checked).all():
            raise NoStructure

    def _stays_apart(self, rows: pd.DataFrame) -> Masks:
        """Say for each row whether its mixtures with the table have the features as traced."""
        rng, source = np.random.default_rng(0), self._sources[self._probed]
        own = self._of_unknown_steps(self.features(rows))
        found = np.asarray(_alike(own, self._of_table[:1])[:, source == CONSTANT].all(axis=1))
        each = max(_MIXTURES // len(rows), _FEWEST_MIXTURES_A_ROW)
        for run in batches(len(rows), each * max(len(source), rows.shape[1]), 2**21):
            row = np.repeat(np.arange(run.start, run.stop), each)
            partner = rng.integers(len(self._table), size=len(row))
            both = [rows[self._model.columns].take(row), self._table.take(partner)]
            kept = rng.random((self._table.shape[1], len(row))) < 0.5
            sources = np.arange(len(row)) + len(row) * ~kept
            mixed = self.features(_gathered(pd.concat(both, ignore_index=True), sources))
            expected = np.where(kept[np.maximum(source, 0)].T, own[row], self._of_table[partner])
            found[row[~_alike(self._of_unknown_steps(mixed), expected).all(axis=1)]] = False
        return found

    def _of_unknown_steps(self, features: Features) -> Floats:
        picked = features[:, self._probed]
        return np.asarray(picked.toarray() if issparse(picked) else picked)


def decomposed(model: TableModel, table: pd.DataFrame) -> Decomposition | None:
    try:
        return Decomposition(model, table)
    except (NoStructure, ChunkwiseError):
        return None
    except Exception:
        # Another version of a library may keep its trees otherwise, or a step may refuse the rows.
        # The model is then simply called, and any fault of its own is reported from there.
        return None


def _links(outputs: int, labels: int) -> Iterator[Link]:
    if (outputs, labels) == (1, 2):
        against = np.array([[-1.0, 1.0]])
        yield Link("sigmoid", against)
        yield Link("sigmoid", -against)  # a statsmodels formula models the first class
        yield Link("identity", against, np.array([1.0, 0.0]))  # a forest's share of votes
        yield Link("identity", against)
        yield Link("identity", np.array([[0.0, 1.0]]))
    elif outputs == labels:
        if labels == 2:  # a softmax of two
            yield Link("sigmoid", np.array([[1.0, -1.0], [-1.0, 1.0]]))
        yield from (Link(name, np.eye(labels)) for name in _LINKS)


def _gathered(table: pd.DataFrame, sources: Indices) -> pd.DataFrame:
    """Take each column's cells from its own list of rows."""
    taken = zip(table.items(), sources, strict=True)
    columns = {name: column.take(rows).reset_index(drop=True) for (name, column), rows in taken}
    return pd.DataFrame(columns, copy=False)


def _alike(first: Floats, second: Floats) -> Masks:
    return np.isclose(first, second, rtol=1e-12, atol=0, equal_nan=True)
