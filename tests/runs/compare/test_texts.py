"""Two runs of texts: changes equal what was planted, and noise is not taken for one."""

import json
import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from support import ROOT, SCROLLING, dividend_game, shape_of

import chunkwise as cw
from chunkwise.runs.compare.pair import DocumentPair, ExplanationSummary

HOSTILE = "It is <b>[bold]dull[/] \x1b[2J."
OLD = {"superb": 3.0, "dull": -0.5, "awful": -2.0}
NEW = OLD | {"dull": -4.0}
DOCUMENTS = [
    {"id": "flips", "text": f"The cast is superb. {HOSTILE} It is long.", "label": "NO"},
    {"id": "stands", "text": "The end is awful. It is dull.", "label": "no"},
    {"id": "same", "text": "The cast is superb. It is long.", "label": "yes"},
]


def adding(weights, bias=0.0):
    """Additive in log-odds, so a chunk's value is the sum of its keywords' weights."""

    def model(texts):
        logits = [sum(w * text.count(word) for word, w in weights.items()) for text in texts]
        return 1 / (1 + np.exp(-bias - np.array(logits)))

    return model


@pytest.fixture
def run(tmp_path):
    folders = count()

    def ran(model, corpus=DOCUMENTS, labels=("no", "yes"), **options):
        folder = tmp_path / str(next(folders))
        return cw.explain_corpus(model, corpus, folder, labels=labels, progress=False, **options)

    return ran


def test_changes_are_what_was_planted(run):
    renamed = [each | {"id": "other"} for each in DOCUMENTS[::-1]]
    c = cw.compare(run(adding(OLD)), run(adding(NEW), renamed, labels=["No", "YES"]))
    assert (c.compared, c.flipped, c.corrected, c.broken, c.notes) == (3, 1, 1, 0, ())
    assert c.decisions == {("yes", "no"): 1, ("no", "no"): 1, ("yes", "yes"): 1}
    flips, stands = c.changes
    assert (flips.id, flips.decisions, flips.label) == ("flips", ("yes", "no"), "no")
    assert (stands.id, stands.flipped) == ("stands", False)
    [shift] = flips.shifts
    assert shift.text == DOCUMENTS[0]["text"][shift.start : shift.end] == HOSTILE
    assert (shift.before, shift.after, *flips.scores) == pytest.approx((0.5, 4, -2.5, 1))
    assert (shift.low, shift.high) == pytest.approx((3.5, 3.5))
    assert flips.rest == pytest.approx(0, abs=1e-9)
    assert list(c.to_frame().value) == pytest.approx([3.5, 3.5])


def test_a_moved_baseline_is_blamed_on_no_chunk(run):
    c = cw.compare(run(adding(OLD)), run(adding(OLD, bias=-2.75)))
    assert [(it.flipped, it.shifts) for it in c.changes] == [(True, ()), (False, ()), (False, ())]
    assert c.changes[0].bases == pytest.approx((0, 2.75))
    assert "No one sentence clearly changed" in str(c)


def test_rounding_is_no_change(run):
    c = cw.compare(run(adding(OLD)), run(lambda texts: adding(OLD)(texts).astype(np.float32)))
    assert not c.changes
    assert "Nothing clearly changed" in c.to_html()


def test_estimates_differ_only_where_the_models_do(run):
    """With 12 chunks a document, plain 95% intervals would find a change in about half."""
    game, _ = dividend_game(12, seed=3)

    def model(extra):
        def scores(texts):
            kept = np.array([[f"Part {at} " in text for at in range(12)] for text in texts])
            return game(kept) + extra * kept[:, 5]

        return scores

    texts = [" ".join(f"Part {at} of {n}." for at in range(12)) for n in range(40)]
    options = {"estimator": "kernel", "budget": 200, "outputs": "scores", "labels": None}
    first, again = (run(model(0), texts, seed=seed, **options) for seed in (0, 1))
    pairs = [(a.explanation, b.explanation) for a, b in zip(first, again, strict=True)]
    plainly = [(abs(a.values - b.values) > 1.96 * np.hypot(a.stderr, b.stderr)) for a, b in pairs]
    assert np.any(plainly, axis=1).mean() > 0.25
    assert len(cw.compare(first, again).changes) <= 2
    c = cw.compare(first, run(model(2), texts, seed=2, **options))
    assert (len(c.changes), c.decisions) == (40, {})
    found = [it.shifts[0] for it in c.changes if len(it.shifts) == 1]
    assert sum(it.text.startswith("Part 5 ") and it.low < 2 < it.high for it in found) >= 38


@pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
def test_a_noisy_models_chance_decisions_are_not_changes(run):
    rng = np.random.default_rng(0)
    texts = [f"Order {n} came. It is long." for n in range(30)]
    runs = [run(lambda it: rng.uniform(0.4, 0.6, len(it)), texts) for _ in range(2)]
    pairs = zip(*runs, strict=True)
    assert sum(a.explanation.predicted != b.explanation.predicted for a, b in pairs) >= 10
    c = cw.compare(*runs)
    assert len(c.changes) <= 1
    assert "within the noise" in c.notes[0]


def test_a_change_in_any_label_is_seen(run):
    def tagging(weight):
        models = adding({"superb": 5}, -2), adding({"dull": weight}, -2), adding({}, -2)
        return lambda texts: np.column_stack([model(texts) for model in models])

    options = {"labels": ["praise", "blame", "spam"], "multi_label": True}
    first, slight, strong = (run(tagging(weight), **options) for weight in (0, 1, 3))
    assert [(it.label, it.flipped) for it in cw.compare(first, slight).changes] == [
        ("blame", False)
    ] * 2
    assert {it.decisions for it in cw.compare(first, strong).changes} == {
        ("praise", "blame, praise"),
        ("no label", "blame"),
    }


def test_runs_that_explain_only_their_own_prediction():
    """Integrated Gradients does, so a changed decision has no values in common."""
    accounts = []
    for weights in (OLD, NEW):
        e = cw.explain(adding(weights), DOCUMENTS[0]["text"])
        own = tuple(it for it in e.outcomes if it.label == e.label)
        accounts.append(ExplanationSummary.of(replace(e, outcomes=own), {}))
    change = DocumentPair(*accounts).change("flips", None)
    assert (change.decisions, change.flipped) == (("1", "0"), True)
    assert (change.label, change.shifts, change.rest) == (None, (), None)


def test_what_is_left_out_is_counted(run):
    more = [*DOCUMENTS[1:], DOCUMENTS[1], {"id": "empty", "text": " ", "label": "no"}]
    c = cw.compare(run(adding(OLD)), run(adding(NEW), more))
    assert c.compared == 2
    assert [note.split(": ")[1] for note in c.notes] == ["1 document.", "2 documents."]


@pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")
def test_text_that_one_model_did_not_read_is_not_called_zero(run):
    texts = ["The cast is superb. It is very long. It is awful, awful."]
    c = cw.compare(run(adding(OLD), texts, window=8), run(adding(OLD), texts))
    [change] = c.changes
    assert (change.flipped, change.shifts, change.rest) == (True, (), pytest.approx(4))
    assert "One model read further" in c.notes[0]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"by": "word"}, "by is 'sentence' in the first and 'word' in the second"),
        ({"scale": "probability"}, "Make both with the same scale"),
        ({"labels": ["bad", "good"]}, "the second's are 'bad' and 'good'"),
        ({"corpus": ["Another text."]}, "no text is explained in both"),
        ({"max_calls": 0}, "has no explained document"),
    ],
)
def test_refusals(options, reason, run):
    with pytest.raises(cw.InputError, match=f"cannot be compared: .*{reason}"):
        cw.compare(run(adding(OLD)), run(adding(NEW), **options))


def test_other_chunks_are_refused(run):
    runs = [run(adding(OLD), by=lambda text, at=at: [(0, at), (at, len(text))]) for at in (3, 8)]
    with pytest.raises(cw.InputError, match="split every text into other chunks"):
        cw.compare(*runs)


def test_the_command(run, command, tmp_path):
    (corpus := tmp_path / "reviews.jsonl").write_text("\n".join(map(json.dumps, DOCUMENTS)))
    first, second = (run(adding(weights), corpus).folder for weights in (OLD, NEW))
    status, out, _ = command("compare", first, second, "--html", tmp_path / "c.html")
    assert (status, "\x1b[2J" in out) == (0, False)
    assert "1 of 3 decisions changed (33.3%)." in out
    assert "−0.50 → −4.00  It is <b>[bold]dull[/] ␛[2J." in out
    assert (tmp_path / "c.html").read_text() == cw.compare(first, second).to_html()
    sample = json.loads((ROOT / "tests" / "formats" / "comparison-1.json").read_text())
    found = json.loads(command("compare", first, second, "--json")[1])
    assert shape_of(sample) <= shape_of(found)
    shutil.copytree(ROOT / "tests" / "formats" / "audit-1", tmp_path / "audit")
    for arguments, message in [
        ([second, "--html", corpus], "would overwrite the input"),
        ([corpus], "There is no run in"),
        ([tmp_path / "audit"], "holds an audit"),
    ]:
        status, _, err = command("compare", first, *arguments)
        assert (status, err.count("\n"), message in err) == (1, 1, True)


def test_a_released_run_can_be_compared(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "formats" / "half-done-1" / "run", tmp_path / "old")
    c = cw.compare(old, old)
    assert (c.compared, c.changes) == (cw.Run(old).counts["explained"], ())


def test_the_page_in_a_browser(run, open_page):
    c = cw.compare(run(adding(OLD)), run(adding(NEW)))
    page = open_page(c.to_html(), viewport={"width": 360, "height": 800})
    page.locator(".cw-entry").first.click()
    flips = page.inner_text("[open] .cw-opened:has(h1)")
    assert "yes → no, now right; probability of “yes” 92.4% → 26.9%" in flips
    assert "It is <b>[bold]dull[/]" in flips
    assert "The score moved by −3.50: −3.50 from this." in flips
    assert page.locator("table, li").evaluate_all(SCROLLING) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
