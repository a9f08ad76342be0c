"""The golden table, and the functions whose H statistics R computed on it."""

import json

import numpy as np
import pandas as pd
from support import ROOT

FOLDER = ROOT / "tests" / "golden" / "interaction"
DATA = pd.read_csv(FOLDER / "data.csv")
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
GROUPS = EXPECTED["groups"]
LOANS = ROOT / "examples" / "loans.csv"
LOAN_GROUPS = ROOT / "examples" / "loans.toml"


def additive(d):
    of_category = 1.5 * (d["cat"] == "b") - (d["cat"] == "c")
    return 1 + 2 * d.x1 - d.x2 + d.x3**2 + np.sin(d.x4) + 0.5 * d.x5 + of_category


def product(d):
    return d.x3 * d.x4


def mixed(d):
    return 2 * (d.x1 - d.x2) ** 2 + 0.3 * d.x3 + 0.2 * d.x4 * d.x5 + 0.5 * d.x3 * (d["cat"] == "b")


def log_odds(d):
    return -1 + 1.5 * d.x1 - 0.5 * d.x2 + d.x3 + 0.8 * d.x4 - 0.6 * d.x5 + 1.2 * (d["cat"] == "c")


def logistic(d):
    return 1 / (1 + np.exp(-log_odds(d)))


def step(d):
    low = 2 * ((d["cat"] != "a") & (d.x5 > 1)) - (d["cat"] == "a")
    return np.where(d.x1 > 0.2, 1 + 2 * (d.x3 > -0.5), low) + 0.5 * (d.x4 > 0)


FUNCTIONS = {each.__name__: each for each in (additive, product, mixed, logistic, step)}

AWKWARD = pd.DataFrame(
    {
        "count": np.array([1, 2, 3, 4], dtype=np.int32),
        "flag": [True, False, True, False],
        "grade": pd.Categorical(["b", "a", None, "b"], categories=["c", "b", "a"], ordered=True),
        "name": pd.Series(["x", None, "y", "x"], dtype=object),
        "text": pd.array(["p", "q", None, "q"], dtype="string"),
        "maybe": pd.array([1, None, 3, 1], dtype="Int64"),
        "size": np.array([0.1, np.nan, 2.5, 1], dtype=np.float32),
        "day": pd.to_datetime(["2024-01-01", "2024-01-02", None, "2024-01-01"]),
    }
).set_axis([7, 7, 3, 1])


def strict_about_dtypes(rows):
    assert rows.dtypes.equals(AWKWARD.dtypes)
    return 1 / (1 + rows["count"] * (1 + rows["size"].isna()) + rows.flag)
