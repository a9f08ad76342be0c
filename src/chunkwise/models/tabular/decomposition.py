"""A model of a table, taken apart into terms that each read one group of columns, and then checked.

The types of the model and its steps prove that each term reads one group. The checks only guard
against our misreading the model: the terms must give its own answers, on real rows and on mixtures
of rows, before they stand in for it.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.linear import Features
from chunkwise.errors import describe
from chunkwise.models.outputs import Outputs, sigmoid, softmax
from chunkwise.models.tabular.imputation import gathered_rows, predict_rows
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.structure import (
    Linear,
    NoStructure,
    structure_of,
    unsupported,
)
from chunkwise.notes import Note

NEGLIGIBLE = 1e-4  # rounding under this share of the scores' range leaves the values exact
FAILED_CHECK = "the terms that were read from it did not give its own answers"
_MOST_ROUNDING = 1e-2  # of that range; past this, the terms no longer describe the model
_CHECKED_ROWS = 512  # real ones, and as many mixtures
_OTHER_ROWS = 64  # of the table, that join a batch to show whether a step looks across rows
_LEAST_SLOPE = 0.05  # of a sigmoid; nearer 0 or 1, a probability has too few digits of its margin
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
    """A model's terms and the link to its answers, checked on about a thousand rows.

    If ``obstacle`` is set, it says why the terms cannot stand in for the model, though they still
    show its usual scale. Make one with ``decomposed``.
    """

    def __init__(
        self, model: TableModel, table: pd.DataFrame, groups: Mapping[str, Sequence[Hashable]]
    ) -> None:
        """``groups`` holds each of the model's columns once."""
        self._model, self.table = model, table[model.columns].reset_index(drop=True)
        # The check could miss this, since a tree's labels equal its probabilities in most leaves.
        if model.gives_only_labels:
            raise unsupported("it gives only labels")
        self._structure = structure_of(model.estimator, len(model.columns))
        if self._structure.joint is not None:
            raise unsupported("its trees split on combinations of categorical columns")
        self.terms, self._rng = self._structure.terms, np.random.default_rng(0)
        places = {column: at for at, members in enumerate(groups.values()) for column in members}
        self.group_of: Indices = np.array([places[column] for column in model.columns])
        self.table_features = self.features(self.table)

        real = self._rows_to_check()
        mixtures = self._mixtures(real)
        rows = pd.concat([self.table.take(real), mixtures], ignore_index=True)
        self.answers = answers = predict_rows(model, rows)
        # The features come from other batches than the answers, in case a step looks across rows.
        features = self.table_features[real], self.features(mixtures)
        outputs = np.concatenate([self.outputs(each) for each in features])
        links = _links(outputs.shape[1], len(answers.labels))
        fitting = (link for link in links if self._matches(link, outputs, answers).all())
        if (link := next(fitting, None)) is None:
            raise NoStructure(FAILED_CHECK)
        self.link: Link = link
        self._range = np.ptp(link.before(outputs), axis=0)
        # A value is a mean of differences of two scores, and either may be off.
        self._rounding = 2 * self._differences(outputs, answers).max(axis=0)
        self.obstacle: str | None = self._trace() or self._coarse_rounding()

    def _trace(self) -> str | None:
        """Find the column or the group that each feature is made from, or say why there is none."""
        structure, width = self._structure, len(self.group_of)
        self._has_unknown_steps, unknown = False, []
        made_from: Masks  # (features, columns)
        if structure.steps:
            from chunkwise.models.tabular.pipelines import Trace  # which imports scikit-learn

            rows = self._model.as_given(self.table)
            trace = Trace(structure.steps, self._model.columns, None, rows)
            made_from = trace.of(structure.sources)
            self._has_unknown_steps, unknown = trace.has_unknown_steps, trace.unknown
        else:
            made_from = structure.sources[:, None] == np.arange(width)
        self.column_of: Indices = made_from.argmax(axis=1)  # by feature
        by_group = self.group_of[self.column_of]
        if (made_from & (self.group_of != by_group[:, None])).any():
            return _may_mix_groups(unknown)
        # A feature of several columns is filed under the first column of their group.
        is_combined = made_from.sum(axis=1) > 1
        _, first_of = np.unique(self.group_of, return_index=True)
        self.groups_with_interactions: list[int] = np.unique(by_group[is_combined]).tolist()
        self.column_of[is_combined] = first_of[by_group[is_combined]]
        return None

    def _coarse_rounding(self) -> str | None:
        """The terms are added in double precision, and the model may add them more coarsely."""
        if not (self._rounding > _MOST_ROUNDING * self._range)[self._range > 0].any():
            return None
        return (
            f"its own rounding moves its scores by up to {self._rounding.max() / 2:.2g}, and they "
            f"span only {self._range.max():.2g}"
        )

    def rounding(self, distances: Floats) -> Floats:
        """Return how far the model's rounding may move the values of rows: (rows, labels).

        ``distances`` are from each row's score to the background's mean.
        """
        ranges = np.maximum(self._range, abs(distances))
        return np.where((self._rounding > NEGLIGIBLE * ranges) & (ranges > 0), self._rounding, 0.0)

    @property
    def additive_scales(self) -> dict[str, Link]:
        """The scales on which the model is a sum, the usual one first, each with its link."""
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
            contrast = np.array([[1.0, -1.0], [-1.0, 1.0]])
            offset = (link.offset + np.zeros(2)) @ contrast
            log_odds = replace(link, mix=link.mix @ contrast, offset=offset)
            return {"log-odds": log_odds, "logit": link}
        return {"logit": link}

    def features(self, rows: pd.DataFrame) -> Features:
        return self._structure.features(self._model.as_given(rows[self._model.columns]))

    def answers_from(self, outputs: Floats) -> Outputs:
        return replace(self.answers, values=self.link(outputs))

    def agrees(self, rows: pd.DataFrame, answers: Outputs) -> Masks:
        """Say for each row whether the terms give the model's own answer."""
        if self._has_unknown_steps:
            others = self.table.head(_OTHER_ROWS)
            batch = pd.concat([others, rows[self._model.columns]], ignore_index=True)
            outputs = self.outputs(self.features(batch))[len(others) :]
        else:
            outputs = self.outputs(self.features(rows))
        # The error bars allow for the rounding seen in the check, so no row may be off by more.
        typical = self.link.before(self.outputs(self.table_features[:1]))
        ranges = np.maximum(self._range, abs(self.link.before(outputs) - typical))
        allowed = np.maximum(self._rounding, NEGLIGIBLE * ranges)
        is_near = self._differences(outputs, answers) <= allowed
        is_within_rounding: Masks = (is_near | (ranges == 0)).all(axis=1)
        return self._matches(self.link, outputs, answers) & is_within_rounding

    def outputs(self, features: Features) -> Floats:
        if isinstance(self.terms, Linear):
            return np.asarray(features @ self.terms.coefficients + self.terms.intercept)
        return self.terms.outputs(self.terms.bins(features))

    def _differences(self, outputs: Floats, answers: Outputs) -> Floats:
        """Return how far the model's own sums are from the terms', or 0 where that cannot show."""
        expected = self.link(outputs)
        differences: Floats = abs(expected - answers.values)
        if self.link.name == "identity":
            return differences
        if self.link.name == "exp":
            return differences / np.maximum(expected, np.finfo(float).tiny)
        slopes = expected * (1 - expected)
        return differences / np.where(slopes > _LEAST_SLOPE, slopes, np.inf)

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
        """The size of a term. A sum near 0 is rounded as coarsely as the terms that cancel."""
        largest = 0.0 if isinstance(self.terms, Linear) else abs(self.terms.value).max()
        return float(largest + abs(self.terms.intercept).max() + 1e-12)

    def _rows_to_check(self) -> Indices:
        """Pick random rows, one of each category, and each feature's extremes, zero and NaN."""
        count, features = len(self.table), self.table_features
        chosen = [self._rng.choice(count, min(count, _CHECKED_ROWS), replace=False)]
        for _, column in self.table.select_dtypes(exclude="number").items():
            chosen.append(np.flatnonzero(~column.astype(str).duplicated())[:_CHECKED_ROWS])
        if not issparse(features):
            ends = (np.fmin.reduce(features), np.fmax.reduce(features))
            marks = (np.isnan(features), features == 0, *(features == end for end in ends))
            chosen += [marked.argmax(axis=0) for marked in marks]
        return np.unique(np.concatenate(chosen))

    def _mixtures(self, real: Indices) -> pd.DataFrame:
        sources = self._rng.choice(real, (self.table.shape[1], _CHECKED_ROWS))
        return gathered_rows(self.table, dict(zip(self.table, sources, strict=True)))


def decomposed(
    model: TableModel, table: pd.DataFrame, groups: Mapping[str, Sequence[Hashable]]
) -> Decomposition:
    """Return the model's terms, or raise ``NoStructure`` whatever the obstacle is."""
    try:
        return Decomposition(model, table, groups)
    except NoStructure:
        raise
    except Exception as error:
        # Another version of a library may store its trees differently, or a step may refuse the
        # rows. The model is then called instead, and the result's note gives this reason.
        raise NoStructure(f"reading its terms failed ({describe(error)})") from error


def no_closed_form_note(reason: object) -> Note:
    text = f"The model was called on mixed rows, and no closed form was used, because {reason}."
    return Note("no-closed-form", text)


def _may_mix_groups(steps: list[str]) -> str:
    named = f" ({', '.join(dict.fromkeys(steps))})" if steps else ""
    return (
        f"a step of its pipeline{named} may combine columns of different groups. If it does not, "
        "give it one group's columns at a time with a ColumnTransformer, which is much faster"
    )


def _links(outputs: int, labels: int) -> Iterator[Link]:
    """Yield each link that could lead from so many outputs of the terms to so many labels."""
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
