"""Taking answers from caches, once a few fresh calls have shown that they are this model's.

A cache groups its answers in *series*, each from one model (see ``models.verification``). For a
batch of inputs, ``Recall.answers`` takes the most promising series, asks the model afresh about a
few of the inputs that it holds (the *probes*), and uses the rest of the series only if those agree.
No stored answer is used before that, so nothing has to be undone when a series is another model's.

The probes are inputs that the batch needs anyway. Only repeating one, to tell noise from another
model, is a call that would not have been made without a cache.
"""

from collections import defaultdict
from math import inf
from typing import Any

import numpy as np

from chunkwise.arrays import Masks
from chunkwise.errors import ModelError
from chunkwise.explanation.cache import NOISY, CacheEntries, DiskCache, is_failure, repeat_key
from chunkwise.models.base import TextModel, samples_answers
from chunkwise.models.cache_file import FIRST_SERIES
from chunkwise.models.identity import digest
from chunkwise.models.outputs import USUAL_PRECISION, Outputs
from chunkwise.models.verification import (
    Ask,
    Probes,
    Verification,
    are_only_labels,
    most_telling,
    probes_needed,
)
from chunkwise.notes import Note

Answers = dict[bytes, Outputs]  # by an input's digest

_IN_MEMORY = b"memory"  # the series of what a ``cw.Cache`` holds
# After so many confirmed answers, a job's other documents take a series on trust.
_PROBES_IN_A_JOB, _PROBES_IN_A_JOB_OF_LABELS = 4, 24


def probes_of(model: TextModel | None) -> Probes:
    if model is None:
        return Probes(USUAL_PRECISION)
    return Probes(model.traits.tolerance, lambda: samples_answers(model))


class Recall:
    """Serves one question from the entries ``kept`` in memory, and from a cache on disk."""

    def __init__(self, kept: CacheEntries | None, model: TextModel | None) -> None:
        self._kept, self._model = kept, model
        verification = (model and model.verification) or Verification(probes_of(model))
        self._verification, self._probes = verification, verification.probes
        self._disk = DiskCache(model, verification) if model and model.cache else None
        self._is_fixed = bool(model and model.provenance.is_fixed)
        # A model loaded from files is recognised by them, so what is in memory needs no probes.
        self._prefix = digest(model.info, model.provenance.stamp) if model else b""
        self._trusts_memory = self._is_fixed
        self._has_begun = False
        self._stored_at = defaultdict[bytes, float](float)  # when each series was last added to
        self._probed: dict[bytes, Answers] = {}  # by a probe's key: each series' answer to it
        self._has_rejected = False
        self.unreachable: ModelError | None = None  # why the server could not be asked
        self._offline_series: bytes | None = None  # the one that serves unchecked in that case
        self.saved = 0  # calls that the caches have spared, less those that repeated a probe
        self.most_overspent = inf  # how far below zero ``saved`` may go

    def notes(self) -> list[Note]:
        if self.unreachable:
            text = (
                "Every answer is from the cache, and the server could not be asked whether its "
                f"model is still the same: {self.unreachable}"
            )
            return [Note("cache-unchecked", text)]
        if self._has_rejected and not self._verification.trusted:
            text = (
                "The model no longer gives the answers that the cache holds for it, so it was "
                "asked afresh. Those answers are kept, and serve again if the earlier model comes "
                "back."
            )
            return [Note("cache-set-aside", text)]
        return []

    def answers(self, inputs: dict[bytes, Any], masks: dict[bytes, Masks], ask: Ask) -> Answers:
        """Return those answers that need no further call. ``masks`` are the inputs' coalitions."""
        held = defaultdict[bytes, Answers](dict)
        for key in inputs:
            for series, answer in self._look_up(key).items():
                held[series][key] = answer
        # A call of a local model costs little, so its whole text is always asked afresh.
        must_ask = not (self._has_begun or self._model is None or self._model.traits.is_remote)
        self._has_begun, found, probes = True, Answers(), self._probes
        repeat_limit = probes.repeats + self.saved + self.most_overspent
        while left := self._still_useful(held, found):
            series = max(left, key=lambda it: self._promise(it, left[it]))
            if self._trusts(series) and not (must_ask and series != _IN_MEMORY):
                found |= left[series]
                continue
            # Each pass either asks about more probes, or settles this series one way or the other.
            if (telling := self._between(series, left)) and telling not in probes.fresh:
                self._probe({telling: inputs[telling]}, ask, left)
                continue
            chosen = self._to_probe(series, left[series], masks)
            if any(key not in probes.fresh for key in chosen):
                self._probe({key: inputs[key] for key in chosen}, ask, left)
            elif self._confirms(series, repeat_limit - probes.repeats):
                self._credit(series, {key: left[series][key] for key in chosen}, masks)
                found |= left[series]
            else:
                self._reject(series, held)
        unused = (key for key in inputs if key in probes.fresh and key not in found)
        self.keep(fresh := {key: probes.fresh[key][0] for key in unused})
        return found | fresh

    def repeat(self, key: bytes, of: bytes) -> Outputs | None:
        """Return a stored repeat of an input, from a series that can be believed about it."""
        for series, answer in self._look_up(key).items():
            if self._believes(series, of):
                return answer
        return None

    def has(self, key: bytes, beside: bytes) -> bool:
        """Say whether a series that can be believed about one input has an answer to another."""
        return any(self._believes(series, beside) for series in self._look_up(key))

    def keep(self, answers: Answers) -> None:
        if self._kept is not None:
            lasting = {k: it for k, it in answers.items() if not is_failure(it)}
            self._kept.update({self._prefix + key: (it, 0) for key, it in lasting.items()})
        if self._disk and answers:
            self._disk.put(answers)

    def check_again(self) -> None:
        """Take what a ``cw.Cache`` holds on trust no longer, since time has passed."""
        self._trusts_memory = self._is_fixed
        self._verification.passed[_IN_MEMORY] = 0
        self._probed.clear()

    def mark_noisy(self, entry: tuple[Outputs, int]) -> None:
        """Have a ``cw.Cache`` drop this input's answers at the next question."""
        if self._kept is not None:
            self._kept[NOISY] = entry

    def _look_up(self, key: bytes) -> Answers:
        """Return an input's answer in each series that may be this model's."""
        found = {}
        if self._kept and (remembered := self._kept.get(self._prefix + key)):
            found[_IN_MEMORY] = remembered[0]
        for series, answer, stored_at in self._disk.get(key) if self._disk else ():
            if not self._verification.has_rejected(series):
                found.setdefault(series, answer)
                self._stored_at[series] = max(self._stored_at[series], stored_at)
        model = self._model
        return {series: model.recalled(it) for series, it in found.items()} if model else found

    def _still_useful(self, held: dict[bytes, Answers], found: Answers) -> dict[bytes, Answers]:
        """Return each series' answers to the inputs that have none yet."""
        usable = (it for it in held if self._offline_series in (None, it))
        left = {it: {k: a for k, a in held[it].items() if k not in found} for it in usable}
        return {series: answers for series, answers in left.items() if answers}

    def _trusts(self, series: bytes) -> bool:
        if series == _IN_MEMORY:
            return self._trusts_memory
        return series == self._offline_series or self._verification.trusts(series)

    def _believes(self, series: bytes, about: bytes) -> bool:
        """Say whether a series is trusted, or has at least proved right about this one input."""
        if self._offline_series is not None or self._trusts(series):
            return self._trusts(series)
        then = self._answers_to_probes(series).get(about)
        return then is not None and self._probes.agree(about, then)

    def _promise(self, series: bytes, answers: Answers) -> tuple[bool, bool, int, float]:
        """Rank the series, so that as few as possible have to be checked."""
        is_trusted = self._trusts(series)
        return is_trusted, is_trusted or self._agrees(series), len(answers), self._stored_at[series]

    def _agrees(self, series: bytes) -> bool:
        earlier = self._answers_to_probes(series)
        return all(self._probes.agree(key, then) for key, then in earlier.items())

    def _answers_to_probes(self, series: bytes) -> Answers:
        for key in self._probes.fresh.keys() - self._probed.keys():
            self._probed[key] = self._look_up(key)
        return {key: each[series] for key, each in self._probed.items() if series in each}

    def _between(self, series: bytes, left: dict[bytes, Answers]) -> bytes | None:
        """Return the input that best tells a series from another which might also be right."""
        for rival in (it for it in left if it != series and self._agrees(it)):
            shared = (key for key in left[series] if key in left[rival])
            gaps = {key: _gap(left[series][key], left[rival][key]) for key in shared}
            if any(gaps.values()):
                return max(gaps, key=gaps.__getitem__)
        return None

    def _to_probe(self, series: bytes, answers: Answers, masks: dict[bytes, Masks]) -> list[bytes]:
        """Choose the inputs on which a series must be right, for its other answers to be used."""
        keys = [key for key in answers if _is_partial(masks.get(key))]
        stored = [answers[key] for key in keys]
        if not keys or len(keys) <= (count := self._probes_lacking(series, stored, masks[keys[0]])):
            return list(answers)
        own = np.array([masks[key] for key in keys])
        return [keys[at] for at in most_telling(own, stored, count, self._probes.is_sampled())]

    def _probes_lacking(self, series: bytes, stored: list[Outputs], mask: Masks) -> int:
        needed = probes_needed(len(mask), are_only_labels(stored), self._probes.is_sampled())
        return max(needed - self._verification.passed[series], 1)

    def _probe(self, inputs: dict[bytes, Any], ask: Ask, left: dict[bytes, Answers]) -> None:
        """If a server is gone, its latest answers still serve one question, though not a job."""
        try:
            self._probes.ask(inputs, ask)
        except ModelError as error:
            is_remote = self._disk and self._model and self._model.traits.is_remote
            if not is_remote or self._verification.job or self._probes.fresh or _IN_MEMORY in left:
                raise
            self.unreachable = error
            self._offline_series = max(left, key=self._stored_at.__getitem__)

    def _confirms(self, series: bytes, most_repeats: float) -> bool:
        if series == _IN_MEMORY:  # it never holds a noisy model's answers
            return self._agrees(series)
        earlier = self._answers_to_probes(series)
        repeats = {key: self._look_up(repeat_key(key, 1)).get(series) for key in earlier}
        had_varied = any(it and _gap(it, earlier[key]) for key, it in repeats.items())
        # A model that samples gives any label sooner or later, so a stored one must be its usual
        # one. A false alarm here only costs calls, whereas a job's recheck would discard work.
        return self._probes.confirm(earlier, had_varied, most_repeats, least_share=0.5)

    def _credit(self, series: bytes, confirmed: Answers, masks: dict[bytes, Masks]) -> None:
        """Count the probes that a series has passed, and trust it once they are enough."""
        verification, stored = self._verification, list(confirmed.values())
        only_labels = are_only_labels(stored)
        coalitions = [masks[key] for key in confirmed if _is_partial(masks.get(key))]
        verification.passed[series] += len(coalitions)
        # Any series but the unnamed first is filed under the digest of a fixed model's files.
        is_enough = self._is_fixed and series != FIRST_SERIES
        if coalitions:
            needed = probes_needed(len(coalitions[0]), only_labels, self._probes.is_sampled())
            is_enough |= verification.passed[series] >= needed
        if series == _IN_MEMORY:
            self._trusts_memory |= is_enough
            return
        if is_enough:
            verification.trust(series)
        if verification.job:
            enough = _PROBES_IN_A_JOB_OF_LABELS if only_labels else _PROBES_IN_A_JOB
            verification.job.evidence[series] += len(stored) / enough

    def _reject(self, series: bytes, held: dict[bytes, Answers]) -> None:
        del held[series]
        if series != _IN_MEMORY:
            self._verification.reject(series)
            self._has_rejected = True
        elif self._kept is not None:
            self._kept.clear()
            self._trusts_memory = True  # whatever it comes to hold is from this question


def _is_partial(mask: Masks | None) -> bool:
    """The whole and the empty input are often alike in two models, so they prove little."""
    return mask is not None and bool(mask.any()) and not mask.all()


def _gap(one: Outputs, other: Outputs) -> float:
    is_alike = one.values.shape == other.values.shape
    return float(abs(one.values - other.values).max()) if is_alike else 1.0
