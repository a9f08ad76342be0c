from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from tabular import DATA, GROUPS, logistic

import chunkwise as cw
from chunkwise.models.tabular.saved import read_file

TARGET = (logistic(DATA) > 0.5).astype(int)
TRANSFORMERS = [cw.DomainSelector(), cw.ConstructedFeatures()]


@pytest.mark.parametrize("transformer", TRANSFORMERS)
def test_scikit_learns_checks(transformer):
    results = estimator_checks.check_estimator(transformer, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize("transformer", TRANSFORMERS)
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
def test_scikit_learns_checks_of_names(transformer, check):
    check(type(transformer).__name__, transformer)


def test_selection_keeps_columns_as_they_are():
    kept = cw.DomainSelector({"b": ["CAT"], "a": ["x2"]}).fit_transform(DATA)
    pd.testing.assert_frame_equal(kept, DATA[["x2", "cat"]])


def test_constructed_features_follow_the_formula_with_training_statistics():
    train, test, y = DATA[:100], DATA[100:].assign(x1=DATA.x1 * 5), TARGET[:100]
    wide, wide_test = (pd.get_dummies(rows, dtype=float) for rows in (train, test))
    terms = (wide_test - wide.min()) / (wide.max() - wide.min()) * wide.corrwith(y)
    made = cw.ConstructedFeatures(GROUPS).set_output(transform="pandas").fit(train, y)
    found = made.transform(test)
    assert list(found) == ["A", "B", "C"]
    assert found.A.to_numpy() == pytest.approx((terms.x1 + terms.x2).to_numpy())
    assert found.C.to_numpy() == pytest.approx(terms.filter(regex="x5|cat").sum(axis=1).to_numpy())
    assert made.transform(test[:1]).to_numpy() == pytest.approx(found[:1].to_numpy())


def test_missing_constant_and_unseen_values():
    train = pd.DataFrame({"x": [0, 1, 4, None], "same": 7, "kind": ["a", "b", None, "b"]})
    y = ["good", "bad", "good", "bad"]
    made = cw.ConstructedFeatures().fit(train, y)
    found = made.transform(pd.DataFrame({"x": [None, 4], "same": [7, 9], "kind": ["new", None]}))
    of_x, of_a_gap = np.corrcoef([0, 1, 4, 1], [1, 0, 1, 0])[0, 1], 3**-0.5
    assert found == pytest.approx(np.array([[of_x / 4 - of_a_gap, 0, 0], [of_x, 0, of_a_gap]]))


def test_in_a_pipeline_the_groups_do_not_interact():
    model = make_pipeline(cw.ConstructedFeatures(GROUPS), LogisticRegression(C=100))
    assert model.fit(DATA, TARGET).score(DATA, TARGET) > 0.8
    assert cw.explain_row(model, DATA.iloc[0], DATA, GROUPS).explainability.interaction < 1e-6


def test_three_named_classes_have_no_correlation():
    with pytest.raises(cw.ChunkwiseError, match="two classes"):
        cw.ConstructedFeatures(GROUPS).fit(DATA, DATA["cat"])


@pytest.mark.parametrize(
    ("name", "file", "columns"),
    [
        ("south-german-credit", "south_german_credit.csv", 16),
        ("hmeq", "hmeq.csv", 12),
        ("taiwan-credit", "taiwan_credit_default.csv.gz", 19),
    ],
)
def test_shipped_mappings_fit_their_data(name, file, columns, shared_data):
    table = pd.read_csv(shared_data / file, nrows=5)
    assert cw.DomainSelector(name).fit_transform(table).shape == (5, columns)


@pytest.mark.parametrize("suffix", [".pickle", ".skops"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_pipeline_saved_by_an_earlier_release_opens_and_transforms_as_it_did(suffix):
    """It was fitted on this table and target. The file names both transformers and both terms."""
    table = pd.DataFrame({"income": [1.0, 2, 3, 5], "job": list("abab"), "unused": [0, 1, 1, 0]})
    target = np.array([0, 1, 0, 1])
    path = Path(__file__).with_name("stored") / f"pipeline-25cb7d5{suffix}"
    pipeline = read_file(path, allow_pickle=suffix == ".pickle")
    means = np.corrcoef(table.income, target)[0, 1] * (table.income - 1) / 4
    expected = np.column_stack([means, [-1, 1, -1, 1]])
    assert pipeline[:-1].transform(table) == pytest.approx(expected)
    assert pipeline.predict(table) == pytest.approx(target, abs=1e-9)
