"""Reports whose label hangs on one planted sentence, and models that do or do not read it."""

import zlib

import numpy as np

_EVIDENCE = ["It is broken.", "It is damaged."]


def report(number, sentences=5):
    rng = np.random.default_rng(number)
    parts = [f"Item {rng.integers(10**6)} came." for _ in range(sentences - 2)] + _EVIDENCE
    text = " ".join(rng.permutation(parts))
    marked = [[text.index(each), text.index(each) + len(each)] for each in _EVIDENCE]
    return {"id": f"{number:03}", "text": text, "rationales": marked}


def _reading(broken, damaged):
    def model(texts):
        evidence = [broken * ("broken" in it) + damaged * ("damaged" in it) for it in texts]
        return 1 / (1 + np.exp(2 - np.array(evidence)))

    return model


trained, twin = _reading(4, 3), _reading(3, 4.5)


def untrained(texts):
    """Every word gets an arbitrary weight, and the evidence next to none."""
    weights = [
        [zlib.crc32(w.encode()) / 2**32 - 0.5 for w in it.split() if w.isdigit()] for it in texts
    ]
    return 1 / (1 + np.exp(-np.array(list(map(sum, weights)))))
