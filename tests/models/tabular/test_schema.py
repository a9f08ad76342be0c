"""Reading a model's columns assumes nothing of what another library's attributes hold."""

import numpy as np
import pytest
from additive_models import FULL, GROUPS, WORDS, YES
from mixtures import owen_values
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from skrub import TableVectorizer

import chunkwise as cw


class Foreign(TransformerMixin, BaseEstimator):
    def __init__(self, attribute, value):
        self.attribute, self.value = attribute, value

    def fit(self, X, y=None):
        self.feature_names_in_ = np.array(X.columns, object)
        setattr(self, self.attribute, self.value)
        return self

    def transform(self, X):
        return X.to_numpy()


def assert_values(model, table):
    expected, _ = owen_values(model.decision_function, table[30:31], table[:12], GROUPS)
    [found] = cw.explain_rows(model, table[30:31], table[:12], GROUPS, label=True).values.to_numpy()
    groups = [*GROUPS.values(), ["late"]]
    assert found == pytest.approx([sum(map(expected.get, it)) for it in groups], abs=1e-6)


def test_skrubs_vectorizer_has_a_dict_of_transformers():
    table = WORDS.fillna(0.0)
    assert_values(make_pipeline(TableVectorizer(), LogisticRegression()).fit(table, YES), table)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("transformers_", {"income": "passthrough"}),
        ("categories_", ["a", "b"]),
        ("categories_", [[5], [5], [5], [5], [5]]),
        ("statistics_", {}),
        ("steps", 3),
        ("_preprocessor", "none"),
        ("feature_names_in_", 5),
    ],
)
def test_another_librarys_step_may_keep_anything(attribute, value):
    step = Foreign(attribute, value)
    for first in (step, make_column_transformer((step, list(FULL)))):
        model = make_pipeline(first, LogisticRegression()).fit(FULL, YES)
        assert_values(model, FULL)
        assert "not fitted on" not in " ".join(cw.explain_rows(model, FULL[:1], FULL[:12]).notes)
