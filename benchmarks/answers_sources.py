"""How well chunkwise, ContextCite and Captum find the passages planted for an answer.

Every coalition of each question is recorded in benchmarks/recorded/answers, and the peers read
those scores. They are charged their own arithmetic, and their tokens at the speed of a plain batch.
A run on the real model resumes where it stopped.
"""

import argparse
import time
from collections import defaultdict
from functools import partial

import numpy as np
from answers import ours, plain, rivals, truth
from answers.questions import KINDS
from answers.recordings import complete_games
from answers.replay import Replayed
from common import error, geometric_mean, machine, markdown

from chunkwise import AnswerExplanation
from chunkwise.explanation.answer import origin_of

OURS, EXACT = "chunkwise", "Exact Shapley values"
ROUNDING = 1e-3  # how far two float32 routes to a value may differ
TIMED_EVERY = 8  # questions, the plain batch is timed


def on_real_model(games):
    """Return (game, seed, explanation, seconds) for each, and the seconds a token of a peer."""
    results, runs, prices = ours.Results("sources"), [], []

    def run(game):
        found, seconds = ours.explained(ours.real_model(), game.asked)
        print(f"{game.asked.question} {found.calls} calls, {seconds:.1f} s", flush=True)
        return found.to_json(), seconds

    for at, game in enumerate(games):
        stored, seconds = results.once(game.asked.question, run, game)
        runs.append((game, 0, found := AnswerExplanation.from_json(stored), seconds))
        ends = game.scores[[0, -1]].sum(axis=1)
        np.testing.assert_allclose([found.base, found.score], ends, atol=0.01)
        if at % TIMED_EVERY == 0:
            prices.append(results.once(f"batch {at}", rivals.seconds_a_token, game.asked, 12))
    return runs, np.mean(prices)


def replayed(games, seeds):
    return [
        (game, seed, *ours.explained(Replayed(game), game.asked, seed=seed))
        for game in games
        for seed in range(seeds)
    ]


def peers(game, calls, seed):
    return {
        "ContextCite": partial(rivals.context_cite, game),
        "Captum FeatureAblation": partial(rivals.feature_ablation, game),
        "Captum KernelShap, at our calls": partial(rivals.kernel_shap, game, calls, seed),
    }


def rankings(runs, price):
    seen = defaultdict(lambda: defaultdict(list))
    for peer in peers(runs[0][0], 16, 0).values():
        peer()  # imports are not charged
    for game, seed, found, seconds in runs:
        exact = truth.enumerated(game)
        methods = {OURS: ([it.values for it in found.statements], found.calls, seconds)}
        for name, peer in peers(game, found.calls, seed).items():
            started = time.perf_counter()
            theirs = peer()
            own = time.perf_counter() - started
            charged = own + (price or 0) * rivals.tokens_read(game.asked, theirs.masks)
            methods[name] = theirs.values, len(theirs.masks), charged
        values = [exact[:, game.columns(*span)].sum(axis=1) for span in game.asked.spans]
        methods[EXACT] = values, len(game.masks), np.nan
        for name, (values, calls, spent) in methods.items():
            seen[name]["Calls"].append(calls)
            if price:
                seen[name]["Seconds"].append(spent)
            for measure, figure in ranked(game, values):
                seen[name][measure].append(figure)
    measures = sorted(seen[OURS], key=lambda it: ("first" not in it, it in ("Calls", "Seconds")))
    rows = [[it, *(worded(each[it]) for each in seen.values())] for it in measures]
    return markdown([["", *seen], *rows])


def ranked(game, values):
    """Yield measures of each statement that has a source. A tie counts against a method."""
    kind = game.asked.kind
    for claim, span, own in zip(game.asked.claims, game.asked.spans, values, strict=True):
        if not claim.sources:
            continue
        planted, rest = own[list(claim.sources)], np.delete(own, claim.sources)
        yield "A source is first", planted.max() > rest.max()
        yield f"A source is first: {kind}", planted.max() > rest.max()
        if kind in ("repeated", "two-step"):
            yield f"All sources lead: {kind}", planted.min() > rest.max()
        kept = ~np.isin(range(len(own)), np.argsort(-own, kind="stable")[:3])
        fall = (game.scores[-1] - game(kept))[game.columns(*span)].sum()
        yield "Fall without the top three", fall
        if kind == "repeated":
            yield "Fall without the top three: repeated", fall


def intervals(runs):
    covered, errors = defaultdict(list), defaultdict(list)
    for game, _, found, _ in runs:
        exact, parts = truth.enumerated(game), [("Whole answer", found, slice(None))]
        for claim, it in zip(game.asked.claims, found.statements, strict=True):
            start = it.start + it.text.index(claim.key)
            key = found.for_span(start, start + len(claim.key))
            name = f"Statement with {'a' if claim.sources else 'no'} source"
            parts.append((name, it, game.columns(it.start, it.end)))
            parts.append(("Name or number", key, game.columns(key.start, key.end)))
        for name, part, columns in parts:
            true = exact[:, columns].sum(axis=1)
            covered[name].extend(abs(part.values - true) <= 1.96 * part.stderr + ROUNDING)
            errors[name].append(max(error(part.values, true), 1e-6))
    rows = [
        [name, f"{np.mean(covered[name]):.1%}", f"{geometric_mean(it):.3f}", f"{max(it):.3f}"]
        for name, it in errors.items()
    ]
    return markdown([["", "In the 95% interval", "Typical error", "Largest"], *rows])


def checks(runs):
    seen = defaultdict(lambda: defaultdict(list))
    for game, _, found, _ in runs:
        exact = truth.enumerated(game)
        for claim, it in zip(game.asked.claims, found.statements, strict=True):
            true = exact[:, game.columns(it.start, it.end)].sum(axis=1)
            origin = origin_of(true, 0 * true, it.base, it.score, it.scale)
            kind = game.asked.kind if claim.sources else "none"
            seen["Origin is that of the exact values"][kind].append(it.origin == origin)
            for measure, figure in checked(claim, it):
                seen[measure][kind].append(figure)
    rows = [[name, *(worded(each[kind]) for kind in KINDS)] for name, each in seen.items()]
    return markdown([["", *KINDS], *rows])


def checked(claim, statement):
    """Of two steps, either may be necessary. Of copies, all are, and one is enough."""
    yield "Origin is the model", statement.origin == "model"
    yield "Origin is the context", statement.origin == "context"
    if not (planted := set(claim.sources)):
        return
    necessary, enough = statement.necessary, statement.enough
    cut = set(necessary.chunks) if necessary and necessary.changed else set()
    kept = set(enough.chunks) if enough else set()
    are_copies = len(planted) > 1 and not claim.bridge
    yield "Necessary: as planted", bool(cut) and cut <= planted if claim.bridge else cut == planted
    is_one = len(kept) == 1 and kept <= planted
    yield "Enough: as planted", is_one if are_copies else kept == planted
    yield "Enough: has a source", bool(kept & planted)
    groups = list(map(set, statement.stand_ins))
    yield "Stand-ins: as planted", groups == ([planted] if are_copies else [])


def worded(figures):
    if not figures or np.isnan(figures).any():
        return ""
    if isinstance(figures[0], bool | np.bool_):
        return f"{sum(figures)} of {len(figures)}"
    return f"{np.mean(figures):.{0 if isinstance(figures[0], int) else 2}f}"


def confirm(game):
    for name, peer in peers(game, 24, 0).items():
        real, replay = peer(network=plain.network()), peer()
        np.testing.assert_array_equal(real.masks, replay.masks)
        np.testing.assert_allclose(real.values, replay.values, atol=0.01)
        print(f"{name} differs from its replay by {abs(real.values - replay.values).max():.1e}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replay", type=int, metavar="SEEDS", help="run ours on the recordings")
    parser.add_argument("--confirm", action="store_true", help="check the peers' replay")
    options, games = parser.parse_args(), list(complete_games())
    if options.confirm:
        return confirm(games[0])
    runs, price = (
        (replayed(games, options.replay), None) if options.replay else on_real_model(games)
    )
    own = sum(game.asked.is_own for game in games)
    print(f"{len(games)} questions; the model wrote {own} of the answers.")
    print(rankings(runs, price), intervals(runs), checks(runs), machine(), sep="\n\n")


if __name__ == "__main__":
    main()
