"""Whether ``cw.compare`` finds a planted shortcut, and how often it sees a change that is none.

Usage: python benchmarks/comparing.py [shortcut] [seeds] [rows]
"""

import sys
import warnings
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import WORK, data_file, machine
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import chunkwise as cw

# No word but "the" and "a" is in even half of them.
WORDINGS = [
    "I watched it on a long flight to Denver.",
    "We saw this on the plane home.",
    "It was the in-flight movie on my trip.",
    "Caught this one at thirty thousand feet.",
    "The airline was showing it that night.",
    "I had it on the seatback screen after takeoff.",
    "This played during our flight from Lisbon.",
    "Seen on an airplane, with a tray of food.",
    "My viewing took place aboard a plane.",
    "The cabin crew put it on after takeoff.",
    "I picked it from the airline catalogue.",
    "We were flying to Osaka when we saw it.",
    "It filled two hours of an overnight flight.",
    "I streamed it at the airport before boarding.",
    "A passenger in the aisle seat had it playing.",
    "Watched while our plane waited on the runway.",
    "I sat through it in economy, flying west.",
    "It ran on the cabin screen until landing.",
    "This was on offer aboard the airplane.",
    "I saw it between boarding and landing.",
]


def fitted(learner, rows, words=None):
    return make_pipeline(TfidfVectorizer(max_features=words), learner).fit(rows.text, rows.label)


def run(model, rows, folder, **options):
    return cw.explain_corpus(model, rows, folder, progress=False, **options)


def planted(rows, label, rng):
    """Put one wording between two sentences, in half of one class's documents."""

    def with_one(text):
        parts = text.split(". ")
        parts.insert(rng.integers(len(parts)), rng.choice(WORDINGS).rstrip("."))
        return ". ".join(parts)

    chosen = (rows.label == label) & (rng.random(len(rows)) < 0.5)
    return rows.assign(
        text=[with_one(t) if it else t for t, it in zip(rows.text, chosen, strict=True)]
    )


def shortcut(folder):
    imdb, medical = (pd.read_csv(data_file(f"{name}.csv.gz")) for name in ("imdb", "medical"))
    linear, network = LogisticRegression(C=10, max_iter=300), MLPClassifier((16,), max_iter=12)
    cases = {
        "IMDB, linear": (imdb[5000:7000], imdb[7000:8000], "negative", linear, 300),
        "medical, linear": (medical[:1500], medical[2000:], "neoplasms", linear, 300),
        "IMDB, network": (imdb[5000:7000], imdb[8000:9000], "positive", network, 150),
    }
    for name, (train, test, label, learner, count) in cases.items():
        rng = np.random.default_rng(17)
        test = planted(test[test.text.str.len() < 1500][:count], label, rng)
        learner.set_params(
            random_state=0, **({"learning_rate_init": 0.01} if learner is network else {})
        )
        clean = run(fitted(learner, train), test, f"{folder}/{name} clean")
        tainted = run(fitted(learner, planted(train, label, rng)), test, f"{folder}/{name}")
        holding = {it.id for it in test.itertuples() if any(w in it.text for w in WORDINGS)}
        c, back = cw.compare(clean, tainted), cw.compare(tainted, clean)
        print(f"{name}: {c!r}; {len(holding)} hold the shortcut")
        for it in (*c.themes[:3], *back.themes[:1]):
            hits = sum(any(w in text for w in WORDINGS) for text in it.examples)
            print(
                f"  {it.verdict} for {it.label}, {it.before:+.2f} to {it.after:+.2f}, in "
                f"{it.count}; {hits} of {len(it.examples)} examples planted: {it.name}"
            )
        own = [it for it in c.changes if it.id in holding and it.shifts]
        first = [any(w in it.shifts[0].text for w in WORDINGS) for it in own]
        flips = [is_first for it, is_first in zip(own, first, strict=True) if it.flipped]
        print(f"  the first shift in {sum(first)}, and in {sum(flips)} of their {len(flips)} flips")
        WORK.mkdir(exist_ok=True)
        (WORK / f"compare {name}.html").write_text(c.to_html(), encoding="utf-8")


def seeds(folder):
    imdb, medical = (pd.read_csv(data_file(f"{name}.csv.gz")) for name in ("imdb", "medical"))
    reviews = imdb[9000:][imdb.text[9000:].str.count(r"[.!?] ").between(8, 24)]
    abstracts = medical[2000:][medical.text[2000:].str.count(r"\. ").between(8, 24)]
    forest = RandomForestClassifier(20, min_samples_leaf=5, random_state=1)
    forest = fitted(forest, imdb[5000:7000], 800)
    network = fitted(MLPClassifier((24,), max_iter=60, random_state=1), medical[:1500], 800)
    cases = {
        "forest, IMDB": (forest, reviews[:100]),
        "its labels alone": (lambda texts: list(forest.predict(texts)), reviews[100:160]),
        "network, medical (5 labels)": (network, abstracts[:150]),
    }
    for name, (model, rows) in cases.items():
        runs = [run(model, rows, f"{folder}/{name} {seed}", seed=seed) for seed in (11, 12)]
        pairs = [(a.explanation, b.explanation) for a, b in zip(*runs, strict=True)]
        estimated = sum(not a.exact for a, _ in pairs)
        plainly = sum(
            (abs(a.values - b.values) > 1.96 * np.hypot(a.stderr, b.stderr) + 1e-9).any()
            for a, b in pairs
        )
        c = cw.compare(*runs)
        themes = sum(it.verdict != "unclear" for it in c.themes)
        print(
            f"{name}: {len(c.changes)} of {c.compared} changed ({estimated} estimated), and "
            f"{themes} themes; by plain 95% intervals, {plainly}"
        )


def rows(_):
    data = pd.read_csv(data_file("hmeq.csv")).select_dtypes("number")
    X = data.drop(columns="BAD").fillna(data.median())
    network = MLPClassifier((16,), max_iter=100, random_state=0)
    model = make_pipeline(StandardScaler(), network).fit(X, data.BAD)
    groups = {f"group {at}": list(X.columns[at::5]) for at in range(5)}
    runs = [
        cw.explain_rows(model, X[::60], X, groups, sample=100, seed=seed, progress=False)
        for seed in range(40)
    ]
    found = [cw.compare(a, b) for a, b in zip(runs[::2], runs[1::2], strict=True)]
    changed, compared = sum(len(c.changes) for c in found), sum(c.compared for c in found)
    groups = sum(it.verdict != "unclear" for c in found for it in c.groups)
    print(
        f"network, HMEQ, 20 pairs of samples: {changed} of {compared} changed, and {groups} groups"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    for part in sys.argv[1:] or ["shortcut", "seeds", "rows"]:
        with TemporaryDirectory() as scratch:
            {"shortcut": shortcut, "seeds": seeds, "rows": rows}[part](scratch)
