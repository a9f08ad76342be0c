"""How often 95% intervals hold the true value, and `converged` is true, at the defaults.

Every family is tried at five sizes. Truths are kept in .bench, so a rerun is cheaper. The cases
numbered from 100 are those that the estimator was tuned on; the default ones are not.
"""

import argparse
import json
import sys
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from common import SHARED, WORK, data_file, error, geometric_mean, machine
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from sklearn.tree import DecisionTreeClassifier

import chunkwise as cw
from chunkwise.explanation import progress
from chunkwise.text.outline import Outline
from chunkwise.text.spans import Span

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from families import FAMILIES, VETOES, covered, explained, true_values

SIZES = (8, 14, 30, 60, 150)
TOLERANCE = 0.1


@cache
def labelled():
    return pd.read_csv(data_file("imdb.csv.gz")).sample(frac=1, random_state=0)


@cache
def fitted(kind):
    train = labelled()[:3000]
    words = CountVectorizer(max_features=600).fit(train.text)
    learner = {
        "linear": LogisticRegression(C=10, max_iter=500),
        "tree": DecisionTreeClassifier(min_samples_leaf=10, random_state=0),
        "forest": RandomForestClassifier(30, min_samples_leaf=5, random_state=0),
    }[kind]
    return words, learner.fit(normalize(words.transform(train.text)), train.label)


def sentences(n, rng):
    """The first n sentences of held-out reviews, one after another."""
    found = []
    while len(found) < n:
        text = labelled().text.iloc[rng.integers(3000, 10_000)]
        whole = Span(0, len(text))
        found += [span.of(text) for span in Outline(text, [whole], "en").split(whole, "sentence")]
    return found[:n]


def on_reviews(kind, read):
    def family(n, rng):
        words, learner = fitted(kind)
        counts = words.transform(sentences(n, rng)).toarray().astype(np.float32)
        return lambda z: read(learner.predict_proba(normalize(z.astype("f") @ counts))[:, 1])

    return family


def log_odds(p):
    p = np.clip(p.astype(np.float64), 1e-9, 1 - 1e-9)
    return np.log(p / (1 - p))


def additive(n, rng):
    words, learner = fitted("linear")
    weights = words.transform(sentences(n, rng)) @ learner.coef_[0]
    return lambda z: z @ weights


def transformer(n, rng):
    """The words of a review before the two-layer BERT of the comparison with peers."""
    from peers.cases import model_named

    from chunkwise.explainers.text.instance import TextPlanner
    from chunkwise.explainers.text.layout import TextRequest
    from chunkwise.explanation.settings import Settings
    from chunkwise.text.document import Document

    model, words = model_named("tiny"), " ".join(sentences(n, rng)).split()[:n]
    ends = np.cumsum([len(word) + 1 for word in words]).tolist()
    spans = [Span(end - len(word) - 1, end - 1) for word, end in zip(words, ends, strict=True)]
    request = TextRequest(Document.of(" ".join(words)), Settings(), spans, keeps_separators=False)
    [game] = TextPlanner(model, request).layout.games

    def score(z):
        with model.borrowed():
            return game(z[:, game.chunk_of])[:, 1]

    return score


def prompted(n, rng):
    """The recorded games of a prompted language model, which have 8 sentences."""
    paths = sorted((SHARED / "golden" / "prompted").glob("*.json"))
    scores = np.array(json.loads(paths[rng.integers(len(paths))].read_text())["scores"])
    return lambda z: scores[z @ (1 << np.arange(8))]


GAMES = {
    "transformer": transformer,
    "prompted": prompted,
    "additive": additive,
    "linear": on_reviews("linear", log_odds),
    "rounded": on_reviews("linear", lambda p: log_odds(np.clip(p.round(2), 0.005, 0.995))),
    "tree": on_reviews("tree", lambda p: p),
    "forest": on_reviews("forest", log_odds),
    "noisy": on_reviews("linear", log_odds),
    **{family.__name__.replace("_", " "): family for family in FAMILIES + VETOES},
}


def of_a_game(name, n, case, seeds):
    rng = np.random.default_rng([case, n])
    game, path = GAMES[name](n, rng), WORK / "calibration" / f"{name}-{n}-{case}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, true_values(game, n, 2**14 if name == "transformer" else 2**17))
    for seed in range(seeds):
        spread = 0.1 * (name == "noisy")
        e = explained(
            lambda z, s=spread: game(z) + s * rng.normal(size=len(z)),
            n,
            is_network=name in ("transformer", "prompted"),
            seed=case * 10 + seed,
        )
        yield e, np.load(path)


@cache
def loans():
    table = pd.read_csv(data_file("taiwan_credit_default.csv.gz")).sample(6000, random_state=0)
    return table.drop(columns=["ID", "default_payment_next_month"]), table.iloc[:, -1]


def of_a_row(name, n, case, seeds):
    """Against 1,000 of 6,000 rows. The model is a sum over columns, so its truth is known."""
    (table, defaulted), rng = loans(), np.random.default_rng([case, n])
    table = table.iloc[:, rng.integers(table.shape[1], size=n)].set_axis(range(n), axis=1)
    steps = HistGradientBoostingRegressor(max_iter=8, max_depth=2)
    terms = pd.DataFrame(
        {at: steps.fit(table[[at]], defaulted).predict(table[[at]]) for at in table}
    )
    terms = terms.add_prefix("c")
    for seed in range(seeds):
        row = terms.iloc[rng.integers(len(terms))]
        e = cw.explain_row(
            lambda rows: rows.to_numpy().sum(axis=1),
            row,
            terms,
            scale="score",
            progress=False,
            seed=case * 10 + seed,
        )
        yield e, (row - terms.mean()).to_numpy()


def measured(name, n, cases, seeds):
    for case in cases:
        for e, truth in (of_a_row if name == "sampled rows" else of_a_game)(name, n, case, seeds):
            miss = error(e.values, truth) if truth.any() else float(e.values.any())
            yield {
                "family": name,
                "chunks": n,
                "cover": covered(e, truth).mean(),
                "error": max(miss, 1e-3),
                "calls": e.calls / n,
                "converged": e.converged,
                "wrongly": e.converged and miss > 2 * TOLERANCE,
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=[*GAMES, "sampled rows"])
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--first", type=int, default=50, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--dear", action="store_true", help="count no call as cheap")
    asked, rows = parser.parse_args(), []
    if asked.dear:
        progress.CHEAP_SECONDS = 0
    warnings.simplefilter("ignore", cw.ChunkwiseWarning)
    print("| Family", *asked.sizes, "All | Error | Calls a chunk | Converged |", sep=" | ")
    for name in asked.families:
        count = 1 if name == "transformer" else asked.cases  # whose truth takes minutes
        cases, seeds = range(asked.first, asked.first + count), asked.seeds * asked.cases // count
        sizes = [n for n in asked.sizes if n == 8 or name != "prompted"]
        own = pd.DataFrame(row for n in sizes for row in measured(name, n, cases, seeds))
        by_size = own.groupby("chunks").cover.mean()
        cells = [f"{by_size[n]:.0%}" if n in sizes else "" for n in asked.sizes]
        cells += [f"{own.cover.mean():.1%}", f"{geometric_mean(own.error):.3f}"]
        cells += [f"{own.calls.mean():.1f}", f"{own.converged.mean():.0%} ({own.wrongly.sum()})"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        rows.append(own)
    every = pd.concat(rows)
    print(f"{len(every):,} results cover {every.cover.mean():.1%}.", end=" ")
    print(f"Of {every.converged.sum():,} converged, {every.wrongly.sum()} miss by over 0.2.")
    print(machine())


if __name__ == "__main__":
    main()
