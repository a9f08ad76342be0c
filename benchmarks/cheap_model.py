"""Where the model costs little: twenty 12-sentence reviews with TF-IDF and logistic regression."""

import time

import numpy as np
from common import error, geometric_mean, machine, reviews, tfidf_pipeline

import chunkwise as cw
from chunkwise.text.spans import Span
from chunkwise.text.outline import split

pipeline = tfidf_pipeline()
in_the_model, predict = [], pipeline.predict_proba


def timed_predict(texts):
    started = time.perf_counter()
    answer = predict(texts)
    in_the_model.append(time.perf_counter() - started)
    return answer


pipeline.predict_proba = timed_predict
held_out = reviews().iloc[2500:3500]
texts = [text for text in held_out if len(split(text, Span(0, len(text)), "sentence", "en")) == 12]
started = time.perf_counter()
cw.explain(pipeline, texts.pop())
print(f"the first of a process, with its imports: {1000 * (time.perf_counter() - started):.0f} ms")

rows = []
for text in texts[:20]:
    truth = cw.explain(pipeline, text, estimator="exact").values
    for seed in range(5):
        in_the_model.clear()
        started = time.perf_counter()
        e = cw.explain(pipeline, text, seed=seed)
        seconds = time.perf_counter() - started
        covered = np.mean(abs(e.values - truth) <= 1.96 * e.stderr)
        rows.append((seconds, sum(in_the_model), e.calls, error(e.values, truth), covered))

seconds, of_model, calls, errors, covered = np.transpose(rows)
print(f"median {1000 * np.median(seconds):.0f} ms, mean {1000 * seconds.mean():.0f} ms")
print(f"in scikit-learn: median {1000 * np.median(of_model):.0f} ms for {calls.mean():.0f} calls")
print(f"error {geometric_mean(errors):.3f}; intervals cover {covered.mean():.1%}")
print(machine())
