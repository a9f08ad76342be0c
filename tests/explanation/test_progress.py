"""The cost before any call, estimates round by round, and stopping: for texts and rows alike."""

import numpy as np
import pandas as pd
import pytest
from samples import NETWORK
from support import GOLDEN, REVIEW, Spy, error, keyword_logits

import chunkwise as cw
from chunkwise.explainers.text.instance import TextPlanner
from chunkwise.explainers.text.layout import TextRequest
from chunkwise.explanation.pipeline import run
from chunkwise.text.document import Document

TEXT = f"{REVIEW} {REVIEW.replace('is', 'was')} So good. So dull."
TABLE = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 16))).add_prefix("c")


def saturating(texts):
    """No two sets of sentences have one score, so the estimator takes this for smooth."""
    lengths = np.array([sum(map(ord, text)) for text in texts]) / 9000
    return 1 / (1 + np.exp(-4 * np.tanh(keyword_logits(texts) / 4 + lengths)))


def of_rows(rows):
    return 1 / (1 + np.exp(-3 * np.tanh(rows.to_numpy() @ np.linspace(-1, 2, 16) / 4)))


def text(model=saturating, **options):
    return cw.explain(model, TEXT, tolerance=0.02, refine=1, refine_by="word", **options)


def windows(model=saturating, **options):
    short_sighted = cw.load_model(model, window=50)
    return cw.explain(short_sighted, f"{TEXT} {TEXT}", long="windows", tolerance=0.02, **options)


def row(model=of_rows, **options):
    groups = {"first": ["c0", "c1"]}
    return cw.explain_row(model, TABLE.iloc[0], TABLE, groups, tolerance=0.02, **options)


EACH = pytest.mark.parametrize("explain", [text, windows, row])


@EACH
def test_the_cost_is_known_before_any_call(explain):
    def never(inputs):
        raise AssertionError

    seen = []
    with pytest.raises(cw.Stopped, match="after 0 model calls"):
        explain(never, progress=lambda progress: (seen.append(progress), progress.stop()))
    [first] = seen
    assert (first.calls, first.estimate) == (0, None)
    assert explain().calls <= first.most_calls


def test_a_plan_spends_the_whole_budget_and_calls_nothing():
    spy = Spy(saturating)
    settings = cw.Settings(budget=90, refine=2, refine_by="word")
    plan = TextPlanner(cw.load_model(spy), TextRequest(Document.of(TEXT), settings)).plan()
    assert (plan.calls, spy.seen) == (90, [])
    assert min(*plan.for_games, plan.for_steps, plan.spare) > 0


@EACH
def test_estimates_come_round_by_round_and_watching_changes_nothing(explain):
    seen = []
    final = explain(progress=seen.append)
    assert final == explain()
    assert [each.calls for each in seen] == sorted(each.calls for each in seen)
    *drafts, last = {id(it.estimate): it.estimate for it in seen if it.estimate}.values()
    assert last is final
    assert len(drafts) > 2
    assert drafts[0].calls < 0.75 * final.calls
    assert drafts[0].error > final.error
    assert not drafts[0].converged
    for draft in drafts:
        assert "unfinished" in draft.notes[0]
        assert draft.base + draft.values.sum() == pytest.approx(draft.score)


@EACH
def test_stopping_returns_the_latest_estimate_and_makes_no_further_call(explain):
    seen = []

    def at_the_first_estimate(progress):
        seen.append(progress)
        if progress.estimate:
            progress.stop()

    e = explain(progress=at_the_first_estimate)
    assert e == seen[-1].estimate
    assert e.calls == seen[-1].calls < explain().calls
    assert (e.converged, e.flip) == (False, None)
    assert cw.Explanation.from_json(e.to_json()) == e
    assert "unfinished" in e.to_html()
    assert "were found" not in e.to_html()


@pytest.mark.parametrize("calls", [40, 60, 90])
def test_a_stop_in_the_middle_of_a_round_ends_with_that_batch(calls):
    spy = Spy(saturating)
    model = cw.load_model(spy, batch_size=2)
    e = text(model, progress=lambda progress: progress.calls >= calls and progress.stop())
    assert calls <= e.calls == len(spy.seen) < calls + 2


def test_early_estimates_of_real_games_are_near_the_truth_and_say_how_near():
    covered, errors = [], []
    for golden in GOLDEN.values():
        names = [f"S{at}." for at in range(len(golden["spans"]))]

        def model(texts, names=names, scores=golden["scores"]):
            return [scores[sum(1 << at for at, n in enumerate(names) if n in t)] for t in texts]

        e = cw.explain(
            cw.load_model(model, outputs="scores"),
            "\n\n".join(names),
            progress=lambda progress: progress.estimate and progress.stop(),
        )
        assert e.calls <= 2 * len(names) + 9
        errors.append(error(e.values, golden["shapley"]))
        covered += list(abs(e.values - golden["shapley"]) <= 1.96 * e.stderr)
    assert np.mean(errors) < 0.25
    assert np.mean(covered) > 0.85


@pytest.mark.torch
@pytest.mark.parametrize("options", [{"method": "ig", "tolerance": 1e-6}, {"by": "word"}])
def test_a_network_stops_too_and_comes_back_as_it_was(options):
    model = cw.load_model(NETWORK)
    given = "So good, so dull. So dull. So good."
    whole = cw.explain(model, given, **options)
    e = cw.explain(model, given, progress=lambda it: it.estimate and it.stop(), **options)
    assert e.calls < whole.calls
    assert all(weight.requires_grad for weight in model.network.module.parameters())


def test_stopping_at_the_first_look_returns_its_rough_values():
    plan = TextPlanner(
        cw.load_model(saturating), TextRequest(Document.of(TEXT), cw.Settings())
    ).plan()
    plan.games[0].seconds = 0.5  # only a slow model gets a first look
    e = run(plan, progress=lambda it: it.estimate and it.stop(), first_look=True)
    assert (e.notes[0].code, e.converged) == ("unfinished", False)
    assert e.values.sum() == pytest.approx(e.score - e.base)
    with pytest.raises(cw.InputError, match="unfinished"):
        e.pairs()
