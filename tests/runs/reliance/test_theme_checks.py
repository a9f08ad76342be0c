"""A run checks its top themes with the model, keeps the answers, and leads with them."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pandas as pd
import pytest
from footers import FOOTER, LABELS, half_cured, having, learnt, tickets
from support import Spy

import chunkwise as cw

TICKETS = tickets(24)


def explain(model, folder, corpus=TICKETS, **options):
    options = {"labels": LABELS, "progress": False, "name": "triage"} | options
    return cw.explain_corpus(model, corpus, folder, **options)


def checks(run):
    return {it.name: it.reliance and it.reliance.trials for it in run.themes()}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return explain(learnt, tmp_path_factory.mktemp("whole"), pd.DataFrame(TICKETS))


def test_each_check_is_what_asking_afresh_gives(whole):
    themes = whole.themes()
    assert len(themes) >= 3
    for theme in themes:
        afresh = cw.reliance(learnt, TICKETS, theme, labels=LABELS, progress=False)
        assert set(theme.reliance.changed) == set(afresh.changed)
        assert abs(theme.reliance.effect.value) == pytest.approx(afresh.effect.value)
        assert theme.reliance.accuracy_without == afresh.accuracy_without
    ids = {it["id"] for it in TICKETS}
    assert (themes[0].name, set(themes[0].reliance.changed)) == (
        FOOTER,
        having("late", "lovely") & ids,
    )
    explaining = sum(result.explanation.calls for result in whole)
    assert whole.calls == explaining + sum(len(theme.documents) for theme in themes)
    assert themes.to_frame().changed[0] == 8


def test_the_cost_is_stated_first_and_the_command_leads_with_decisions(tmp_path, command):
    pd.DataFrame(TICKETS).to_csv(corpus := tmp_path / "tickets.csv", index=False)
    run = ["run", corpus, "--model", "footers:learnt", "--labels", "fine,complaint"]
    run += ["--out", tmp_path / "run"]
    assert "Then up to 60 more calls" in command(*run, "--max-calls", "0")[2]
    assert "Cutting" not in command(*run, "--check-themes", "0")[1]
    status, out, _ = command(*run, "--max-calls", "15")
    assert (status, "with the top themes still to check" in out) == (5, True)
    status, out, _ = command(*run)
    said = f"Cutting “{FOOTER}” changes 8 decisions in the 12 documents that have it"
    assert (status, said in " ".join(out.split())) == (0, True)
    gate = ["--theme", FOOTER.lower(), "--run", tmp_path / "run", "--fail-above", "0.01"]
    assert command("reliance", corpus, "--model", "footers:half_cured", *gate)[0] == 4


def test_checks_keep_to_the_cap_and_resume(whole, tmp_path):
    explain(model := Spy(learnt), tmp_path, check_themes=0)
    model.seen.clear()
    explain(model, tmp_path, check_themes=0)
    on_resuming = len(model.seen)
    model.seen.clear()
    run = explain(model, tmp_path, max_calls=25)
    assert len(model.seen) - on_resuming <= 25
    assert run.checks_waiting > 0
    assert None in checks(run).values()  # and never a count of some of a theme's documents
    left, model.seen = run.checks_waiting, []
    assert checks(explain(model, tmp_path)) == checks(whole)
    assert left <= len(model.seen) - on_resuming <= left + 9  # the last recheck
    model.seen.clear()
    assert (explain(model, tmp_path).checks_waiting, len(model.seen)) == (0, on_resuming)


def test_a_run_of_an_earlier_release_opens_unchecked_and_is_checked_on_resuming(whole, tmp_path):
    run = explain(learnt, tmp_path, check_themes=0)
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as db:
        db.execute("DROP TABLE follow_ups")
    assert (set(checks(run).values()), run.checks_waiting) == ({None}, 0)
    assert "has not been checked" in run._repr_html_()
    assert checks(explain(learnt, tmp_path)) == checks(whole)


def test_checks_by_a_model_that_changed_are_discarded(whole, tmp_path):
    def changing(texts):
        if texts == ["Order 7 was a lamp. It is broken."]:  # in a check, and not in a batch
            model.function = half_cured
        return model(texts)

    model = Spy(learnt)
    explain(changing, tmp_path, check_themes=0)
    with pytest.raises(cw.ModelError, match="changed during the run"):
        explain(changing, tmp_path)
    assert set(checks(cw.Run(tmp_path)).values()) == {None}
    assert checks(explain(lambda texts: learnt(texts), tmp_path)) == checks(whole)


def test_a_failed_check_is_said_and_can_be_tried_again(whole, tmp_path):
    def model(texts):
        if texts == broken:
            raise ValueError("down")
        return learnt(texts)

    broken = ["Order 7 was a lamp. It is broken."]
    themes = explain(model, tmp_path).themes()
    assert (themes[0].reliance.failed, themes.notes[0].code) == (("t7",), "check-failed")
    broken.clear()
    assert checks(explain(model, tmp_path, retry_failed=True)) == checks(whole)


def test_a_theme_is_not_cleared_by_the_check_of_another(whole):
    def lead(*themes):
        return replace(whole.themes(), _themes=themes)._repr_html_()

    first, second, *_ = whole.themes()
    same = tuple(replace(it, decisions=("fine", "fine")) for it in second.reliance.trials)
    idle = replace(second, reliance=replace(second.reliance, trials=same))
    waiting = replace(first, reliance=None)  # as when a corpus has grown, and a cap stops the run
    assert "But cutting it changes no decision." in lead(idle, waiting)
    assert "changes no decision" not in lead(waiting, idle)
    assert "has not been checked" in lead(waiting, idle)


def test_a_purge_erases_the_checks_of_what_has_left(tmp_path):
    explain(learnt, tmp_path)
    explain(learnt, tmp_path, ["Quite another text."]).purge()
    with closing(sqlite3.connect(tmp_path / "run.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM follow_ups").fetchone() == (0,)


def test_runs_and_themes_draw_themselves_titled_by_model_and_data(whole):
    for drawn in (whole._repr_html_(), whole.themes()._repr_html_()):
        assert "triage on 24 documents" in drawn
        assert "changes 8 decisions" in drawn
        assert ("DataFrame" in drawn, "<script" in drawn, "<input" in drawn) == (False,) * 3


def test_the_report_opens_with_the_answer_and_leads_to_its_documents(whole, open_page, tmp_path):
    whole.export(tmp_path / "report.html")
    page = open_page((tmp_path / "report.html").read_text(), viewport={"width": 320, "height": 568})
    assert page.title().startswith("Explanations of triage on 24 documents")
    answer = page.locator(".cw-answer").first
    assert "changes 8 decisions" in answer.inner_text()
    assert answer.bounding_box()["y"] < 200
    assert "log-odds" not in page.inner_text("main")
    page.wait_for_selector("#documents li")
    page.locator("#decisions").get_by_role("button").first.click()
    listed = page.locator("[data-id]").all_inner_texts()
    assert set(listed) == set(whole.themes()[0].reliance.changed)
