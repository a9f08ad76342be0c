"""Local E: the inputs read, the chunks needed, and how much the chunks interact."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chunkwise.arrays import Floats, Indices, Masks
from chunkwise.attribution import h_statistic
from chunkwise.attribution.estimators import estimator_for
from chunkwise.explanation.game import CallRequest, ModelGame
from chunkwise.explanation.instance import Subject
from chunkwise.explanation.methods import Attributions, Method
from chunkwise.explanation.parts import Outcome
from chunkwise.metrics.score import (
    MOST_CHUNKS_IN_MIND,
    SHARE_TO_HOLD,
    Explainability,
    chunks_needed,
)

# A closed form's coalitions cost no call, but past this there are too many to score them all.
MOST_SOLVED_PLAYERS = 12


def need(subject: Subject, method: Method) -> CallRequest:
    """H costs calls only where the estimator leaves no surrogate of the game."""
    paid = 0 if method.uses_gradients else _games_paid_for(subject)
    return CallRequest(paid * h_statistic.FEWEST_CALLS, paid * h_statistic.USUAL_CALLS)


def with_scores(
    outcomes: dict[int, Outcome],
    subject: Subject,
    shares: Sequence[Attributions],
    focus: int,
    calls: int,
) -> dict[int, Outcome]:
    rng, calls = subject.generator(), calls // max(_games_paid_for(subject), 1)
    parts = [
        _in_game(game, share, focus, min(calls, subject.most_calls_for_h or calls), rng)
        for game, share in zip(subject.games, shares, strict=True)
        if game.players
    ]
    strengths = h_statistic.summed_parts(parts, len(subject.chunks)).strength().tolist()
    return {at: _scored(each, subject.inputs, strengths[at]) for at, each in outcomes.items()}


def too_many_chunks(outcome: Outcome, noun: str) -> str | None:
    score = outcome.explainability
    if score is None or score.outputs <= MOST_CHUNKS_IN_MIND:
        return None
    return (
        f"It takes {score.outputs:,} {noun}s to hold {SHARE_TO_HOLD:.0%} of the effect, more than "
        "the 7 ± 2 that a person can keep in mind. Larger chunks would be easier to follow."
    )


def _scored(outcome: Outcome, inputs: int, interaction: float) -> Outcome:
    values = np.array([chunk.value for chunk in outcome.chunks])
    needed = chunks_needed(values) if outcome.ranking() else 1
    return replace(outcome, explainability=Explainability(inputs, needed, interaction))


def _games_paid_for(subject: Subject) -> int:
    name, games = subject.settings.estimator, [game for game in subject.games if game.players]
    unsolved = (game for game in games if not game.is_solved)
    return sum(not estimator_for(name, game.players).leaves_surrogate for game in unsolved)


def _in_game(
    game: ModelGame, shares: Attributions, focus: int, calls: int, rng: np.random.Generator
) -> tuple[Indices, h_statistic.VarianceParts]:
    """Measure the game of the chunks, though their tokens may have been the players."""
    chunks, group_of = np.unique(np.array(game.chunk_of, np.intp), return_inverse=True)
    of_players = shares.surrogate or game

    def score(masks: Masks) -> Floats:
        return of_players(masks[:, group_of])

    if shares.exact and (not game.is_solved or len(chunks) <= MOST_SOLVED_PLAYERS):
        return chunks, h_statistic.enumerated_parts(score, len(chunks))
    values = np.bincount(group_of, shares.values[:, focus]).astype(np.float64)
    paid = None if shares.surrogate else calls
    return chunks, h_statistic.sampled_parts(score, values, paid, rng, shares.values.shape[1])
