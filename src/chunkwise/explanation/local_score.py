"""The step for local E: the inputs read, the chunks needed, and how much the chunks interact."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution import h_statistic
from chunkwise.attribution.estimators import estimator_for
from chunkwise.explanation.game import MOST_SOLVED_PLAYERS, CallRequest, ModelGame
from chunkwise.explanation.instance import Instance
from chunkwise.explanation.methods import Attributions
from chunkwise.explanation.parts import Outcome
from chunkwise.explanation.plan import StepCalls
from chunkwise.explanation.result import PartialResult
from chunkwise.metrics.score import (
    MOST_CHUNKS_IN_MIND,
    SHARE_TO_HOLD,
    Explainability,
    chunks_needed,
)
from chunkwise.notes import Note


@dataclass(frozen=True)
class LocalScore:
    """Adds E to each outcome. Its interaction term is Friedman's H of the chunks' game."""

    instance: Instance
    inputs: int  # the words or columns that the model reads, which is N_i
    rng: np.random.Generator
    most_calls: int | None = None  # for one game, however large the budget

    def calls(self, is_enumerated: bool) -> StepCalls:
        paid = 0 if self.instance.method.uses_gradients else self._games_paid_for()
        least, usual = paid * h_statistic.FEWEST_CALLS, paid * h_statistic.USUAL_CALLS
        return StepCalls([CallRequest(least, usual)])

    def apply(self, result: PartialResult, shares: Sequence[int]) -> PartialResult:
        instance, focus = self.instance, result.query.focus
        if instance.method.uses_gradients:
            return result
        calls = shares[0] // max(self._games_paid_for(), 1)
        calls = min(calls, self.most_calls or calls)
        parts = [
            _variance_parts(game, attributions, focus, calls, self.rng)
            for game, attributions in zip(instance.games, result.attributions, strict=True)
            if game.players
        ]
        strengths = h_statistic.summed_parts(parts, len(instance.chunks)).strength().tolist()
        outcomes = {
            column: self._scored(outcome, strengths[column])
            for column, outcome in result.summarised()[0].items()
        }
        return replace(result, outcomes=outcomes, notes=result.notes + self._notes(outcomes[focus]))

    def _games_paid_for(self) -> int:
        """H costs calls only where the estimator leaves no surrogate of the game."""
        estimator = self.instance.settings.estimator
        return sum(
            not estimator_for(estimator, game.players).leaves_surrogate
            for game in self.instance.games
            if game.players and not game.closed_form
        )

    def _scored(self, outcome: Outcome, interaction: float) -> Outcome:
        values = np.array([chunk.value for chunk in outcome.chunks])
        needed = chunks_needed(values) if outcome.ranking() else 1
        return replace(outcome, explainability=Explainability(self.inputs, needed, interaction))

    def _notes(self, outcome: Outcome) -> tuple[Note, ...]:
        score = outcome.explainability
        if score is None or score.outputs <= MOST_CHUNKS_IN_MIND:
            return ()
        text = (
            f"It takes {score.outputs:,} {self.instance.noun}s to hold {SHARE_TO_HOLD:.0%} of the "
            "effect, more than the 7 ± 2 that a person can keep in mind. Larger chunks would be "
            "easier to follow."
        )
        return (Note("too-many-chunks", text),)


def _variance_parts(
    game: ModelGame, result: Attributions, focus: int, calls: int, rng: np.random.Generator
) -> tuple[Indices, h_statistic.VarianceParts]:
    """Measure the game of the chunks, though their tokens may have been the players."""
    chunks, group_of = np.unique(np.array(game.chunk_of, np.intp), return_inverse=True)
    of_players = result.surrogate or game

    def score(masks: Masks) -> Floats:
        return of_players(masks[:, group_of])

    if result.exact and (not game.closed_form or len(chunks) <= MOST_SOLVED_PLAYERS):
        return chunks, h_statistic.enumerated_parts(score, len(chunks))
    values = np.bincount(group_of, result.values[:, focus]).astype(np.float64)
    paid = None if result.surrogate else calls
    return chunks, h_statistic.sampled_parts(score, values, paid, rng, result.values.shape[1])
