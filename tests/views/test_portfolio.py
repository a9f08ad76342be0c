"""The page on a portfolio, in a browser."""

import numpy as np
import pandas as pd
import pytest
from support import SCROLLING

import chunkwise as cw

_rng = np.random.default_rng(0)
TABLE = pd.DataFrame(_rng.normal(size=(24, 3)).round(3), columns=["DEBTINC", "LOAN", "AGE"])
BACKGROUND = TABLE[2:]
# Two declined rows: nothing counts against the first, and next to nothing against the second.
TABLE.loc[:1] = BACKGROUND.mean().to_numpy() + np.array([[-0.01, -0.01, -0.01], [-0.1, 0, 1e-5]])
GROUPS = {"capacity": {"columns": ["DEBTINC", "LOAN"], "wording": "Ability to repay", "code": "C7"}}


def risk(rows):
    return 1 / (1 + np.exp(-(2 * rows.DEBTINC + rows.LOAN + rows.AGE)))


@pytest.fixture(scope="module")
def portfolio():
    rows = TABLE.assign(month=[str(at % 12 + 1) for at in range(24)])
    return cw.explain_rows(risk, rows, BACKGROUND, GROUPS, adverse=1, cutoff=0.1, protected=["AGE"])


@pytest.fixture
def page(portfolio, open_page):
    page = open_page(portfolio.to_html(by="month"), viewport={"width": 320, "height": 568})
    page.wait_for_selector("#rows li")
    return page


def opened(page, row):
    page.locator(".cw-entry").nth(row).click()
    return page.locator("#rows [open] .cw-specimen").last


def figures(panel):
    texts = panel.locator(".cw-value").all_inner_texts()
    return [float(text.split()[0].replace("−", "-")) for text in texts]


def test_it_leads_with_protected_columns_and_then_the_declines(page, portfolio):
    first, size, second, third, *_ = page.locator(".cw-lead p").all_inner_texts()
    against = TABLE.AGE.gt(BACKGROUND.AGE.mean())
    declined = (risk(TABLE) >= 0.1).sum()
    assert first.startswith(f"The protected column AGE counts against {against.sum()} of 24 rows")
    largest = 100 * np.expm1(TABLE.AGE.max() - BACKGROUND.AGE.mean())
    assert size.endswith(f"at most by {float(f'{largest:.2g}'):g}%.")
    assert second == f"24 rows: {declined} declined, {24 - declined} approved."
    assert third.startswith("The commonest main reason for a decline is capacity")
    assert page.title().startswith("Reasons for 24 rows from risk")
    months = page.locator("section", has_text="By month").locator("tbody th").all_inner_texts()
    assert months[:12] == list(map(str, range(1, 13)))
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    assert page.locator(".cw-scroll:visible").evaluate_all(SCROLLING) == 0
    approved = (
        page.locator(".cw-entry", has_text="Approved").locator("[data-quote]").all_inner_texts()
    )
    assert {text.partition(":")[0] for text in approved} - {"No reason"} == {"Counts most against"}
    page.select_option("#flag", index=1)
    assert page.locator("[data-id]").all_inner_texts() == list(map(str, TABLE.index[against]))


def test_an_opened_row_adds_up_or_says_why_not_and_has_the_cutoff(page, portfolio, open_page):
    said = set()
    for row in range(2, 14):
        panel = opened(page, row)
        *parts, score = figures(panel)
        misses = abs(sum(parts) - score) > 1e-9
        assert ("rounded" in panel.inner_text()) == misses
        said.add(misses)
    assert said == {True, False}
    place = "it => parseFloat(it.style.left)"
    own = open_page(portfolio[13].to_html()).locator(".cw-cutoff:visible").first.evaluate(place)
    assert panel.locator(".cw-cutoff").last.evaluate(place) == pytest.approx(own, abs=0.02)
    assert "The dashed line is the cut-off of 10%" in panel.inner_text()


def test_a_reason_names_its_bar_and_one_that_is_absent_or_tiny_is_explained(page, portfolio):
    assert list(portfolio.scores.decision[:2]) == ["Declined"] * 2
    assert "No group counts against this row" in opened(page, 0).inner_text()
    assert "(under 0.0" in opened(page, 1).locator("ol").inner_text()
    panel = opened(page, int(portfolio.values.capacity.argmax()))
    assert panel.locator("ol li").first.inner_text().startswith("Ability to repay (C7, capacity, +")
    assert panel.locator(".cw-fall .cw-quote > bdi").first.inner_text() == "capacity"


def test_search_finds_columns_codes_and_rows_with_no_reason(page, portfolio):
    values = portfolio.values
    for query, rows in [
        ("DEBTINC", values.capacity > 0),
        ("C7", values.capacity > 0),
        ('"No reason"', (values <= 0).all(axis=1)),
    ]:
        page.fill("#search", query)
        assert page.locator("[data-id]").all_inner_texts() == list(map(str, TABLE.index[rows]))


def test_a_declined_row_says_what_would_change_it(open_page, tmp_path):
    groups = {"capacity": GROUPS["capacity"] | {"vary": {"DEBTINC": "down"}}}
    found = cw.explain_rows(risk, TABLE[2:6], BACKGROUND, groups, adverse=1, cutoff=0.3)
    declined = found.scores.decision.eq("Declined").to_numpy()
    change = found.scores.recourse.iloc[declined.argmax()]
    page = open_page(found.to_html())
    assert (
        f"What would change it: {change}. It would then be approved"
        in opened(page, declined.argmax()).inner_text()
    )
    assert "would change" not in opened(page, declined.argmin()).inner_text()
    found.export(tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").recourse[declined.argmax()] == change


def test_a_notebook_gets_the_findings_without_the_list(portfolio):
    cell = portfolio._repr_html_()
    assert "Why rows are declined" in cell
    assert "<script" not in cell
    assert "Loading" not in cell
