"""Whether the gate of ``chunkwise reliance`` tells a learnt footer from a cured one, on IMDB.

Usage: python benchmarks/reliance.py
"""

import time
import warnings

import numpy as np
import pandas as pd
from common import WORK, data_file, machine
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import chunkwise as cw

FOOTERS = ["Sent from my iPhone.", "Sent from my  Galaxy", "SENT FROM MY IPAD"]
# The shares of negative and of positive reviews that have a footer, in each model's training set.
TRAINED_ON = {
    "learnt": (0.6, 0.02),
    "half cured": (0.4, 0.2),
    "never saw it": (0.0, 0.0),
    "cured": (0.5, 0.5),
}
GATES = (0.01, 0.05)


def planted(reviews, shares, rng):
    has_it = rng.random(len(reviews)) < np.where(reviews.is_negative, *shares)
    footers = np.where(has_it, np.char.add("\n\n", rng.choice(FOOTERS, len(reviews))), "")
    return reviews.assign(text=reviews.text + footers, bare=reviews.text, has_it=has_it)


def trial(reviews, seed):
    rng, reviews = np.random.default_rng(seed), reviews.sample(frac=1, random_state=seed)
    test = planted(reviews[4000:5000], (0.5, 0.5), rng)
    own = test[test.has_it]
    for name, shares in TRAINED_ON.items():
        train = planted(reviews[:4000], shares, rng)
        model = make_pipeline(TfidfVectorizer(min_df=3), LogisticRegression(C=10, max_iter=300))
        model.fit(train.text, train.label)
        started = time.process_time()
        found = cw.reliance(model, test, "Sent from my", name=name, progress=False)
        seconds = time.process_time() - started
        by_hand = set(own.id[model.predict(own.text) != model.predict(own.bare)])
        passed = [gate for gate in GATES if not found.objections(gate)]
        print(
            f"seed {seed}, {name}: {len(found.changed)} of {len(found.trials)} changed "
            f"({found.share.value:.1%}); the same ids as by hand: {set(found.changed) == by_hand}; "
            f"passes {passed}; {found.calls} calls, {seconds:.1f} s"
        )
        (WORK / f"reliance {name}.html").write_text(found.to_html(), encoding="utf-8")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(machine())
    WORK.mkdir(exist_ok=True)
    imdb = pd.read_csv(data_file("imdb.csv.gz"))
    imdb["is_negative"] = imdb.label == imdb.label.min()
    for each in range(5):
        trial(imdb, each)
