"""A model that may give several labels, or none, wherever predictions are counted or shown."""

import json
from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
from shortcuts import filler
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import chunkwise as cw
from chunkwise.explanation.storage import to_dict
from chunkwise.views.html import templates
from chunkwise.web.workbench.browsing import search

LABELS = ["billing", "urgent, today", "legal"]
WORDS = ["invoice", "hurry", "lawyer"]
FLAGS = list(product([0, 1], repeat=3)) * 4
_RNG = np.random.default_rng(0)
TEXTS = [" ".join([filler(_RNG), *(filler(_RNG, it) for it in compress(WORDS, f))]) for f in FLAGS]
# The model is wrong in texts 0 to 3: they are all legal, and none is urgent.
TRUE_FLAGS = [(0, 0, 1)] * 4 + FLAGS[4:]
WRONG = 3  # since text 1 is so predicted


def reading(words):
    def tags(texts):
        return [[0.9 if word in text else 0.1 for word in words] for text in texts]

    return tags


def explained(write, words=WORDS, **options):
    corpus = [
        {"id": str(at), "text": text, "label": write(flags)}
        for at, (text, flags) in enumerate(zip(TEXTS, TRUE_FLAGS, strict=True))
    ]
    return cw.explain_corpus(reading(words), corpus, labels=LABELS, **options)


def joined(flags):
    return ";".join(compress(LABELS, flags))


@pytest.fixture(scope="module")
def run():
    return explained(joined)


@pytest.fixture(scope="module")
def released():
    """The same, as release 0.1.0 stored it."""

    def to_json(e):
        return json.dumps({k: v for k, v in to_dict(e).items() if k != "predicted_labels"})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cw.Explanation, "to_json", to_json)
        run = explained(joined)
    assert next(iter(run)).explanation.applying is None
    return run


def test_scores_that_are_all_low_are_no_label(tmp_path):
    run = cw.explain_corpus(lambda texts: [[0.1, 0.05]] * len(texts), ["One."], labels=["A", "B"])
    [result] = run
    assert result.explanation.predicted_labels == ()
    assert "The model gives no label; the nearest is" in result.explanation.to_html()
    run.export(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<bdi>No label</bdi></dt><dd>1<" in page
    assert "<bdi>A</bdi></dt>" not in page


@pytest.mark.parametrize("which", ["run", "released"])
def test_exports_and_the_report_count_each_label_wherever_it_applies(which, request, tmp_path):
    run = request.getfixturevalue(which)
    expected = [joined(flags) or "no label" for flags in FLAGS]
    assert run.to_frame().groupby("document").predicted.first().tolist() == expected
    for suffix in ("csv", "jsonl", "html"):
        run.export(tmp_path / f"out.{suffix}")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.groupby("document").predicted.first().tolist() == expected
    lines = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())
    assert [it["predicted_labels"] for it in lines] == [list(compress(LABELS, f)) for f in FLAGS]
    page = (tmp_path / "out.html").read_text("utf-8")
    for name, count in {**dict.fromkeys(LABELS, 16), "No label": 4, "Mistakes": WRONG}.items():
        assert f"<bdi>{name}</bdi></dt><dd>{count}<" in page


def test_the_report_filters_by_each_label(run, tmp_path, open_page):
    run.export(tmp_path / "report.html")
    page = open_page((tmp_path / "report.html").read_text("utf-8"))
    page.wait_for_selector("#documents li")
    for label, flags in ((LABELS[1], {f for f in FLAGS if f[1]}), ("No label", {(0, 0, 0)})):
        page.select_option("#label", label)
        expected = [str(at) for at, own in enumerate(FLAGS) if own in flags]
        assert page.locator("[data-id]").all_inner_texts() == expected
    assert page.locator("[data-sure]").first.inner_text() == "nearest billing 10.0%"


@pytest.mark.parametrize(
    ("write", "note"),
    [
        (joined, "An empty true label is taken to mean that no label applies, in 3 documents"),
        (lambda flags: " | ".join(compress(LABELS, flags)).upper() or "none", None),
        (lambda flags: list(compress(LABELS, flags)), None),
        (lambda flags: np.array(LABELS)[np.array(flags, bool)], None),
        (lambda flags: np.flatnonzero(flags).tolist(), "as places"),
        (list, "a 0 or a 1 for each"),
    ],
)
def test_true_labels_in_every_usual_spelling_find_the_themes_behind_mistakes(write, note):
    themes = explained(write).themes()
    assert (themes.error_rate.value, themes.error_rate.count) == (WRONG / 32, 32)
    [behind] = themes.behind_mistakes
    assert (behind.words[0], behind.label, behind.mistakes) == ("hurry", LABELS[1], ("2", "3"))
    assert [note in it for it in themes.notes] == [True] * bool(note)


def test_an_empty_cell_is_unlabelled_where_none_is_written_out():
    truths = ["none", None, "billing;nonsense", "legal"]
    corpus = [{"text": text, "label": it} for text, it in zip(TEXTS, truths, strict=False)]
    themes = cw.explain_corpus(reading(WORDS), corpus, labels=LABELS).themes()
    assert (themes.error_rate.value, themes.error_rate.count) == (0.5, 2)
    assert "'billing;nonsense'" in themes.notes[0]


def test_a_comparison_judges_whole_sets_of_labels(released):
    found = cw.compare(released, explained(joined, ["invoice", "nothing", "lawyer"]))
    assert found.flipped == 16
    assert found.decisions["urgent, today", "no label"] == 4
    assert (found.corrected, found.broken) == (1, 14)


def test_the_workbench_lists_every_label(released):
    found = search(released.folder, "", 0)
    page = templates().get_template("workbench_documents.html").render(found=found)
    assert "predicted <bdi>no label</bdi>, labelled <bdi>legal</bdi>" in page
    assert "predicted <bdi>billing, legal</bdi>, labelled <bdi>billing, legal</bdi>" in page


def test_the_margins_of_a_multi_label_svm_stand_alone():
    model = make_pipeline(CountVectorizer(vocabulary=WORDS), OneVsRestClassifier(LinearSVC()))
    model.fit(TEXTS, np.array(FLAGS))
    run = cw.explain_corpus(model, TEXTS[:8], labels=LABELS)
    expected = [tuple(compress(LABELS, own)) for own in model.predict(TEXTS[:8])]
    assert [result.explanation.predicted_labels for result in run] == expected
    assert len(set(expected)) == 8


def test_rows_of_a_table():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    model = OneVsRestClassifier(LinearSVC()).fit(table, (table > 0).astype(int).to_numpy())
    found = cw.explain_rows(model, table[:12], table, label="0").scores.predicted
    expected = [";".join(compress("01", own)) or "no label" for own in model.predict(table[:12])]
    assert found.tolist() == expected
    assert len(set(expected)) == 4


def test_an_audit_agrees_only_where_every_label_does(tmp_path):
    twin = reading(["invoice", "hurry", "nothing"])
    options = {"labels": LABELS, "by": ["sentence"], "twin": twin}
    found = cw.audit(reading(WORDS), TEXTS[:4], tmp_path / "audit", **options)
    assert found.agreement["twin"] == 0.5
