"""The models and documents of the comparison. The estimator was tuned on none of the documents."""

from dataclasses import dataclass
from functools import cache

import pandas as pd
from common import MODEL, WORK, chunkwise, data_file, tfidf_pipeline

import chunkwise as cw

TRAINED = {
    "tiny": "imdb google/bert_uncased_L-2_H-128_A-2 --limit 2500 --tuned-layers 2 --epochs 2",
    "topics": "medical sentence-transformers/all-MiniLM-L6-v2 --limit 800 --tuned-layers 0",
}


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    documents: tuple[str, ...]
    budgets: tuple[int, ...]  # for peers; a method stops once it is clearly accurate enough
    our_budgets: tuple[int, ...]
    seeds: int
    truth_calls: int = 0  # where a game is too large to enumerate
    by: str = "sentence"
    window: int | None = None
    corpus: str = "imdb"


_TEN = (24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2068)
_MANY = (64, 128, 256, 512, 1024, 2048, 4096)
CASES = {
    "distilbert-10": Case(
        "10 sentences, DistilBERT",
        MODEL,
        ("test/pos/503_9", "train/neg/1705_1", "test/neg/11633_2", "train/pos/8138_10"),
        _TEN,
        _TEN,
        seeds=4,
    ),
    "topics-10": Case(
        "10 sentences, five classes, MiniLM",
        "topics",
        ("test-0807", "test-0810", "test-0821"),
        _TEN,
        _TEN,
        seeds=4,
        corpus="medical",
    ),
    "distilbert-25": Case(
        "24 sentences, DistilBERT",
        MODEL,
        ("test/pos/974_10",),
        (256, 640),
        (64, 96, 144, 216, 324),
        seeds=1,
        truth_calls=3000,
    ),
    "tiny-25": Case(
        "24 sentences, two-layer BERT",
        "tiny",
        ("test/neg/3620_4", "test/neg/2229_4"),
        _MANY,
        (48, 64, 96, 144, 216, 324),
        seeds=2,
        truth_calls=4000,
    ),
    "windows-100": Case(
        "100+ sentences in windows, two-layer BERT",
        "tiny",
        ("train-0000549",),
        _MANY[1:],
        (256, 384, 512, 768, 1024),
        seeds=2,
        truth_calls=3000,  # a window
        window=256,
        corpus="hyperpartisan",
    ),
    "tfidf-100": Case(
        "100+ sentences, TF-IDF",
        "tfidf",
        ("train-0000549",),
        _MANY[1:],
        (384, *_MANY[3:]),
        seeds=2,
        truth_calls=200_000,
        corpus="hyperpartisan",
    ),
    "tokens": Case(
        "tokens, two-layer BERT",
        "tiny",
        ("train/neg/5464_2", "train/pos/5622_10"),
        _MANY,
        (96, 144, 216, 324, 486, 729),
        seeds=2,
        truth_calls=20_000,
        by="token",
    ),
}


def texts_of(case):
    table = pd.read_csv(data_file(f"{case.corpus}.csv.gz"), dtype=str).set_index("id").text
    return {name: table[name] for name in case.documents}


@cache
def model_named(name, window=None):
    if name == "tfidf":
        return cw.load_model(tfidf_pipeline())
    if name in TRAINED:
        if not (WORK / name / "training.json").exists():
            corpus, encoder, *flags = TRAINED[name].split()
            flags += ["--learning-rates", "1e-3", "--encoder", encoder, "--out", WORK / name]
            chunkwise("train", data_file(f"{corpus}.csv.gz"), *flags)
        name = str(WORK / name / "init-1")
    return cw.load_model(name, window=window, device="cpu")
