"""Remembered scores: within one run, and in a cache that its caller keeps for the next."""

from collections.abc import Hashable
from dataclasses import replace
from hashlib import blake2b
from typing import Any

import numpy as np

from chunkwise.errors import InputError, brief
from chunkwise.explanation.progress import Meter
from chunkwise.models.masker import Masked
from chunkwise.models.outputs import Outputs, check_same_labels

Known = dict[bytes, tuple[Outputs, int]]  # by an input's digest: its batch's outputs, and its row
_NOISY = b"noisy"  # among the digests, once the self-check has failed


class Cache:
    """Pass one as ``cache=``, and a second question about an input costs only its new calls.

    It keeps scores in memory, apart for each model and each text or row. The self-check is made
    afresh each time, and if the model's answer has changed, that input's scores are dropped.
    """

    def __init__(self) -> None:
        self._inputs: dict[Hashable, tuple[object, Known]] = {}

    def __repr__(self) -> str:
        return f"<Cache of {sum(len(known) for _, known in self._inputs.values()):,} scores>"


def kept_in(cache: Cache, model: object, given: Hashable) -> Known:
    """Return the scores that a cache holds for an input before a model, as the user passed it."""
    if not isinstance(cache, Cache):
        raise InputError(f"cache must be a cw.Cache(), not {brief(cache)}.")
    # Holding the model keeps its id from passing to another.
    key = model if isinstance(model, Hashable) else id(model), given
    if key not in cache._inputs or _NOISY in cache._inputs[key][1]:
        cache._inputs[key] = model, {}
    return cache._inputs[key][1]


class Scores:
    """This scores masked inputs, each distinct one once, holding few of them at a time."""

    def __init__(self, meter: Meter, kept: Known | None = None) -> None:
        self.hit_floor = False
        self.are_exclusive = True  # in every answer so far
        self.meter, self._kept = meter, kept
        self._known: Known = {}

    def of(self, masked: Masked) -> Outputs:
        keys = []
        waiting: dict[bytes, Any] = {}
        for each in masked.inputs:
            keys.append(key := _digest(masked, each))
            if key in self._known:
                continue
            if self._kept and key in self._kept:
                self._remember({key: self._kept[key]})
                self.meter.recalled += 1
                continue
            waiting[key] = each
            if len(waiting) == masked.at_once:
                self._ask(masked, waiting)
                waiting = {}
        if waiting:
            self._ask(masked, waiting)
        found = [self._known[key] for key in keys]
        outputs = replace(found[0][0], values=np.array([batch.values[at] for batch, at in found]))
        self.hit_floor |= bool(outputs.at_floor.any())
        self.are_exclusive &= outputs.exclusive
        return outputs

    def beside(self, known: Masked, other: Masked) -> Outputs:
        """Score one input afresh in a batch with another, which is remembered if it is new."""
        [first], [second] = known.inputs, other.inputs
        key = _digest(other, second)
        if key in self._known or key in (self._kept or ()):
            return known.score([first], self.meter.tally)
        both = known.score([first, second], self.meter.tally)
        self._remember({key: (both, 1)})
        if self._kept is not None:
            self._kept[key] = both, 1
        return replace(both, values=both.values[:1])

    def anew(self) -> "Scores":
        """Return scores for another game, with the same meter and the same cache."""
        return Scores(self.meter, self._kept)

    def distrust(self) -> None:
        """Keep a noisy model's scores from another question, whose check might miss the noise."""
        if self._kept is not None:
            self._kept[_NOISY] = next(iter(self._known.values()))

    def forget(self) -> None:
        self.hit_floor, self.are_exclusive, self._known, self.meter.recalled = False, True, {}, 0
        if self._kept:
            self._kept.clear()

    def _ask(self, masked: Masked, waiting: dict[bytes, Any]) -> None:
        self.meter.tally(0)
        outputs = masked.score(list(waiting.values()), self.meter.tally)
        self._remember(new := {key: (outputs, at) for at, key in enumerate(waiting)})
        if self._kept is not None:
            self._kept.update(new)

    def _remember(self, batch: Known) -> None:
        if self._known:
            check_same_labels(next(iter(self._known.values()))[0], next(iter(batch.values()))[0])
        self._known.update(batch)


def _digest(masked: Masked, one: Any) -> bytes:
    return blake2b(masked.as_bytes(one), digest_size=16).digest()
