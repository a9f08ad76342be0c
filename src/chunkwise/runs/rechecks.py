"""Holding a function or a server to one model throughout a job.

Each result keeps a few of the inputs that it rests on, with the model's answers: its *witnesses*.
A recheck asks about them afresh. A model that was loaded from files is known by their digest, and
needs none.
"""

import json
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np

from chunkwise.explanation.recall import probes_of
from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile, decoded, encoded
from chunkwise.models.function import FunctionModel
from chunkwise.models.late_labels import finding_labels
from chunkwise.models.outputs import Outputs
from chunkwise.models.probes import Probes
from chunkwise.models.visit import MOST_WITNESSES, Visit
from chunkwise.runs.model_job import same_scores
from chunkwise.text.document import ModelInput

WITNESSES = "witnesses"  # the last field of a stored result
_FIELD = f', "{WITNESSES}": '  # no string in JSON holds this, since its quotes would be escaped
Witnesses = list[list[Any]]  # each is [input, answer], as JSON reads it back


def most_witnesses(model: TextModel, players: int = MOST_WITNESSES) -> int:
    needs_them = isinstance(model, FunctionModel) and not model.provenance.is_fixed
    return min(MOST_WITNESSES, max(2**players - 1, 1)) if needs_them else 0


def for_a_document(model: TextModel) -> TextModel:
    """Return a copy of a job's model that takes witnesses, and files new answers on their own."""
    own, job = copy(model), model.visit.job if model.visit else None
    own.visit = Visit(probes_of(model), job, witnesses=[] if most_witnesses(model) else None)
    return own


def without_cache(model: TextModel) -> TextModel:
    fresh = copy(model)
    fresh.cache = fresh.visit = None
    return fresh


def witnesses_of(model: TextModel) -> Witnesses:
    taken = (model.visit and model.visit.witnesses) or []
    return [[item, json.loads(encoded(answer))] for item, answer in taken]


def with_witnesses(result: str, model: TextModel) -> str:
    witnesses = witnesses_of(model)
    return f"{result[:-1]}{_FIELD}{json.dumps(witnesses)}}}" if witnesses else result


def without_witnesses(result: str) -> str:
    return result.rpartition(_FIELD)[0] + "}" if _FIELD in result else result


def still_gives(model: TextModel, of_results: Sequence[Witnesses]) -> bool:
    """Say whether fresh calls give the witnesses' answers, allowing for the model's noise."""
    inputs: dict[bytes, ModelInput] = {}
    then: dict[bytes, Outputs] = {}
    for item, answer in (each for witnesses in of_results for each in witnesses):
        inputs[key := ascii(item).encode()] = item if isinstance(item, str) else tuple(item)
        then[key] = decoded(json.dumps(answer))

    def are_given_by(asked: TextModel) -> bool:
        def ask(items: list[ModelInput]) -> list[Outputs]:
            outputs = asked.predict(items, lambda _: None)
            return [outputs.row(at) for at in range(len(items))]

        probes = probes_of(asked)
        probes.ask(inputs, ask)
        return probes.confirm({key: asked.recalled(answer) for key, answer in then.items()})

    labels = [it.labels[it.values.argmax()] for it in then.values()]
    return finding_labels(model, are_given_by, known=labels)


def still_scores(
    now: Any, again: Callable[[], Any], then: Any, scale: str, model: TextModel
) -> bool:
    """Compare a whole text's scores, for a result that has no witnesses.

    Release 0.1 kept none, and its one repeat of each text could miss a model's noise. So if the
    scores differ, ``again`` is called a few times to tell noise from another model.
    """
    if same_scores(now, then, scale, model):
        return True

    def as_answer(scores: Any) -> Outputs:
        values = np.array(scores, dtype=float).reshape(1, -1)
        return Outputs(tuple(map(str, range(values.size))), "scores", values)

    probes = Probes(tolerance=0)
    probes.ask({b"whole": None}, lambda _: [as_answer(again())])
    return probes.confirm({b"whole": as_answer(then)})


def after_recheck(model: TextModel, has_passed: bool) -> None:
    """Answers that a recheck has passed join one series, which a later job checks only once.

    The others stay apart by document, since the model may have changed between any two.
    """
    if model.cache and model.visit and (job := model.visit.job):
        stored, job.unchecked = job.unchecked, []
        if has_passed and stored:
            CacheFile(model.cache).move(stored, job.home())
