"""Following users' own functions and classes finds each output's columns, or else gives up."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy import log1p
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.validation import check_is_fitted
from traced import AMOUNTS, LOANS, assert_exact, assert_tight, boosted, traced

from chunkwise.models.tabular.operands import CannotFollow
from chunkwise.models.tabular.pipelines import Trace
from chunkwise.models.tabular.user_code import follow

RISK = {"clerk": 1, "sales": 2, "self": 5}
PAIRS = [("LOAN", "VALUE"), ("DEBT", "LOAN")]
NUMBERS = LOANS[AMOUNTS]


def safe_ratio(top, bottom, least=0.1):
    return top / bottom.clip(lower=least)


class AddRatios(BaseEstimator, TransformerMixin):
    FLOOR = 0.01

    def __init__(self, pairs=PAIRS):
        self.pairs = pairs

    def fit(self, X, y=None):
        self.medians_ = X[AMOUNTS].median()
        self.caps_ = {name: X[name].quantile(0.9) for name in AMOUNTS}
        self.unused_ = StandardScaler()
        return self

    @property
    def amounts(self):
        return list(self.caps_)

    @staticmethod
    def _name(top, bottom):
        return f"{top}/{bottom}"

    def _capped(self, X):
        for name, cap in self.caps_.items():
            X[name] = X[name].clip(self.FLOOR, cap)
        return X

    def transform(self, X):
        check_is_fitted(self)
        if "LOAN" not in X.columns:
            raise ValueError("No loan")
        X = X.copy()
        X[self.amounts] = X[self.amounts].fillna(self.medians_)
        X = self._capped(X)
        for top, bottom in self.pairs:
            X[self._name(top, bottom)] = safe_ratio(X[top], X[bottom])
        X["JOB"] = X["JOB"].map(RISK).fillna(0) * self.medians_["DEBT"]
        return X.drop("WHY", axis=1)


def by_masks(X):
    X = X.copy()
    X["COVER"] = X["VALUE"]
    has_debt = (X["DEBT"] > 0) & X["DEBT"].notna()
    X.loc[has_debt, "COVER"] = X.loc[has_debt, "VALUE"] / X.loc[has_debt, "DEBT"]
    X.loc[X["JOB"].isin(["self"]), "LOAN"] = 0
    X.loc[X["WHY"] == "car", "CAR"] = 1
    return X


def in_place(X):
    X["LOAN"] += X["DEBT"]
    X.replace([np.inf, -np.inf], np.nan, inplace=True)
    X.drop(columns=["JOB"], inplace=True)
    return X


def from_nothing(X):
    made = pd.DataFrame(index=X.index)
    with np.errstate(divide="ignore"):
        made["LTV"] = X.LOAN.values / X.VALUE.values
    made["one"] = 1
    made.columns = [name.lower() for name in made]
    return made.rename(columns={"ltv": "ratio"})[["one", "ratio"]]


@pytest.mark.filterwarnings("ignore:The inplace keyword")
@pytest.mark.parametrize(
    "function",
    [
        lambda X: X.assign(LTV=lambda d: d.LOAN / d.VALUE, high=lambda d: d.LTV > 1),
        lambda X: X.assign(r=X.LOAN.add(X.DEBT, fill_value=0).div(X.VALUE.replace(0, np.nan))),
        lambda X: X.assign(r=X.LOAN.mul(2).sub(X.DEBT).where(X.JOB == "self", 0)),
        lambda X: X.assign(r=X.LOAN.mask(X.DEBT.between(1, 2), X.VALUE)),
        lambda X: X.assign(VALUE=X.VALUE.fillna(X.LOAN), JOB=X.JOB.map(RISK)),
        lambda X: X.assign(s=X[["LOAN", "DEBT"]].sum(axis=1), m=X[AMOUNTS].max(axis="columns")),
        lambda X: X.assign(gaps=X[["VALUE", "JOB"]].isna().sum(axis=1)),
        lambda X: X[["LOAN", "DEBT"]].div(X["VALUE"], axis=0),
        lambda X: X[AMOUNTS] * [1, 2, 3],
        lambda X: X.fillna({"VALUE": 1, "JOB": "other"}),
        lambda X: np.column_stack([X.LOAN / X.VALUE, X[["DEBT", "LOAN"]]]),
        lambda X: np.c_[X[AMOUNTS].values, X.iloc[:, 0] / X.iloc[:, 1]],
        lambda X: np.hstack([X[AMOUNTS], (X.LOAN / X.DEBT).to_numpy().reshape(-1, 1)]),
        lambda X: pd.concat([X, (X.LOAN / X.VALUE).rename("LTV")], axis=1)[["LTV", "WHY"]],
        lambda X: pd.DataFrame({f"{a}/{b}": X[a] / X[b] for a, b in PAIRS}),
        lambda X: (X.loc[:, "LOAN"] / X["VALUE"]).to_frame(),
        lambda X: X.assign(total=sum(X[name] for name in AMOUNTS[:2]), log=log1p(X.DEBT)),
        lambda X: X[[name for name in X.columns if name.startswith(("V", "W"))]],
        lambda X: X.assign(r=np.select([X.JOB == "self", X.DEBT > 1], [X.LOAN, 2], 0)),
        lambda X: X.assign(band=pd.cut(X.LOAN / X.VALUE, [0, 1, 2, np.inf], labels=False)),
        lambda X: X.pipe(lambda d: d.assign(r=round(safe_ratio(d.LOAN, d.VALUE), 2))),
        partial(lambda X, by: X.assign(r=pd.to_numeric(X.LOAN) / X[by]), by="DEBT"),
        by_masks,
        in_place,
        from_nothing,
    ],
)
def test_what_modellers_write_is_followed(function):
    trace = assert_tight(FunctionTransformer(function).fit(LOANS))
    assert not trace.has_unknown_steps


def into_a_copy(X):
    X = X.copy()
    X[:, 2] = X[:, 2] / X[:, 0]
    first = X[:, 0]
    first[X[:, 1] > 1] = 0
    return X


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X[:, [2]] / X[:, [1]],
        lambda X: (X[:, -1] / X[:, 0])[:, np.newaxis],
        lambda X: np.concatenate([X, X[:, 1:] / X[:, :1]], axis=1),
        lambda X: np.c_[np.nanmean(X[:, :2], axis=1), np.clip(X, 0, np.array([1, 2, 3]))],
        lambda X: pd.DataFrame(X, columns=["a", "b", "c"]).assign(r=lambda d: d.a / d.c),
        into_a_copy,
    ],
)
def test_so_it_is_on_an_array_inside_a_column_transformer(function):
    ratio = make_pipeline(SimpleImputer(), FunctionTransformer(function))
    step = make_column_transformer((OneHotEncoder(), ["JOB"]), (ratio, ["VALUE", "LOAN", "DEBT"]))
    assert_tight(step.fit(LOANS))


@pytest.mark.parametrize("function", [np.log1p, lambda X: np.sqrt(X).toarray()[:, ::-1]])
def test_a_sparse_matrix_may_be_made_dense(function):
    step = make_pipeline(OneHotEncoder(), FunctionTransformer(function))
    assert_tight(step.fit(LOANS[["JOB", "WHY"]]), LOANS[["JOB", "WHY"]])
    with pytest.raises(CannotFollow):  # which multiplies matrices
        follow(lambda X: X * np.ones(8), {}, step[0].transform(LOANS[["JOB", "WHY"]]))


def test_a_class_is_followed_through_its_methods_and_fitted_constants():
    assert not assert_tight(AddRatios().fit(LOANS)).has_unknown_steps
    model = boosted(AddRatios())
    assert_exact(model, {"capacity": AMOUNTS, "job": ["JOB"], "why": ["WHY"]})
    assert_exact(model, {"loan": ["LOAN", "WHY"], "value": ["VALUE"], "other": ["DEBT", "JOB"]})


def test_columns_are_found_by_name_when_the_table_has_another_order_than_in_fitting():
    scaler = make_column_transformer((StandardScaler(), ["DEBT", "LOAN/VALUE"]))
    assert_tight(make_pipeline(AddRatios(), scaler).fit(LOANS), LOANS.iloc[:, ::-1])


def test_categories_that_come_from_the_batch_are_flagged():
    step = FunctionTransformer(lambda X: X.assign(JOB=X.JOB.astype("category"))).fit(LOANS)
    assert assert_tight(step).has_unknown_steps


def through_a_view(X):
    cells = X.to_numpy().copy()
    first, other = cells[:, 0], cells[:, :2]
    first += cells[:, 2]
    return other


def through_a_second_name(X):
    X = X.copy()
    same = X
    same["LOAN"] = same["LOAN"] * same["DEBT"]
    return X


@pytest.mark.parametrize("function", [through_a_view, through_a_second_name])
def test_a_change_made_through_another_name_is_seen(function):
    assert_tight(FunctionTransformer(function).fit(NUMBERS), NUMBERS)


def overwrites(X):
    X["LOAN"] = X["LOAN"] / X["VALUE"]
    return X[["DEBT"]]


@pytest.mark.parametrize("function", [overwrites, lambda X: overwrites(X) if len(X) else X])
def test_a_step_that_changes_its_input_changes_the_rest_of_a_union(function):
    union = make_union(FunctionTransformer(function), StandardScaler()).fit(NUMBERS.copy())
    trace, _, truth = traced(union, NUMBERS)
    assert truth[1].tolist() == [True, True, False]
    assert len(trace.unknown) == 1


def test_a_union_of_steps_that_leave_it_alone_is_followed():
    ratio = FunctionTransformer(lambda X: (X.LOAN / X.VALUE).to_frame())
    assert_tight(make_union(ratio, StandardScaler()).fit(NUMBERS), NUMBERS)


SEEN, CALLS = {}, 0


def remembers(X):
    return X.assign(r=SEEN.setdefault("first", X.DEBT))


def counts(X):
    global CALLS
    CALLS += 1
    return X


def forgives(X):
    try:
        return X.assign(r=X.LOAN.cumsum())
    except Exception:
        return X.assign(r=0)


def by_row_labels(X):
    X = X.copy()
    X.loc[(X.DEBT > 1).astype(int), "LOAN"] = 0
    return X


def into_itself(X):
    X[["DEBT", "LOAN", "VALUE"]] = X  # pandas sets one column, and then reads the next
    return X


def written_back(X):
    loan = X["LOAN"]
    X["LOAN"] = 0
    loan += X["DEBT"]
    return X


def by_type(X):
    match X:
        case pd.DataFrame():
            return X.assign(LOAN=X.DEBT)
    return X


@pytest.mark.parametrize(
    "function",
    [
        lambda X: X.assign(r=X.LOAN / X.LOAN.mean()),
        lambda X: X.assign(r=X.LOAN.shift()),
        lambda X: X.assign(r=X.LOAN / len(X)),
        lambda X: X.assign(r=X.LOAN / X.shape[0]),
        lambda X: X.assign(r=X.index),
        lambda X: X.assign(r=X.LOAN.isin(X.DEBT)),
        lambda X: X.assign(r=X.LOAN.map(X.DEBT)),
        lambda X: X.assign(r=X.LOAN.fillna({3: 0})),
        lambda X: X.assign(r=X.LOAN.replace(0)),
        lambda X: X.assign(r=X.LOAN.fillna(method="ffill")),
        lambda X: X.assign(r=X.LOAN * [1, 2, 3]),
        lambda X: X.assign(r=pd.cut(X.LOAN, 3)),
        lambda X: X.assign(r=pd.Series(X.LOAN.values)),  # paired by another index
        lambda X: X.assign(r=X.LOAN.values[::-1]),
        lambda X: X.assign(r=X.LOAN * np.random.default_rng().random()),
        lambda X: X.assign(r=X.LOAN.apply(lambda cell: cell)),
        lambda X: X.assign(r=np.frompyfunc(print, 1, 1)(X.LOAN)),
        lambda X: X.assign(r=np.add.accumulate(X.LOAN)),
        lambda X: X.assign(r=np.sum(X.LOAN)),
        lambda X: X.assign(r=max(X.LOAN)),
        lambda X: X - X.sum(),
        lambda X: X / X.LOAN,  # pairs columns with rows
        lambda X: X.values[:, :1] / X.values[:, 0],  # makes a square
        lambda X: X[["LOAN", "DEBT"]] + X[["DEBT", "LOAN"]],
        lambda X: X.values @ X.values.T,
        lambda X: X.values.reshape(-1, 1),
        lambda X: np.hstack([X.LOAN, X.DEBT]),
        lambda X: pd.concat([X, X]),
        lambda X: X[X.LOAN > 1],
        lambda X: X.loc[X.LOAN > 1, ["DEBT"]],
        lambda X: X.drop([0]),
        lambda X: X.select_dtypes("float"),
        lambda X: X if (X.LOAN > 0).all() else -X,
        lambda X: X if isinstance(X, pd.DataFrame) else -X,
        lambda X: X if hasattr(X, "index") else -X,
        lambda X: X if "Frame" in X.__class__.__name__ else -X,
        lambda X: X if "LOAN" in f"{X}" else -X,
        lambda X: X if X.LOAN is X["LOAN"] else -X,
        remembers,
        counts,
        forgives,
        by_row_labels,
        by_type,
        into_itself,
        written_back,
        lambda X: X.clip(upper=np.nan),  # these two may return the very same table
        lambda X: X.pipe(lambda same: same),
    ],
)
def test_code_that_could_look_across_rows_or_spot_the_stand_in_is_not_followed(function):
    with pytest.raises(CannotFollow):
        follow(function, {}, NUMBERS)
    assert (SEEN, CALLS) == ({}, 0)


class Logging(AddRatios):
    def transform(self, X):
        self.pairs.append(("VALUE", "DEBT"))
        return X


class Counting(AddRatios):
    def transform(self, X):
        self.calls = 1
        return X


class Scaling(AddRatios):
    def transform(self, X):
        self.weights[0] = 5
        return X


@pytest.mark.parametrize("kind", [Logging, Counting, Scaling])
def test_following_never_changes_the_users_object(kind):
    step = kind([])
    step.weights = np.ones(1)
    with pytest.raises(CannotFollow):
        follow(step.transform, {}, NUMBERS)
    assert (step.pairs, step.weights.tolist(), hasattr(step, "calls")) == ([], [1], False)


def test_a_step_that_is_not_followed_is_named_with_the_reason_and_gets_all_its_inputs():
    centre = FunctionTransformer(lambda X: X / len(X) if isinstance(X, pd.DataFrame) else X)
    step = make_column_transformer((centre, ["LOAN", "DEBT"]), (centre, ["VALUE"])).fit(NUMBERS)
    trace = Trace([step], AMOUNTS, None, NUMBERS)
    assert trace.unknown == ["FunctionTransformer: it uses isinstance"]
    assert trace.of(np.arange(3)).astype(int).tolist() == [[1, 0, 1], [1, 0, 1], [0, 1, 0]]
