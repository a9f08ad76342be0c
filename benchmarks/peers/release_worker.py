"""Whichever chunkwise is on the path. It takes jobs, and gives results, as lines of JSON."""

import json
import sys
import time
from functools import cache

from common import MODEL, tfidf_pipeline

import chunkwise as cw


@cache
def model_of(kind):
    if kind == "DistilBERT":
        return cw.load_model(MODEL, device="cpu")
    return cw.load_model(tfidf_pipeline())


for kind, text, spans in map(json.loads, sys.stdin):
    model = model_of(kind)
    started = time.perf_counter()
    e = cw.explain(model, text, by=spans, progress=False)
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, e.calls, e.values.tolist()]), flush=True)
