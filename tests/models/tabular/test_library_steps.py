"""Each library's steps are traced to the columns that their outputs really change with."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing as pre
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from traced import AMOUNTS, LOANS, TARGET, assert_exact, assert_tight, boosted, traced

from chunkwise.models.tabular.pipelines import Trace
from chunkwise.models.tabular.structure import CONSTANT

IS_BAD = (TARGET > 0.5).astype(int)
BY_COLUMN = {name: [name] for name in LOANS}


@pytest.fixture
def ce():
    return pytest.importorskip("category_encoders")


@pytest.fixture
def skrub():
    return pytest.importorskip("skrub")


@pytest.fixture
def optbinning():
    return pytest.importorskip("optbinning")


def test_products_have_the_columns_of_their_factors_and_constants_have_none():
    steps = make_pipeline(SimpleImputer(), pre.PolynomialFeatures(2)).fit(LOANS[AMOUNTS])
    trace = assert_tight(steps, LOANS[AMOUNTS])
    assert not trace.of(np.array([0, CONSTANT])).any()


def test_many_features_of_a_text_belong_to_its_column():
    words = HashingVectorizer(n_features=50_000)
    step = make_column_transformer((words, "WHY"), (pre.StandardScaler(), ["LOAN"])).fit(LOANS)
    trace = Trace([step], list(LOANS), None, LOANS)
    assert trace.of(np.arange(50_001)).sum(axis=0).tolist() == [1, 0, 0, 0, 50_000]
    assert trace.has_unknown_steps
    assert trace.unknown == []


@pytest.mark.parametrize(
    "name",
    "BackwardDifference BaseN Binary CatBoost Count CountTarget GLMM Gray Helmert JamesStein "  # noqa: SIM905
    "LeaveOneOut MEstimate MultiHot OneHot Ordinal Polynomial Quantile RankHot Sum Target "
    "WOE".split(),
)
@pytest.mark.filterwarnings("ignore")
def test_category_encoders(ce, name):
    encoder = getattr(ce, f"{name}Encoder")(cols=["WHY", "JOB"]).fit(LOANS, IS_BAD)
    assert not assert_tight(encoder).has_unknown_steps


def test_their_options(ce):
    table = LOANS.assign(SAME="a")[["SAME", "JOB", "LOAN", "WHY", "DEBT"]]
    options = {"drop_invariant": True, "return_df": False}
    assert_tight(ce.OneHotEncoder(use_cat_names=True, **options).fit(table), table)
    assert_tight(ce.WOEEncoder(**options).fit(table, IS_BAD), table)
    assert_tight(ce.TargetEncoder(composite_cols=[("JOB", "WHY")]).fit(table, IS_BAD), table)
    filled = make_pipeline(SimpleImputer(strategy="most_frequent"), ce.BinaryEncoder(cols=[3, 4]))
    assert_tight(filled.fit(LOANS))


def test_hashes_mix_the_encoded_columns_and_no_others(ce):
    _, found, _ = traced(ce.HashingEncoder(n_components=2, max_process=1).fit(LOANS))
    assert found.astype(int).tolist() == [[0, 0, 0, 1, 1]] * 2 + np.eye(3, 5).tolist()


def test_a_subclass_is_not_taken_for_its_parent(ce):
    class Crossed(ce.OrdinalEncoder):
        def _transform(self, X):
            return super()._transform(X).assign(LOAN=X.LOAN * X.DEBT)

    trace, _, _ = traced(Crossed().fit(LOANS))
    assert len(trace.unknown) == 1


def test_weights_of_evidence_are_exact(ce):
    encoder = ce.WOEEncoder().fit(LOANS, IS_BAD)
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(encoder)
    assert_exact(boosted(frozen), BY_COLUMN)


def binning(optbinning, names, **options):
    categories = [name for name in names if name not in AMOUNTS]
    return optbinning.BinningProcess(
        names, categorical_variables=categories, max_n_prebins=6, **options
    )


def test_a_binning_process_selects_by_name_or_by_place(optbinning):
    best = {"selection_criteria": {"iv": {"strategy": "highest", "top": 2}}}
    by_name = binning(optbinning, list(LOANS)[::-1], **best).fit(LOANS, IS_BAD)
    assert by_name.get_support().sum() == 2
    assert_tight(by_name)
    selector = binning(optbinning, AMOUNTS[::-1], **best)
    by_place = make_pipeline(SimpleImputer(), selector, pre.StandardScaler())
    assert_tight(by_place.fit(LOANS[AMOUNTS], IS_BAD), LOANS[AMOUNTS])


def test_one_binning_keeps_to_each_row(optbinning):
    upright = pre.FunctionTransformer(lambda cells: cells.reshape(-1, 1))
    one = make_pipeline(optbinning.OptimalBinning(max_n_prebins=6), upright)
    step = make_column_transformer((one, "VALUE"), (one, "LOAN")).fit(LOANS, IS_BAD)
    assert not assert_tight(step).has_unknown_steps


def test_binned_columns_are_exact(optbinning):
    model = make_pipeline(binning(optbinning, list(LOANS)), Ridge()).fit(LOANS, IS_BAD)
    assert_exact(model, BY_COLUMN)


SKRUB = {
    "vectorizer": lambda s: s.TableVectorizer(),
    "strings": lambda s: s.TableVectorizer(
        cardinality_threshold=1,
        high_cardinality=s.StringEncoder(n_components=2),
        specific_transformers=[(s.MinHashEncoder(n_components=2), ["WHY"])],
    ),
    "cleaner": lambda s: s.Cleaner(drop_null_fraction=0.105),
    "select": lambda s: make_pipeline(s.SelectCols(["WHY", "DEBT", "LOAN"]), s.DropCols("DEBT")),
    "squash": lambda s: s.ApplyToCols(s.SquashingScaler(), cols=["DEBT", "LOAN"]),
    "each": lambda s: s.ApplyToCols(s.StringEncoder(n_components=2), "WHY", keep_original=True),
    "similar": lambda s: s.ApplyToCols(s.SimilarityEncoder(), ["WHY", "JOB"], keep_original=True),
    "none": lambda s: s.ApplyToCols(PCA(), cols=[]),
}


@pytest.mark.parametrize("name", SKRUB)
def test_skrub(skrub, name):
    assert not assert_tight(SKRUB[name](skrub).fit(LOANS, TARGET)).has_unknown_steps


def test_dates(skrub):
    table = LOANS.assign(DAY=pd.date_range("2020", periods=len(LOANS), freq="5D").astype(str))
    assert not assert_tight(skrub.TableVectorizer().fit(table), table).has_unknown_steps


def test_skrub_passes_on_what_an_inner_step_may_do(skrub):
    by_batch = skrub.TableVectorizer(low_cardinality=skrub.ToCategorical()).fit(LOANS)
    assert assert_tight(by_batch).has_unknown_steps
    mixing = skrub.ApplyToCols(make_pipeline(SimpleImputer(), PCA(1)), cols=["DEBT", "LOAN"])
    assert traced(mixing.fit(LOANS))[0].unknown == ["PCA"]


@pytest.mark.parametrize("last", [Ridge(), HistGradientBoostingRegressor(max_iter=8)])
def test_a_tabular_pipeline_is_exact(skrub, last):
    groups = {"amounts": ["LOAN", "VALUE"], "debt": ["DEBT"], "words": ["JOB", "WHY"]}
    assert_exact(skrub.tabular_pipeline(last).fit(LOANS, TARGET), groups)


def test_tracing_imports_none_of_these_libraries():
    code = (
        "import sys, chunkwise.models.tabular.pipelines;"
        "assert not {'category_encoders', 'optbinning', 'skrub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
