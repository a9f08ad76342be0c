"""The time to explain an answer from 20 passages, against ContextCite and Captum's KernelShap.

The true values come from benchmarks/recorded/answers. A run resumes where it stopped, and the
tables cover all that has been run. Runs with `draft=False` are the longest, so they come last.
"""

import argparse
import time

import numpy as np
from answers import ours, plain, rivals, truth
from answers.contexts import LONG, SHORT, contexts
from answers.questions import QUESTIONS
from answers.recordings import chats, sampled_game
from common import error, geometric_mean, machine, markdown

PAIRS = {SHORT: 101, LONG: 81}  # of coalitions that the truth has, at least
TIMED_PASSES = {SHORT: 3, LONG: 2}  # of a peer
ENOUGH = 0.1


def of_ours(game, **options):
    found, seconds = ours.explained(ours.real_model(), game.asked, **options)
    true, variance = truth.estimated(game.masks, game.scores.sum(axis=1))
    seen, of_truth = error(found.values, true), np.sqrt(variance.sum()) / np.linalg.norm(true)
    covered = abs(found.values - true) <= 1.96 * np.sqrt(found.stderr**2 + variance)
    print(f"{game.asked.answer} {found.calls} calls, {seconds:.1f} s", flush=True)
    return {
        "seconds": seconds,
        "calls": found.calls,
        # The truth's own error is independent of ours, so its square is taken off.
        "error": np.sqrt(max(seen**2 - of_truth**2, seen**2 / 4)),
        "covered": covered.mean(),
        "of truth": of_truth,
    }


def of_peers(game, size):
    rivals.seconds_of_context_cite(QUESTIONS[0], 1)  # so that no start-up is scaled with the passes
    found = {"ContextCite": rivals.seconds_of_context_cite(game.asked, TIMED_PASSES[size])}
    if size == SHORT:
        calls, tokens = rivals.calls_of_kernel_shap(game, ENOUGH)
        price = rivals.seconds_a_token(game.asked, TIMED_PASSES[size])
        found |= {"KernelShap": calls * tokens * price, "calls": calls}
    return found


def table(results, size):
    names = [name for name in contexts(size) if f"{name}: peers" in results]
    every = [
        [results.get(f"{name}: {it}") for it in ("ours", "no draft", "peers")] for name in names
    ]

    def run(it):
        if it is None:
            return ""
        judged = f", error {it['error']:.3f}" if it["of truth"] < ENOUGH else ""
        return f"{it['seconds']:.1f} s, {it['calls']} calls{judged}"

    rows = [
        [
            name,
            f"{own['of truth']:.3f}",
            run(own),
            run(undrafted),
            f"{theirs['ContextCite']:.0f} s",
            "{KernelShap:.0f} s, {calls:.0f} calls".format(**theirs) if size == SHORT else "",
        ]
        for name, (own, undrafted, theirs) in zip(names, every, strict=True)
    ]
    heads = [f"{size:,} tokens", "Truth's error", "Defaults", "`draft=False`", "ContextCite"]
    lines = [markdown([[*heads, f"KernelShap, to {ENOUGH}"], *rows]), ""]
    pairs = {
        "ContextCite": [(it["ContextCite"], own) for own, _, it in every],
        "KernelShap": [(it["KernelShap"], own) for own, _, it in every if size == SHORT],
        "`draft=False`": [(it["seconds"], own) for own, it, _ in every if it],
    }
    for name, each in pairs.items():
        if each:
            ratio = sum(seconds for seconds, _ in each) / sum(own["seconds"] for _, own in each)
            lines.append(f"{name} over the defaults: {ratio:.2f}×, on {len(each)} contexts.")
    # A truth that is itself further off than the target cannot say whether that was met.
    if judged := [own for own, _, _ in every if own["of truth"] < ENOUGH]:
        typical = geometric_mean([own["error"] for own in judged])
        lines.append(
            f"On the {len(judged)} with a close enough truth, the defaults' typical error is "
            f"{typical:.3f}, and intervals cover {np.mean([it['covered'] for it in judged]):.0%}."
        )
    return "\n".join(lines)


def rounding(game):
    """Compare the recording, whose matrix products are in bfloat16, with plain float32 passes."""
    rows = slice(-12, None)
    exact = plain.one_by_one(chats(game.asked, game.masks[rows]), game.asked.answer)
    return np.sqrt(np.mean((exact - game.scores[rows]).sum(axis=1) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=7, help="start nothing after so long")
    parser.add_argument("--rounding", action="store_true", help="measure what bfloat16 costs")
    parser.add_argument("--tokens", type=int, choices=PAIRS, help="only contexts of this size")
    options = parser.parse_args()
    sizes = [options.tokens] if options.tokens else list(PAIRS)
    games = {
        (name, size): sampled_game(asked, PAIRS[size])
        for size in sizes
        for name, asked in contexts(size).items()
    }
    if options.rounding:
        for name, size in list(games)[:: len(contexts(SHORT))]:
            print(f"At {size:,} tokens a score moves by {rounding(games[name, size]):.3f}.")
        return
    results, end = ours.Results("speed"), time.monotonic() + 60 * options.minutes
    for (name, size), game in games.items():
        if time.monotonic() < end:
            results.once(f"{name}: ours", of_ours, game)
            results.once(f"{name}: peers", of_peers, game, size)
    for (name, _), game in games.items():
        if time.monotonic() < end:
            results.once(f"{name}: no draft", of_ours, game, draft=False)
    print(*(table(results, size) for size in sizes), machine(), sep="\n\n")
    if left := sum(f"{name}: no draft" not in results for name, _ in games):
        print(f"{left} contexts are unfinished; run this again for them.")


if __name__ == "__main__":
    main()
