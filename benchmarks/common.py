"""What the benchmarks share: the model, the data, and the measure of error."""

import json
import os
import platform
from pathlib import Path

import numpy as np
import pandas as pd

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("CHUNKWISE_SHARED", ROOT.parent / "shared"))


def data_file(name):
    path = SHARED / "data" / name
    if not path.is_file():
        raise SystemExit(f"{path} is missing; docs/benchmarks.md says where the data comes from.")
    return path


def reviews():
    """IMDB texts by id."""
    return pd.read_csv(data_file("imdb.csv.gz")).set_index("id").text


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


def machine():
    return f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
