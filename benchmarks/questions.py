"""How often the intervals of contrasts and pairs hold the truth, on games that set no constant.

Each game is explained at the defaults, stored and read back, and only then asked. The truth is by
enumeration, or past 14 sentences by sampling far more coalitions than the explanation had.

    python benchmarks/questions.py
"""

import json
import warnings
from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
from common import ROOT, data_file
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import chunkwise as cw
from chunkwise.attribution.exact import all_coalitions, enumerate_values, looked_up
from chunkwise.attribution.pairs import SIGNS, corners, enumerated_pairs, stratified_coalitions
from chunkwise.views.ranking import named_pairs

GOLDEN = ROOT / "tests" / "golden"
UNTUNED = ["3225_3-delete", "6112_1-delete", "6112_1-unk", "9749_9-delete", "9749_9-unk"]
TRAINED_ON, FIRST_TESTED, MOST_ENUMERATED = 1500, 2100, 14
found = defaultdict(lambda: defaultdict(list))


def explained(probabilities, count, seed):
    def model(texts):
        return probabilities(np.array([[f"w{i}x" in it for i in range(count)] for it in texts]))

    return cw.explain(model, " ".join(f"It is w{at}x." for at in range(count)), seed=seed)


def truths(score, count, pairs, rng):
    """Return the values, and the index of some pairs."""
    if count <= MOST_ENUMERATED:
        table = score(all_coalitions(count))[:, None]
        every = dict(
            zip(combinations(range(count), 2), enumerated_pairs(table, count), strict=True)
        )
        return enumerate_values(lambda _: table, count).values[:, 0], [every[it][0] for it in pairs]
    company, weights, _ = stratified_coalitions(count - 2, 1500, rng)
    indices = [
        SIGNS @ score(corners(company, np.array(it))).reshape(4, -1) @ weights for it in pairs
    ]
    return cw.shapley(score, count, 1000 * count, estimator="kernel").values, indices


def measure(name, e, probabilities):
    e, count = cw.Explanation.from_json(e.to_json()), len(e.chunks)
    first, second = np.argsort([-it.score for it in e.outcomes], kind="stable")[:2]
    contrast = e.for_label(e.labels[first]).versus(e.labels[second])
    pairs = contrast.pairs(99 if count <= MOST_ENUMERATED else 3)

    def score(masks):
        return np.subtract(*np.log(probabilities(masks)[:, [first, second]]).T)

    values, indices = truths(score, count, [it.chunks for it in pairs], np.random.default_rng(0))
    held = [
        it.interval[0] <= true <= it.interval[1] for it, true in zip(pairs, indices, strict=True)
    ]
    truth = {it.chunks: true for it, true in zip(pairs, indices, strict=True)}
    for figures in found[name], found["All"]:
        figures["games"].append(count)
        if len(e.labels) > 2:  # of two, the contrast is the explanation itself
            figures["contrasts"] += list(abs(contrast.values - values) <= 1.96 * contrast.stderr)
            figures["error"].append(
                np.linalg.norm(contrast.values - values) / np.linalg.norm(values)
            )
        figures["all pairs"] += held if count <= MOST_ENUMERATED else []
        figures["top 3"] += held[:3]
        figures["named, right sign"] += [
            truth[it.chunks] * it.value > 0 for it, _ in named_pairs(contrast) if it.chunks in truth
        ]


def abstracts(texts, model, least, most, wanted):
    """Yield texts of so many sentences, with the counts of each sentence's words."""
    counter = CountVectorizer(vocabulary=model[0].vocabulary_)
    for text in texts:
        sentences = [it + "." for it in text.rstrip(".").split(". ")]
        if least <= len(sentences) <= most and (wanted := wanted - 1) >= 0:
            counts = counter.transform(sentences).multiply(model[0].idf_).tocsr()
            yield sentences, counts


def through(model, counts):
    def probabilities(masks):
        found = model[-1].predict_proba(normalize(csr_array(masks.astype(float)) @ counts))
        return (found + 1e-3) / (1 + 5e-3) if hasattr(model[-1], "estimators_") else found

    return probabilities


def main():
    for name in UNTUNED:
        game = json.loads((GOLDEN / f"{name}.json").read_text())
        table = 1 / (1 + np.exp(np.outer(game["scores"], [1, -1])))
        for seed in range(10, 14):
            scores = lambda masks, table=table: looked_up(table, masks)  # noqa: E731
            measure("DistilBERT, 10 sentences", explained(scores, len(game["spans"]), seed), scores)

    data = pd.read_csv(data_file("medical.csv.gz"))
    train, texts = data[:TRAINED_ON], list(data.text[FIRST_TESTED:])
    long = [" ".join(texts[at : at + 3]) for at in range(420, 780, 3)]
    learners = {
        "Logistic": LogisticRegression(C=5, max_iter=200),
        "Network": MLPClassifier((48,), max_iter=12, learning_rate_init=0.005, random_state=1),
        "Forest": RandomForestClassifier(30, random_state=1),
    }
    for name, learner in learners.items():
        model = make_pipeline(TfidfVectorizer(max_features=3000), learner).fit(
            train.text, train.label
        )
        for source, least, most, wanted in (texts, 7, 13, 16), (long, 20, 40, 8):
            for seed, (sentences, counts) in enumerate(
                abstracts(source, model, least, most, wanted)
            ):
                scores = through(model, counts)
                e = explained(scores, len(sentences), seed)
                measure(f"{name}, {least}–{most} sentences", e, scores)
        if name == "Logistic":  # as a pipeline, whose coalitions are drawn and not chosen
            for sentences, counts in abstracts(texts, model, 13, 14, 10):
                ends = np.cumsum([len(it) + 1 for it in sentences]).tolist()
                spans = [
                    (end - len(it) - 1, end - 1) for it, end in zip(sentences, ends, strict=True)
                ]
                e = cw.explain(model, " ".join(sentences), by=spans)
                measure("Logistic pipeline, 13–14 sentences", e, through(model, counts))

    for name, figures in sorted(found.items()):
        shares = (
            f"{key} {np.mean(it):.1%} of {len(it)}"
            for key, it in figures.items()
            if it and key != "games"
        )
        print(f"{name} ({len(figures['games'])} games): " + "; ".join(shares))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
