"""Proof that the game is the user's own model on the user's own input, and how noisy that is."""

from dataclasses import dataclass
from math import comb, log

import numpy as np

from chunkwise.attribution.game import Floats, Masks
from chunkwise.errors import ModelError
from chunkwise.explanation.parts import Flip, Sufficient
from chunkwise.explanation.subject import Subject
from chunkwise.models.outputs import PROBABILITY_FLOOR, Outputs, check_same_labels

# Past this a float32 probability has too few digits left to compare.
SUREST_LOG_ODDS = 8.0
NOT_DETERMINISTIC = "The model is not deterministic"
_MOST_CALLS = 8
_WHOLES_ASKED_AGAIN = 2


def self_check(subject: Subject, may_call_again: bool) -> Outputs | None:
    """Compare the game's score with nothing hidden to a second call, and return one that differs.

    Of the two, one is alone and one in a mixed batch, or one is by the owner's own route.
    """
    precision, game = subject.precision, subject.games[0]
    whole = game.whole()
    if whole.asides and (refusal := whole.asides[0].refusal):
        raise ModelError(refusal)
    again = subject.again()
    if subject.of_whole.may_be_stale and (
        whole.labels != again.labels or difference_between(whole, again) > precision
    ):
        subject.of_whole.forget()  # the model has changed since the cache's scores were made
        whole = game.whole()
    if (difference := difference_between(whole, again)) <= precision:
        return None
    if (
        subject.has_own_route
        and may_call_again
        and difference_between(again, subject.again()) <= precision
    ):
        raise ModelError(
            f"A plain call of the model differs by {difference:.3g} from the score about to be "
            "explained, so it does more than tokenize and classify, or reads past its window. "
            "Wrap it in a function of a list of texts; if it is one, correct or leave out its "
            "window and tokenizer."
        )
    subject.of_whole.distrust()
    return again


@dataclass(frozen=True)
class Noise:
    """These are mean squared differences between two calls, for each label.

    Where the batch is the cause, that is the variance of a score. Where chance is, it is twice the
    variance, which makes up for its being measured on so few calls.
    """

    of_whole: Floats
    of_others: Floats

    @classmethod
    def measured(
        cls, subject: Subject, scale: str, again: Outputs, seen: Masks | None, calls: int
    ) -> "Noise":
        """Ask again, one at a time, about those coalitions that weigh most in the values."""
        game = subject.games[0]
        [own] = game.scored(game.whole(), scale)
        wholes, others = [game.scored(again, scale)[0] - own], []
        if seen is not None:
            calls, sizes = min(calls, _MOST_CALLS), seen.sum(axis=1)
            repeats = min(_WHOLES_ASKED_AGAIN, max(calls, 0) // 3)
            wholes += [game.afresh(np.ones(game.players, bool)) - own for _ in range(repeats)]
            order = np.argsort(np.minimum(sizes, game.players - sizes), kind="stable")
            tried = seen[order[sizes[order] < game.players][: max(calls - repeats, 0)]]
            others = [game.afresh(kept) - game(kept[None])[0, : len(own)] for kept in tried]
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

    def note(self, label: int, subject: Subject, scale: str) -> str:
        return (
            f"{NOT_DETERMINISTIC}, or its answer depends on the rest of the batch: two calls on "
            f"the same {subject.kind} differ by about {self.size(label):.2g} in {scale}. The "
            "intervals allow for that."
        )


def difference_between(first: Outputs, second: Outputs) -> float:
    check_same_labels(first, second)
    if first.kind == "scores":  # of unknown size, so relative
        size = max(abs(first.values).max(), abs(second.values).max(), 1e-3)
        return float(abs(first.values - second.values).max() / size)
    both = np.clip([first.on("log-odds"), second.on("log-odds")], -SUREST_LOG_ODDS, SUREST_LOG_ODDS)
    return float(abs(both[0] - both[1]).max())
