"""Checking that a function or a server stays the same model throughout a job.

Each result keeps a few of the inputs that it rests on, with the model's answers: its *probes*.
A recheck asks about them afresh. A model that was loaded from files is known by their digest and
keeps no probes, so its results are rechecked by their scores for the whole text.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.explainers.text.explainer import Explainer
from chunkwise.explainers.text.holding import Holding
from chunkwise.explanation.recall import probes_of
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.models.base import TextModel
from chunkwise.models.cache_file import CacheFile, decoded, encoded
from chunkwise.models.function import OpaqueModel
from chunkwise.models.late_labels import finding_labels
from chunkwise.models.masker import NOT_COUNTED
from chunkwise.models.outputs import SUREST_LOG_ODDS, Outputs
from chunkwise.models.regeneration import UnseenWindow
from chunkwise.models.verification import MOST_RECORDED_PROBES, Probes, Verification
from chunkwise.runs.corpus.payloads import as_recorded, packed_input, unpacked_input
from chunkwise.text.document import Document, ModelInput

PROBES_KEY = "witnesses"  # the key of a stored result's probes, after the explanation's own
_INPUT_KEY = "packed_input"  # follows them, if the explanation's record of the input is not exact
_FIELD = f', "{PROBES_KEY}": '  # no string in JSON holds this, since its quotes would be escaped
StoredProbes = list[list[Any]]  # each is [input, answer], as JSON reads it back


def most_probes(model: TextModel, players: int = MOST_RECORDED_PROBES) -> int:
    """Return how many probes the result for a text of so many players may keep."""
    is_opaque = isinstance(model, OpaqueModel | UnseenWindow) or model.traits.is_remote
    needs_them = is_opaque and not model.provenance.is_fixed
    return min(MOST_RECORDED_PROBES, max(2**players - 1, 1)) if needs_them else 0


def for_a_document(model: TextModel) -> TextModel:
    """Return a copy of a job's model that collects probes, and caches new answers apart."""
    own = copy(model)
    trust = model.verification.job if model.verification else None
    own.verification = Verification(
        probes_of(model), trust, probes_recorded=[] if most_probes(model) else None
    )
    return own


def without_cache(model: TextModel) -> TextModel:
    fresh = copy(model)
    fresh.cache = fresh.verification = None
    return fresh


def collected_probes(model: TextModel) -> StoredProbes:
    """Return what a model from ``for_a_document`` has collected, ready for JSON."""
    collected = model.verification.probes_recorded if model.verification else None
    return [[packed_input(item), json.loads(encoded(answer))] for item, answer in collected or ()]


def with_probes(result: str, model: TextModel, given: ModelInput) -> str:
    """Append what a recheck needs to a result's JSON, without parsing it again."""
    added: dict[str, Any] = {PROBES_KEY: collected_probes(model)}
    if as_recorded(given) != given:
        added[_INPUT_KEY] = packed_input(given)
    return f"{result[:-1]}, {json.dumps(added)[1:]}" if any(added.values()) else result


def without_probes(result: str) -> str:
    return result.partition(_FIELD)[0] + "}" if _FIELD in result else result


def document_of(e: Explanation, stored: dict[str, Any]) -> Document:
    """Return what the model was given for a stored result, with any dates and NaNs as they were."""
    if _INPUT_KEY in stored:
        return Document.of(unpacked_input(stored[_INPUT_KEY]))
    return Document(e.text, e.parts, e.form)


def recheck(
    models: Sequence[tuple[TextModel, Sequence[StoredProbes]]], other_checks: Iterable[bool]
) -> bool:
    """Say whether a job's models are unchanged, given each with the probes of some results.

    ``other_checks`` are the job's own, for results without probes. They are made first, and lazily.
    """
    is_same = all(other_checks) and all(still_gives(model, probes) for model, probes in models)
    for model, _ in models:
        _file_cached_answers(model, is_same)
    return is_same


def still_gives(model: TextModel, probes_by_result: Sequence[StoredProbes]) -> bool:
    """Say whether fresh calls give the probes' answers, allowing for the model's noise."""
    inputs: dict[bytes, ModelInput] = {}
    answers: dict[bytes, Outputs] = {}
    for probes in probes_by_result:
        for item, answer in probes:
            key = ascii(item).encode()
            inputs[key] = unpacked_input(item)
            answers[key] = decoded(json.dumps(answer))

    def are_given_by(asked: TextModel) -> bool:
        def ask(items: list[ModelInput]) -> list[Outputs]:
            outputs = asked.predict(items, NOT_COUNTED)
            return [outputs.row(at) for at in range(len(items))]

        probes = probes_of(asked)
        probes.ask(inputs, ask)
        return probes.confirm({key: asked.recalled(answer) for key, answer in answers.items()})

    labels = [answer.labels[answer.values.argmax()] for answer in answers.values()]
    return finding_labels(model, are_given_by, known=labels)


def still_scores_windows(
    model: TextModel,
    windows: Sequence[Document],
    scores: dict[str, float],
    scale: str,
    settings: Settings,
) -> bool:
    """Say whether the model still gives these scores, by label, as its mean over the windows.

    The windows are given, since today's rules might not choose those of a stored result.
    """
    as_whole_texts = Settings(by=OWN_SPANS, fixed=settings.fixed)
    free = Holding(windows[0], settings).free

    def answers_of(asked: TextModel) -> list[Outputs]:
        explainer = Explainer.from_settings(asked, as_whole_texts)
        return [explainer.prepare(it, [it.parts[at] for at in free]).scorer()[0] for it in windows]

    def ask() -> list[Outputs]:
        return finding_labels(without_cache(model), answers_of, known=scores)

    def mean_scores(answers: list[Outputs]) -> Floats:
        by_window = [outputs.on(outputs.resolve_scale(scale))[0] for outputs in answers]
        columns = [answers[0].labels.index(label) for label in scores]
        return np.asarray(np.mean(by_window, axis=0)[columns])

    now, then = ask(), list(scores.values())
    if not set(scores) <= set(now[0].labels):
        return False
    return still_scores(mean_scores(now), lambda: mean_scores(ask()), then, scale, model)


def still_scores(
    now: Any, ask_again: Callable[[], Any], then: Any, scale: str, model: TextModel
) -> bool:
    """Compare a whole text's scores, for a result that has no probes.

    Release 0.1 kept none, and its one repeat of each text could miss a model's noise. So if the
    scores differ, ``ask_again`` is called a few times to tell noise from another model.
    """
    if same_scores(now, then, scale, model):
        return True

    def as_answer(scores: Any) -> Outputs:
        values = np.array(scores, dtype=float).reshape(1, -1)
        return Outputs(tuple(map(str, range(values.size))), "scores", values)

    probes = Probes(tolerance=0)
    probes.ask({b"whole": None}, lambda _: [as_answer(ask_again())])
    return probes.confirm({b"whole": as_answer(then)})


def same_scores(now: Any, then: Any, scale: str, model: TextModel) -> bool:
    if scale == "log-odds":
        now, then = np.clip([now, then], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    slack = model.traits.tolerance
    return bool(np.allclose(now, then, rtol=slack, atol=slack))


def _file_cached_answers(model: TextModel, has_passed: bool) -> None:
    """Cached answers that a recheck has passed join one series, which a later job checks once.

    The others stay apart by document, since the model may have changed between any two.
    """
    if model.cache and model.verification and (trust := model.verification.job):
        stored, trust.unchecked = trust.unchecked, []
        if has_passed and stored:
            CacheFile(model.cache).move(stored, trust.home())
