"""From the games of a run to what is kept of them. It makes no model call, and fits nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.attribution.exact import all_coalitions, enumerate_values, looked_up
from chunkwise.attribution.game import empty_and_full, random_coalitions
from chunkwise.attribution.pairs import enumerated_pairs, every_pair
from chunkwise.explanation.coalitions import (
    MOST_CALLS,
    MOST_NUMBERS,
    MOST_PLAYERS,
    EvaluatedCoalitions,
    EvaluatedGame,
)
from chunkwise.explanation.contrast import LINEAR_SCALES, levels_of
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.instance import Subject
from chunkwise.explanation.local_score import MOST_SOLVED_PLAYERS
from chunkwise.explanation.methods import Attributions, Target
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.selfcheck import Noise

_FREE_CALLS_PER_PLAYER = 10  # of a game that is mere arithmetic


def tabled(game: ModelGame, shares: Attributions) -> Attributions:
    """Score a complete game's coalitions once, for all the steps that read every one."""
    if not _is_complete(game, shares) or shares.surrogate is None:
        return shares
    table = shares.surrogate(all_coalitions(game.players))
    return replace(shares, surrogate=partial(looked_up, table))


def keep(
    subject: Subject, shares: Sequence[Attributions], target: Target, noise: Noise | None
) -> EvaluatedCoalitions | None:
    """Return None where that would be more than an Explanation should carry."""
    games, numbers = [], 0
    for game, share in zip(subject.games, shares, strict=True):
        if game.players > MOST_PLAYERS:
            return None
        games.append(_kept(subject, game, share, target, noise))
        if (numbers := numbers + games[-1].scores.size) > MOST_NUMBERS:
            return None
    return EvaluatedCoalitions(tuple(games), subject.games[0].contrast)


def _is_complete(game: ModelGame, shares: Attributions) -> bool:
    return shares.exact and not (game.is_solved and game.players > MOST_SOLVED_PLAYERS)


def _kept(
    subject: Subject, game: ModelGame, shares: Attributions, target: Target, noise: Noise | None
) -> EvaluatedGame:
    players, columns, chunks = game.players, len(target.explained), tuple(game.chunk_of)
    doubt = _doubt(game, shares, noise, columns)
    if not _is_complete(game, shares):
        seen, scores = _sample(game, shares)
        if len(seen) < 1 << players:  # KernelSHAP may have drawn them all
            doubt += subject.by_label(shares.values, np.zeros_like(shares.values))[1]
            return EvaluatedGame(
                chunks, seen, scores[:, :columns], None, doubt if doubt.any() else None
            )

    table = shares.surrogate(all_coalitions(players)) if shares.surrogate else shares.base[None]
    solved = _solved(table, players, shares.values if shares.exact else None)
    # A pair's index is a difference of two values, as it were, each of which has this doubt.
    doubt = np.vstack([doubt, 2 * doubt[every_pair(players)].sum(axis=1)])
    if subject.is_sampled:
        doubt += subject.by_label(solved[2:], np.zeros_like(solved[2:]))[1]
    labels, levels = columns - bool(game.contrast), None
    is_own_contrast = target.scale in LINEAR_SCALES or (labels, target.scale) == (2, "log-odds")
    if labels > 1 and not (is_own_contrast or subject.kind == "row"):
        levels = _solved(levels_of(table[:, :labels], target.scale), players)
    return EvaluatedGame(chunks, None, solved[:, :columns], levels, doubt if doubt.any() else None)


def _solved(table: Floats, players: int, values: Floats | None = None) -> Floats:
    if not players:
        return table[[0, 0]]
    if values is None:
        values = enumerate_values(lambda _: table, players).values
    return np.vstack([table[[0, -1]], values, enumerated_pairs(table, players)])


def _sample(game: ModelGame, shares: Attributions) -> tuple[Masks, Floats]:
    """Return the coalitions that were paid for, or else some of a game that costs nothing."""
    ends = empty_and_full(game.players)
    if shares.scored and shares.seen:
        masks, score = shares.seen(), shares.scored
    else:
        assert shares.surrogate is not None
        masks, score = _spread_out(game.players), shares.surrogate
    masks = np.concatenate([ends, masks[masks.any(axis=1) & ~masks.all(axis=1)]])[:MOST_CALLS]
    return masks, score(masks)


@cache
def _spread_out(players: int) -> Masks:
    """Return each player alone, coalitions of every size, and the complements of them all."""
    count = (_FREE_CALLS_PER_PLAYER // 2 - 1) * players
    sizes = 2 + np.arange(count) * (players // 2 - 1) // count
    drawn = random_coalitions(sizes, players, np.random.default_rng(0))
    masks = np.concatenate([np.eye(players, dtype=bool), drawn])
    return np.unique(np.concatenate([masks, ~masks]), axis=0)


def _doubt(game: ModelGame, shares: Attributions, noise: Noise | None, columns: int) -> Floats:
    """Return the variance that noise, bounds, rounding and drafts add to each value."""
    doubt = np.zeros((game.players, columns))
    if noise and game.players:
        doubt += noise.in_values(game.players)
    if game.leeway and game.players:
        doubt += (game.leeway.of_values() / Z_95) ** 2 + game.leeway.rounding_variance(game.players)
    if shares.draft and shares.scored:  # drafts add the same to every value, so no more than this
        doubt += shares.stderr.min(axis=0) ** 2
    return doubt
