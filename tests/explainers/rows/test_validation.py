"""What a validator asks of a portfolio: rates, segments, dependence, statements and the record."""

from ast import literal_eval
from hashlib import blake2b
from html import unescape

import numpy as np
import pandas as pd
import pytest
from borrowers import GROUPS, RULE, TABLE, black_box, fitted
from scipy.stats import binomtest, ttest_ind

import chunkwise as cw
from chunkwise.explainers.rows.segment_order import in_order

ROWS = TABLE.assign(month=np.arange(240) % 11 + 1).set_axis([f"L{at}" for at in range(240)])


def explained(model, rows=ROWS, groups=GROUPS, background=TABLE, **options):
    return cw.explain_rows(model, rows, background, groups, progress=False, **RULE | options)


@pytest.fixture(scope="module")
def portfolio():
    return explained(fitted("lightgbm"))


def sheets_of(portfolio, folder, **options):
    portfolio.export(folder / "out.xlsx", **options)
    return pd.read_excel(folder / "out.xlsx", sheet_name=None, engine="openpyxl")


@pytest.mark.parametrize("options", [{}, {"min_value": 0.2}])
def test_rates_count_the_reasons_that_declined_rows_are_given(options):
    found = explained(fitted("lightgbm"), **options)
    declined = ROWS[found.scores.decision == "Declined"]
    reasons = found.reasons(2).query("row in @declined.index")
    tables = {None: found.reason_rates(k=2)}
    tables |= {job: found.reason_rates("job", 2).loc[job] for job in ("office", "self")}
    for job, table in tables.items():
        ids = declined.index if job is None else declined.index[declined.job == job]
        for group, line in table.iterrows():
            own = reasons[reasons.row.isin(ids) & (reasons.group == group)]
            low, high = binomtest(len(own), len(ids)).proportion_ci(method="wilson")
            truth = [len(own) / len(ids), low, high, (own["rank"] == 1).sum() / len(ids), len(ids)]
            assert list(line) == pytest.approx(truth)


def test_a_text_column_is_a_reason_once_however_many_of_its_sentences_are():
    def model(rows):
        return 1 / (1 + np.exp(1 - rows.note.str.count("late") - rows.x))

    rows = pd.DataFrame({"x": [0.0, 3, 1], "note": ["I was late. So late.", "Was late.", "Fine."]})
    rates = explained(model, rows, None, rows, text="note").reason_rates()
    assert rates[["rate", "first"]].T.to_dict("list") == {
        "note": [2 / 3, 1 / 3],
        "x": [1 / 3, 1 / 3],
    }


def test_a_segments_gap_splits_among_the_groups(portfolio):
    values = portfolio.values.assign(**{"(all groups)": portfolio.scores.score})
    for against, others in ((None, ROWS.job != "self"), ("office", ROWS.job == "office")):
        table = portfolio.differences("job", against).loc["self"]
        assert table.difference.iloc[0] == pytest.approx(table.difference.iloc[1:].sum())
        for group, line in table.iterrows():
            pair = values[group][ROWS.job == "self"], values[group][others]
            highs = [ttest_ind(*pair, equal_var=it).confidence_interval().high for it in (0, 1)]
            assert (line.difference, line.high) == pytest.approx(
                (pair[0].mean() - pair[1].mean(), max(highs))
            )
    assert portfolio.differences("late").loc[(0, "late"), "clear"]
    assert not portfolio.differences("month").clear.any()
    with pytest.raises(cw.InputError, match="Unknown segment 'offce'"):
        portfolio.differences("job", "offce")
    with pytest.raises(cw.InputError, match="only one segment"):
        portfolio.differences(["all"] * 240)


@pytest.mark.parametrize(
    "order",
    [
        ["-2", "-1.5", "1", "2", "2.5", "10", "1,200", "(missing)"],
        ["2024-9", "2024-10", "2025-01"],
        ["Nov 2024", "Dec 2024", "January 2025", "Feb 2025"],
        ["band 2", "Band 10", "north", "South"],
        ["5-9", "10-19", "100+"],
    ],
)
def test_segments_come_in_a_readers_order(order):
    assert in_order(sorted(order)) == in_order(order[::-1]) == order


def test_every_table_by_month_is_in_order(portfolio, tmp_path):
    months = list(map(str, range(1, 12)))
    for method in (portfolio.importance, portfolio.reason_rates, portfolio.differences):
        assert list(method(ROWS.month.astype(str)).index.unique(0)) == months
    sheets = sheets_of(portfolio, tmp_path, by="month")
    assert list(sheets["Rates"].segment.unique()) == ["(all)", *months]
    assert list(sheets["Importance"].segment.unique()) == ["(all)", *months]
    np.testing.assert_allclose(sheets["Segments"].high, portfolio.differences("month").high)
    assert list(sheets["Reasons"].month) == list(ROWS.month)
    assert portfolio.export(tmp_path / "out.xlsx") == ()  # it knows its own workbook again


def test_dependence_has_the_groups_mean_value_in_each_band(portfolio):
    found, values = portfolio.dependence("Capacity"), portfolio.values.capacity
    pd.testing.assert_frame_equal(found.cells, ROWS[["income", "debt"]])
    assert list(found.bands.loc["income"].rows) == [24] * 10
    lowest = values[ROWS.income.nsmallest(24).index]
    assert found.bands.loc["income"].iloc[0]["mean"] == pytest.approx(lowest.mean())
    gaps = found.bands.loc["debt", "(missing)"]
    assert (gaps["mean"], gaps.rows) == pytest.approx(
        (values[ROWS.debt.isna()].mean(), ROWS.debt.isna().sum())
    )
    by_job = portfolio.dependence("work").bands.loc["job"]["mean"]
    assert by_job.to_dict() == pytest.approx(
        portfolio.values.work.groupby(ROWS.job, observed=True).mean().to_dict()
    )

    panels = {axes.get_xlabel(): axes for axes in found.plot().axes}
    dots = panels["income"].collections[0].get_offsets()
    assert sorted(map(tuple, dots)) == sorted(zip(ROWS.income, values, strict=True))
    assert panels["debt"].get_xticklabels()[-1].get_text() == "missing"
    assert portfolio.dependence("work")._repr_png_().startswith(b"\x89PNG")


def test_shap_gets_the_explained_rows():
    with pytest.warns(cw.ChunkwiseWarning):
        found = explained(
            fitted("logistic"),
            ROWS[:6].astype({"late": object}).assign(late=[0, "many", 2, 1, 0, 3]),
        )
    converted = found.to_shap()
    assert converted.feature_names == ["capacity", "work", "late"]
    np.testing.assert_allclose(
        converted.values.sum(axis=1) + converted.base_values, found.scores.score.dropna()
    )
    assert list(converted.data[:, 2]) == [0, 2, 1, 0, 3]
    assert converted.display_data[0, 1] == f"{ROWS.years.iloc[0]}; {ROWS.job.iloc[0]}"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("lightgbm", {"cutoff": 0.55}),
        ("lightgbm", {"cutoff": None}),
        ("logistic", {"cutoff": 0.1}),
        (None, {}),
    ],
)
def test_the_workbooks_statements_are_those_of_the_rows_own_pages(kind, options, tmp_path):
    found = explained(
        fitted(kind) if kind else black_box, ROWS[:10], background=TABLE[:40], **options
    )
    lines = sheets_of(found, tmp_path)["Checked"].set_index("row")
    assert list(lines.index) == list(ROWS.index[:10][found.scores.decision == "Declined"])
    for name, line in lines.iterrows():
        e = found[ROWS.index.get_loc(name)]
        assert line.groups.split("; ") == [e.chunks[at].text for at in e.flip.chunks]
        assert (line.changed, line.certain) == (e.flip.changed, e.flip.is_certain)
        assert line.level == pytest.approx(e.flip.level)
        assert line.statement.startswith("Were " if line.changed else "No set of groups")


def test_among_many_groups_a_statement_is_true_but_not_certain(tmp_path):
    from sklearn.linear_model import LogisticRegression

    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 14)), columns=list("abcdefghijklmn")
    )
    model = LogisticRegression().fit(table, (table.sum(axis=1) > 2) * 1)
    lines = sheets_of(explained(model, table, None, table), tmp_path)["Checked"]
    for line in lines.itertuples():
        typical = table.loc[[line.row]].assign(**table.mean()[line.groups.split("; ")])
        assert line.level == pytest.approx(model.predict_proba(typical)[0, 1])
        assert line.level < 0.3
        assert line.certain == (line.groups.count(";") < 2) == ("might" not in line.statement)
    assert set(lines.certain) == {True, False}


def test_statements_that_are_dear_or_stale_are_left_out_with_a_word(tmp_path, monkeypatch):
    from sklearn.base import clone

    monkeypatch.setattr("chunkwise.views.reasons_table.MOST_CHECKED_ALONE", 2)
    found = explained(black_box, ROWS[:12], background=TABLE[:40])
    [note] = found.export(tmp_path / "out.xlsx")
    assert "the first 2 of" in note
    model = clone(fitted("logistic")).fit(TABLE, TABLE.late > 0)
    found = explained(model, ROWS[:6], adverse=True)
    model.fit(TABLE, TABLE.years > 9)
    assert set(sheets_of(found, tmp_path)["Checked"].statement) == {"Not tested."}


def test_the_record_is_enough_to_repeat_the_values(tmp_path):
    fitted("lightgbm").booster_.save_model(path := tmp_path / "model.txt")
    found = explained(path, ROWS[:5], sample=50, seed=np.int64(3))
    sheets = sheets_of(found, tmp_path)
    about = sheets["About"].set_index("topic").text
    digest = blake2b(path.read_bytes(), digest_size=8).hexdigest()
    assert about["Model's digest"] == f"file {digest}"
    assert about["Made with"] == f"chunkwise {cw.__version__}"
    groups = {it.group: it.columns.split(", ") for it in sheets["Groups"].itertuples()}
    again = cw.explain_rows(path, ROWS[:5], TABLE, groups, **eval(f"dict({about['Settings']})"))
    pd.testing.assert_frame_equal(again.values, found.values)
    assert again.made_with()["Background"] == about["Background"]
    other = explained(path, ROWS[:1], background=TABLE.assign(late=TABLE.late + 1), sample=50)
    assert other.made_with()["Background"] != about["Background"]
    assert all(about[topic] in found.to_html() for topic in ("Model's digest", "Background"))


def test_the_record_is_enough_to_repeat_the_wording_and_the_recourse(tmp_path):
    when = {"debt": {"high": "<Debt> is high", "missing": {"wording": "No debt", "code": "9"}}}
    vary = {"debt": (0.1, 0.6), "late": {"direction": "down", "min": 1}}
    given = {"all": {"columns": ["debt", "late"], "code": "A", "when": when, "vary": vary}}
    found = cw.explain_rows(fitted("logistic"), TABLE[:8], TABLE, given, adverse=1, cutoff=0.3)
    line = sheets_of(found, tmp_path)["Groups"].iloc[0]
    assert (literal_eval(line["when"]), literal_eval(line["vary"])) == (when, vary)
    page = found.to_html()
    assert "<Debt>" not in page
    assert all(line[key] in unescape(page) for key in ("when", "vary"))
