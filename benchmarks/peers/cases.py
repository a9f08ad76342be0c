"""The models and documents of the comparison. Nothing was tuned on any of the documents.

Each case has five documents of its length that no model was trained on: the first five, or for
DistilBERT five that are short for their sentences, which keeps their truth affordable.
"""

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
    peers: tuple[str, ...] = ()  # if not all


_TEN = (24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2068)
_MANY = (64, 128, 256, 512, 1024, 2048, 4096)
_ARTICLES = ("train-0000364", "test-0000950", "train-0000258", "train-0000412", "test-0001020")
PROMPT = "Review: {text}\n\nDid the reviewer like the film? Answer Yes or No."
CASES = {
    "distilbert-10": Case(
        "10 sentences, DistilBERT",
        MODEL,
        ("test/pos/503_9", "train/pos/10413_10", "train/neg/3603_1", "test/pos/10989_8",
         "train/neg/329_1"),
        _TEN,
        _TEN,
        seeds=2,
    ),
    "topics-10": Case(
        "10 sentences, five classes, MiniLM",
        "topics",
        ("test-0810", "test-0821", "test-0865", "test-0917", "test-0924"),
        _TEN,
        _TEN,
        seeds=2,
        corpus="medical",
    ),
    "distilbert-25": Case(
        "22 to 26 sentences, DistilBERT",
        MODEL,
        ("train/neg/3971_1", "test/neg/10271_1", "train/pos/7534_10", "test/pos/974_10",
         "test/neg/5435_1"),
        (),  # no race, since its truth is too rough to rank methods near an error of 0.1
        (),
        seeds=1,
        truth_calls=900,
    ),
    "tiny-25": Case(
        "23 to 27 sentences, two-layer BERT",
        "tiny",
        ("train/neg/1841_4", "test/neg/1739_3", "train/pos/4322_10", "test/neg/1226_1",
         "test/neg/4928_1"),
        _MANY,
        (48, 64, 96, 144, 216, 324),
        seeds=1,
        truth_calls=2000,
    ),
    "windows-100": Case(
        "100+ sentences in windows, two-layer BERT",
        "tiny",
        _ARTICLES,
        _MANY[2:5],
        (256, 384, 512, 768, 1024),
        seeds=1,
        truth_calls=400,  # a window
        window=256,
        corpus="hyperpartisan",
        peers=("Captum ShapleyValueSampling",),
    ),
    "tfidf-100": Case(
        "100+ sentences, TF-IDF",
        "tfidf",
        _ARTICLES,
        (*_MANY[4:], 8192, 16384),
        (*_MANY[3:], 8192, 16384),
        seeds=1,
        truth_calls=400_000,
        corpus="hyperpartisan",
        peers=("shap Kernel", "shapiq LeverageSHAP", "shapiq OddSHAP"),
    ),
    "tokens": Case(
        "tokens, two-layer BERT",
        "tiny",
        ("test/pos/3328_8", "train/neg/3396_3", "train/pos/1058_10", "train/neg/9577_1",
         "test/pos/6838_9"),
        _MANY,
        (96, 144, 216, 324, 486, 729),
        seeds=1,
        truth_calls=8000,
        by="token",
    ),
    "prompted-8": Case(
        "8 sentences, a prompt to SmolLM2-135M",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        ("train/pos/7031_10", "test/pos/2752_10", "test/pos/3507_10", "train/neg/367_2",
         "train/pos/9777_8"),
        _TEN[:8],
        (20, *_TEN[:8]),
        seeds=1,
    ),
}  # fmt: skip


def texts_of(case):
    table = pd.read_csv(data_file(f"{case.corpus}.csv.gz"), dtype=str).set_index("id").text
    return {name: table[name] for name in case.documents}


@cache
def model_named(name, window=None):
    if "Instruct" in name:
        return cw.load_model(name, prompt=PROMPT, labels=["No", "Yes"], device="cpu")
    if name == "tfidf":
        return cw.load_model(tfidf_pipeline())
    if name in TRAINED:
        if not (WORK / name / "training.json").exists():
            corpus, encoder, *flags = TRAINED[name].split()
            flags += ["--learning-rates", "1e-3", "--encoder", encoder, "--out", WORK / name]
            chunkwise("train", data_file(f"{corpus}.csv.gz"), *flags)
        name = str(WORK / name / "init-1")
    return cw.load_model(name, window=window, device="cpu")
