"""The share of highlights that people marked as their reasons, beside that of random chunks.

Give the folder of a model that did not learn from these reviews, such as imdb/models/init-1 in
paper.py's. The file is shuffled, so its first reviews are a random draw.
"""

import gzip
import json
import sys

import numpy as np
from common import data_file, markdown, per_cent

import chunkwise as cw
from chunkwise.metrics.agreement import top_chunks

REVIEWS = 60
# SHAP on a review's 900 tokens would take some 14,000 calls.
EXPLAINERS = {"Sentence SHAP": {}, "Token IG": {"method": "ig", "by": "token"}}


def shares(review, options):
    e = cw.explain(model, review["text"], long="windows", progress=False, **options)
    marked = np.array(
        [any(it.start < end and start < it.end for start, end in review["rationales"])
         for it in e.chunks]
    )  # fmt: skip
    return marked[top_chunks(e.values, 0.25)].mean(), marked.mean()


model = cw.load_model(sys.argv[1])
with gzip.open(data_file("movie_rationales.jsonl.gz"), "rt", encoding="utf-8") as lines:
    reviews = [review for review in map(json.loads, lines) if review["rationales"]]
rows = [["", "Reviews", "Highlights that people marked", "By chance", "Difference"]]
for name, options in EXPLAINERS.items():
    own, chance = np.transpose([shares(review, options) for review in reviews[:REVIEWS]])
    cells = per_cent(own), per_cent(chance), per_cent(own - chance, sign="+")
    rows.append([name, str(len(own)), *cells])
print(markdown(rows))
