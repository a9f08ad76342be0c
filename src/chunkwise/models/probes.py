"""Telling whether earlier answers came from the model at hand, by asking it about a few afresh."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil, log2
from typing import Any

import numpy as np

from chunkwise.attribution.game import Floats, Masks
from chunkwise.models.outputs import Outputs

Ask = Callable[[list[Any]], list[Outputs]]  # fresh calls, which never read a cache

MOST_PROBES = 6
_FEWEST_PROBES = 3
_MOST_CANDIDATES = 512  # among which the probes are chosen
_SUREST = 8.0  # in log-odds, past which a float32 probability has too few digits to compare
_ASKS, _ASKS_IF_UNSTEADY = 6, 12  # of one input, before a disagreement is believed
_DEVIATIONS = 5  # of a noisy model's scores; so many, since a few calls measure them poorly


def are_only_labels(answers: Sequence[Outputs]) -> bool:
    """Say whether most answers show which label applies, and nothing of how surely."""
    bare = (
        it.kind != "scores" and bool((abs(it.on("log-odds")) >= _SUREST).all()) for it in answers
    )
    return 2 * sum(bare) > len(answers)


def probes_needed(players: int, only_labels: bool) -> int:
    """So many coalitions can part every two players. A bare label shows less, so it needs more."""
    enough = max(ceil(log2(max(players, 1))), _FEWEST_PROBES)
    return MOST_PROBES if only_labels else min(enough, MOST_PROBES)


def most_telling(masks: Masks, answers: Sequence[Outputs], count: int) -> list[int]:
    """Return the places of the coalitions on which another model would most likely differ."""
    places = np.arange(len(masks))
    if len(places) > _MOST_CANDIDATES:
        # The smallest and the largest, where labels turn, and a fair share of the others.
        by_size, part = np.argsort(masks.sum(axis=1), kind="stable"), _MOST_CANDIDATES // 4
        others = np.random.default_rng(0).choice(by_size[part:-part], 2 * part, replace=False)
        places = np.r_[by_size[:part], others, by_size[-part:]]
    masks, answers = masks[places], [answers[at] for at in places]
    chosen = _at_the_boundary(masks, answers)[: count - 1] if are_only_labels(answers) else []
    while len(chosen) < min(count, len(masks)):
        chosen.append(_parting_most(masks, chosen))
    return places[chosen].tolist()  # type: ignore[no-any-return]


def _parting_most(masks: Masks, chosen: list[int]) -> int:
    """Weight that has moved between two players shows only where one is kept without the other."""
    _, groups = np.unique(
        np.vstack([masks[chosen], masks[:1] & False]), axis=1, return_inverse=True
    )
    members = np.equal.outer(groups.ravel(), np.unique(groups)).astype(float)  # (players, groups)
    kept, sizes = masks @ members, masks.sum(axis=1)
    parted = (kept * (members.sum(axis=0) - kept)).sum(axis=1)
    balance = sizes * (masks.shape[1] - sizes) / masks.shape[1] ** 2  # under 1, so it breaks ties
    merit = parted + balance
    merit[chosen] = -1
    return int(merit.argmax())


def _at_the_boundary(masks: Masks, answers: Sequence[Outputs]) -> list[int]:
    """Return the coalitions that only just have their label, taking each label in turn.

    A linear fit says how firmly each has its label. One whose label the fit contradicts is left
    out, since that may be a noisy model's fluke.
    """
    names = [str(it.on(it.resolve_scale(None))[0].round().tolist()) for it in answers]
    labels = np.unique(names, return_inverse=True)[1]
    if not labels.any():  # a model that differs would show it at the extremes, if anywhere
        by_size = np.argsort(masks.sum(axis=1), kind="stable")
        return list(dict.fromkeys([int(by_size[0]), int(by_size[-1])]))
    design = np.column_stack([masks, np.ones(len(masks))])
    fitted = design @ np.linalg.lstsq(design, np.eye(labels.max() + 1)[labels])[0]
    firmness = fitted[np.arange(len(labels)), labels]
    is_usual = firmness >= fitted.max(axis=1) - 1e-9
    # Within a label, the smallest and largest sets say that a player is enough, or is needed.
    kept = masks.astype(float)
    is_within = (kept @ (1 - kept).T == 0) & np.equal.outer(labels, labels) & is_usual
    is_within &= is_usual[:, None] & ~np.eye(len(masks), dtype=bool)
    crosses = (kept @ (1 - kept).T == 0) & np.not_equal.outer(labels, labels)
    is_least = ~is_within.any(axis=0) & crosses.any(axis=0)
    is_greatest = ~is_within.any(axis=1) & crosses.any(axis=1)
    order = np.lexsort((firmness.round(9), ~(is_least | is_greatest)))
    order = order[is_usual[order]]
    turns = [int((labels[order[:at]] == labels[each]).sum()) for at, each in enumerate(order)]
    return order[np.argsort(turns, kind="stable")].tolist()  # type: ignore[no-any-return]


class Probes:
    """This holds fresh answers, and compares earlier ones with them.

    Where the two differ, the input is asked about again, to tell noise from another model.
    ``tolerance`` is how far two honest calls may differ, in log-odds.
    """

    def __init__(self, tolerance: float, is_sampled: Callable[[], bool] = bool) -> None:
        self._tolerance, self._is_sampled = tolerance, is_sampled
        self.fresh: dict[bytes, list[Outputs]] = {}
        self._asked: dict[bytes, tuple[Any, Ask]] = {}

    def ask(self, inputs: Mapping[bytes, Any], ask: Ask) -> None:
        """Ask about those of some inputs, by their keys, that have no fresh answer yet."""
        if new := {key: each for key, each in inputs.items() if key not in self.fresh}:
            for key, answer in zip(new, ask(list(new.values())), strict=True):
                self.fresh[key], self._asked[key] = [answer], (new[key], ask)

    def agree(self, key: bytes, then: Outputs) -> bool:
        """Say whether the fresh answers so far could have come from the model that gave another."""
        fresh = [it for it in self.fresh.get(key, ()) if _are_comparable(it, then)]
        if not fresh or then.kind == "one-hot probabilities":
            return any(np.array_equal(it.values, then.values) for it in fresh)
        # Rounding moves a large score further. Plain scores are of unknown size.
        largest = abs(_scores(then)).max()
        size = max(largest, 1e-3) if then.kind == "scores" else 1 + largest / 4
        allowed = max(self._tolerance * size, _DEVIATIONS * self._noise(key))
        gap = abs(np.mean([_scores(it) for it in fresh], axis=0) - _scores(then)).max()
        return bool(gap <= allowed)

    def confirm(self, earlier: Mapping[bytes, Outputs]) -> bool:
        """Say whether earlier answers to inputs that have been asked afresh are this model's."""
        contradicted = 0
        for key, then in earlier.items():
            if _sources_differ(self.fresh[key][0], then):
                return False
            while not self.agree(key, then) and len(self.fresh[key]) < self._most_asks(then):
                self._ask_again(key)
            if self.agree(key, then):
                continue
            if then.kind != "one-hot probabilities" or not self._looks_unsteady():
                return False
            # Labels that are drawn at random are now and then against the odds.
            if (contradicted := contradicted + 1) >= max(2, len(earlier) / 4):
                return False
        return True

    def _most_asks(self, then: Outputs) -> int:
        is_drawn = then.kind == "one-hot probabilities" and self._has_varied()
        return _ASKS_IF_UNSTEADY if is_drawn else _ASKS

    def _ask_again(self, key: bytes) -> None:
        """It goes alone this time, which shows any dependence on the rest of the batch."""
        item, ask = self._asked[key]
        self.fresh[key] += ask([item])

    def _has_varied(self) -> bool:
        return self._is_sampled() or any(it.any() for it in self._deviations())

    def _looks_unsteady(self) -> bool:
        for key, answers in self.fresh.items():
            if len(answers) == 1 and not self._has_varied():
                self._ask_again(key)
        return self._has_varied()

    def _deviations(self, *keys: bytes) -> list[Floats]:
        """Return the standard deviation of each label's score, for inputs that were repeated."""
        found = []
        for key in keys or self.fresh:
            answers = [it for it in self.fresh[key] if _are_comparable(it, self.fresh[key][-1])]
            if len(answers) > 1:
                scores = np.array([_scores(it) for it in answers])
                found.append(np.std(scores - scores[0], axis=0, ddof=1))
        return found

    def _noise(self, key: bytes) -> float:
        """Noise varies by input, so it is this input's own, or that of them all if it is more."""
        own, pooled = (
            [it.max() for it in each] for each in (self._deviations(key), self._deviations())
        )
        return float(max([*own, np.sqrt(np.mean(np.square(pooled or [0])))]))


def _scores(answer: Outputs) -> Floats:
    if answer.kind == "scores":
        return answer.values
    return np.clip(answer.on("log-odds"), -_SUREST, _SUREST)


def _are_comparable(one: Outputs, other: Outputs) -> bool:
    is_alike = (one.labels, one.kind) == (other.labels, other.kind)
    return is_alike and not any(aside.refusal for aside in (*one.asides, *other.asides))


def _sources_differ(one: Outputs, other: Outputs) -> bool:
    """A server may say in each reply which model answered."""
    return len({aside.source for aside in (*one.asides, *other.asides) if aside.source}) > 1
