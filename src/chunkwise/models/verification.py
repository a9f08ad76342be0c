"""Checking that earlier answers came from the present model, by asking it about a few again.

A server or a function can change under the same name, so cached answers are checked before use.

- A *probe* is an input whose earlier answer is on record, and which is put to the model again.
  ``most_telling`` chooses the probes, and ``Probes`` asks about them and compares the answers.
- A *series* is a group of cached answers that all came from one model. It has a random id.
- A series is *trusted* once enough probes have given the same answers. Its other answers are then
  used with no further check.
- A series that differs is *rejected*. It is not used, but stays in the file in case its model
  comes back. Neither verdict is stored.
- A job also *records* a few probes, with their answers, beside each document's result. Asking them
  again later shows whether the model has changed (see ``runs.rechecks``).
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, inf, log2
from typing import Any

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.models.cache_file import new_series
from chunkwise.models.outputs import SUREST_LOG_ODDS, Outputs, sigmoid

Ask = Callable[[list[Any]], list[Outputs]]  # fresh calls, which never read a cache

MOST_RECORDED_PROBES = 5  # for one document: its whole text, and up to four coalitions
_COALITIONS_IF_SCORED = 2  # a score reveals more than a label
_PROBES_OF_SCORES, _PROBES_OF_LABELS = (3, 6), (6, 12)  # the fewest and the most
_PROBES_OF_SAMPLED_LABELS = 16  # since some of them differ by chance
_MOST_CANDIDATES = 512  # among which the probes are chosen
_RIVALS, _RIVAL_DISTANCE = 1000, 0.3  # perturbed fits, and their distance from a unit-length fit
_RIDGE, _NEWTON_STEPS = 0.05, 8
_ASKS, _ASKS_IF_UNSTEADY = 6, 12  # of one input, before a disagreement counts as real
_ASKS_FOR_NOISE = 3  # of each other input, before a model's labels are taken to be steady
_DEVIATIONS = 5  # of a noisy model's scores; this many, since a few calls measure them poorly


def are_only_labels(answers: Sequence[Outputs]) -> bool:
    """Say whether most answers show which label applies, and nothing of how surely."""
    answers = answers[:: len(answers) // 32 + 1]  # a sample is enough
    bare = (
        it.is_choice
        or (
            not it.has_unknown_unit and bool((abs(it.comparable_scores()) >= SUREST_LOG_ODDS).all())
        )
        for it in answers
    )
    return 2 * sum(bare) > len(answers)


def probes_needed(players: int, only_labels: bool, is_sampled: bool = False) -> int:
    """Return how many coalitions a check should ask about.

    With scores, about log2(players) coalitions separate every pair of players. A bare label
    reveals far less, so it takes more.
    """
    if only_labels and is_sampled:
        return _PROBES_OF_SAMPLED_LABELS
    if only_labels:
        return int(np.clip(2 * (players - 1), *_PROBES_OF_LABELS))
    return int(np.clip(ceil(log2(players)), *_PROBES_OF_SCORES))


def most_telling(
    masks: Masks, answers: Sequence[Outputs], count: int, is_sampled: bool
) -> list[int]:
    """Return the places of the coalitions on which another model would most likely differ."""
    places = np.arange(len(masks))
    if len(places) > _MOST_CANDIDATES:
        # The smallest and the largest, where labels turn, and a fair share of the others.
        by_size, part = np.argsort(masks.sum(axis=1), kind="stable"), _MOST_CANDIDATES // 4
        others = np.random.default_rng(0).choice(by_size[part:-part], 2 * part, replace=False)
        places = np.r_[by_size[:part], others, by_size[-part:]]
    masks, answers = masks[places], [answers[at] for at in places.tolist()]
    chosen = (
        _exposing_most_rivals(masks, answers, count, is_sampled) if are_only_labels(answers) else []
    )
    while len(chosen) < min(count, len(masks)):
        chosen.append(_separating_most_pairs(masks, chosen))
    return [int(places[at]) for at in chosen]


def _separating_most_pairs(masks: Masks, chosen: list[int]) -> int:
    """Return the coalition that separates most pairs of players that the chosen ones do not.

    Weight that has moved between two players exposes only where one is kept without the other.
    """
    # Players are in one group if every chosen coalition treats them alike.
    _, groups = np.unique(
        np.vstack([masks[chosen], np.zeros_like(masks[:1])]), axis=1, return_inverse=True
    )
    members = np.equal.outer(groups.ravel(), np.unique(groups)).astype(float)  # (players, groups)
    kept, sizes = masks @ members, masks.sum(axis=1)
    separated = (kept * (members.sum(axis=0) - kept)).sum(axis=1)
    balance = sizes * (masks.shape[1] - sizes) / masks.shape[1] ** 2  # under 1, so it breaks ties
    merit = separated + balance
    merit[chosen] = -1
    return int(merit.argmax())


def _exposing_most_rivals(
    masks: Masks, answers: Sequence[Outputs], count: int, is_sampled: bool
) -> list[int]:
    """Return the coalitions on which most slightly different models would give another label.

    A linear model is fitted to the labels, and *rivals* are made by shifting its weights at random.
    Coalitions are then taken greedily, each exposing most of the rivals that are left. Where
    labels are drawn at random, only firm ones are taken, since the others vary anyway.
    """
    names = [str(it.on("probability").round().tolist()) for it in answers]
    labels = np.unique(names, return_inverse=True)[1]
    margins = _margins(masks, labels)
    # Heavy tails make some rivals differ a little in every weight, and others much in one.
    design = np.column_stack([masks, np.ones(len(masks))])
    changes = np.random.default_rng(0).standard_cauchy((design.shape[1], _RIVALS))
    moves = np.where(labels % 2, 1, -1)[:, None] * (design @ changes)
    # A label that the fit contradicts may be due to noise, so it is never chosen.
    is_usable = margins > 0
    if is_sampled:
        is_usable &= margins >= np.quantile(margins, 1 / 3)
    exposes = (moves * _RIVAL_DISTANCE / design.shape[1] > margins[:, None]) & is_usable[:, None]
    chosen: list[int] = []
    while len(chosen) < count and exposes.any():
        chosen.append(int(exposes.sum(axis=1).argmax()))
        exposes = exposes[:, ~exposes[chosen[-1]]]
    return chosen


def _margins(masks: Masks, labels: Indices) -> Floats:
    """Return how firmly each coalition has its label, by a logistic regression against the rest."""
    design, margins = np.column_stack([masks - 0.5, np.ones(len(masks))]), np.zeros(len(masks))
    for label in np.unique(labels):
        has_it, weights = labels == label, np.zeros(design.shape[1])
        for _ in range(_NEWTON_STEPS):
            p = sigmoid(design @ weights)
            curvature = (design.T * p * (1 - p)) @ design + _RIDGE * np.eye(len(weights))
            weights += np.linalg.solve(curvature, design.T @ (has_it - p) - _RIDGE * weights)
        margins[has_it] = (design @ weights)[has_it] / max(float(np.linalg.norm(weights)), 1e-9)
    return margins


class Probes:
    """Fresh answers to some inputs, against which earlier answers are checked.

    Where the two differ, the input is asked about again, to tell noise from another model.
    ``tolerance`` is how far two calls of one model may differ, in log-odds.
    """

    def __init__(self, tolerance: float, is_sampled: Callable[[], bool] = lambda: False) -> None:
        self._tolerance, self.is_sampled = tolerance, is_sampled
        # The arguments of the ``confirm`` that is running.
        self._had_varied, self._repeats_left, self._least_share = False, inf, 0.0
        self.fresh: dict[bytes, list[Outputs]] = {}  # every answer to each probe, by its key
        self.repeats = 0  # calls that have asked about a probe again
        self._inputs: dict[bytes, tuple[Any, Ask]] = {}

    def ask(self, inputs: Mapping[bytes, Any], ask: Ask) -> None:
        """Ask about those of some inputs, by their keys, that have no fresh answer yet."""
        if new := {key: each for key, each in inputs.items() if key not in self.fresh}:
            for key, answer in zip(new, ask(list(new.values())), strict=True):
                self.fresh[key], self._inputs[key] = [answer], (new[key], ask)

    def agree(self, key: bytes, stored: Outputs) -> bool:
        """Say whether an earlier answer and the fresh ones so far could come from one model."""
        fresh = [it for it in self.fresh.get(key, ()) if _are_comparable(it, stored)]
        if not fresh or stored.is_choice:
            same = sum(map(stored.is_same_choice, fresh))
            return same > 0 and same >= self._least_share * len(fresh)
        # Rounding moves a large score further. Plain scores are of unknown size.
        largest = abs(stored.comparable_scores()).max()
        size = max(largest, 1e-3) if stored.has_unknown_unit else 1 + largest / 4
        allowed = max(self._tolerance * size, _DEVIATIONS * self._noise(key))
        mean = np.mean([it.comparable_scores() for it in fresh], axis=0)
        gap = abs(mean - stored.comparable_scores()).max()
        return bool(gap <= allowed)

    def confirm(
        self,
        earlier: Mapping[bytes, Outputs],
        had_varied: bool = False,
        most_repeats: float = inf,
        least_share: float = 0.0,
    ) -> bool:
        """Say whether some earlier answers are this model's. Their inputs must have been asked.

        ``had_varied`` says that the earlier model is known to have answered one input in two ways.
        A difference that ``most_repeats`` further calls do not explain as noise counts as real.
        A label must come again at least once, and in ``least_share`` of the fresh answers.
        """
        self._had_varied, self._repeats_left = had_varied, most_repeats
        self._least_share = least_share
        if any(_sources_differ(self.fresh[key][0], stored) for key, stored in earlier.items()):
            return False
        disagreeing = [key for key in earlier if not self.agree(key, earlier[key])]
        contradicted = 0
        # A model that samples its labels sometimes gives an unlikely one.
        allowed_misses = max(1, (len(earlier) - 1) // (6 if least_share else 4))
        for at, key in enumerate(disagreeing):
            stored, fresh = earlier[key], self.fresh[key]
            is_label = stored.is_choice and fresh[0].is_choice
            most_misses = contradicted + len(disagreeing) - at
            if is_label and self._has_varied() and most_misses <= allowed_misses:
                break  # even if all the rest were contradicted, they would be few enough to pass
            if self._agrees_on_repeating(key, stored):
                continue
            contradicted += 1
            may_be_chance = is_label and self._looks_unsteady()
            if not may_be_chance or contradicted > allowed_misses:
                return False
        return True

    def _agrees_on_repeating(self, key: bytes, stored: Outputs) -> bool:
        """Ask about an input again, until the answers agree with a stored one or we must stop."""
        while not self.agree(key, stored):
            is_random = stored.is_choice and self._has_varied()
            if not self._may_ask(key, _ASKS_IF_UNSTEADY if is_random else _ASKS):
                return False
            self._ask_again(key)
        return True

    def _may_ask(self, key: bytes, most_asks: int) -> bool:
        return len(self.fresh[key]) < most_asks and self._repeats_left > 0

    def _ask_again(self, key: bytes) -> None:
        """Ask about one input alone, which shows any dependence on the rest of the batch."""
        item, ask = self._inputs[key]
        self.fresh[key] += ask([item])
        self.repeats += 1
        self._repeats_left -= 1

    def _has_varied(self) -> bool:
        is_known = self._had_varied or self.is_sampled()
        return is_known or any(it.any() for it in self._deviations())

    def _looks_unsteady(self) -> bool:
        """Say whether the model varies, asking about the other probes again if need be."""
        for key in self.fresh:
            while self._may_ask(key, _ASKS_FOR_NOISE) and not self._has_varied():
                self._ask_again(key)
        return self._has_varied()

    def _deviations(self, *keys: bytes) -> list[Floats]:
        """Return the standard deviation of each label's score, for inputs that were repeated."""
        found = []
        for key in keys or self.fresh:
            answers = [it for it in self.fresh[key] if _are_comparable(it, self.fresh[key][-1])]
            if len(answers) > 1:
                scores = np.array([it.comparable_scores() for it in answers])
                found.append(np.std(scores - scores[0], axis=0, ddof=1))
        return found

    def _noise(self, key: bytes) -> float:
        """Return the noise in one input's scores, or that pooled over all if it is larger."""
        own = [deviation.max() for deviation in self._deviations(key)]
        pooled = [deviation.max() for deviation in self._deviations()]
        return float(max([*own, np.sqrt(np.mean(np.square(pooled or [0])))]))


def _are_comparable(one: Outputs, other: Outputs) -> bool:
    is_alike = all(
        getattr(one, name) == getattr(other, name) for name in ("labels", "kind", "rated_from")
    )
    return is_alike and not any(meta.refusal for meta in (*one.metadata, *other.metadata))


def _sources_differ(one: Outputs, other: Outputs) -> bool:
    """Say whether a server has named two different models in its replies."""
    return len({meta.source for meta in (*one.metadata, *other.metadata) if meta.source}) > 1


@dataclass
class JobVerification:
    """A job's verdicts on series. Its documents share them, so checks do not grow with a corpus."""

    series: bytes = field(default_factory=new_series)  # the job's own
    # For each earlier series, the share that it has passed of the probes needed to trust it.
    evidence: defaultdict[bytes, float] = field(default_factory=lambda: defaultdict(float))
    rejected: set[bytes] = field(default_factory=set)
    # What has been stored since the last recheck, as (scope, input's key, series).
    unchecked: list[tuple[bytes, bytes, bytes]] = field(default_factory=list)

    def home(self) -> bytes:
        """Return the series for answers that a recheck has passed: a trusted one, or its own."""
        proven = (it for it, evidence in self.evidence.items() if evidence >= 1)
        return next((it for it in proven if it not in self.rejected), self.series)


@dataclass
class Verification:
    """The verdicts on series, and the recorded probes, of one question or one document."""

    probes: Probes
    job: JobVerification | None = None
    series: bytes = field(default_factory=new_series)  # where its new answers go
    trusted: set[bytes] = field(default_factory=set)
    rejected: set[bytes] = field(default_factory=set)
    passed: Counter[bytes] = field(default_factory=Counter)  # coalitions confirmed, by series
    probes_recorded: list[tuple[Any, Outputs]] | None = None  # None where none are wanted

    def trusts(self, series: bytes) -> bool:
        if self.has_rejected(series):
            return False
        if self.job and (series == self.job.series or self.job.evidence.get(series, 0) >= 1):
            return True
        return series == self.series or series in self.trusted

    def has_rejected(self, series: bytes) -> bool:
        return series in (self.job or self).rejected

    def trust(self, series: bytes) -> None:
        if not (self.job or self.trusted):
            self.series = series  # so that a later question has one series to check, and not two
        self.trusted.add(series)

    def reject(self, series: bytes) -> None:
        (self.job or self).rejected.add(series)
        if series == self.series:
            self.series = new_series()

    def wants_probes(self, of_coalitions: bool) -> bool:
        """Say whether a batch is due: first the whole text, then the first batch of coalitions."""
        taken_before = 1 if of_coalitions else 0
        return self.probes_recorded is not None and len(self.probes_recorded) == taken_before

    def record_probes(self, inputs: list[Any], answers: list[Outputs], masks: Masks | None) -> None:
        """Record the most telling inputs of a batch. ``masks`` is None for the whole text."""
        assert self.probes_recorded is not None
        chosen = [0]
        if masks is not None:
            count = MOST_RECORDED_PROBES - 1 if are_only_labels(answers) else _COALITIONS_IF_SCORED
            chosen = most_telling(masks, answers, count, self.probes.is_sampled())
        self.probes_recorded += [(inputs[at], answers[at]) for at in chosen]
