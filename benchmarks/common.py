"""What the benchmarks share: the model, the data, and the measure of error."""

import json
import multiprocessing
import os
import platform
import resource
from pathlib import Path

import numpy as np
import pandas as pd

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("CHUNKWISE_SHARED", ROOT.parent / "shared"))
WORK = Path(os.environ.get("CHUNKWISE_BENCH", ROOT / ".bench"))  # trained models, scores, results


def data_file(name):
    path = SHARED / "data" / name
    if not path.is_file():
        raise SystemExit(f"{path} is missing; docs/benchmarks.md says where the data comes from.")
    return path


def reviews():
    """IMDB texts by id."""
    return pd.read_csv(data_file("imdb.csv.gz")).set_index("id").text


def tfidf_pipeline():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rows = pd.read_csv(data_file("imdb.csv.gz"), nrows=2500)
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)).fit(rows.text, rows.label)


def chunkwise(*arguments):
    from chunkwise.cli import main

    try:
        main(list(map(str, arguments)))
    except SystemExit as ended:
        if ended.code:
            raise


def golden_games():
    """Every subset's score, for ten games on real reviews, by file name."""
    paths = sorted((ROOT / "tests" / "golden").glob("*.json"))
    return {path.stem: json.loads(path.read_text()) for path in paths}


def table_game(scores):
    """A game that looks its scores up: bit i of the index is set when player i is kept."""
    table = np.asarray(scores)
    return lambda masks: table[masks @ (1 << np.arange(masks.shape[1]))]


def error(estimate, truth):
    return np.linalg.norm(np.subtract(estimate, truth)) / np.linalg.norm(truth)


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def ratio_of_sums(theirs, ours):
    """Word the ratio of two arrays of times, with a 95% interval from resampling the documents."""
    drawn = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    low, high = np.quantile(theirs[drawn].sum(axis=1) / ours[drawn].sum(axis=1), [0.025, 0.975])
    return f"{theirs.sum() / ours.sum():.2f}× ({low:.2f} to {high:.2f})"


def per_cent(sample, statistic=np.mean, sign=""):
    """Word a statistic of shares, with its 95% bootstrap interval."""
    from chunkwise.metrics.intervals import bootstrapped

    if len(sample) < 2:
        return ""
    found = bootstrapped(sample, statistic)
    low, high = (round(100 * end) for end in (found.low, found.high))
    return f"{round(100 * found.value):{sign}} ({low} to {high})".replace("-", "−")


def markdown(rows):
    return "\n".join(
        f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    )


def peak_megabytes():
    # On Linux, ru_maxrss starts from the parent's size; this figure starts afresh.
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_a_fresh_process(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def machine():
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
