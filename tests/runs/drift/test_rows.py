"""Drift between two portfolios, against the closed form of a linear model's values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_ind
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from support import ROOT, SCROLLING, shape_of

import chunkwise as cw
from chunkwise.explainers.rows.tally import Cases
from chunkwise.runs.drift.measuring import measure

GROUPS = {
    "debt": {"columns": ["a", "b"], "wording": "Too much <debt>"},
    "age": ["c"],
    "post": ["d"],
}
RULE = {"adverse": 1, "cutoff": 0.5}


def applicants(count, seed, **shifts):
    table = np.random.default_rng(seed).normal(size=(count, 4)).round(3)
    return pd.DataFrame(table + [shifts.get(it, 0) for it in "abcd"], columns=list("abcd"))


USUAL = applicants(80, 0)
MODEL = LogisticRegression().fit(USUAL, (USUAL @ [1, 1, 1, -1] + applicants(80, 9).a > 0) * 1)
JANUARY, FEBRUARY = applicants(300, 1), applicants(200, 2, c=0.8)


def explained(rows, model=MODEL, background=USUAL, groups=GROUPS, **options):
    return cw.explain_rows(model, rows, background, groups, progress=False, **RULE | options)


def true_values(rows):
    terms = (rows - USUAL.mean()) * MODEL.coef_[0]
    return pd.DataFrame({"debt": terms.a + terms.b, "age": terms.c, "post": terms.d})


@pytest.fixture(scope="module")
def months():
    return explained(JANUARY), explained(FEBRUARY)


@pytest.fixture(scope="module")
def found(months):
    return cw.drift(*months)


def test_the_change_in_mean_score_splits_exactly_among_the_groups(found):
    before, after, table = true_values(JANUARY), true_values(FEBRUARY), found.groups
    assert list(table.index[table.clear]) == [table.index[0]] == ["age"]
    scores = [MODEL.decision_function(it).mean() for it in (JANUARY, FEBRUARY)]
    assert [found.score.before, found.score.after] == pytest.approx(scores)
    assert table.change.sum() == pytest.approx(found.score.change)
    for group, line in table.iterrows():
        tests = [ttest_ind(after[group], before[group], equal_var=it) for it in (True, False)]
        assert line.change == pytest.approx(after[group].mean() - before[group].mean())
        assert line.high == pytest.approx(max(it.confidence_interval().high for it in tests))
        assert line.low == pytest.approx(min(it.confidence_interval().low for it in tests))
        edges = np.quantile(before[group], np.arange(1, 10) / 10, method="lower") + 1e-9
        p, q = (np.histogram(it[group], [-99, *edges, 99])[0] / len(it) for it in (before, after))
        assert line.psi == pytest.approx(((q - p) * np.log(q / p)).sum())


def test_rates_are_those_of_the_declined_rows_reasons(months, found):
    for when, rows, month in zip(("before", "after"), (JANUARY, FEBRUARY), months, strict=True):
        is_declined = MODEL.predict(rows) == 1
        values = true_values(rows)[is_declined]
        assert getattr(found.decided, when) == pytest.approx(is_declined.mean())
        assert found.groups[f"rate_{when}"].to_dict() == pytest.approx(
            (values > 0).mean().to_dict()
        )
        firsts = values.idxmax(axis=1)[values.max(axis=1) > 0].value_counts() / len(values)
        assert found.groups[f"first_{when}"].to_dict() == pytest.approx(firsts.to_dict())
        assert getattr(found.probability, when) == pytest.approx(month.scores.probability.mean())


def test_blocks_and_the_order_of_groups_and_background_change_nothing(found, monkeypatch):
    monkeypatch.setattr("chunkwise.explainers.rows.in_memory._CELLS_IN_A_BLOCK", 280)
    later = explained(FEBRUARY[::-1], background=USUAL[::-1], groups=dict(reversed(GROUPS.items())))
    pd.testing.assert_frame_equal(cw.drift(explained(JANUARY), later).groups, found.groups)


def period(values):
    """Cases straight from their values, which is quick enough for hundreds of trials."""
    flags, nothing = np.ones(len(values), bool), np.full(len(values), np.nan)
    return lambda: [
        Cases(values, values.sum(axis=1), nothing, nothing, flags, values > 0, values > 0)
    ]


def skewed(rng, count):
    """Values as credit models give them: one wide, one with a long tail, and one rare."""
    columns = (
        rng.normal(0, 2, count),
        rng.lognormal(0, 1, count) / 3,
        3.0 * (rng.random(count) < 0.03),
    )
    return np.column_stack(columns)


@pytest.mark.parametrize("sizes", [(300, 300), (2000, 40)])
def test_with_no_shift_intervals_cover_and_alarms_are_rare(sizes):
    rng, covered, alarms, unstable = np.random.default_rng(0), [], [], []
    for _ in range(300):
        table = measure(*(period(skewed(rng, it)) for it in sizes), list("xyz"), "row").groups
        covered.append((table.low <= 0) & (table.high >= 0))
        alarms.append(table.clear.any())
        unstable.append(table.psi_clear.any())
    assert pd.DataFrame(covered).mean().min() >= 0.93
    assert max(np.mean(alarms), np.mean(unstable)) <= 0.07


def test_a_planted_shift_comes_first():
    explainer, rng, named = (
        cw.RowExplainer(MODEL, USUAL, GROUPS, **RULE),
        np.random.default_rng(0),
        0,
    )
    for trial in range(20):
        column, group = [("a", "debt"), ("c", "age"), ("d", "post")][trial % 3]
        shift = {column: rng.choice([-0.6, 0.6])}
        months = applicants(300, 100 + trial), applicants(300, 200 + trial, **shift)
        table = cw.drift(*(explainer.explain_rows(it, progress=False) for it in months)).groups
        named += table.index[0] == group and table.clear.iloc[0]
    assert named >= 19


def test_a_rare_value_that_grows_shows_in_the_index_whichever_side_it_lies():
    for rare in (-1.0, 1.0):
        before, after = (rare * (np.arange(1000) < it)[:, None] for it in (50, 200))
        [psi] = measure(period(before), period(after), ["x"], "row").groups.psi
        assert psi == pytest.approx(0.15 * np.log(0.2 / 0.05) + 0.15 * np.log(0.95 / 0.8))


def test_a_wider_spread_is_told_though_no_mean_moves(months):
    found = cw.drift(
        months[0],
        explained(JANUARY.assign(d=3 * (JANUARY.d - JANUARY.d.mean()) + JANUARY.d.mean())),
    )
    assert found.above(0) == []
    assert "post" in found.above(psi=0.25)
    assert "spread differently for post" in " ".join(str(found).split())


def slope(weight):
    """On a background whose mean is 0, these all have one baseline."""
    return lambda rows: 1 / (1 + np.exp(-weight * rows.a))


@pytest.mark.parametrize(
    ("other", "said"),
    [
        ({"model": LogisticRegression(C=0.5).fit(USUAL, MODEL.predict(USUAL))}, "models differ"),
        ({"background": USUAL[1:]}, r"backgrounds differ \(80 rows"),
        ({"background": USUAL.assign(c=USUAL.c + 1)}, r"backgrounds differ \(in 'c'"),
        ({"reference": "approved"}, r"backgrounds differ \(`reference=`"),
        ({"groups": {"debt": ["a"], "age": ["b", "c"], "post": ["d"]}}, "in 'debt' and 'age'"),
        ({"scale": "probability"}, "scale is 'log-odds' in the first and 'probability'"),
        ({"adverse": 0}, "label is '1' in the first"),
    ],
)
def test_whatever_else_differs_is_named(months, other, said):
    with pytest.raises(cw.InputError, match=said) as raised:
        cw.drift(months[0], explained(FEBRUARY[:5], **other))
    assert ("models differ" in str(raised.value)) == ("model" in other)


def test_functions_and_samples_are_told_apart_by_their_answers():
    centred = pd.concat([USUAL, -USUAL])
    same, again, other = (explained(JANUARY[:9], slope(it), centred) for it in (1, 1, 2))
    assert cw.drift(same, again).score.change == 0
    samples = [explained(JANUARY[:9], sample=40, seed=seed) for seed in (0, 1)]
    for pair in ((same, other), samples):
        with pytest.raises(cw.InputError, match="background is scored differently"):
            cw.drift(*pair)


def test_a_model_refitted_in_place_is_another_model():
    model = LogisticRegression().fit(USUAL, MODEL.predict(USUAL))
    before = explained(JANUARY[:9], model)
    with pytest.raises(cw.InputError, match="models differ"):
        cw.drift(before, explained(FEBRUARY[:9], model.fit(USUAL[::2], MODEL.predict(USUAL[::2]))))


def test_a_model_that_changed_only_for_declines_is_seen_past_a_reference():
    def risk(rows):
        return MODEL.predict_proba(rows)[:, 1]

    def harsher(rows):
        return np.where(risk(rows) > 0.5, risk(rows) ** 0.5, risk(rows))

    before, same, other = (
        explained(JANUARY[:9], it, reference="approved") for it in (risk, risk, harsher)
    )
    assert cw.drift(before, same).score.change == 0
    with pytest.raises(cw.InputError, match="background is scored differently"):
        cw.drift(before, other)


@pytest.mark.parametrize("reference", ["all", "approved"])
def test_saving_an_explainer_between_two_months_changes_nothing(reference, tmp_path):
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(USUAL, MODEL.predict(USUAL))
    explainer = cw.RowExplainer(model, USUAL, GROUPS, reference=reference, **RULE)
    explainer.save(tmp_path / "saved.zip")
    loaded = cw.RowExplainer.load(tmp_path / "saved.zip", model)
    before = explainer.explain_rows(JANUARY[:40])
    kept, later = (it.explain_rows(FEBRUARY[:40]) for it in (explainer, loaded))
    assert later.made_with()["Background"] == before.made_with()["Background"]
    pd.testing.assert_frame_equal(cw.drift(before, later).groups, cw.drift(before, kept).groups)


def test_failed_rows_and_a_new_cutoff_are_noted(months):
    with pytest.warns(cw.ChunkwiseWarning):
        later = explained(FEBRUARY.assign(a=FEBRUARY.a.mask(FEBRUARY.index < 20)), cutoff=0.4)
    found = cw.drift(months[0], later)
    assert found.counts == (300, 180)
    assert [it.code for it in found.notes][:2] == ["left-out", "cutoff-differs"]
    with pytest.raises(cw.InputError, match="the second has under 2 explained rows"):
        cw.drift(months[0], explained(FEBRUARY[:1]))


@pytest.fixture
def drift(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(np, "lent", MODEL, raising=False)
    for name, table in {"usual": USUAL, "jan": JANUARY, "feb": FEBRUARY}.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("groups.toml").write_text('debt = ["a", "b"]\nage = ["c"]\npost = ["d"]\n')
    return lambda *more: command("drift", *more)


OF_FILES = ["--model", "numpy:lent", "--background", "usual.csv", "--groups", "groups.toml"]
OF_FILES += ["--adverse", "1", "--cutoff", "0.5"]


def test_files_and_folders_give_what_python_does(drift, command, found, tmp_path):
    status, out, _ = drift("jan.csv", "feb.csv", *OF_FILES, "--json")
    record = json.loads(out)
    assert status == 0
    pd.testing.assert_frame_equal(pd.DataFrame(record["groups"]).set_index("group"), found.groups)
    assert found.made_with["Background"] in record["made_with"]["Background"]
    assert sorted(it.suffix for it in tmp_path.iterdir()) == [".csv"] * 3 + [".toml"]
    for month in ("jan", "feb"):
        command("reasons", f"{month}.csv", *OF_FILES, "--out", "out.csv", "--work", month)
    assert json.loads(drift("jan", "feb", "--json")[1]) == record
    assert json.loads(drift("jan", "feb.csv", *OF_FILES, "--json")[1]) == record
    assert (
        "leave out --cutoff, --adverse" in drift("jan", "feb", "--cutoff", 0.2, "--adverse", 1)[2]
    )
    assert "chunkwise drift" in command("compare", "jan", "feb")[2]

    change = found.groups.change["age"]
    status, _, err = drift("jan", "feb", "--fail-above", 0.9 * change, "--html", "drift.html")
    assert (status, "'age'" in err) == (4, True)
    limit = 1.1 * max(change, found.score.change)
    assert drift("jan", "feb", "--fail-above", limit, "--html", "drift.html")[0] == 0
    assert drift("jan", "jan", "--fail-above", 0, "--fail-above-psi", 0)[0] == 0
    assert drift("jan", "feb", "--fail-above-psi", 0.25)[0] == 4
    FEBRUARY[:12].astype(object).assign(a=["?!", *FEBRUARY.a[1:12]], c=0).to_csv(
        "few.csv", index=False
    )
    status, _, err = drift("jan", "few.csv", *OF_FILES, "--fail-above", 0.01)
    assert (status, "that could be chance" in err) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["jan.csv", "feb.csv"], "give --model and --background"),
        (["jan.csv", "march.csv"], "no file or folder march.csv"),
        (["jan.csv", "feb.csv", "--fail-above", "nan"], "--fail-above must be a number"),
        (["jan.csv", "feb.csv", *OF_FILES, "--html", "feb.csv"], "would overwrite the input"),
    ],
)
def test_the_command_refuses_by_name(drift, arguments, said):
    status, _, err = drift(*arguments)
    assert (status, said in err) == (1, True)


def test_json_keeps_the_fields_of_format_1(found):
    sample = json.loads((ROOT / "tests" / "formats" / "drift-1.json").read_text())
    assert shape_of(sample) <= shape_of(json.loads(found.to_json()))


def test_the_page_answers_first_in_plain_words(found, open_page):
    page = open_page(found.to_html(), viewport={"width": 320, "height": 568})
    lead, shares = page.inner_text(".cw-lead"), (found.decided.before, found.decided.after)
    assert lead.startswith("The share of rows declined rose from {:.1%} to {:.1%}.".format(*shares))
    assert "What moved most is age" in lead
    assert not any(word in lead for word in ("log-odds", "Shapley", "PSI"))
    assert page.title().startswith("Drift from 300 earlier rows to 200 later rows under Logistic")
    bars = page.locator(".cw-chart > li")
    assert "Too much <debt>" in bars.filter(has_text="debt").inner_text()
    assert bars.filter(has=page.locator(".cw-bar-for")).count() == 2  # the whole, and age
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.locator(".cw-scroll").evaluate_all(SCROLLING) == 0
    assert "What moved most" in found._repr_html_()
