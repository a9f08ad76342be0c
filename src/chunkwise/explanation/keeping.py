"""Choosing the coalitions that an Explanation keeps. It makes no model call and fits nothing."""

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
from chunkwise.explanation.game import MOST_SOLVED_PLAYERS, ModelGame
from chunkwise.explanation.instance import Instance
from chunkwise.explanation.methods import Attributions, Query
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.selfcheck import Noise
from chunkwise.explanation.target import LINEAR_SCALES, levels_of

_FREE_CALLS_PER_PLAYER = 10  # of a game that is mere arithmetic


def with_score_table(game: ModelGame, result: Attributions) -> Attributions:
    """Score a complete game's coalitions once, for all the steps that read every one."""
    if not _is_complete(game, result) or result.surrogate is None:
        return result
    table = result.surrogate(all_coalitions(game.players))
    return replace(result, surrogate=partial(looked_up, table))


def coalitions_to_keep(
    instance: Instance, results: Sequence[Attributions], query: Query, noise: Noise | None
) -> EvaluatedCoalitions | None:
    """Return None if they are more than an Explanation should carry, or if there are none yet."""
    games, numbers = [], 0
    for game, result in zip(instance.games, results, strict=True):
        is_first_look = not (result.exact or result.scored or result.surrogate)
        if is_first_look or game.players > MOST_PLAYERS:
            return None
        games.append(_evaluated(instance, game, result, query, noise))
        if (numbers := numbers + games[-1].scores.size) > MOST_NUMBERS:
            return None
    return EvaluatedCoalitions(tuple(games), instance.games[0].target.contrast)


def _is_complete(game: ModelGame, result: Attributions) -> bool:
    """Say whether every coalition's score is known, or is cheap enough to work out."""
    return result.exact and not (game.closed_form and game.players > MOST_SOLVED_PLAYERS)


def _evaluated(
    instance: Instance, game: ModelGame, result: Attributions, query: Query, noise: Noise | None
) -> EvaluatedGame:
    players, columns, chunks = game.players, len(query.explained), tuple(game.chunk_of)
    added = _added_variance(game, result, noise, columns)
    if not _is_complete(game, result):
        seen, scores = _sample(game, result)
        if len(seen) < 1 << players:  # KernelSHAP may have drawn them all
            added += instance.with_sampling_error(result.values, np.zeros_like(result.values))[1]
            return EvaluatedGame(
                chunks, seen, scores[:, :columns], None, added if added.any() else None
            )

    table = result.surrogate(all_coalitions(players)) if result.surrogate else result.base[None]
    solved = _solved(table, players, result.values if result.exact else None)
    # A pair's index is like a difference of two values, each of which has the added variance.
    added = np.vstack([added, 2 * added[every_pair(players)].sum(axis=1)])
    if instance.sampling:
        added += instance.with_sampling_error(solved[2:], np.zeros_like(solved[2:]))[1]
    labels, levels = columns - bool(game.target.contrast), None
    is_own_contrast = query.scale in LINEAR_SCALES or (labels, query.scale) == (2, "log-odds")
    if labels > 1 and not (is_own_contrast or instance.input.kind == "row"):
        levels = _solved(levels_of(table[:, :labels], query.scale), players)
    return EvaluatedGame(chunks, None, solved[:, :columns], levels, added if added.any() else None)


def _solved(table: Floats, players: int, values: Floats | None = None) -> Floats:
    if not players:
        return table[[0, 0]]
    if values is None:
        values = enumerate_values(lambda _: table, players).values
    return np.vstack([table[[0, -1]], values, enumerated_pairs(table, players)])


def _sample(game: ModelGame, result: Attributions) -> tuple[Masks, Floats]:
    """Return the coalitions that were paid for, or else some of a game that costs nothing."""
    ends = empty_and_full(game.players)
    masks = result.scored.seen() if result.scored else _spread_out(game.players)
    score = result.scored or result.surrogate
    assert score is not None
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


def _added_variance(
    game: ModelGame, result: Attributions, noise: Noise | None, columns: int
) -> Floats:
    """Return the variance that noise, bounds, rounding and drafts add to each value."""
    added = np.zeros((game.players, columns))
    if noise and game.players:
        added += noise.in_values(game.players)
    if game.bounds and game.players:
        added += (game.bounds.of_values() / Z_95) ** 2 + game.bounds.rounding_variance(game.players)
    if result.draft and result.scored:  # drafts add the same to every value, so no more than this
        added += result.stderr.min(axis=0) ** 2
    return added
