"""Seeded calls that between them take every way from an input to a result."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import tabular
from corpora import RECORDS
from planted import report
from support import REVIEW, ROOT, dividend_game, keyword_logits, keywords, saturating

import chunkwise as cw

HERE = ROOT / "tests" / "release"
NETWORK = ROOT / "tests" / "formats" / "models-1" / "init-1"
LONGER = f"{REVIEW} So good, and yet so dull! A superb, superb score. It ends."
SHORT = "So good, so dull. So dull. So good."
ROWS = tabular.DATA[["x1", "x2", "x3", "x4", "x5", "cat"]]


def three_labels(texts):
    logits = np.tanh(keyword_logits(texts) / 3)
    lengths = np.array([len(text) for text in texts]) / 100
    return np.column_stack([logits, lengths, -logits * lengths])


def of_pairs(pairs):
    return saturating([" ".join(pair) for pair in pairs])


def of_many_columns(rows):
    return 1 / (1 + np.exp(-np.tanh(rows.to_numpy() @ np.linspace(-1, 2, rows.shape[1]))))


def wide_row(**options):
    table = np.sin(np.arange(60 * 16) ** 2).reshape(60, 16)
    columns = pd.DataFrame(table).add_prefix("c")
    return cw.explain_row(of_many_columns, columns.iloc[0], columns, seed=2, **options)


def row(model=tabular.logistic, groups=tabular.GROUPS, **options):
    return cw.explain_row(model, ROWS.iloc[3], ROWS, groups, **options)


def text(model=saturating, given=LONGER, **options):
    return cw.explain(model, given, progress=False, **options)


def named(**options):
    return cw.load_model(three_labels, outputs="logits", labels=["a", "b", "c"], **options)


CASES = {
    "enumerated": lambda: text(given=REVIEW),
    "additive": lambda: text(keywords, seed=1),
    "adaptive": lambda: text(seed=3),
    "tight budget": lambda: text(budget=24, tolerance=0.01, seed=1),
    "kernel": lambda: text(estimator="kernel", budget=400, seed=4),
    "opened": lambda: text(refine=2, refine_by="word", estimator="exact"),
    "indirect": lambda: text(given=SHORT, method="shap-indirect", refine=1, seed=5),
    "three labels": lambda: text(named(), REVIEW, label="c", scale="probability"),
    "unread": lambda: text(named(window=12)),
    "windows": lambda: text(named(window=16), long="windows", refine=1, refine_by="word"),
    "pair": lambda: text(of_pairs, ("Is it good?", REVIEW), fixed="first"),
    "own spans": lambda: text(by=[(0, 19), (20, 37), (50, 67)]),
    "over 100 chunks": lambda: text(keywords, LONGER * 3, by="word", budget=500, seed=6),
    "row": lambda: row(),
    "row by column": lambda: row(tabular.mixed, None, scale="score"),
    "row against a sample": lambda: row(sample=80, seed=7, label=0),
    "row by kernel": lambda: row(groups=None, estimator="kernel", budget=300, seed=8),
    "wide row": lambda: wide_row(budget=90, tolerance=0.01),
}
TORCH_CASES = {
    "network": lambda: text(NETWORK, SHORT, refine=1),
    "network, deleting": lambda: text(NETWORK, SHORT, removal="delete", by="phrase"),
    "gradients": lambda: text(NETWORK, SHORT, method="ig", steps=12),
}


def game_values():
    found = cw.shapley(dividend_game(9, 0)[0], 9, budget=64, seed=1)
    names = ("values", "stderr", "base", "score", "calls", "exact", "error")
    return {name: np.asarray(getattr(found, name)).tolist() for name in names}


def run_in(folder, **options):
    """Every fourth document is estimated, and so depends on the seed that its text gives it."""
    return cw.explain_corpus("support:saturating", RECORDS[:6], folder, progress=False, **options)


def audit_in(folder, **options):
    models = {"twin": "planted:twin", "untrained": "planted:untrained"}
    chosen = {"estimator": "kernel", "budget": 99, "runs": 2, "progress": False}
    reports = [report(number, 4) for number in range(4)]
    return cw.audit("planted:trained", reports, folder, **models | chosen | options)


def records_of(run):
    return {result.id: json.loads(result.explanation.to_json()) for result in run}


def assert_same_quantity(now, then):
    """A better estimate is of the same chunks and scores, and lies within the two's errors."""
    unchanged = then.keys() - {"chunks", "other_labels", "explainability", "error", "converged"}
    assert_holds(now, {key: then[key] for key in unchanged - {"calls", "notes", "flip"}})
    for new, old in zip(now["chunks"], then["chunks"], strict=True):
        assert_holds(new, {key: old[key] for key in ("start", "end", "text")})
        assert len(new["children"]) == len(old["children"]) or new["value"] != old["value"]
        assert abs(new["value"] - old["value"]) <= 4 * np.hypot(new["stderr"], old["stderr"]) + 1e-4


def assert_holds(now, then, where="", rounding=1e-4):
    """Whatever the release gave is still there. Another processor may round differently."""
    if isinstance(then, dict):
        for key in then.keys() - {"version"}:
            assert key in now, f"{where}.{key} is gone"
            assert_holds(now[key], then[key], f"{where}.{key}", rounding)
    elif where.endswith(".notes"):  # there may be more to say
        assert [note for note in then if note not in now] == [], where
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for at, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{at}]", rounding)
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=rounding, abs=rounding), where
    elif re.search(r"\.model$", where):  # a folder's name depends on where the checkout is
        assert str(now).rpartition("/")[2] == str(then).rpartition("/")[2], where
    else:
        assert now == then, where
