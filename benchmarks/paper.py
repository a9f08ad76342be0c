"""The experiment of Zafar et al.: train three models, then audit their explanations.

Give a folder for the results, and optionally the names of some experiments; the same command
resumes. By default the samples are small, about 70 minutes on two cores. --full is for a GPU.
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from common import chunkwise, data_file

from chunkwise.text.outline import split
from chunkwise.text.spans import Span

ENCODERS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "distilbert": "distilbert/distilbert-base-uncased",
    "distilroberta": "distilbert/distilroberta-base",
}
TINY = "google/bert_uncased_L-2_H-128_A-2"
# The paper drops articles of under 500 words, since length alone predicts their label.
CORPORA = {"imdb": "words > 0", "medical": "words > 0", "hyperpartisan": "words >= 500"}


@dataclass
class Experiment:
    corpus: str
    encoder: str
    training: str
    auditing: str
    only: str = "words > 0"  # the documents to learn from and test on
    shortest_first: bool = False


FULL = {
    f"{corpus}-{name}": Experiment(corpus, encoder, "", "--runs 10 --steps 300 --limit 1000")
    for corpus in CORPORA
    for name, encoder in ENCODERS.items()
}
FROZEN, TWICE = "--tuned-layers 0", "--runs 2"
SMALL = {
    "imdb": Experiment(
        "imdb", ENCODERS["distilbert"], FROZEN, f"{TWICE} --limit 20", "characters < 600", True
    ),
    **{
        corpus: Experiment(
            corpus, TINY, f"{FROZEN} --window 256", f"{TWICE} --limit 10 --budget 900"
        )
        for corpus in ("medical", "hyperpartisan")
    },
}
# Too small to find anything: these show that each encoder goes through every step.
SMALL |= {
    name: Experiment(
        "imdb",
        encoder,
        "--limit 30 --learning-rates 1e-3 --tuned-layers 2 --epochs 1",
        "--runs 1 --limit 1 --budget 128 --steps 8",
        "characters < 170",
        True,
    )
    for name, encoder in ENCODERS.items()
}


def carry_out(experiment, folder):
    folder.mkdir(parents=True, exist_ok=True)
    models, corpus, sample = folder / "models", folder / "corpus.csv", folder / "sample.jsonl"
    if not (models / "training.json").exists():
        rows = pd.read_csv(data_file(f"{experiment.corpus}.csv.gz"))
        rows = rows.assign(words=rows.text.str.split().str.len(), characters=rows.text.str.len())
        rows.query(CORPORA[experiment.corpus]).query(experiment.only).to_csv(corpus, index=False)
        flags = experiment.training.split()
        chunkwise("train", corpus, "--encoder", experiment.encoder, "--out", models, *flags)
    test = list(map(json.loads, (models / "test.jsonl").read_text().splitlines()))
    if experiment.shortest_first:  # of those with three sentences, so that there is a ranking
        test.sort(key=lambda row: (sentences(row["text"]) < 3, len(row["text"])))
    sample.write_text("\n".join(map(json.dumps, test)))
    flags = ["--estimator", "kernel", *experiment.auditing.split()]
    chunkwise("audit", sample, "--model", models, "--out", folder / "audit", *flags)


def sentences(text):
    return len(split(text, Span(0, len(text)), "sentence", "en"))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("names", nargs="*")
parser.add_argument("--full", action="store_true")
given = parser.parse_args()
experiments = FULL if given.full else SMALL
for name in given.names or experiments:
    print(f"\n== {name}", flush=True)
    carry_out(experiments[name], given.folder / name)
