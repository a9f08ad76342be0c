"""Checking that a game is the user's own model on their own input, and measuring its noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, log

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.game import CachedGame
from chunkwise.errors import ModelError
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.instance import Instance
from chunkwise.explanation.methods import Attributions
from chunkwise.explanation.parts import MOST_CHUNKS_CUT, Flip, Sufficient
from chunkwise.models.outputs import PROBABILITY_FLOOR, SUREST_LOG_ODDS, Outputs
from chunkwise.notes import Note

_MOST_CALLS = 8
_WHOLES_ASKED_AGAIN = 2
# Noise in a score shows on nearly any repeat. A sampled label changes only near the boundary, and
# there no more than half the time.
_REPEATS_OF_SCORES, _FEWEST_REPEATS_OF_LABELS = 3, 8
_MOST_VARIANCE_OF_A_LABEL = 0.25


def self_check(instance: Instance, may_call_again: bool) -> Outputs | None:
    """Compare the game's score with nothing hidden to a second call, and return one that differs.

    Either one call is alone and the other in a mixed batch, or one goes by the game's own route to
    the model (as token ids, say) and the other is an ordinary call.
    """
    precision, game = instance.traits.precision, instance.games[0]
    whole = game.whole()
    if whole.metadata and (refusal := whole.metadata[0].refusal):
        raise ModelError(refusal)
    again = game.again()
    if (difference := whole.distance(again)) <= precision:
        return None
    if instance.traits.has_own_route and may_call_again and again.close_to(game.again(), precision):
        raise ModelError(
            f"A plain call of the model differs by {difference:.3g} from the score about to be "
            "explained, so it does more than tokenize and classify, or reads past its window. "
            "Wrap it in a function of a list of texts; if it is one, correct or leave out its "
            "window and tokenizer."
        )
    instance.evaluator.distrust()
    return again


@dataclass(frozen=True)
class Noise:
    """The mean squared difference between two calls on one input, for each label.

    Where the batch is the cause, that is the variance of a score. Where chance is, it is twice the
    variance, which makes up for its being measured on so few calls.
    """

    of_whole: Floats
    of_others: Floats

    @classmethod
    def measured(
        cls, instance: Instance, again: Outputs, seen: Masks | None, calls: int
    ) -> "Noise":
        """Ask again, one at a time, about those coalitions that weigh most in the values."""
        game = instance.games[0]
        [own] = game.target.scores(game.whole())
        wholes, others = [game.target.scores(again)[0] - own], []
        if seen is not None:
            calls, sizes = min(calls, _MOST_CALLS), seen.sum(axis=1)
            repeats = min(_WHOLES_ASKED_AGAIN, max(calls, 0) // 3)
            full = np.ones((1, game.players), bool)
            wholes += [game.repeated(full)[0] - own for _ in range(repeats)]
            order = np.argsort(np.minimum(sizes, game.players - sizes), kind="stable")
            tried = seen[order[sizes[order] < game.players][: max(calls - repeats, 0)]]
            others = [game.repeated(kept)[0] - game(kept)[0, : len(own)] for kept in tried[:, None]]
        return cls(*(np.mean(np.square(each or wholes), axis=0) for each in (wholes, others)))

    def size(self, label: int) -> float:
        return float(np.sqrt(max(self.of_whole[label], self.of_others[label])))

    def in_values(self, players: int) -> Floats:
        """Return the variance that it adds to any player's Shapley value, for each label."""
        # Each score's squared weight, summed. Past the first few sizes nothing is left of it.
        sizes = {*range(min(players, 8)), *range(max(players - 8, 0), players)}
        weight = 2 * sum(1 / comb(players - 1, size) for size in sizes)
        return (
            np.maximum(self.of_whole, self.of_others) + (weight - 1) * self.of_others
        ) / players**2

    def could_undo(self, check: Flip | Sufficient, label: int, scale: str) -> bool:
        """Say whether a reader who asks again might get another label than a check found."""
        if check.probability is None:
            return True
        p = min(max(check.probability, PROBABILITY_FLOOR), 1 - PROBABILITY_FLOOR)
        lead = abs(p - 0.5) if scale == "probability" else abs(log(p / (1 - p)))
        return lead < 3 * self.size(label)

    def note(self, label: int, instance: Instance, scale: str) -> Note:
        return Note(
            "not-deterministic",
            "The model is not deterministic, or its answer depends on the rest of the batch: two "
            f"calls on the same {instance.input.kind} differ by about {self.size(label):.2g} "
            f"in {scale}. The intervals allow for that.",
        )


def noise_in_coalitions(
    instance: Instance,
    scale: str,
    differing: Outputs | None,
    results: Sequence[Attributions],
    calls: int,
) -> Noise | None:
    """Ask again about some coalitions, and return the model's noise if it has any.

    A model can be steady on a clear whole text and not on its parts, as one that samples a label
    is. ``differing`` is the self-check's second answer, if it differed from the first.
    """
    strongest = int(np.argmax([abs(each.values).sum() for each in results]))
    game, result, found = instance.games[strongest], results[strongest], None
    # On a tight budget, the flip keeps half of the calls that are left.
    most = min(instance.traits.most_repeats, max(calls - MOST_CHUNKS_CUT, (calls + 1) // 2))
    if result.scored and most > 0:
        masks, scores = _least_explained_first(result, result.scored)
        is_label = _are_labels(game, scores) or instance.traits.samples_answers()
        if is_label or differing is None:
            count = max(len(masks), _FEWEST_REPEATS_OF_LABELS) if is_label else _REPEATS_OF_SCORES
            rows = np.arange(min(count, most)) % len(masks)
            again, calls = game.repeated(masks[rows]), calls - len(rows)
            scores = scores[:, : again.shape[1]]  # a row's game may have further outputs
            differs = _differ(
                scores[rows], again, scale, np.ptp(scores, axis=0), instance.traits.precision
            )
            if not (differs.any() or differing or instance.traits.samples_answers()):
                return None
            instance.evaluator.distrust()
            if game.whole().kind == "restatements":
                return _noise_of_restatements(again - scores[rows])
            if is_label and (game.whole().limits or _is_graded(game.whole(), instance)):
                return _noise_of_verdicts(scores, again - scores[rows], game.whole())
            if is_label:
                return _noise_of_labels(scores, differs)
            found = np.mean((again - scores[rows]) ** 2, axis=0)
    if instance.traits.samples_answers() and found is None:
        scores = game.target.scores(whole := game.whole())
        if whole.kind == "restatements":
            return _noise_of_restatements(np.full_like(scores, np.inf))
        if whole.limits or _is_graded(whole, instance):
            return _noise_of_verdicts(scores, np.full_like(scores, np.inf), whole)
        return _noise_of_labels(scores, np.ones(1, bool))
    if differing is None and found is None:
        return None
    seen = results[0].scored.seen() if results[0].scored else None
    noise = Noise.measured(instance, differing or instance.games[0].whole(), seen, calls)
    return noise if found is None else Noise(noise.of_whole, np.maximum(noise.of_others, found))


def _least_explained_first(result: Attributions, scored: CachedGame) -> tuple[Masks, Floats]:
    """Order the coalitions by how far a plain sum misses them: borderline ones come first."""
    scores = scored(masks := scored.seen())
    misses = abs(scores - result.base - masks @ result.values).max(axis=1)
    order = np.argsort(-misses.round(12), kind="stable")
    return masks[order], scores[order]


def _are_labels(game: ModelGame, scores: Floats) -> bool:
    """A function may write its labels as 0 and 1, or as any two numbers."""
    return game.whole().is_choice or len(np.unique(scores[:, 0])) <= 2


def _is_graded(whole: Outputs, instance: Instance) -> bool:
    """Say whether answers are drawn, but are more than labels: verdicts after some reasoning."""
    return instance.traits.samples_answers() and not whole.is_only_label


def _differ(first: Floats, second: Floats, scale: str, spread: Floats, precision: float) -> Masks:
    """Mark the rows that differ by more than rounding. ``spread`` is each output's range."""
    if scale == "log-odds":
        first, second = np.clip([first, second], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    unit = spread if scale in ("score", "probability") else 1.0
    return np.asarray((abs(first - second) > precision * unit + 1e-12 * abs(first)).any(axis=1))


def _noise_of_labels(scores: Floats, differs: Masks) -> Noise:
    """One more change is counted than was seen, since so few repeats may show none."""
    share = min((differs.sum() + 1) / (len(differs) + 1), _MOST_VARIANCE_OF_A_LABEL)
    step = np.ptp(scores, axis=0).max() or np.ptp(scores) or 1.0
    variance = np.full(scores.shape[1], share * step**2)
    return Noise(variance, variance)


def _noise_of_restatements(changes: Floats) -> Noise:
    """Each statement is a label of its own. The first output counts them, and each comes twice."""
    widest = np.ones(changes.shape[1])
    widest[0] = (len(widest) - 1) // 2
    variance = (np.sum(changes**2, axis=0) + 1) / (len(changes) + 1)
    variance = np.minimum(variance, _MOST_VARIANCE_OF_A_LABEL * widest**2)
    return Noise(variance, variance)


def _noise_of_verdicts(scores: Floats, changes: Floats, whole: Outputs) -> Noise:
    """As for labels, but a rating or a verdict's probability may change by little or by much."""
    widest = max(np.ptp(scores), whole.span)
    unseen = max(np.ptp(scores), whole.span / 4) if whole.limits else widest
    variance = (np.sum(changes**2, axis=0) + unseen**2) / (len(changes) + 1)
    variance = np.minimum(variance, _MOST_VARIANCE_OF_A_LABEL * widest**2)
    return Noise(variance, variance)
