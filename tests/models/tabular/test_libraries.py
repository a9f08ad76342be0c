"""A new table library takes one file and one row, and a model without a closed form says why."""

import sys
from importlib import import_module
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from xgboost import XGBRegressor

import chunkwise as cw
from chunkwise.models import tabular
from chunkwise.models.tabular.libraries import LIBRARIES, Library
from chunkwise.models.tabular.structure import NoStructure, structure_of

MADE_UP = Path(__file__).with_name("made_up")
ROW_OF_THE_TABLE = Library(
    "Rulebook",
    "rulebook",
    is_native=lambda it: hasattr(it, "rules"),
    suffixes=(".rules",),
    magic=rb"RULEBOOK 1",
)
X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 4)), columns=list("abcd"))
Y = X.a + X.b * X.c
GROUPS = {"first": ["a", "b"], "second": ["c"], "third": ["d"]}


@pytest.fixture
def book(monkeypatch):
    monkeypatch.syspath_prepend(MADE_UP / "library")
    monkeypatch.setattr(tabular, "__path__", [*tabular.__path__, str(MADE_UP / "support")])
    LIBRARIES.insert(0, ROW_OF_THE_TABLE)
    rules = [(0, 0.0, 2, -0.5, 1.5), (1, -0.3, 3, 0.2, -2.0), (2, 0.4, 3, -1.0, 0.7)]
    yield import_module("rulebook").Rulebook(list("abcd"), rules)
    LIBRARIES.remove(ROW_OF_THE_TABLE)
    for name in ("rulebook", f"{tabular.__name__}.rulebook"):
        sys.modules.pop(name, None)


def shapley_by_brute_force(book, row):
    def mean_log_odds(groups):
        risk = book.risk(X.assign(**{name: row[name] for it in groups for name in GROUPS[it]}))
        return np.log(risk / (1 - risk)).mean()

    orders, values = list(permutations(GROUPS)), dict.fromkeys(GROUPS, 0.0)
    for order in orders:
        for at, group in enumerate(order):
            gain = mean_log_odds(order[: at + 1]) - mean_log_odds(order[:at])
            values[group] += gain / len(orders)
    return values


@pytest.mark.parametrize("file", [None, "model.rules", "known by its content"])
def test_a_new_library_is_loaded_and_explained_by_its_closed_form(book, file, tmp_path):
    if file:
        book.save(tmp_path / file)
    row = {"d": 1.0, "c": 0.5, "b": 0.1, "a": 0.3}
    found = cw.explain_row(
        tmp_path / file if file else book, row, X[list("dcba")], GROUPS, label="bad"
    )
    assert found.settings.route == "closed form"
    truth = shapley_by_brute_force(book, row)
    assert min(map(abs, truth.values())) > 0.05
    assert {it.text: it.value for it in found.chunks} == pytest.approx(truth, abs=1e-9)


def test_messages_know_a_new_librarys_files(book, tmp_path):
    with pytest.raises(cw.ModelError, match="There is no model file"):
        cw.load_model(tmp_path / "absent.rules")
    (tmp_path / "other.rules").write_text("something else")
    with pytest.raises(cw.ModelError, match="Rulebook, LightGBM, XGBoost or CatBoost"):
        cw.load_model(tmp_path / "other.rules")


class Subclass(LinearRegression):
    pass


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (KNeighborsRegressor(), "KNeighborsRegressor is not a sum"),
        (CalibratedClassifierCV(LogisticRegression(), cv=2), "CalibratedClassifierCV is not a sum"),
        (Subclass(), "Subclass is not one of scikit-learn's own classes"),
        (LGBMRegressor(n_estimators=2, linear_tree=True, verbose=-1), "linear model in each leaf"),
    ],
)
def test_a_model_without_a_closed_form_says_why(model, reason):
    with pytest.raises(NoStructure) as refusal:
        structure_of(model.fit(X, (Y > 0).astype(int)), 4)
    assert reason in refusal.value.reason
    assert not refusal.value.is_noteworthy


def test_the_note_says_why_a_function_could_not_be_followed():
    step = FunctionTransformer(lambda table: table.apply(abs))
    found = cw.explain_row(make_pipeline(step, LinearRegression()).fit(X, Y), X.iloc[0], X, GROUPS)
    [note] = [it for it in found.notes if it.code == "step-not-followed"]
    assert "FunctionTransformer" in note
    assert "apply is not known to work within a row" in note


def test_xgboost_stopped_early_in_a_pipeline_reads_categories_by_name():
    """The slice of its best rounds records no categories, so they come from the whole model."""
    table = X.assign(e=pd.Categorical(np.resize(list("xyz"), len(X))))
    target = Y + 5 * (table.e == "x")
    model = XGBRegressor(n_estimators=20, early_stopping_rounds=2, enable_categorical=True)
    model.fit(table[:40], target[:40], eval_set=[(table[40:], target[40:])], verbose=False)
    reordered = table.assign(e=table.e.cat.reorder_categories(list("zxy")))
    piped = make_pipeline("passthrough", model)
    found = cw.explain_row(piped, reordered.iloc[[0]], reordered)
    assert found.settings.route == "closed form"
    assert found.values == pytest.approx(cw.explain_row(model, table.iloc[[0]], table).values)
