"""Runs of answers: their values, costs, rechecks, exports and reports."""

import base64
import gzip
import json
import re
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from answering import ANSWER, Copier, brute_force, context, word_scores
from logs import FLAGS, LOG, OWN_FACT, explain_log, pipeline
from support import Spy

import chunkwise as cw

HOSTILE = "=1+1 <script>alert(1)</script> \x1b[2J[bold]Denton."
BLANK = LOG[0] | {"id": "blank", "answer": ""}


@pytest.fixture(scope="module")
def run():
    return explain_log(Copier(), [*LOG, BLANK, LOG[0] | {"id": "hostile", "answer": HOSTILE}])


def entries_in(page):
    [packed] = re.findall(r'id="entries"[^>]*>([^<]*)<', page.read_text())
    return json.loads(gzip.decompress(base64.b64decode(packed)))


def test_values_are_those_of_the_logged_answer(run):
    result, row = list(run)[1], LOG[1]

    def score(kept):
        passages = {"passages": [row["passages"][at] for at in kept]}
        return [sum(word_scores(passages, it)) for it in ("Late fees were dropped.", OWN_FACT)]

    e = result.explanation
    assert (type(e), e.answer, e.was_given) == (cw.AnswerExplanation, row["answer"], True)
    assert np.transpose([it.values for it in e.statements]) == pytest.approx(brute_force(score, 3))
    assert [it.origin for it in e.statements] == ["context", "model"]
    assert run.counts == {"explained": 4, "failed": 0, "skipped": 1, "waiting": 0}


def test_without_a_column_the_model_answers_and_the_cost_is_known_first(tmp_path, capsys):
    model, options = Copier(), {"out": tmp_path, "answer_column": None}
    explain_log(model, [context()], max_calls=0, progress=True, **options)
    [most] = re.findall(r"up to about (\d+) model calls", capsys.readouterr().err)
    assert not model.written
    assert not model.asked
    [result] = run = explain_log(model, [context()], **options)
    assert (result.answer, result.explanation.was_given) == (ANSWER, False)
    assert run.calls == len(model.asked) + len(model.written) - 1 <= int(most)  # 1 is the recheck


@pytest.mark.parametrize("column", ["answer", None])
def test_a_capped_run_resumes_to_the_same_results(column, tmp_path):
    spy, options = Spy(pipeline), {"answer_column": column, "outputs": "answers", "budget": 20}
    assert 0 < explain_log(spy, out=tmp_path, max_calls=45, **options).counts["explained"] < 3
    assert len(spy.seen) <= 45
    assert list(explain_log(spy, out=tmp_path, **options)) == list(explain_log(spy, **options))


def test_lanes_change_nothing(run, monkeypatch):
    monkeypatch.setattr(Copier, "lanes", 3)
    assert list(explain_log(Copier())) == list(run)[:3]


def test_an_edited_answer_is_explained_again(tmp_path):
    model = Copier()
    explain_log(model, out=tmp_path)
    run = explain_log(model, [LOG[0] | {"answer": "Denton opens."}, *LOG[1:]], tmp_path)
    assert next(iter(run)).explanation.answer == "Denton opens."
    assert run.purge() == 1


def test_a_cache_serves_another_run_and_keeps_answers_apart(tmp_path):
    def values(run):
        return [it.values.tolist() for each in run for it in each.explanation.statements]

    log = [context() | {"answer": answer} for answer in (OWN_FACT, "Harlow closes at seven.")]
    first, second = (explain_log(pipeline, log, cache=tmp_path / "cache") for _ in range(2))
    assert values(first) == values(second) == values(explain_log(pipeline, log))
    assert second.calls < first.calls / 3


class Switched:
    """Its code stays the same when it is switched to quoting every passage."""

    def __init__(self, flips=0.0):
        self.is_switched, self.flips, self.rng = False, flips, np.random.default_rng(0)

    def __call__(self, inputs):
        if self.is_switched:
            return [" ".join([OWN_FACT, *LOG[0]["passages"]]) for _ in inputs]
        sentences = (it.split(". ") for it in pipeline(inputs))
        return [
            ". ".join(it for it in each if self.rng.random() >= self.flips) for each in sentences
        ]


def test_a_function_that_now_ignores_its_context_is_noticed(tmp_path):
    """It still makes every statement with the whole context, so only the probes can tell."""
    model = Switched()
    explain_log(model, out=tmp_path, limit=2)
    model.is_switched = True
    with pytest.raises(cw.InputError, match="scores some of the run's documents differently"):
        explain_log(model, out=tmp_path)


def test_a_function_that_samples_is_not_taken_for_another(tmp_path):
    passages = [f"Harlow has {at} {noun}." for at, noun in enumerate("abcdefgh")]
    passages = [" ".join(passages[at::3]) for at in range(3)]
    log = [
        context(passages, f"Harlow {word}?") | {"answer": " ".join(passages)}
        for word in ("now", "then", "soon")
    ]
    model = Switched(flips=0.25)
    for _ in range(6):
        assert explain_log(model, log, tmp_path, budget=20).counts["explained"] == 3


def test_other_scores_rules_and_answers_are_refused(tmp_path, monkeypatch):
    explain_log(pipeline, out=tmp_path / "a", limit=1)
    with pytest.raises(cw.InputError, match="still_made was"):
        explain_log(pipeline, out=tmp_path / "a", still_made=lambda it, new: it in new)
    with pytest.raises(cw.InputError, match="answers was 'from the log', not 'by the model'"):
        explain_log(pipeline, out=tmp_path / "a", answer_column=None, outputs="answers")
    explain_log(Copier(), out=tmp_path / "b", limit=1)
    monkeypatch.setattr("answering.KNOWN", {"denton"})
    with pytest.raises(cw.InputError, match="scores some of the run's documents differently"):
        explain_log(Copier(), out=tmp_path / "b")


@pytest.mark.parametrize("format", ["csv", "parquet", "xlsx"])
def test_tables_have_a_row_for_each_statement_and_chunk(format, run, tmp_path):
    for _ in range(2):  # an earlier export is known as one
        run.export(path := tmp_path / f"a.{format}")
    table = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "xlsx": partial(pd.read_excel, engine="openpyxl"),
    }[format](path)
    assert not {"truth", "predicted", "label"} & set(table)
    own, e = table[table.id == "mixed"], list(run)[1].explanation
    assert own[["statement", "chunk"]].values.tolist() == [
        [a, b] for a in (1, 2) for b in (1, 2, 3)
    ]
    assert own.value.tolist() == pytest.approx([*e.statements[0].values, *e.statements[1].values])
    assert own.leaning.tolist() == pytest.approx([e.leaning] * 6)
    named = ["answer", "statement_text", "origin", "text"]
    assert own[own.is_source == 1][named].values.tolist() == [
        [e.answer, "Late fees were dropped.", "context", "Late fees were dropped."]
    ]
    assert "is blank" in table[table.id == "blank"].notes.item()
    assert table.answer.iloc[-1].startswith("'=1+1" if format == "csv" else "=1+1")
    assert table.value.tolist() == pytest.approx(run.to_frame().value.tolist(), nan_ok=True)


def test_json_lines_hold_whole_explanations_or_the_answer_that_failed(tmp_path):
    run = explain_log(pipeline, [LOG[1], LOG[0] | {"answer": "Hi. " * 201}])
    run.export(tmp_path / "a.jsonl")
    first, second = (tmp_path / "a.jsonl").read_text().splitlines()
    assert cw.Explanation.from_json(first) == next(iter(run)).explanation
    assert "witnesses" not in first
    assert json.loads(second).items() >= {"status": "failed", "answer": "Hi. " * 201}.items()


def test_a_report_lists_the_least_leaning_first(run, tmp_path):
    run.export(page := tmp_path / "a.html")
    assert [it["id"] for it in entries_in(page)] == ["own", "hostile", "mixed", "sourced", "blank"]
    [note] = run.export(page, limit=1)
    assert [it["id"] for it in entries_in(page)] == ["own"]
    assert "1 of 5 answers that lean least" in note


def test_an_answer_that_was_not_made_again_has_no_leaning(tmp_path):
    run = explain_log(pipeline, [LOG[0] | {"answer": "Denton is shut."}, LOG[1]])
    run.export(page := tmp_path / "a.html")
    assert [it["labels"] for it in entries_in(page)] == [["Leans 50%"], ["Leaning unknown"]]
    assert "another measure" in page.read_text()
    assert run.to_frame().leaning.isna().tolist() == [True] * 3 + [False] * 6


def test_a_number_with_no_source_is_counted_and_exported(tmp_path):
    run = explain_log(Copier(), [LOG[0] | {"answer": "Denton opens on Sundays at 11:40."}])
    assert set(run.to_frame().unsourced) == {"11:40"}
    run.export(page := tmp_path / "a.html")
    assert entries_in(page)[0]["flags"] == ["number or name with no source"]
    assert "1 has a number or a name" in page.read_text()


def test_the_page_filters_and_opens_answers(run, tmp_path, open_page):
    run.export(tmp_path / "a.html")
    page = open_page((tmp_path / "a.html").read_text(), viewport={"width": 360, "height": 700})
    page.get_by_text("1–5 of 5").wait_for()
    said = ""
    for summary in page.locator(".cw-entry").all():
        summary.click()
        page.locator("[open] > .cw-opened:not(:empty)").wait_for()
        said += page.inner_text("body")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert "Membership takes two forms." in page.locator(".cw-opened").first.text_content()
    assert "<script>alert(1)</script>" in said
    assert not re.search(r"\b(true|false|(?i:hallucin|label|accura|predict|mistake))", said)
    page.select_option("#origin", "model")
    assert page.locator("[data-id]").all_inner_texts() == ["own", "hostile", "mixed"]
    page.select_option("#order", "log")
    assert page.locator("[data-id]").all_inner_texts() == ["mixed", "own", "hostile"]


def test_the_command(command, tmp_path):
    pd.DataFrame([*LOG, LOG[0] | {"id": "hostile", "answer": HOSTILE}]).to_csv(tmp_path / "a.csv")
    given = ["run", tmp_path / "a.csv", *FLAGS, "--out", tmp_path / "run"]
    status, _, said = command(*given, "--model", "logs:copier")
    assert (status, "give --answer-column" in said) == (1, True)
    status, shown, said = command(*given, "--model", "logs:pipeline", "--answer-column", "answer")
    assert (status, "answers from 'answer'" in said) == (0, True)
    assert "7 statements: 2 from the context, 2 from the model itself, 3 not made again." in shown
    assert re.findall(r"(\w+) +(\d+)%", shown) == [
        ("own", "0"),
        ("mixed", "50"),
        ("sourced", "100"),
    ]


def test_what_is_for_labels_refuses_before_any_call(run, command, tmp_path):
    other = shutil.copytree(run.folder, tmp_path / "other")
    with pytest.raises(cw.InputError, match="this run explains answers"):
        run.themes()
    with pytest.raises(cw.InputError, match="a run of answers has none"):
        cw.compare(run, other)
    runs = ["--run", run.folder, "--run", other, "--out", tmp_path / "study"]
    assert "explains answers" in command("study", "create", *runs)[2]
    model = Copier()
    with pytest.raises(cw.InputError, match="writes answers"):
        cw.audit(model, ["One. Two."], tmp_path / "audit", progress=False)
    assert not model.asked
