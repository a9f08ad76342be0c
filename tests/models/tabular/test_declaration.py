"""Declared sources are used only where nothing is proved, and only if no test refutes them."""

import json

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from traced import AMOUNTS, LOANS, assert_exact, boosted, traced

import chunkwise as cw
from chunkwise.explainers.rows.options import RowOptions
from chunkwise.models.tabular.declaration import Declaration
from chunkwise.models.tabular.pipelines import Trace

LTV = {"LTV": ["LOAN", "VALUE"]}
NUMBERS = LOANS[AMOUNTS]


def with_ltv(X):
    return X.assign(LTV=X.LOAN / X.VALUE)


class Hidden(BaseEstimator, TransformerMixin):
    """Applies a function in a way that cannot be followed."""

    def __init__(self, function=with_ltv):
        self.function = function

    def fit(self, X, y=None):
        self.is_fitted_ = True
        return self

    def transform(self, X):
        return self.function(X) if isinstance(X, pd.DataFrame | np.ndarray) else None


class Named(Hidden):
    def get_feature_names_out(self, input_features=None):
        return np.array(["DEBT", "LTV"])


def debt_and_ltv(cells):
    return np.c_[cells[:, 2], cells[:, 0] / cells[:, 1]]


def notes_if_tight(step, sources, table=LOANS):
    declaration = Declaration(RowOptions(sources=sources).sources, list(table))
    trace, found, truth = traced(step.fit(table), table, declaration)
    np.testing.assert_array_equal(found, truth)
    assert trace.unknown == []
    return declaration.conclude()


def refusal(step, sources, table=LOANS):
    with pytest.raises(cw.InputError) as caught:  # noqa: PT012
        declaration = Declaration(sources, list(table))
        Trace([step.fit(table)], list(table), declaration, table)
        declaration.conclude()
    return str(caught.value)


def test_a_declared_feature_has_its_columns_and_the_others_keep_their_own():
    [note] = notes_if_tight(Hidden(), {"LTV": ["loan", "Value"]})
    assert note.code == "declared-sources"
    assert "Hidden" in note


def test_an_empty_declaration_says_that_every_column_keeps_to_itself():
    assert notes_if_tight(Hidden(lambda X: X.fillna({"JOB": "x"})[["JOB", "LOAN"]]), {})


def test_an_array_is_declared_by_place_or_by_the_names_that_its_step_gives():
    by_place = make_pipeline(SimpleImputer(), Hidden(debt_and_ltv))
    assert notes_if_tight(by_place, {0: "DEBT", 1: ["LOAN", "VALUE"]}, NUMBERS)
    assert notes_if_tight(make_pipeline(SimpleImputer(), Named(debt_and_ltv)), LTV, NUMBERS)
    assert "'0', which" in refusal(by_place, {"1": ["LOAN", "VALUE"]}, NUMBERS)


def test_inputs_that_earlier_steps_made_keep_their_sources():
    prepare = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["JOB"]), (SimpleImputer(), ["LOAN", "VALUE"])
    ).set_output(transform="pandas")
    ratio = Hidden(lambda X: X.assign(LTV=X.simpleimputer__LOAN / X.simpleimputer__VALUE))
    assert notes_if_tight(make_pipeline(prepare, ratio, StandardScaler()), LTV)


def test_a_union_with_a_declared_step_is_tight_unless_the_step_changes_its_input():
    ratio = Hidden(lambda X: (X.LOAN / X.VALUE).to_frame("LTV"))
    assert notes_if_tight(make_union(ratio, StandardScaler()), LTV, NUMBERS)

    def overwrites(X):
        X["DEBT"] = X.LOAN
        return (X.LOAN / X.VALUE).to_frame("LTV")

    union = make_union(Hidden(overwrites), StandardScaler()).fit(NUMBERS.copy())
    with pytest.raises(cw.InputError, match="FeatureUnion"):
        Trace([union], AMOUNTS, Declaration(LTV, AMOUNTS), NUMBERS)


def test_what_is_proved_needs_no_declaration_and_overrules_one():
    step = FunctionTransformer(lambda X: X.assign(LTV=X.LOAN / X.VALUE))
    assert notes_if_tight(step, {"LTV": ["DEBT"]}) == []


@pytest.mark.parametrize(
    ("ltv", "column"),
    [
        (lambda X: X.LOAN / X.VALUE + 1e-9 * X.DEBT.fillna(0), "DEBT"),
        (lambda X: (X.LOAN / X.VALUE).where(X.JOB.notna()), "JOB"),
        # No real row sets these off.
        (
            lambda X: X.LOAN / X.VALUE + (LOANS.DEBT.max() == X.DEBT) * (X.LOAN.min() == X.LOAN),
            "DEBT",
        ),
        (lambda X: X.LOAN / X.VALUE + (X.WHY == "car") * (LOANS.LOAN[2] == X.LOAN), "WHY"),
        (lambda X: X.LOAN / X.VALUE / X.DEBT.isna().mean().clip(0.01), "DEBT"),
    ],
)
def test_a_contradiction_names_the_feature_and_the_column(ltv, column):
    message = refusal(Hidden(lambda X: X.assign(LTV=ltv(X))), LTV)
    assert f"makes 'LTV' from 'LOAN' and 'VALUE', but it also changes with '{column}'" in message


def test_a_column_that_keeps_its_name_is_tested_too():
    step = Hidden(lambda X: X.assign(VALUE=X.VALUE.fillna(X.LOAN)))
    assert "makes 'VALUE' from 'VALUE', but it also changes with 'LOAN'" in refusal(step, {})


def test_what_is_misspelt_or_left_out_is_refused():
    assert "makes 'LTV', which `sources=` does not declare" in refusal(Hidden(), {})
    assert "It declares 'LVT'" in refusal(Hidden(), {"LVT": ["LOAN", "VALUE"]})
    assert "did you mean 'DEBT'?" in refusal(Hidden(), LTV | {"DEBTS": ["DEBT"]})
    assert "Did you mean 'VALUE'?" in refusal(Hidden(), {"LTV": ["LOAN", "VALEU"]})


def test_a_step_that_cannot_be_tested_is_refused():
    rng = np.random.default_rng(0)
    noisy = Hidden(lambda X: X.assign(LOAN=X.LOAN + rng.random(len(X))))
    assert "two results for the same rows" in refusal(noisy, {})
    dummies = Hidden(lambda X: pd.get_dummies(X[["LOAN", "WHY"]]))
    declared = {f"WHY_{it}": ["WHY"] for it in LOANS.WHY}
    assert "cannot be tested" in refusal(dummies, declared)


def coded_with_ltv(X):
    return X.assign(LTV=X.LOAN / X.VALUE, JOB=X.JOB == "self", WHY=X.WHY == "car")


@pytest.fixture(scope="module")
def model():
    return boosted(Hidden(coded_with_ltv))


def test_declared_values_are_exact_and_say_what_they_rest_on(model):
    found = assert_exact(model, {name: [name] for name in LOANS}, sources=LTV)
    assert all("declared-sources" in [note.code for note in each.notes] for each in found)
    undeclared = cw.explain_row(model, LOANS.iloc[0], LOANS.head(40))
    np.testing.assert_allclose(undeclared.values, found[0].values, atol=1e-9)
    assert "declared-sources" not in [note.code for note in undeclared.notes]


def test_a_wrong_declaration_gives_no_values(model):
    with pytest.raises(cw.InputError, match="also changes with 'VALUE'"):
        cw.explain_row(model, LOANS.iloc[0], LOANS, sources={"LTV": ["LOAN"]})
    with pytest.raises(cw.InputError, match="'DTI', which no step of the model makes"):
        cw.explain_rows(model, LOANS.head(2), LOANS, sources=LTV | {"DTI": ["DEBT"]})


def test_the_command_takes_a_file_of_sources(model, command, tmp_path):
    joblib.dump(model, saved := tmp_path / "model.joblib")
    LOANS.head(40).to_csv(rows := tmp_path / "loans.csv", index=False)
    sources = tmp_path / "sources.toml"
    given = [rows, "--model", saved, "--allow-pickle", "--background", rows, "--sources", sources]
    sources.write_text('LTV = ["LOAN"]')
    status, _, complaint = command("reasons", *given, "--id", "1")
    assert status == 1
    assert "By --sources, the step Hidden makes 'LTV' from 'LOAN', but" in complaint
    sources.write_text('LTV = ["LOAN", "VALUE"]')
    status, printed, _ = command("reasons", *given, "--out", tmp_path / "reasons.csv", "--json")
    assert status == 0
    assert any("rest on" in note for note in json.loads(printed)["notes"])


def test_the_option_is_a_mapping_or_a_file(tmp_path):
    (path := tmp_path / "sources.toml").write_text('LTV = ["LOAN", "VALUE"]\n3 = "DEBT"\nONE = []')
    assert RowOptions(sources=path).sources == {"LTV": ("LOAN", "VALUE"), "3": ("DEBT",), "ONE": ()}
    path.write_text("")
    assert RowOptions(sources=str(path)).sources == {}
    for bad, message in [
        (["LOAN"], "must map features"),
        ({"LTV": {"a": 1}}, "must list its columns"),
        (tmp_path / "absent.toml", "absent.toml"),
    ]:
        with pytest.raises(cw.InputError, match=message):
            RowOptions(sources=bad)
