"""Ordinary models load from .skops files with no flag; other code and damaged trees do not."""

import json

import numpy as np
import pandas as pd
import pytest
import skops.io
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from support import in_a_process
from tabular import LOANS
from xgboost import XGBClassifier

import chunkwise as cw
from chunkwise.models.tabular.model import TableModel

TABLE = pd.read_csv(LOANS)[:200]
X, Y = TABLE[["income", "debt_ratio", "late_payments", "branch"]], TABLE.outcome == "default"


def prepared(learner):
    numbers = SimpleImputer(), make_column_selector(dtype_include=np.number)
    columns = make_column_transformer(numbers, (OneHotEncoder(sparse_output=False), ["branch"]))
    return make_pipeline(columns, learner)


@pytest.mark.parametrize(
    "model",
    [
        prepared(ensemble.RandomForestClassifier(3)),
        prepared(ensemble.GradientBoostingClassifier(n_estimators=3)),
        prepared(ensemble.BaggingClassifier(n_estimators=2, max_features=2)),
        prepared(CalibratedClassifierCV(DecisionTreeClassifier(), cv=2)),
        prepared(GridSearchCV(DecisionTreeClassifier(), {}, scoring="roc_auc", cv=KFold(2))),
        prepared(LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)),
        prepared(XGBClassifier(n_estimators=3, n_jobs=1)),
        make_pipeline(cw.ConstructedFeatures(), LogisticRegression()),
        make_pipeline(
            ensemble.HistGradientBoostingClassifier(max_iter=3, categorical_features=["branch"])
        ),
    ],
    ids=lambda model: type(model[-1]).__name__,
)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_an_ordinary_model_needs_no_flag(model, tmp_path):
    skops.io.dump(model.fit(X, Y), path := tmp_path / "model.skops")
    loaded = TableModel(cw.load_model(path), X.columns)
    assert loaded.predict(X).values == pytest.approx(model.predict_proba(X))


def test_reading_a_file_imports_no_torch(tmp_path):
    skops.io.dump(prepared(DecisionTreeClassifier()).fit(X, Y), path := tmp_path / "model.skops")
    code = "import sys, chunkwise; chunkwise.load_model(sys.argv[1]); print('torch' in sys.modules)"
    ran = in_a_process("-c", code, path)
    assert ran.stdout == "False\n", ran.stderr


def test_only_what_is_refused_is_named(tmp_path):
    model = make_pipeline(FunctionTransformer(json.dumps), prepared(LogisticRegression()))
    skops.io.dump(model, path := tmp_path / "model.skops")
    with pytest.raises(cw.ModelError, match=r"vouch for \(json.dumps\)"):
        cw.load_model(path)


@pytest.mark.parametrize(("field", "value"), [(0, 10**6), (1, 0), (2, 99), (2, -3)])
def test_a_damaged_tree_is_never_run(field, value, tmp_path):
    """The fields are a split's left child, right child and column."""
    forest = prepared(ensemble.RandomForestClassifier(2)).fit(X, Y)
    tree = forest[-1].estimators_[1].tree_
    (tree.children_left, tree.children_right, tree.feature)[field][0] = value
    boosted = prepared(ensemble.HistGradientBoostingClassifier(max_iter=2)).fit(X, Y)
    boosted[-1]._predictors[1][0].nodes[("left", "right", "feature_idx")[field]][0] = value
    for model in (forest, boosted):
        skops.io.dump(model, path := tmp_path / "model.skops")
        with pytest.raises(cw.ModelError, match="damaged"):
            cw.load_model(path)
