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
    return cache._inputs.setdefault(key, (model, {}))[1]


class Scores:
    """This scores masked inputs, each distinct one once, holding few of them at a time."""

    def __init__(self, meter: Meter, kept: Known | None = None) -> None:
        self.hit_floor = False
        self.meter, self._kept = meter, kept
        self._known: Known = {}

    def of(self, masked: Masked) -> Outputs:
        keys = []
        waiting: dict[bytes, Any] = {}
        for each in masked.inputs:
            keys.append(key := blake2b(masked.as_bytes(each), digest_size=16).digest())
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
        return outputs

    def anew(self) -> "Scores":
        """Return scores for another game, with the same meter and the same cache."""
        return Scores(self.meter, self._kept)

    def forget(self) -> None:
        self.hit_floor, self._known, self.meter.recalled = False, {}, 0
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
