"""Recourse against an exhaustive search, in which the model itself is asked about every change."""

import itertools
import json
import re
from contextlib import chdir, suppress
from functools import cache

import borrowers
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import chunkwise as cw
from chunkwise.attribution.trees import nearest
from chunkwise.cli import main
from chunkwise.notes import code_of

TABLE, BAD, RULE = borrowers.TABLE, borrowers.BAD, borrowers.RULE
NUMBERS = TABLE.drop(columns="job").fillna(0.5)
# Each column's rule, and the values that it allows, written out apart from the product's reading.
RULES = {
    "income": ({"direction": "up", "step": 4000}, np.arange(8000, 60_001, 4000)),
    "debt": ({"min": 0.1, "max": 0.8, "step": 0.1}, np.arange(1, 9) / 10),
    "late": ("down", np.arange(9)),
    "job": ("any", ["office", "sales", "self"]),
    "years": ({"values": [2, 9, 17, 25]}, [2, 9, 17, 25]),
}
RULES["income"][0]["max"] = 60_000


def with_ratio(rows):
    return rows.assign(ratio=rows["debt"] * 3e4 / rows["income"])


@cache
def case(kind):
    """Return a model, its background, its rule, and its own test of which rows are declined."""
    table, rule = TABLE, RULE
    if kind in borrowers.KINDS:
        model = borrowers.fitted(kind)
    elif kind == "black box":
        model = borrowers.black_box
        return model, table, rule, lambda rows: model(rows).to_numpy() >= 0.3
    elif kind == "points":  # low is adverse
        model = DecisionTreeRegressor(max_depth=6, random_state=0).fit(NUMBERS, 700 - 200 * BAD)
        return model, NUMBERS, {"adverse": "low", "cutoff": 600}, lambda it: model.predict(it) < 600
    elif kind in ("own label", "own threshold"):
        model = GradientBoostingClassifier(n_estimators=10, random_state=0)
        if kind == "own threshold":
            model = FixedThresholdClassifier(model, threshold=0.35)
        model.fit(NUMBERS, BAD)
        return model, NUMBERS, {"adverse": 1}, lambda rows: model.predict(rows) == 1
    else:
        trees = GradientBoostingClassifier(n_estimators=10, random_state=0)
        unfitted = {
            # Ten pure trees put many rows exactly on the cut-off.
            "forest": RandomForestClassifier(10, random_state=0),
            "trees on a ratio": make_pipeline(FunctionTransformer(with_ratio), trees),
            "line on a ratio": make_pipeline(
                FunctionTransformer(with_ratio), LogisticRegression(solver="newton-cholesky")
            ),
        }
        model, table = unfitted[kind].fit(NUMBERS, BAD), NUMBERS
    return model, table, rule, lambda rows: model.predict_proba(rows)[:, 1].astype(float) >= 0.3


def size_of(table, column, old, new):
    if column == "job":
        return 1.1
    lower, middle, upper = table[column].quantile([0.25, 0.5, 0.75])
    if pd.isna(old):
        return 1.1 + abs(new - middle) / (upper - lower)
    return 0.1 + abs(new - old) / (upper - lower)


def smallest_by_brute_force(table, is_declined, row, columns):
    choices = []
    for column in columns:
        own, values = row[column].iloc[0], list(RULES[column][1])
        if column != "job":
            values = [it for it in values if table[column].min() <= it <= table[column].max()]
        if column in ("income", "late"):
            values = [it for it in values if (it > own if column == "income" else it < own)]
        choices.append([(own, 0), *((it, size_of(table, column, own, it)) for it in values)])
    every = list(itertools.product(*choices))
    rows = row.iloc[[0] * len(every)].reset_index(drop=True)
    for at, column in enumerate(columns):
        rows[column] = pd.Series([it[at][0] for it in every]).astype(table[column].dtype)
    sizes = np.array([sum(size for _, size in it) for it in every])
    return sizes[~is_declined(rows)].min(initial=np.inf)


def changed(row, changes):
    return row.assign(**changes).astype(row.dtypes)


KINDS = [*borrowers.KINDS, "black box", "points", "own label", "own threshold", "forest"]
KINDS += ["trees on a ratio", "line on a ratio"]
ASKED = ("calibrated", "black box", "own threshold")  # whose proof is to ask about every change


@pytest.mark.parametrize("kind", KINDS)
def test_recourse_equals_an_exhaustive_search(kind):
    model, table, rule, is_declined = case(kind)
    explainer, rng = cw.RowExplainer(model, table, **rule), np.random.default_rng(KINDS.index(kind))
    # So small a budget shows that the proof comes from the model's terms.
    budget, outcomes = 50_000 if kind in ASKED else 400 if kind == "forest" else 100, []
    for at in rng.choice(np.flatnonzero(is_declined(table)), 8, replace=False):
        row = table.iloc[[at]]
        columns = rng.choice(table.columns, rng.choice([1, 2, 4, 4]), replace=False).tolist()
        found = explainer.recourse(row, {it: RULES[it][0] for it in columns}, budget=budget)
        least = smallest_by_brute_force(table, is_declined, row, columns)
        assert found.is_certain
        assert found.found == (least < np.inf)
        assert is_declined(changed(row, found.changes))[0] == found.decision.declined != found.found
        if found.found:
            sizes = (size_of(table, it, row[it].iloc[0], new) for it, new in found.changes.items())
            assert found.size == pytest.approx(least) == sum(sizes)
        outcomes.append(found.found)
    assert any(outcomes)


EVERYTHING = {"income": "any", "debt": "any", "late": "down", "job": "any", "years": "up"}


@pytest.mark.parametrize("kind", ["lightgbm", "logistic"])
def test_a_black_box_comes_near_the_proved_answer_within_its_budget_and_claims_no_more(kind):
    model, table, rule, is_declined = case(kind)
    asked = []

    def hidden(rows):
        asked.append(len(rows))
        return model.predict_proba(rows)[:, 1]

    read, called = (cw.RowExplainer(it, table, **rule) for it in (model, hidden))
    for at in np.flatnonzero(is_declined(table))[:4]:
        row = table.iloc[[at]]
        proved = read.recourse(row, EVERYTHING)
        asked.clear()
        found = called.recourse(row, EVERYTHING, budget=5000)
        assert proved.is_certain
        assert not is_declined(changed(row, found.changes))[0]
        assert proved.size - 1e-9 <= found.size <= 1.25 * proved.size
        assert not found.is_certain or found.size == pytest.approx(proved.size)
        assert sum(asked) <= 5100
        assert len(asked) < 60


def test_a_narrow_window_that_was_missed_is_not_said_not_to_exist():
    def risk(rows):
        return 0.9 - 0.8 * ((rows.income == 41_700) & (rows.debt == 0.37) & (rows.years == 23))

    vary = dict.fromkeys(["income", "debt", "years"], "any")
    found = cw.RowExplainer(risk, NUMBERS, **RULE).recourse(NUMBERS.iloc[0], vary, budget=500)
    assert (found.found, found.is_certain, str(found)) == (False, False, "None found")


def test_trees_that_outlast_the_search_still_give_a_confirmed_change_but_no_proof(monkeypatch):
    model, table, rule, is_declined = case("forest")
    row = table.iloc[[model.predict_proba(table)[:, 1].argmax()]]
    monkeypatch.setattr(nearest, "_MOST_WORK", 1)
    vary = dict.fromkeys(table, "any")
    found = cw.RowExplainer(model, table, **rule).recourse(row, vary, budget=200)
    assert found.found
    assert not found.is_certain
    assert not is_declined(changed(row, found.changes))[0]


@pytest.mark.parametrize(("adverse", "late"), [("low", 2), ("high", 1)])
def test_a_scorecard_on_its_cutoff_is_decided_as_the_lender_decides(adverse, late):
    sign = 1 if adverse == "high" else -1
    card = make_pipeline(make_column_transformer((OneHotEncoder(), ["late"])), LinearRegression())
    card.fit(NUMBERS[["late"]], NUMBERS.late)
    card[-1].coef_, card[-1].intercept_ = sign * 20.0 * np.unique(NUMBERS.late), 600.0
    explainer = cw.RowExplainer(card, NUMBERS[["late"]], adverse=adverse, cutoff=600 + sign * 40)
    found = explainer.recourse({"late": 4}, {"late": "down"})
    assert found.changes == {"late": late}
    assert found.is_certain


def test_values_are_readable_and_of_the_columns_own_kind():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "months": rng.choice([12, 24, 36, 60], 200),
            "ratio": rng.uniform(0.05, 0.9, 200).astype(np.float32),
            "income": np.append(rng.lognormal(10.5, 0.4, 199), 1e12),  # an outlier coarsens nothing
            "owner": rng.random(200) < 0.5,
        }
    )

    def risk(rows):
        assert rows.dtypes.equals(table.dtypes)
        return 0.1 + 0.8 * (
            (rows.months > 41) & (rows.ratio > 0.3) & (rows.income < 41_234.5) & ~rows.owner
        )

    explainer = cw.RowExplainer(risk, table, **RULE)
    row = {"months": 60, "ratio": 0.5, "income": 30_000.25, "owner": False}
    for column, value in {"months": 36, "ratio": 0.3, "income": 41_300, "owner": True}.items():
        found = explainer.recourse(row, {column: "any"})
        assert repr(found.changes) == repr({column: value})
        assert str(found) == f"{column}: {row[column]:.6g} → {value}".replace(": 0 →", ": False →")
        assert not explainer.reasons(row | {column: value}).decision.declined


def test_a_missing_cell_is_filled_only_where_no_direction_is_asked_for():
    explainer = cw.RowExplainer(lambda it: it.debt.fillna(1).clip(0.01, 0.99), TABLE, **RULE)
    row = TABLE[TABLE.debt.isna()].iloc[0]
    held = explainer.recourse(row, {"debt": "down"})
    assert (held.found, held.is_certain, held.changes) == (False, True, {})
    assert list(map(code_of, held.notes)) == ["missing-not-varied"]
    for rule in [(0.1, 0.8), {"direction": "down", "fill": True}]:
        assert str(explainer.recourse(row, {"debt": rule})) == "debt: missing → 0.299"


def test_an_approved_row_needs_no_change():
    explainer = cw.RowExplainer(borrowers.black_box, TABLE, **RULE)
    found = explainer.recourse(TABLE.iloc[borrowers.black_box(TABLE).argmin()], EVERYTHING)
    assert (found.found, found.changes, found.size, str(found)) == (True, {}, 0, "None needed")


def test_a_model_that_refuses_some_changes_or_looks_at_the_batch_proves_nothing():
    def refusing(rows):
        if (rows.late == 3).any():
            raise ValueError("no threes")
        return 0.1 + 0.8 * (rows.late > 1)

    def relative(rows):
        return 0.1 + 0.8 * ((rows.late > 0) & (rows.late >= rows.late.mean()))

    for model, late, code in [(refusing, 1, "changes-refused"), (relative, 0, "not-deterministic")]:
        explainer = cw.RowExplainer(model, NUMBERS[["late"]], **RULE)
        found = explainer.recourse({"late": 4}, {"late": "down"})
        assert not found.is_certain
        assert list(map(code_of, found.notes)) == [code]
        assert found.changes == {"late": late}


def test_a_saved_explainer_gives_the_same_though_its_background_is_masked(tmp_path):
    model, table, rule, is_declined = case("lightgbm")
    explainer = cw.RowExplainer(model, table, **rule)
    explainer.save(tmp_path / "explainer.zip")
    loaded = cw.RowExplainer.load(tmp_path / "explainer.zip", model)
    for _, row in table[is_declined(table)].head(3).iterrows():
        assert loaded.recourse(row, EVERYTHING) == explainer.recourse(row, EVERYTHING)


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (None, "must say how each column may change"),
        (["late"], "must say how each column may change"),
        ({"incme": "up"}, "Did you mean 'income'"),
        ({"late": "up", "LATE": "down"}, "two ways"),
        ({"late": "lower"}, "Unknown direction 'lower'"),
        ({"late": {"maximum": 3}}, "Did you mean 'max'"),
        ({"late": [0, 1, 2]}, '"values"'),
        ({"late": {"step": 0.5}}, "must be whole"),
        ({"late": {"values": [0, 99]}}, "only values in that range"),
        ({"late": {"min": "few"}}, "'few' is not one"),
        ({"debt": (0.8, 0.2)}, "put the lower first"),
        ({"debt": (20, 45)}, "The background's numbers run from 0.0"),
        ({"debt": {"step": 1e-9}}, "larger step"),
        ({"job": "up"}, "no order"),
        ({"job": ["ofice"]}, "Did you mean 'office'"),
    ],
)
def test_a_wrong_rule_is_refused_with_its_remedy(vary, message):
    explainer = cw.RowExplainer(borrowers.black_box, TABLE, **RULE)
    with pytest.raises(cw.InputError, match=message):
        explainer.recourse(TABLE.iloc[0], vary)


def test_there_must_be_a_decision_to_change():
    with pytest.raises(cw.InputError, match="give `adverse=`"):
        cw.RowExplainer(borrowers.black_box, TABLE).recourse(TABLE.iloc[0], EVERYTHING)


def test_a_refitted_model_is_not_searched_in_its_old_terms():
    model = LogisticRegression().fit(NUMBERS[["debt"]], BAD)
    explainer = cw.RowExplainer(model, NUMBERS[["debt"]], adverse=1, cutoff=0.5)
    model.coef_, model.intercept_ = np.array([[10.0]]), np.array([-4.005])
    assert explainer.recourse({"debt": 0.9}, {"debt": "down"}).changes == {"debt": 0.4}
    model.intercept_ = np.array([-6.005])
    assert explainer.recourse({"debt": 0.9}, {"debt": "down"}).changes == {"debt": 0.6}


GROUPS = """
[capacity]
columns = ["income", "debt"]
code = "C7"
vary = { debt = [0.1, 0.8] }
[record]
columns = ["late", "years"]
vary.late = "down"
"""
VARY = {"debt": (0.1, 0.8), "late": "down"}
MODEL = borrowers.fitted("logistic")


@pytest.fixture
def groups(tmp_path):
    (tmp_path / "groups.toml").write_text(GROUPS)
    return tmp_path / "groups.toml"


def test_groups_that_say_what_may_vary_give_every_decline_its_recourse(groups):
    explainer, rows = cw.RowExplainer(MODEL, TABLE, groups, **RULE), TABLE.head(12)
    portfolio = explainer.explain_rows(rows)
    assert set(portfolio.scores.decision) == {"Declined", "Approved"}
    for at, line in enumerate(portfolio.scores.itertuples()):
        found, e = explainer.recourse(rows.iloc[at], VARY), portfolio[at]
        assert found == explainer.recourse(rows.iloc[at])
        if line.decision == "Approved":
            assert (e.recourse, pd.isna(line.recourse)) == (None, True)
            continue
        assert found == e.recourse == cw.Explanation.from_json(e.to_json()).recourse
        assert (line.recourse, line.recourse_certain) == (str(found), True)
        if found.found:
            assert json.loads(line.recourse_changes) == found.changes
            assert line.recourse_level == found.decision.level


def test_the_groups_rules_are_checked_at_the_start(groups):
    with pytest.raises(cw.InputError, match="'late' is protected"):
        cw.RowExplainer(MODEL, TABLE, groups, protected=["late"], **RULE)
    groups.write_text(GROUPS.replace("down", "dwon"))
    with pytest.raises(cw.InputError, match="Did you mean 'down'"):
        cw.RowExplainer(MODEL, TABLE, groups, **RULE)


def test_the_applicants_page_has_its_id_every_reason_and_the_change(tmp_path):
    row = {"id": "A<7>", "income": 12_000, "debt": 0.95, "late": 4, "job": "self", "years": 2}
    pd.DataFrame([row]).to_csv(tmp_path / "rows.csv", index=False)
    TABLE.to_csv(tmp_path / "background.csv", index=False)
    (tmp_path / "groups.toml").write_text('[pay]\ncolumns=["late"]\ncode="C7"\nvary.late="down"')
    flags = "--model borrowers:black_box --adverse 1 --cutoff 0.6 --id-column id --top 6"
    with chdir(tmp_path), suppress(SystemExit):
        files = "rows.csv --background background.csv --groups groups.toml --html page.html"
        main(f"reasons {files} {flags} --protected job --id A<7>".split())
    page = (tmp_path / "page.html").read_text()
    shown = " ".join(re.sub("<[^>]*>", "", page.partition('<details class="cw-fold')[0]).split())
    assert "A&lt;7&gt; · Model" in shown
    assert page.partition("</ol>")[0].count("<li>") == 5
    assert "C7: pay, most of all because late is 4" in shown
    assert "job is a protected column, and counts against this row" in shown
    assert "With this change it would be approved, at 52% against a cut-off of 60%" in shown
    assert "log-odds" not in shown


def test_too_many_columns_are_refused():
    table = pd.DataFrame(np.eye(51)).add_prefix("x")
    explainer = cw.RowExplainer(lambda rows: rows.x0, table, adverse="high", cutoff=0.5)
    with pytest.raises(cw.InputError, match="At most 50 columns"):
        explainer.recourse(table.iloc[0], dict.fromkeys(table, "any"))


def test_a_huge_code_in_the_background_is_no_value_to_move_to():
    table = pd.DataFrame({"late": [0.0] * 30 + [1, 2, 3, 1e308]})
    explainer = cw.RowExplainer(lambda rows: rows.late.clip(0, 9), table, adverse="high", cutoff=2)
    found = explainer.recourse({"late": 3}, {"late": "any"})
    assert (found.changes, found.allowed["late"]) == ({"late": 1}, "between 0 and 3 in steps of 1")


def test_what_is_allowed_says_where_the_steps_are_longer():
    table = pd.DataFrame({"paid": [*range(100), 10**6]})
    explainer = cw.RowExplainer(lambda rows: rows.paid, table, adverse="low", cutoff=20_001)
    near, far = (explainer.recourse({"paid": 0}, {"paid": (0, it)}) for it in (99, None))
    assert near.allowed["paid"] == "between 0 and 99 in steps of 1"
    assert far.changes == {"paid": 20_010}
    assert far.allowed["paid"].endswith("in steps of 1, or longer ones far from the median")
