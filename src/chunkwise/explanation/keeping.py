"""Choosing the coalitions that an Explanation keeps. It makes no model call and fits nothing."""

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
from chunkwise.explanation.methods import Attributions
from chunkwise.explanation.parts import Z_95
from chunkwise.explanation.result import PartialResult
from chunkwise.explanation.selfcheck import Noise
from chunkwise.explanation.target import LINEAR_SCALES, levels_of

_FREE_CALLS_PER_PLAYER = 10  # of a game that is mere arithmetic


def with_score_tables(result: PartialResult) -> PartialResult:
    """Score each complete game's coalitions once, for all the steps that read every one."""
    tabled = list(result.attributions)
    for at, (game, found) in enumerate(zip(result.instance.games, tabled, strict=True)):
        if found.surrogate and _is_complete(game, found):
            table = found.surrogate(all_coalitions(game.players))
            tabled[at] = replace(found, surrogate=partial(looked_up, table))
    return replace(result, attributions=tuple(tabled))


def with_coalitions(result: PartialResult) -> PartialResult:
    """Keep the games' scores, unless they are more than an Explanation should carry."""
    instance, games, numbers = result.instance, [], 0
    if instance.method.on_tokens:  # a game of tokens says nothing of pairs of chunks
        return result
    for game, found in zip(instance.games, result.attributions, strict=True):
        is_first_look = not (found.exact or found.scored or found.surrogate)
        if is_first_look or game.players > MOST_PLAYERS:
            return result
        games.append(_evaluated(result, game, found))
        numbers += games[-1].scores.size
        if numbers > MOST_NUMBERS:
            return result
    kept = EvaluatedCoalitions(tuple(games), instance.games[0].target.contrast)
    return replace(result, kept=kept)


def _is_complete(game: ModelGame, found: Attributions) -> bool:
    """Say whether every coalition's score is known, or is cheap enough to work out."""
    return found.exact and not (game.closed_form and game.players > MOST_SOLVED_PLAYERS)


def _evaluated(result: PartialResult, game: ModelGame, found: Attributions) -> EvaluatedGame:
    instance, scale, columns = result.instance, result.query.scale, len(result.query.explained)
    players, chunks = game.players, tuple(game.chunk_of)

    def with_sampling_error(variance: Floats, values: Floats) -> Floats | None:
        total = variance + instance.with_sampling_error(values, np.zeros_like(values))[1]
        return total if total.any() else None

    added = _added_variance(game, found, result.noise, columns)
    if not _is_complete(game, found):
        seen, scores = _sample(game, found)
        if len(seen) < 1 << players:  # KernelSHAP may have drawn them all
            variance = with_sampling_error(added, found.values)
            return EvaluatedGame(chunks, seen, scores[:, :columns], None, variance)

    table = found.surrogate(all_coalitions(players)) if found.surrogate else found.base[None]
    solved = _solved(table, players, found.values if found.exact else None)
    # A pair's index is like a difference of two values, each of which has the added variance.
    of_pairs = 2 * added[every_pair(players)].sum(axis=1)
    variance = with_sampling_error(np.vstack([added, of_pairs]), solved[2:])
    labels, levels = columns - bool(game.target.contrast), None
    is_own_contrast = scale in LINEAR_SCALES or (labels, scale) == (2, "log-odds")
    if labels > 1 and not (is_own_contrast or instance.input.kind == "row"):
        levels = _solved(levels_of(table[:, :labels], scale), players)
    return EvaluatedGame(chunks, None, solved[:, :columns], levels, variance)


def _solved(table: Floats, players: int, values: Floats | None = None) -> Floats:
    if not players:
        return table[[0, 0]]
    if values is None:
        values = enumerate_values(lambda _: table, players).values
    return np.vstack([table[[0, -1]], values, enumerated_pairs(table, players)])


def _sample(game: ModelGame, found: Attributions) -> tuple[Masks, Floats]:
    """Return the coalitions that were paid for, or else some of a game that costs nothing."""
    if found.corrected:
        masks = found.corrected.masks[:MOST_CALLS]
        return masks, found.corrected.scores(masks)
    ends = empty_and_full(game.players)
    masks = found.scored.seen() if found.scored else _spread_out(game.players)
    score = found.scored or found.surrogate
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
    game: ModelGame, found: Attributions, noise: Noise | None, columns: int
) -> Floats:
    """Return the variance that noise, bounds, rounding and drafts add to each value."""
    added = np.zeros((game.players, columns))
    if noise and game.players:
        added += noise.in_values(game.players)
    if game.bounds and game.players:
        added += (game.bounds.of_values() / Z_95) ** 2 + game.bounds.rounding_variance(game.players)
    if found.corrected:
        added += found.corrected.variance[:, :columns]
    return added
