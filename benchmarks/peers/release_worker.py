"""Whichever chunkwise is on the path. It takes jobs, and gives results, as lines of JSON."""

import json
import sys
import time
from functools import cache

from common import MODEL, tfidf_pipeline

import chunkwise as cw

waits = []


@cache
def model_of(kind):
    if kind == "DistilBERT":
        return cw.load_model(MODEL, device="cpu")
    pipeline = tfidf_pipeline()

    def function(texts):
        started = time.perf_counter()
        answer = pipeline.predict_proba(texts)
        waits.append(time.perf_counter() - started)
        return answer

    return cw.load_model(pipeline if kind == "pipeline" else function)


for kind, text, spans in map(json.loads, sys.stdin):
    model = model_of(kind)
    waits.clear()
    started = time.perf_counter()
    e = cw.explain(model, text, by=spans, progress=False)
    seconds = time.perf_counter() - started
    print(json.dumps([seconds, seconds - sum(waits), e.calls, e.values.tolist()]), flush=True)
