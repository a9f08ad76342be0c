"""How far half precision moves exact values, and whether the intervals allow for it.

The constants were set on other reviews.
"""

import re

import numpy as np
import pandas as pd
from common import data_file, machine

import chunkwise as cw

REVIEWS = slice(300, 306)
QUERY = "is the film good"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MODELS = {
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": {},
    RERANKER: {},
    "google/flan-t5-small": {
        "prompt": "Review: {text} Is this review positive or negative?",
        "labels": ["negative", "positive"],
    },
    "HuggingFaceTB/SmolLM2-135M-Instruct": {
        "prompt": "Did the writer like the film? Answer Yes or No.\n\n{text}\n\n"
        "Did the writer like it? Answer Yes or No.",
        "labels": ["No", "Yes"],
    },
}


def opening(review):
    """Three short sentences, since half precision is slow on most processors."""
    sentences = re.split(r"(?<=[.!?]) ", review.replace("<br />", " "))[:3]
    return " ".join(sentence[:90].rstrip(".") + "." for sentence in sentences)


def explained(name, dtype, texts):
    model, options = cw.load_model(name, dtype=dtype, **MODELS[name]), {"label": 0}
    if name == RERANKER:
        texts, options = [(QUERY, text) for text in texts], {**options, "fixed": "first"}
    found = [cw.explain(model, text, progress=False, **options) for text in texts]
    return np.concatenate([e.values for e in found]), np.concatenate([e.stderr for e in found])


def main():
    texts = list(map(opening, pd.read_csv(data_file("imdb.csv.gz")).text[REVIEWS]))
    print("| Model | Type | Largest move | Median half-width | Covered |")
    for name in MODELS:
        truth, _ = explained(name, "float32", texts)
        for dtype in ("bfloat16", "float16"):
            values, stderr = explained(name, dtype, texts)
            moved, widths = abs(values - truth), 1.96 * stderr
            cells = f"{moved.max():.3f} | {np.median(widths):.3f}"
            covered = f"{(moved <= widths).sum()} of {len(moved)}"
            print(f"| {name} | {dtype} | {cells} | {covered} |", flush=True)
    print(machine())


if __name__ == "__main__":
    main()
