"""Models made of other models: calibration, voting, stacking and the like.

Such a model's answer is a function of its members' answers. That function is not written again
here. The model is copied with a stand-in for each member, and the copy's own method is called.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from chunkwise.arrays import Floats
from chunkwise.models.tabular.findings import Fallback
from chunkwise.models.tabular.inputs import input_values
from chunkwise.models.tabular.libraries import package_of, wrapped_by
from chunkwise.models.tabular.structure import (
    Linear,
    Structure,
    behind_steps,
    is_patched,
    is_skipped,
    structure_of,
    unsupported,
)

# Each passes its input unchanged to its members, and reads it in no other way. This is where it
# keeps them.
_MEMBERS = {
    "CalibratedClassifierCV": "calibrated_classifiers_",
    "_CalibratedClassifier": "estimator",
    "OneVsRestClassifier": "estimators_",
    "StackingClassifier": "estimators_",
    "StackingRegressor": "estimators_",
    "TransformedTargetRegressor": "regressor_",
    "VotingClassifier": "estimators_",
    "VotingRegressor": "estimators_",
}
_METHODS = ("predict_proba", "decision_function", "predict")


@dataclass(frozen=True)
class Composite:
    """A model as a function of the answers of sums. Answers are (rows, numbers)."""

    structures: list[Structure]
    answers: list[Floats]  # of each of those, on the rows that the model was taken apart with
    methods: list[str]  # that gave those answers
    combine: Callable[[list[Floats]], Floats]


def is_composite(estimator: Any) -> bool:
    _, last = _steps_and_last(estimator)
    return _is_sklearns(last) and type(last).__name__ in _MEMBERS


def taken_apart(estimator: Any, method: str, given: Any) -> Composite:
    """Find the sums that one of a model's methods asks, by watching it answer for some rows."""
    if not is_composite(estimator):
        if method == "predict" and len(getattr(estimator, "classes_", ())):
            raise unsupported("one of its members gives only labels")
        structure = _Inputs.structure(given) if estimator is _INPUTS else None
        structure = structure or structure_of(estimator, given.shape[1])
        answer = _as_table(getattr(estimator, method)(given))
        return Composite([structure], [answer], [method], _only)

    steps, model = _steps_and_last(estimator)
    for step in steps:
        given = step.transform(given)
    model = _with_inputs_as_a_member(model)
    members, asked = _members_of(model), dict[int, tuple[str, int]]()

    def record(at: int, name: str, rows: Any) -> Any:
        answer = getattr(members[at], name)(rows)
        asked[at] = name, np.ndim(answer)
        return answer

    getattr(_with_stand_ins(model, record), method)(given)
    parts = [taken_apart(member, asked[at][0], given) for at, member in enumerate(members)]
    firsts = np.cumsum([0, *(len(part.structures) for part in parts)])

    def combine(answers: list[Floats]) -> Floats:
        def replay(at: int, _name: str, _rows: Any) -> Floats:
            answer = parts[at].combine(answers[firsts[at] : firsts[at + 1]])
            return answer[:, 0] if asked[at][1] == 1 else answer

        # Only the number of rows is read. Each call has its own copy, so threads share nothing.
        rows = np.broadcast_to(0.0, (len(answers[0]), 1))
        return _as_table(getattr(_with_stand_ins(model, replay), method)(rows))

    earlier = [_leaving_its_input(each) for part in parts[:-1] for each in part.structures]
    structures = [behind_steps(steps, each) for each in [*earlier, *parts[-1].structures]]
    answers = [each for part in parts for each in part.answers]
    return Composite(structures, answers, [it for part in parts for it in part.methods], combine)


def _leaving_its_input(member: Structure) -> Structure:
    """All members get the very same table, so a cell that one changes is changed for the next."""

    def features(given: Any) -> Any:
        before = given.copy()
        found = member.features(given)
        if not _has_same_cells(before, given):
            raise Fallback("failed check")
        return found

    return replace(member, features=features) if member.steps else member


def _has_same_cells(before: Any, after: Any) -> bool:
    """Columns may have been added. A later member that needs one fails the check without it."""
    if isinstance(before, pd.DataFrame):
        return bool(before.equals(after) or before.equals(after.reindex(columns=before.columns)))
    if issparse(before):
        before, after = before.tocsr().data, after.tocsr().data
    return bool(pd.DataFrame(before).equals(pd.DataFrame(after)))


def _only(answers: list[Floats]) -> Floats:
    return answers[0]


def _as_table(answer: Any) -> Floats:
    return np.asarray(answer, np.float64).reshape(len(answer), -1)


def _is_sklearns(estimator: Any) -> bool:
    return package_of(type(estimator)) == "sklearn" and not is_patched(estimator)


def _steps_and_last(estimator: Any) -> tuple[list[Any], Any]:
    """Go through wrappers and pipelines."""
    steps: list[Any] = []
    while _is_sklearns(estimator):
        if (inner := wrapped_by(estimator)) is not None:
            estimator = inner
        elif type(estimator).__name__ == "Pipeline":
            *before, estimator = (step for _, step in estimator.steps if not is_skipped(step))
            steps += before
        else:
            break
    return steps, estimator


def _members_of(model: Any) -> list[Any]:
    members = getattr(model, _MEMBERS[type(model).__name__])
    return members if isinstance(members, list) else [members]


def _with_stand_ins(model: Any, answer: Callable[[int, str, Any], Any]) -> Any:
    stand_ins = [_StandIn(it, partial(answer, at)) for at, it in enumerate(_members_of(model))]
    name, copied = _MEMBERS[type(model).__name__], copy(model)
    setattr(copied, name, stand_ins if isinstance(getattr(model, name), list) else stand_ins[0])
    return copied


class _StandIn:
    """A member with all its attributes, whose answers come from a function of (method, rows)."""

    def __init__(self, member: Any, answer: Callable[[str, Any], Any]) -> None:
        self._member, self._answer = member, answer

    def __getattr__(self, name: str) -> Any:
        original = getattr(self._member, name)
        if name not in _METHODS:
            return original

        def method(rows: Any) -> Any:
            return self._answer(name, rows)

        method.__name__ = name  # by which scikit-learn knows what the numbers mean
        return method


class _Inputs:
    """A member that answers with its input."""

    def predict(self, given: Any) -> Floats:
        return input_values(given, np.arange(given.shape[1]), np.float64)

    @staticmethod
    def structure(given: Any) -> Structure:
        width = given.shape[1]
        return Structure(Linear(np.eye(width), np.zeros(width)), _INPUTS.predict, np.arange(width))


_INPUTS = _Inputs()


def _with_inputs_as_a_member(model: Any) -> Any:
    """A stack's ``passthrough`` puts the inputs after its members' answers."""
    if not getattr(model, "passthrough", False):
        return model
    copied = copy(model)
    copied.estimators_ = [*model.estimators_, _INPUTS]
    copied.stack_method_, copied.passthrough = [*model.stack_method_, "predict"], False
    return copied
