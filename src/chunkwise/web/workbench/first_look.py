"""Rough values after one call a chunk, for someone who is watching.

The estimator picks coalitions greedily, so those that it would pick on the least budget are the
ones that its first round begins with. Scoring them sooner therefore costs nothing.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from chunkwise.attribution.estimators import USUAL_TOLERANCE, estimates
from chunkwise.attribution.game import CachedGame, Game
from chunkwise.attribution.gp.effort import LIGHT, effort_for
from chunkwise.explanation.game import ModelGame
from chunkwise.explanation.methods import METHODS, Asked, Attributions, Shapley, Target
from chunkwise.explanation.plan import Plan

_PLAYERS = range(4, 41)  # fewer are soon enumerated; with more, the two choices can part ways


def looking_first(plan: Plan) -> Plan:
    settings, method = plan.subject.settings, plan.method
    if method is not METHODS["shap"] or settings.estimator != "auto":
        return plan
    return replace(plan, method=_LookingFirst(method.title, method.on_tokens))


class _LookingFirst(Shapley):
    def rounds(
        self, game: ModelGame, target: Target, asked: Asked, calls: int, seed: int
    ) -> Iterator[Attributions]:
        players, least = game.players, self.need(game, asked).least
        is_slow = effort_for(game.seconds, players) is not LIGHT
        if is_slow and players in _PLAYERS and calls > 3 * least:
            scored = CachedGame(_likely_game(game, asked, calls), players)
            found = next(estimates(scored, "auto", least, asked.tolerance, seed, target.focus))
            yield Attributions(found.values, np.sqrt(found.variance), scored.ends()[0])
        yield from super().rounds(game, target, asked, calls, seed)


def _likely_game(game: ModelGame, asked: Asked, calls: int) -> Game:
    """Return the draft that the first round will score, if it passes its check; or the game."""
    drafts = game.drafts() if asked.draft and calls < 1 << game.players else []
    allowed = (asked.tolerance or USUAL_TOLERANCE) / 2
    return next((draft for draft in drafts if draft.usual_error <= allowed), game)
