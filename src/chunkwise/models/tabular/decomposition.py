"""A model of a table, taken apart into sums of terms and the function of them that it answers with.

The types of the model and its steps prove which columns each term reads. The checks only guard
against our misreading the model: the terms must give its own answers, on real rows and on mixtures
of rows, before they stand in for it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution.cubes import Features
from chunkwise.errors import InputError, describe
from chunkwise.models.outputs import Outputs
from chunkwise.models.tabular.composites import is_composite, taken_apart
from chunkwise.models.tabular.declaration import Declaration
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.imputation import gathered_rows, predict_rows
from chunkwise.models.tabular.links import NEGLIGIBLE, Link, LinkFit
from chunkwise.models.tabular.model import TableModel
from chunkwise.models.tabular.structure import NoStructure, structure_of, unsupported
from chunkwise.models.tabular.sums import Sum
from chunkwise.notes import Note

_CHECKED_ROWS = 512  # real ones, and as many mixtures
_LEAST_SHARE = 1e-13


class Decomposition:
    """A model's sums, each with its link, checked on about a thousand rows.

    Most models are one sum. A calibrated one or a stack has one for each member, and a function
    that combines their answers. If ``obstacle`` is set, it says why the terms cannot stand in for
    the model, though they still show its usual scale. Make one with ``decomposed``.
    """

    def __init__(
        self, model: TableModel, table: pd.DataFrame, declaration: Declaration | None
    ) -> None:
        """``table`` has just the model's columns."""
        # The check could miss this, since a tree's labels equal its probabilities in most leaves.
        if model.gives_only_labels:
            raise unsupported("it gives only labels")
        self._combine: Callable[[list[Floats]], Floats] | None = None
        self._rng, self.is_one_sum = np.random.default_rng(0), not is_composite(model.estimator)
        if self.is_one_sum:
            structure = structure_of(model.estimator, len(model.columns))
            self.sums = [Sum(model, table, structure, declaration)]
        real = self._rows_to_check(table, self.sums[0].table_features if self.is_one_sum else None)
        sources = self._rng.choice(real, (table.shape[1], _CHECKED_ROWS))
        mixtures = gathered_rows(table, dict(zip(table, sources, strict=True)))
        rows = pd.concat([table.take(real), mixtures], ignore_index=True)
        self.answers = predict_rows(model, rows)
        answers = [self.answers.values]
        self._are_probabilities = [self.answers.kind.endswith("probabilities")]
        if not self.is_one_sum:
            method = _method_for(model.estimator, self.answers)
            composite = taken_apart(model.estimator, method, model.as_given(rows))
            self.sums = [Sum(model, table, it, declaration) for it in composite.structures]
            answers, combine = composite.answers, composite.combine
            self._are_probabilities = [it == "predict_proba" for it in composite.methods]
            outer = LinkFit(combine(answers), self.answers.values, 1, is_single=True).link
            self._combine = lambda answers: outer(combine(answers))

        # The features come from other batches than the answers, in case a step looks across rows.
        outputs = [
            np.concatenate([it.outputs(it.table_features[real]), it.outputs(it.features(mixtures))])
            for it in self.sums
        ]
        self.fits = [
            LinkFit(own, answer, each.usual_size, each.structure.is_single)
            for each, own, answer in zip(self.sums, outputs, answers, strict=True)
        ]
        self.obstacle = next(filter(None, (fit.coarse_rounding for fit in self.fits)), None)
        # Values are means over many rows, so it is the mean of a steep link's errors that counts.
        error = abs(self.answers_from(outputs).values - self.answers.values).mean(axis=0)
        is_rounded = any(fit.rounding(np.zeros(1)).any() for fit in self.fits)
        spread = np.ptp(self.answers.values, axis=0)
        self.is_rounded_finely = not (is_rounded or (error > NEGLIGIBLE * spread)[spread > 0].any())

    @property
    def additive_scales(self) -> dict[str, Link]:
        """The scales on which the model is one sum, the usual one first, each with its link."""
        link, kind = self.fits[0].link, self.answers.kind
        if not self.is_one_sum:
            return {}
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

    def answers_from(self, outputs: list[Floats]) -> Outputs:
        """Return the model's answers, given the outputs of each sum."""
        answers = [fit.link(own) for fit, own in zip(self.fits, outputs, strict=True)]
        for at, fit in enumerate(self.fits):
            if self._are_probabilities[at] and fit.link.name == "identity":
                answers[at] = _as_shares(answers[at])
        values = answers[0] if self._combine is None else self._combine(answers)
        return replace(self.answers, values=values)

    def agrees(self, rows: pd.DataFrame, answers: Outputs) -> Masks:
        """Say for each row whether the terms give the model's own answer."""
        outputs = [each.outputs_to_check(rows) for each in self.sums]
        if self.is_one_sum:
            return self.fits[0].agrees(outputs[0], answers.values)
        ours = self.answers_from(outputs).values
        gap, allowed = abs(ours - answers.values), 3e-7 * np.maximum(abs(ours), 1)
        # A member's own rounding may be magnified, as by the steep parts of isotonic calibration.
        for at, fit in enumerate(self.fits if (gap > allowed).any() else []):
            for step in np.vstack([np.eye(len(fit.link.mix)), -np.eye(len(fit.link.mix))]):
                moved = outputs[at] + step * fit.leeway(abs(outputs[at]) + 1)
                others = self.answers_from([*outputs[:at], moved, *outputs[at + 1 :]]).values
                allowed += abs(others - ours)
        return np.asarray((gap <= allowed).all(axis=1))

    def _rows_to_check(self, table: pd.DataFrame, features: Features | None) -> Indices:
        """Pick random rows, one of each category, and each feature's extremes, zero and NaN."""
        chosen = [self._rng.choice(len(table), min(len(table), _CHECKED_ROWS), replace=False)]
        for _, column in table.select_dtypes(exclude="number").items():
            chosen.append(np.flatnonzero(~column.astype(str).duplicated())[:_CHECKED_ROWS])
        if features is None:
            features = table.select_dtypes("number").to_numpy(np.float64, na_value=np.nan)
        if not issparse(features):
            ends = (np.fmin.reduce(features), np.fmax.reduce(features))
            marks = (np.isnan(features), features == 0, *(features == end for end in ends))
            chosen += [marked.argmax(axis=0) for marked in marks]
        return np.unique(np.concatenate(chosen))


def decomposed(
    model: TableModel, table: pd.DataFrame, declaration: Declaration | None = None
) -> Decomposition:
    """Return the model's terms, or raise ``NoStructure`` whatever the obstacle is."""
    try:
        return Decomposition(model, table, declaration)
    except (NoStructure, InputError):  # the second is about a declaration
        raise
    except Fallback:
        raise NoStructure("one of its members changes the table that the next is given") from None
    except Exception as error:
        # Another version of a library may store its trees differently, or a step may refuse the
        # rows. The model is then called instead, and the result's note gives this reason.
        raise NoStructure(f"reading its terms failed ({describe(error)})") from error


def no_closed_form_note(reason: object) -> Note:
    text = f"The model was called on mixed rows, and no closed form was used, because {reason}."
    return Note("no-closed-form", text)


def _as_shares(sums: Floats) -> Floats:
    """Make a forest's unanimous votes exactly 0 and 1, as its own are.

    Added in another order they may miss by a last digit, and a share below 0 has no logarithm.
    """
    return np.where(sums < _LEAST_SHARE, 0.0, np.where(sums > 1 - _LEAST_SHARE, 1.0, sums))


def _method_for(estimator: object, answers: Outputs) -> str:
    """Name the method that gave these answers. The check shows if it was another."""
    names = ["predict_proba"] if answers.kind.endswith("probabilities") else []
    names += ["decision_function", "predict_proba", "predict"]
    return next(name for name in names if hasattr(estimator, name))
