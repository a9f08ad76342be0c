"""The experiment of Zafar et al.: train three models, then audit their explanations.

Give a folder for the results, and optionally the names of some experiments; the same command
resumes. Each corpus is audited twice, with the paper's sampled KernelSHAP and with our default.
By default the encoder and the samples are what two cores allow. --full is for a GPU.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from common import chunkwise, data_file

ENCODERS = {
    "bert": "google-bert/bert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "distilbert": "distilbert/distilbert-base-uncased",
    "distilroberta": "distilbert/distilroberta-base",
}
TINY = "google/bert_uncased_L-2_H-128_A-2"
# The paper drops articles of under 500 words, since length alone predicts their label.
CORPORA = {"imdb": "words > 0", "medical": "words > 0", "hyperpartisan": "words >= 500"}
ARMS = {"kernel": "--estimator kernel", "default": "--methods shap,shap-indirect"}


@dataclass
class Experiment:
    corpus: str
    encoder: str
    training: str
    auditing: str
    documents: int
    audited: str = "words > 0"  # the test documents to draw from


FULL = {
    f"{corpus}-{name}": Experiment(corpus, encoder, "", "--runs 10 --steps 300", 1000)
    for corpus in CORPORA
    for name, encoder in ENCODERS.items()
}
TUNED = "--tuned-layers 2 --learning-rates 3e-4 --window 256"
ORDINARY = "125 <= words <= 160"  # within the middle half of both reviews and abstracts
SMALL = {
    "imdb": Experiment("imdb", TINY, f"{TUNED} --epochs 2 --limit 4000", "--runs 2", 60, ORDINARY),
    # Two of these abstracts are copies of others.
    "medical": Experiment("medical", TINY, f"{TUNED} --epochs 3", "--runs 2", 62, ORDINARY),
    "hyperpartisan": Experiment(
        "hyperpartisan", TINY, f"{TUNED} --epochs 6", "--runs 2", 6, "words <= 700"
    ),
}


def chosen(rows, condition):
    return rows[rows.assign(words=rows.text.str.split().str.len()).eval(condition)]


def trained(experiment, folder):
    models, corpus = folder / "models", folder / "corpus.csv"
    if not (models / "training.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        rows = pd.read_csv(data_file(f"{experiment.corpus}.csv.gz"))
        chosen(rows, CORPORA[experiment.corpus]).to_csv(corpus, index=False)
        flags = experiment.training.split()
        chunkwise("train", corpus, "--encoder", experiment.encoder, "--out", models, *flags)
    return models


def carry_out(experiment, folder, arms, most):
    models, sample = trained(experiment, folder), folder / "sample.jsonl"
    test = pd.read_json(models / "test.jsonl", lines=True, dtype=False)  # it is shuffled
    chosen(test, experiment.audited).to_json(sample, orient="records", lines=True)
    flags = [*experiment.auditing.split(), "--limit", min(experiment.documents, most)]
    for arm in arms:
        where = ["--model", models, "--out", folder / arm, "--long", "windows"]
        chunkwise("audit", sample, *where, *flags, *ARMS[arm].split())


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("names", nargs="*")
parser.add_argument("--full", action="store_true")
parser.add_argument("--arm", choices=ARMS, help="audit with only this estimator")
parser.add_argument("--most", type=int, default=10**9, help="documents to audit for now")
given = parser.parse_args()
experiments, arms = FULL if given.full else SMALL, [given.arm] if given.arm else ARMS
for name in given.names or experiments:
    print(f"\n== {name}", flush=True)
    carry_out(experiments[name], given.folder / name, arms, given.most)
