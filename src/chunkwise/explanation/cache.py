"""Remembered scores: within one run, and in a cache that its caller keeps for the next."""

from collections import Counter
from collections.abc import Container, Hashable, Iterable
from hashlib import blake2b
from typing import Any

from chunkwise.attribution.game import Masks
from chunkwise.errors import InputError, ModelError, brief, listed
from chunkwise.explanation.progress import Meter
from chunkwise.explanation.shelf import Shelf, repeat_key
from chunkwise.models.base import TextModel
from chunkwise.models.masker import Masked
from chunkwise.models.outputs import Outputs, check_same_labels, joined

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


def kept_in(cache: object, model: object, given: Hashable) -> Known:
    """Return the scores that a cache holds for an input before a model, as the user passed it."""
    if not isinstance(cache, Cache):
        raise InputError(f"cache must be a cw.Cache(), or for a text a path; not {brief(cache)}.")
    # Holding the model keeps its id from passing to another.
    key = model if isinstance(model, Hashable) else id(model), given
    if key not in cache._inputs or _NOISY in cache._inputs[key][1]:
        cache._inputs[key] = model, {}
    return cache._inputs[key][1]


class Scores:
    """This scores masked inputs, each distinct one once, holding few of them at a time.

    With a text's ``model``, it also reads and writes that model's cache on disk.
    """

    def __init__(
        self, meter: Meter, kept: Known | None = None, model: TextModel | None = None
    ) -> None:
        self.hit_floor = False
        self.are_exclusive = True  # in every answer so far
        self.may_be_stale = False  # some came from a cache in memory, and are not yet checked
        self.meter, self._kept, self._model = meter, kept, model
        self.shelf = Shelf(model) if model and model.cache else None
        self._known: Known = {}
        self._repeats = Counter[bytes]()

    def of(self, masked: Masked, masks: Masks | None = None) -> Outputs:
        keys = []
        waiting: dict[bytes, Any] = {}
        for each in masked.inputs:
            keys.append(key := _digest(masked, each))
            if key in self._known or key in waiting or self._recall(key):
                continue
            waiting[key] = each
            if len(waiting) == masked.at_once:
                self._ask(masked, waiting)
                waiting = {}
        if waiting:
            self._ask(masked, waiting)
        outputs = joined([self._known[key] for key in keys])
        self.hit_floor |= bool(outputs.at_floor.any())
        self.are_exclusive &= outputs.exclusive
        return outputs

    def has(self, masked: Masked) -> bool:
        """Say whether this run has scored these inputs already."""
        return all(_digest(masked, each) in self._known for each in masked.inputs)

    def again(self, masked: Masked) -> Outputs:
        """Score inputs afresh in one batch, to see how far two calls differ. One may come twice."""
        repeats, found, waiting = [], Known(), {}
        for each in masked.inputs:
            self._repeats[own := _digest(masked, each)] += 1
            repeats.append(repeat := repeat_key(own, self._repeats[own]))
            if self.shelf and (stored := self.shelf.get(repeat)):
                self.meter.recalled += 1
                found[repeat] = stored, 0
            else:
                waiting[repeat] = each
        if waiting:
            found |= self._ask(masked, waiting, but_for=waiting)
        return joined([found[repeat] for repeat in repeats])

    def beside(self, known: Masked, other: Masked) -> Outputs:
        """Score one input afresh in a batch with another, which is remembered if it is new.

        A cache on disk keeps such a repeat too, so a later run finds the same noise at no cost.
        """
        [first] = known.inputs
        self._repeats[own := _digest(known, first)] += 1
        repeat = repeat_key(own, self._repeats[own])
        if self.shelf and (found := self.shelf.get(repeat)):
            self.meter.recalled += 1
            return found
        waiting = {repeat: first}
        for second in other.inputs:
            key = _digest(other, second)
            is_kept = key in self._known or key in (self._kept or ())
            if not (is_kept or (self.shelf and self.shelf.get(key))):
                waiting[key] = second
        outputs, at = self._ask(known, waiting, but_for=[repeat])[repeat]
        return outputs.row(at)

    def anew(self) -> "Scores":
        """Return scores for another game, with the same meter and the same caches."""
        scores = Scores(self.meter, self._kept)
        scores._model, scores.shelf = self._model, self.shelf
        return scores

    def answers(self) -> Iterable[tuple[Outputs, int]]:
        """Return each distinct input's batch, and its row there."""
        return self._known.values()

    def distrust(self) -> None:
        """Keep a noisy model's scores from another question, whose check might miss the noise."""
        if self._kept is not None:
            self._kept[_NOISY] = next(iter(self._known.values()))

    def forget(self) -> None:
        self.hit_floor, self.are_exclusive, self._known, self.meter.recalled = False, True, {}, 0
        if self._kept:
            self._kept.clear()

    def _recall(self, key: bytes) -> bool:
        if self._kept and key in self._kept:
            batch, at = self._kept[key]
            if self._model:
                batch, at = self._model.recalled(batch.row(at)), 0
            self._remember({key: (batch, at)})
            self.may_be_stale = True
        elif self.shelf and (found := self.shelf.get(key)):
            self._remember({key: (found, 0)})
            if found.asides and found.asides[0].tokens:
                self.meter.tokens = self.meter.tokens or 0
        else:
            return False
        self.meter.recalled += 1
        return True

    def _ask(
        self, masked: Masked, waiting: dict[bytes, Any], but_for: Container[bytes] = ()
    ) -> Known:
        """Call the model, and remember each answer as it arrives, but for repeats."""
        keys, inputs, meter, answered = list(waiting), list(waiting.values()), self.meter, Known()

        def receive(start: int, outputs: Outputs) -> None:
            new = {keys[start + at]: (outputs, at) for at in range(len(outputs.values))}
            if spent := [it.tokens for it in outputs.asides if it.tokens is not None]:
                meter.tokens = (meter.tokens or 0) + sum(spent)
            answered.update(new)
            if lasting := {key: it for key, it in new.items() if key not in but_for}:
                self._remember(lasting)
                if self._kept is not None:
                    self._kept.update(lasting)
            if self.shelf:
                self.shelf.put({key: outputs.row(at) for key, (_, at) in new.items()})

        meter.tally(0)
        if self._model and self._model.is_remote:
            self._model.send(inputs, meter.tally, receive)
        else:
            receive(0, masked.score(inputs, meter.tally))
        return answered

    def _remember(self, batch: Known) -> None:
        if self._known:
            first, other = next(iter(self._known.values()))[0], next(iter(batch.values()))[0]
            check_same_labels(first, other)
            _check_same_source(first, other)
        self._known.update(batch)


def _check_same_source(first: Outputs, other: Outputs) -> None:
    sources = {it.source for each in (first, other) for it in each.asides[:1] if it.source}
    if len(sources) > 1:
        raise ModelError(
            f"Some answers came from one model and some from another: {listed(sorted(sources))}. "
            "Name one version in served_model; or, if the cache holds an earlier model's answers, "
            "give a new revision."
        )


def _digest(masked: Masked, one: Any) -> bytes:
    return blake2b(masked.as_bytes(one), digest_size=16).digest()
