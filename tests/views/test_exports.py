import csv
import json
from functools import partial

import openpyxl
import pandas as pd
import pytest
from support import REVIEW, keywords, saturating

import chunkwise as cw

FORMULAS = ["=1+1", "+good()", "-2+3", "@SUM(A1)", "<r>good</r>"]
NASTY = "</script><img src=x onerror=alert(1)> \ud83d is good."
SIGNATURE = "Sent from a superb phone, ticket {}."


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    records = [{"id": "007", "text": REVIEW, "label": "BAD"}, {"id": "=A1", "text": " "}]
    records += [{"id": f"f{at}", "text": text} for at, text in enumerate(FORMULAS)]
    records += [{"id": "<b>", "text": NASTY, "label": "<i>fine"}]
    records += [
        {"id": f"s{at}", "text": f"Day {'x' * at} was dull. {SIGNATURE.format(100 + at)}"}
        for at in range(60)
    ]
    folder, labels = tmp_path_factory.mktemp("run"), ["bad", "<i>fine"]
    return cw.explain_corpus(keywords, records, folder, labels=labels, progress=False)


def test_json_lines_are_whole_explanations_with_ids(run, command):
    status, out, _ = command("export", run.folder, "--format", "jsonl")
    first, second, *_ = lines = out.splitlines()
    assert (status, len(lines)) == (0, 68)
    assert cw.Explanation.from_json(first) == next(iter(run)).explanation
    assert (json.loads(first)["id"], json.loads(second)["status"]) == ("007", "skipped")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_tables_have_a_row_for_each_chunk(suffix, run, tmp_path):
    run.export(path := tmp_path / f"out.{suffix}")
    readers = {"csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="openpyxl")}
    table = readers[suffix](path, dtype={"id": str}) if suffix in readers else pd.read_parquet(path)
    own = table[table.id == "007"]
    assert " ".join(own.text) == REVIEW
    assert own.value.tolist() == pytest.approx(next(iter(run)).explanation.values)
    assert table.document.nunique() == 68
    assert "empty" in table[table.status == "skipped"].notes.item()


def test_formulas_stay_text(run, tmp_path):
    run.export(tmp_path / "out.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active for cell in row]
    assert {"=A1", *FORMULAS} <= {cell.value.strip() for cell in cells if cell.data_type == "s"}
    assert not [cell for cell in cells if cell.data_type == "f"]
    run.export(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {"'=A1", *(f"'{text}" for text in FORMULAS[:4])} <= {c for r in rows for c in r.values()}
    assert float(rows[1]["value"]) == pytest.approx(-0.5)


def test_an_unfinished_run_says_so_and_the_store_is_never_overwritten(tmp_path, command):
    cw.explain_corpus(keywords, ["Good.", REVIEW], tmp_path, max_calls=30)
    _, out, err = command("export", tmp_path)
    assert (out.count("\n"), "left out: 1 document" in err) == (1, True)
    assert (
        "overwrite"
        in command("export", tmp_path, "--format", "csv", "--to", tmp_path / "run.sqlite")[2]
    )
    assert "does not say its format" in command("export", tmp_path, "--to", tmp_path / "a.doc")[2]
    assert "no run in" in command("export", tmp_path / "elsewhere")[2]


@pytest.fixture
def report(open_page, tmp_path):
    def opened(run, limit=None, **options):
        run.export(tmp_path / "report.html", limit=limit)
        page = open_page((tmp_path / "report.html").read_text(encoding="utf-8"), **options)
        page.wait_for_selector("#documents li")
        return page

    return opened


def ids(page):
    return page.locator("[data-id]").all_inner_texts()


def test_the_report_searches_filters_and_turns_pages(run, report):
    page = report(run)
    assert page.inner_text("#found") == "1–25 of 68"
    page.click("#next")
    assert ids(page)[0] == "s17"
    page.fill("#search", "THE PLOT  is")
    assert ids(page) == ["007"]
    page.fill("#search", "")
    for flag, expected in [("mistake", ["007"]), ("skipped", ["=A1"]), ("not converged", [])]:
        page.select_option("#flag", flag)
        assert ids(page) == expected
    page.select_option("#flag", "")
    page.select_option("#label", "bad")
    assert ids(page) == [r.id for r in run if r.explanation and r.explanation.predicted == "bad"]


def test_the_report_finds_boilerplate_and_opens_its_documents(run, report):
    page = report(run, viewport={"width": 390, "height": 800})
    [line] = page.locator("#recurring .cw-line").all_inner_texts()
    assert line.split() == f"60 texts {SIGNATURE.format(100)} 3 for <i>fine".split()
    page.click("[data-key]")
    assert page.inner_text("#found") == "1–25 of 60"
    page.fill("#search", "s59")  # in the second block
    page.click(".cw-entry")
    assert page.inner_text(".cw-first .cw-text").endswith(SIGNATURE.format(159))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_in_the_report_text_stays_text_and_label_switches_stay_apart(run, report):
    page = report(run, limit=8)
    assert "first 8 of 68 documents" in page.inner_text(".cw-note")
    for at in (0, 7):
        page.locator(".cw-entry").nth(at).click()
        page.locator("#documents > li").nth(at).locator("form").wait_for()
        if at == 0:
            page.locator("form").get_by_label("bad").check()
            assert page.locator(".cw-text:visible").all_inner_texts() == [REVIEW]
    assert page.locator(".cw-text:visible").all_inner_texts() == [NASTY.replace("\ud83d", "�")]
    assert page.locator("form").first.get_by_label("bad").is_checked()
    assert not page.locator("form").last.get_by_label("bad").is_checked()
    assert page.locator("img, b, i").count() == 0


@pytest.mark.parametrize(
    ("truths", "mistakes", "note"),
    [(["0", "1.0"], 1, "taken as places"), (["neg", "pos"], 0, "does not have")],
)
def test_true_labels_of_another_spelling(truths, mistakes, note, tmp_path, report):
    records = [{"text": f"It is good{'!' * at}", "label": it} for at, it in enumerate(truths, 1)]
    page = report(cw.explain_corpus(saturating, records, tmp_path / "run", labels=["no", "yes"]))
    assert page.locator("[data-flags]").all_inner_texts().count("mistake") == mistakes
    assert note in page.inner_text(".cw-note")
