"""Getting the model's answers for masked inputs: each distinct one once, counted, and cached."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator
from functools import partial
from hashlib import blake2b
from math import inf
from typing import Any

import numpy as np

from chunkwise.arrays import Masks
from chunkwise.errors import ModelError, listed
from chunkwise.explanation.cache import CacheEntries, is_failure, repeat_key
from chunkwise.explanation.progress import CallCounter
from chunkwise.explanation.recall import Recall
from chunkwise.models.base import Receive, Streaming, TextModel
from chunkwise.models.masker import Masked
from chunkwise.models.outputs import Outputs, check_same_labels, joined

_INPUTS_HELD, _BYTES_HELD = 4096, 2**23  # at once, among which a cache's probes are chosen
_MOST_OFFERED = 256  # among which a job's probes are chosen


class Evaluator:
    """Scores one game's masked inputs, each distinct one once, holding few in memory at a time.

    With a text's ``model``, it also reads and writes that model's cache on disk.
    """

    def __init__(
        self, counter: CallCounter, kept: CacheEntries | None = None, model: TextModel | None = None
    ) -> None:
        self.hit_floor = False
        self.are_exclusive = True  # in every answer so far
        self.counter, self._model = counter, model
        has_cache = kept is not None or (model and model.cache)
        self.recall = Recall(kept, model) if has_cache else None
        self._known: CacheEntries = {}
        self._repeats = Counter[bytes]()

    def of(self, masked: Masked, masks: Masks | None = None) -> Outputs:
        """``masks`` are the inputs' coalitions, if they have any."""
        keys: list[bytes] = []
        first: list[tuple[bytes, Any]] = []
        waiting: dict[bytes, Any] = {}
        for part in self._in_parts(masked):
            start = len(keys)
            keys += [key for key, _ in part]
            new = {key: it for key, it in part if key not in self._known and key not in waiting}
            if self.recall and new:
                rows = () if masks is None else masks[start : len(keys)]
                self._recall(masked, new, dict(zip(keys[start:], rows, strict=False)))
            for key in (key for key in new if key not in self._known):
                waiting[key] = new[key]
                if len(waiting) == masked.at_once:
                    self._ask(masked, waiting)
                    waiting = {}
            first = first or part
        if waiting:
            self._ask(masked, waiting)
        self._offer_probes(first, masks)
        outputs = joined([self._known[key] for key in keys])
        self.hit_floor |= bool(outputs.at_floor.any())
        self.are_exclusive &= outputs.exclusive
        return outputs

    def has(self, masked: Masked) -> bool:
        """Say whether this run has scored these inputs already."""
        return all(_digest(masked.as_bytes(each)) in self._known for each in masked.inputs)

    def again(self, masked: Masked) -> Outputs:
        """Score inputs afresh in one batch, to see how far two calls differ. One may come twice."""
        repeats, found, waiting = [], CacheEntries(), {}
        for each in masked.inputs:
            own, repeat, stored = self._next_repeat(masked, each)
            repeats.append(repeat)
            if stored:
                found[repeat] = stored, 0
            elif self._stands_for_its_repeat(own):
                found[repeat] = self._known[own]
            else:
                waiting[repeat] = each
        if waiting:
            found |= self._ask(masked, waiting, repeats=waiting)
        return joined([found[repeat] for repeat in repeats])

    def beside(self, known: Masked, other: Masked) -> Outputs:
        """Score one input afresh in a batch with another, which is remembered if it is new.

        A cache keeps such a repeat too, so a later run finds the same noise at no cost.
        """
        [first] = known.inputs
        own, repeat, stored = self._next_repeat(known, first)
        if stored:
            return stored
        waiting = {repeat: first}
        for second in other.inputs:
            key = _digest(other.as_bytes(second))
            if not (key in self._known or (self.recall and self.recall.has(key, own))):
                waiting[key] = second
        outputs, at = self._ask(known, waiting, repeats=[repeat])[repeat]
        return outputs.row(at)

    def anew(self) -> "Evaluator":
        """Return an evaluator for another game, with the same counter and the same caches."""
        other = Evaluator(self.counter)
        other._model, other.recall = self._model, self.recall
        return other

    def answers(self) -> Iterable[tuple[Outputs, int]]:
        """Return each distinct input's batch, and its row there."""
        return self._known.values()

    def limit_cache_checks(self, calls: int) -> None:
        """Let the checks of a cache cost at most so many calls more than it has saved."""
        if self.recall:
            self.recall.most_overspent = calls

    def distrust(self) -> None:
        """Keep a noisy model's scores from another question, whose check might miss the noise."""
        if self.recall:
            self.recall.mark_noisy(next(iter(self._known.values())))

    def _next_repeat(self, masked: Masked, one: Any) -> tuple[bytes, bytes, Outputs | None]:
        """Return an input's key, the key of its next repeat, and that repeat if a cache has it."""
        own = _digest(masked.as_bytes(one))
        self._repeats[own] += 1
        repeat = repeat_key(own, self._repeats[own])
        stored = self.recall.repeat(repeat, own) if self.recall else None
        if stored:
            self._count_saved(1)
        return own, repeat, stored

    def _stands_for_its_repeat(self, key: bytes) -> bool:
        """With the server gone, a stored score serves as its own repeat. A label may not, since
        labels may be sampled.
        """
        is_offline = bool(self.recall and self.recall.unreachable and key in self._known)
        return is_offline and not self._known[key][0].is_choice

    def _in_parts(self, masked: Masked) -> Iterator[list[tuple[bytes, Any]]]:
        """Yield the inputs with their keys, as many at a time as probes are chosen among."""
        verification = self._model and self._model.verification
        is_recording = verification and verification.wants_probes(of_coalitions=True)
        most = _INPUTS_HELD if self.recall or is_recording else masked.at_once
        part, size = [], 0
        for each in masked.inputs:
            part.append((_digest(data := masked.as_bytes(each)), each))
            size += len(data)
            if len(part) >= most or size > _BYTES_HELD:
                yield part
                part, size = [], 0
        if part:
            yield part

    def _recall(self, masked: Masked, inputs: dict[bytes, Any], masks: dict[bytes, Masks]) -> None:
        assert self.recall
        before = self.counter.calls
        found = self.recall.answers(inputs, masks, partial(self._afresh, masked))
        for key, answer in found.items():
            self._remember({key: (answer, 0)})
            if answer.metadata and answer.metadata[0].tokens:
                self.counter.tokens = self.counter.tokens or 0
        self._count_saved(len(found) - (self.counter.calls - before))

    def _count_saved(self, calls: int) -> None:
        """Keep the sum of calls made and recalled at what the calls would be without a cache.

        The result is then the same too. But under a limit, checks that have cost more than they
        saved count as spent, which leaves fewer calls for the later steps.
        """
        recall = self.recall
        assert recall
        recall.saved += calls
        is_limited = recall.most_overspent < inf
        self.counter.recalled = max(recall.saved, 0) if is_limited else recall.saved

    def _offer_probes(self, part: list[tuple[bytes, Any]], masks: Masks | None) -> None:
        """A job keeps some of each document's answers, to ask about them again later."""
        verification = self._model and self._model.verification
        if not (verification and verification.wants_probes(of_coalitions=masks is not None)):
            return
        part = part[:_MOST_OFFERED]
        answers = [batch.row(at) for batch, at in (self._known[key] for key, _ in part)]
        is_usable = np.array([not is_failure(each) for each in answers])
        if masks is not None:
            masks = masks[: len(part)]
            is_usable &= masks.any(axis=1) & ~masks.all(axis=1)
        if len(places := np.flatnonzero(is_usable)):
            inputs, answers = [part[at][1] for at in places], [answers[at] for at in places]
            verification.record_probes(inputs, answers, None if masks is None else masks[places])

    def _afresh(self, masked: Masked, inputs: list[Any]) -> list[Outputs]:
        """Call the model, and keep nothing."""
        batches: dict[int, Outputs] = {}
        self._call(masked, inputs, batches.__setitem__)
        return [it.row(at) for _, it in sorted(batches.items()) for at in range(len(it.values))]

    def _ask(
        self, masked: Masked, waiting: dict[bytes, Any], repeats: Container[bytes] = ()
    ) -> CacheEntries:
        """Call the model, and remember each answer as it arrives, except those of ``repeats``."""
        keys, answered = list(waiting), CacheEntries()

        def receive(start: int, outputs: Outputs) -> None:
            new = {keys[start + at]: (outputs, at) for at in range(len(outputs.values))}
            answered.update(new)
            if lasting := {key: it for key, it in new.items() if key not in repeats}:
                self._remember(lasting)
            if self.recall:
                self.recall.keep({key: outputs.row(at) for key, (_, at) in new.items()})

        self._call(masked, list(waiting.values()), receive)
        return answered

    def _call(self, masked: Masked, inputs: list[Any], receive: Receive) -> None:
        if self.recall and self.recall.unreachable:  # its answers might not be the cache's model's
            raise self.recall.unreachable
        counter = self.counter

        def counting(start: int, outputs: Outputs) -> None:
            if spent := [it.tokens for it in outputs.metadata if it.tokens is not None]:
                counter.tokens = (counter.tokens or 0) + sum(spent)
            receive(start, outputs)

        counter.before_batch()
        if isinstance(self._model, Streaming):
            self._model.send(inputs, counter, counting)
        else:
            counting(0, masked.score(inputs, counter))

    def _remember(self, batch: CacheEntries) -> None:
        if self._known:
            first, other = next(iter(self._known.values()))[0], next(iter(batch.values()))[0]
            check_same_labels(first, other)
            _check_same_source(first, other)
        self._known.update(batch)


def _check_same_source(first: Outputs, other: Outputs) -> None:
    sources = {it.source for each in (first, other) for it in each.metadata[:1] if it.source}
    if len(sources) > 1:
        raise ModelError(
            f"Some answers came from one model and some from another: {listed(sorted(sources))}. "
            "Name one version in `served_model=`."
        )


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()
