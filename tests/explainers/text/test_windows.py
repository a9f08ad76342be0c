"""Long texts, explained as the mean over windows."""

import numpy as np
import pytest
from support import Spy, brute_force, keyword_logits, keywords, logit, saturating

import chunkwise as cw
from chunkwise.views.wording import Wording

TEXT = (
    "The cast is superb. The plot is dull. The music is good.\n\nThe end is awful. "
    "The sets are good. The pace is dull. The lead is superb."
)


def mean_over_windows(e, score):
    """The whole document's game: each window scored alone, with the chunks that are kept."""

    def value(kept):
        texts = [
            " ".join(
                e.text[max(chunk.start, start) : min(chunk.end, end)]
                for at, chunk in enumerate(e.chunks)
                if at in kept and chunk.start < end and chunk.end > start
            )
            for start, end in e.windows
        ]
        return np.mean([score(text) for text in texts])

    return value


@pytest.mark.parametrize("by", ["sentence", "paragraph"])
@pytest.mark.torch
@pytest.mark.network
def test_a_transformers_values_equal_brute_force(by):
    from tiny import log_odds, plain_logits, tiny

    pair = tiny()
    model = cw.load_model(pair, window=14)
    e = cw.explain(model, TEXT, by=by, long="windows", removal="delete", label=1)
    value = mean_over_windows(e, lambda text: log_odds(plain_logits(pair, text), 1))
    assert len(e.windows) == 4
    assert e.values == pytest.approx(brute_force(value, len(e.chunks)), abs=1e-5)
    assert (e.base, e.score) == pytest.approx((value(()), value(range(7))), abs=1e-5)
    assert not e.unread
    assert "mean of the model's log-odds over 4 windows" in e.notes[0]


def test_a_functions_values_and_flip_equal_brute_force():
    e = cw.explain(cw.load_model(saturating, window=12), TEXT, long="windows")
    value = mean_over_windows(e, lambda text: logit(saturating([text])[0]))
    assert e.values == pytest.approx(brute_force(value, 7))
    assert e.flip.changed


def test_a_text_that_fits_is_explained_as_usual():
    e = cw.explain(saturating, TEXT, long="windows")
    assert e.windows == ()
    assert e.outcomes == cw.explain(saturating, TEXT).outcomes


def test_a_sentence_longer_than_a_window_is_still_one_chunk():
    text = "It is good and " * 5 + "superb. It is dull."
    e = cw.explain(cw.load_model(keywords, window=8), text, long="windows")
    assert e.values * len(e.windows) == pytest.approx([8, -0.5])


def test_one_side_of_a_pair_in_windows():
    spy = Spy(lambda pairs: keywords([second for _, second in pairs]))
    model = cw.load_model(spy, window=12)
    e = cw.explain(model, ("Is it good?", TEXT), long="windows", fixed="first")
    assert {first for first, _ in spy.seen} == {"Is it good?"}
    assert e.values * len(e.windows) == pytest.approx(keyword_logits([c.text for c in e.chunks]))
    with pytest.raises(cw.ChunkwiseError, match="hold the other still"):
        cw.explain(model, ("Is it good?", TEXT), long="windows")


def test_windows_without_the_users_chunks_count_toward_the_baseline():
    e = cw.explain(cw.load_model(keywords, window=8), TEXT, by=[(0, 19)], long="windows")
    assert [e.base * 4, e.values[0] * 4] == pytest.approx([2, 3])


@pytest.mark.parametrize("method", ["shap", "shap-indirect", "ig"])
@pytest.mark.torch
@pytest.mark.network
def test_the_budget_is_shared_among_windows(method):
    from tiny import tiny

    model = cw.load_model(tiny(), window=24)
    e = cw.explain(model, TEXT + " " + TEXT, long="windows", method=method, budget=150)
    assert e.calls <= 150
    assert e.base + e.values.sum() == pytest.approx(e.score, abs=0.01 if method == "ig" else 1e-9)


def test_a_long_article_is_read_to_its_last_sentence(capsys):
    text = " ".join(
        f"Clause {at} is routine and " + "so on, " * 30 + "to the end." for at in range(390)
    )
    text += " The last one is superb."
    spy = Spy(keywords)
    e = cw.explain(spy, text, long="windows", progress=False)
    assert len(text.split()) > 26_000
    assert [chunk.text for chunk in e.top(5)] == ["The last one is superb."]
    # Only the model's own answer and the flip take more than a window.
    assert sum(len(each.split()) > 350 for each in spy.seen) <= 2
    assert e.calls <= 64 * len(e.windows) + 16 * len(e.chunks)
    assert not capsys.readouterr().err


def test_a_long_job_states_its_cost_near_the_start(monkeypatch, capsys):
    spy = Spy(keywords)
    monkeypatch.setattr("chunkwise.explanation.progress.monotonic", lambda: 10.0 * len(spy.seen))
    cw.explain(cw.load_model(spy, window=12), TEXT, long="windows")
    assert capsys.readouterr().err == (
        "Explaining 7 sentences in 3 windows: at most 50 model calls, up to about 8 minutes.\n"
    )


@pytest.mark.filterwarnings("ignore:Given the whole text")
@pytest.mark.parametrize(("angry", "calm", "own"), [(30, 120, 0.754), (2, 400, 0.9)])
def test_the_headline_has_the_own_answer_of_a_model_that_needs_no_windows(angry, calm, own):
    def model(texts):
        return [own if "outrage" in text else 0.2 for text in texts]

    text = " ".join(["It is an outrage."] * angry + ["The council met at noon today."] * calm)
    loaded = cw.load_model(model, labels=["neutral", "partisan"])
    e = cw.explain(loaded, text, by="paragraph", long="windows")
    e = cw.Explanation.from_json(e.to_json())
    assert (e.predicted, len(e.windows) > 1, e.probability < 0.5) == ("partisan", True, True)
    assert e.own_probability == pytest.approx(own)
    assert e.for_label("neutral").own_probability == pytest.approx(1 - own)
    assert Wording(e).verdict() == ("The model says", "partisan", f"probability {own:.1%}")
