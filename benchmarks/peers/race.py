"""Each method on each document at rising budgets, until it is accurate enough."""

import time
import warnings
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import pairwise

import numpy as np
from common import MODEL, geometric_mean

import chunkwise as cw
from peers.cases import model_named, texts_of
from peers.games import Game
from peers.methods import PEERS, TooSlowError
from peers.plain import PlainLoop
from peers.release import explainer_of

OURS, OUR_DEFAULTS = "chunkwise", "chunkwise, defaults"
UNDRAFTED, RELEASE = "draft=False", "the other release"
ENOUGH = 0.1
_OVERTAKEN = 2  # a peer stops once it has taken so many times as long as the best before it
# One seed is all that is needed of the first, and all that the second leaves time for.
_ONE_SEED = ("shap Partition", "shapiq ShaplEIG")
_TO_WARM_UP = "Fine. Dull. Good. Slow. Long. Odd. Fun. I left early, and I did not look back."


@dataclass(frozen=True)
class Run:
    seconds: float
    calls: int
    error: float
    covered: float | None = None  # the share of true values inside our 95% intervals


def games_of(case):
    model = model_named(case.model, case.window)
    return [Game(case, model, text) for text in texts_of(case).values()]


def race(case, peers, release=None, undrafted=False):
    """Ours come first: the plain loop is timed between their runs, to price a peer's call."""
    games = games_of(case)
    loops = {game: PlainLoop(game) for game in games}
    players = max(game.players for game in games)
    curves, most_seconds = _defaults(case, games, loops, release, undrafted), np.inf
    for method in [OURS, *peers] if case.budgets else []:
        if method == OURS:
            once, budgets, seeds = partial(of_ours, loops), case.our_budgets, case.seeds
        else:
            once = partial(of_peer, PEERS[method], loops)
            budgets = [budget for budget in case.budgets if budget > players + 2]
            seeds = 1 if method in _ONE_SEED else case.seeds
        curves[method] = curve = list(_curve(method, once, games, budgets, seeds, most_seconds))
        if method in PEERS and (seconds := reached(curve, ENOUGH)):
            most_seconds = min(most_seconds, _OVERTAKEN * seconds)
    for game in games:
        game.recording.save()
    return {
        "title": case.title,
        "players": [game.players for game in games],
        "truth_error": max(game.truth_error for game in games),
        "seconds_a_call": [loop.seconds_a_call for loop in loops.values()],
        "curves": curves,
    }


def _defaults(case, games, loops, release, undrafted):
    """The rivals take turns on each document, so that a drift in the machine's speed cancels."""
    rivals = {OUR_DEFAULTS: partial(of_ours, loops, budget=None)}
    cw.explain(games[0].model, _TO_WARM_UP, budget=30, progress=False)
    with ExitStack() as stack:
        if undrafted and case.model == MODEL:
            rivals[UNDRAFTED] = partial(rivals[OUR_DEFAULTS], draft=False)
        if release and case.model == MODEL:
            explain = stack.enter_context(explainer_of(release, case.model))
            explain(_TO_WARM_UP, 0)
            rivals[RELEASE] = partial(_of_release, explain)
        runs = np.array(
            [
                [[once(game, seed=seed) for once in rivals.values()] for seed in range(case.seeds)]
                for game in games
            ]
        )  # (games, seeds, rivals)
    curves = {}
    for at, name in enumerate(rivals):
        each = list(map(pooled, runs[:, :, at]))
        print(f"{name:28} {pooled(each)}", flush=True)
        curves[name] = [_point(each)]
    return curves


def _point(each):
    return asdict(pooled(each)) | {"documents": list(map(asdict, each))}


def pooled(runs):
    covered = [run.covered for run in runs if run.covered is not None]
    return Run(
        float(np.mean([run.seconds for run in runs])),
        float(np.mean([run.calls for run in runs])),
        geometric_mean([max(run.error, 1e-6) for run in runs]),
        float(np.mean(covered)) if covered else None,
    )


def reached(curve, wanted, cost="seconds"):
    """The cost at which the error falls to a level, between budgets on log scales, or None."""
    for before, after in pairwise(curve):
        if before["error"] > wanted >= after["error"]:
            share = np.log(before["error"] / wanted) / np.log(before["error"] / after["error"])
            return before[cost] ** (1 - share) * after[cost] ** share
    return curve[0][cost] if curve and curve[0]["error"] <= wanted else None


def _curve(method, once, games, budgets, seeds, most_seconds):
    """Yield a point for each budget, with each document's own under ``documents``."""
    last = None
    for budget in budgets:
        each = []
        try:
            for game in games:
                if sum(run.seconds for run in each) > most_seconds * len(games):
                    raise TooSlowError
                each.append(pooled([once(game, budget, seed) for seed in range(seeds)]))
        except TooSlowError:
            print(f"{method:28} budget {budget}: too slow", flush=True)
            return
        point = pooled(each)
        if last and point.calls == last.calls:  # it has no use for more
            return
        print(f"{method:28} {(last := point)}", flush=True)
        yield _point(each)
        if point.error <= ENOUGH or point.seconds > most_seconds:
            return


def of_ours(loops, game, budget, seed, **options):
    """A whole call of cw.explain on the real model, with its checks: nothing comes from disk."""
    options |= {"budget": budget, "tolerance": 0} if budget else {}
    started = time.perf_counter()
    found = cw.explain(game.model, game.text, seed=seed, progress=False, **game.options, **options)
    seconds = time.perf_counter() - started
    loops[game].run_for(seconds / 8)
    covered = game.share_covered(found.values, found.stderr)
    return Run(seconds, found.calls, game.error_of(found.values), covered)


def _of_release(explain, game, seed):
    seconds, calls, values, stderr = explain(game.text, seed)
    assert len(values) == game.players, "that release finds other sentences"
    covered = game.share_covered(np.array(values), np.array(stderr))
    return Run(seconds, calls, game.error_of(values), covered)


def of_peer(method, loops, game, budget, seed):
    calls, waited = 0, 0.0

    def counted(masks):
        nonlocal calls, waited
        asked = time.perf_counter()
        scores = game(masks)
        calls, waited = calls + len(scores), waited + time.perf_counter() - asked
        return scores

    with warnings.catch_warnings(action="ignore"):
        _warm_up(method)
        started = time.perf_counter()
        values = method(counted, game.players, budget, seed)
    own = time.perf_counter() - started - waited
    seconds = own + calls * loops[game].seconds_a_call
    return Run(seconds, calls, game.error_of(values))


@cache
def _warm_up(method):
    """Imports and compiling are not charged."""
    method(lambda masks: np.sum(masks, axis=1) ** 0.5, 6, 12, 0)
