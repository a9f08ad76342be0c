"""Contrasts, pairs and sufficient sets, against their definitions."""

import json
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from support import GOLDEN, REVIEW, ROOT, Spy, brute_force, keywords, logit

import chunkwise as cw
from chunkwise.explanation.target import Contrast
from chunkwise.models.outputs import AnswerMetadata, Outputs

LABELS = ["a", "b", "c", "d"]


def text_of(count):
    return " ".join(f"Item w{at}x is here." for at in range(count))


def kept_in(texts, count):
    return np.array([[f"w{at}x" in text for at in range(count)] for text in texts])


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def four_labels(count, seed):
    """Return the probabilities as a function of masks, and as a model. All orders interact."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(count, 6)) / 2, rng.normal(size=(6, 4))

    def of_masks(masks):
        return softmax(np.tanh(masks @ first) @ second)

    return of_masks, cw.load_model(lambda it: of_masks(kept_in(it, count)), labels=LABELS)


def log_ratio(of_masks, count, label, rival):
    def value(kept):
        probabilities = of_masks(np.isin(range(count), list(kept)))
        return np.log(probabilities[label] / probabilities[rival])

    return value


def interaction(value, count, first, second):
    others = set(range(count)) - {first, second}
    return sum(
        (value({*it, first, second}) - value({*it, first}) - value({*it, second}) + value({*it}))
        / (comb(count - 2, size) * (count - 1))
        for size in range(count - 1)
        for it in combinations(others, size)
    )


def reloaded(e):
    return cw.Explanation.from_json(e.to_json())


@pytest.mark.parametrize("scale", ["log-odds", "probability"])
def test_a_contrast_and_its_pairs_equal_brute_force(scale):
    of_masks, model = four_labels(5, 0)
    value = log_ratio(of_masks, 5, 0, 2)
    e = cw.explain(model, text_of(5), label="a", scale=scale)
    asked = cw.explain(model, text_of(5), label="a", versus="c", scale=scale)
    for found in (e.versus("c"), reloaded(e).versus(2), asked, reloaded(asked)):
        assert (found.label, found.rival, found.scale, found.exact) == ("a", "c", "log-ratio", True)
        assert found.values == pytest.approx(brute_force(value, 5))
        assert (found.base, found.score) == pytest.approx((value([]), value(range(5))))
        assert found.probability == e.probability
        assert found.for_label("a").values == pytest.approx(e.values)
        pairs = {it.chunks: it.value for it in found.pairs(99)}
        truth = {it: interaction(value, 5, *it) for it in combinations(range(5), 2)}
        assert pairs == pytest.approx(truth)
        assert list(pairs) == sorted(truth, key=lambda it: -abs(truth[it]))
    assert reloaded(asked) == asked
    assert asked.versus("b").values == pytest.approx(brute_force(log_ratio(of_masks, 5, 0, 1), 5))
    assert not np.allclose(e.values - e.for_label("c").values, asked.values, atol=0.05)


def test_asking_for_a_contrast_opens_it_and_takes_the_runner_up_against_the_prediction():
    of_masks, model = four_labels(4, 1)
    *_, second, first = np.argsort(of_masks(np.ones(4)))
    e = cw.explain(model, text_of(4), versus=LABELS[first], refine=1)
    assert (e.label, e.predicted, e.score < 0) == (LABELS[second], LABELS[first], True)
    [top] = e.top(1)
    assert max((it.value for it in top.children), key=abs) == pytest.approx(top.value)
    assert e.flip == cw.explain(model, text_of(4)).flip


def test_a_contrast_over_windows_is_the_mean_of_theirs():
    of_masks, _ = four_labels(6, 2)
    model = cw.load_model(lambda it: of_masks(kept_in(it, 6)), labels=LABELS, window=12)
    e = cw.explain(model, text_of(6), long="windows", label="a")
    value = log_ratio(of_masks, 6, 0, 1)
    halves = [brute_force(lambda it, at=at: value({at + i for i in it}), 3) for at in (0, 3)]
    asked = cw.explain(model, text_of(6), long="windows", label="a", versus="b")
    for found in (e.versus("b"), asked):
        assert found.values == pytest.approx(np.concatenate(halves) / 2)
        pairs = {it.chunks: it.value for it in found.pairs(99)}
        assert len(pairs) == 6
        assert pairs[0, 2] == pytest.approx(interaction(value, 3, 0, 2) / 2)


def test_a_rows_contrast_is_the_mean_log_ratio_over_its_background():
    of_masks, _ = four_labels(3, 3)
    background = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=[*"xyz"])
    row = pd.Series([1.0, -1.0, 2.0], index=[*"xyz"])

    def value(kept):
        found = of_masks(np.where(np.isin(range(3), list(kept)), row, background))
        return np.log(found[:, 0] / found[:, 3]).mean()

    def explain(**options):
        return cw.explain_row(lambda it: of_masks(it.to_numpy()), row, background, **options)

    e = reloaded(explain(label=0, versus=3))
    assert e.values == pytest.approx(brute_force(value, 3))
    [top] = e.pairs(1)
    assert top.value == pytest.approx(interaction(value, 3, *top.chunks))
    assert e.reasons(1)[0].value == pytest.approx(e.values.max())
    with pytest.raises(cw.InputError, match="again with `versus="):
        explain(label=0).versus(3)


def test_estimated_contrasts_and_pairs_lie_in_their_intervals():
    of_values, of_pairs = [], []
    for seed in range(10, 14):
        of_masks, model = four_labels(8, seed)
        table = np.log(of_masks((np.arange(256)[:, None] >> np.arange(8)) & 1))

        def value(kept, table=table):
            return np.subtract(*table[sum(1 << at for at in kept), :2])

        e = cw.explain(model, text_of(8), label="a", seed=seed)
        found = reloaded(e).versus("b")
        assert not found.exact
        assert found.base + found.values.sum() == pytest.approx(found.score)
        assert found.values.tolist() == e.versus("b").values.tolist()
        of_values += list((found.values - brute_force(value, 8)) / found.stderr)
        of_pairs += [
            (p.value - interaction(value, 8, *p.chunks)) / p.stderr for p in found.pairs(28)
        ]
    for errors in (of_values, of_pairs):
        assert np.mean(np.abs(errors) < 1.96) >= 0.87
        assert np.std(errors) > 0.4


def test_real_games_pairs_lie_in_their_intervals():
    errors, truths, found = [], [], []
    for name in ("1741_10-unk", "6112_1-unk", "9749_9-delete"):
        scores, count = np.array(GOLDEN[name]["scores"]), len(GOLDEN[name]["spans"])

        def model(texts, scores=scores, count=count):
            return 1 / (1 + np.exp(-scores[kept_in(texts, count) @ (1 << np.arange(count))]))

        exact = cw.explain(model, text_of(count), label=1, estimator="exact").pairs(99)
        exact = {it.chunks: it.value for it in exact}
        for pair in cw.explain(model, text_of(count), label=1).pairs(99):
            errors.append((pair.value - exact[pair.chunks]) / pair.stderr)
            truths.append(exact[pair.chunks])
            found.append(pair.value)
    assert 0.87 <= np.mean(np.abs(errors) < 1.96) < 1
    assert np.corrcoef(found, truths)[0, 1] > 0.8


@pytest.mark.parametrize("count", [6, 24])
def test_both_needed_and_either_suffices_differ_in_sign(count):
    def model(texts):
        kept = kept_in(texts, count)
        logits = 3.0 * (kept[:, 0] & kept[:, 4]) + 2.0 * (kept[:, 1] | kept[:, 5])
        return 1 / (1 + np.exp(1 - logits - kept @ np.linspace(-0.2, 0.2, count)))

    both, either = cw.explain(model, text_of(count)).pairs(5)
    assert (both.chunks, either.chunks) == ((0, 4), (1, 5))
    assert (both.value, either.value) == pytest.approx((3, -2))
    assert both.interval[0] > 0 > either.interval[1]


@pytest.mark.parametrize("count", [7, 14])
def test_a_pipelines_replica_answers_too(count):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{at}x" for at in rng.choice(count, 3)) for _ in range(60)]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=30))
    model.fit(texts, rng.choice(LABELS[:3], 60))
    e = cw.explain(model, text_of(count), label="a")
    asked = cw.explain(model, text_of(count), label="a", versus="b")
    assert e.draft == asked.draft is not None
    found = reloaded(e).versus("b")
    assert (
        abs(found.values - asked.values) <= 4 * np.hypot(found.stderr, asked.stderr) + 1e-9
    ).all()
    [[a, b, _]] = model.predict_proba([text_of(count)])
    assert (found.score, asked.score) == pytest.approx([np.log(a / b)] * 2)


@pytest.mark.parametrize("seed", range(25))
def test_the_sufficient_set_is_the_least_that_keeps_the_label(seed):
    of_masks, model = four_labels(6, seed)
    e = cw.explain(model, text_of(6))
    label = LABELS.index(e.predicted)
    sets = (it for size in range(1, 7) for it in combinations(range(6), size))
    least = next(it for it in sets if of_masks(np.isin(range(6), it)).argmax() == label)
    then = of_masks(np.isin(range(6), e.sufficient.chunks))
    assert (len(e.sufficient.chunks), then.argmax()) == (len(least), label)
    assert e.sufficient.probability == pytest.approx(then[label])
    assert reloaded(e).sufficient == e.sufficient


@pytest.mark.parametrize("needed", [(1, 4, 9), tuple(range(12))])
def test_an_estimates_sufficient_set_is_what_the_model_was_asked(needed):
    def score(texts):
        return 1 / (1 + np.exp(len(needed) - 0.5 - kept_in(texts, 12)[:, needed].sum(axis=1)))

    e = cw.explain(spy := Spy(score), text_of(12), budget=100)
    assert e.sufficient.chunks == needed
    assert " ".join(e.chunks[at].text for at in needed) in [each.strip() for each in spy.seen]
    assert e.calls <= 100


def test_unread_text_is_no_part_of_what_is_sufficient():
    def score(texts):
        return 1 / (1 + np.exp(0.5 - kept_in(texts, 6) @ [0.1, 2, 0.1, -9, -9, -9]))

    with pytest.warns(cw.ChunkwiseWarning, match="did not read"):
        e = cw.explain(cw.load_model(score, window=12), text_of(6))
    assert e.sufficient == cw.Sufficient((1,), pytest.approx(1 / (1 + np.exp(-1.5))))


def test_top_of_one_side():
    e = cw.explain(keywords, REVIEW)
    assert [it.value for it in e.top(9, side="for")] == pytest.approx([3, 1])
    assert [it.value for it in e.top(1, side="against")] == pytest.approx([-2])
    assert e.pairs() == []
    with pytest.raises(cw.InputError, match="choose from for, against"):
        e.top(side="pro")


def test_a_stopped_explanation_answers_with_no_further_call():
    of_masks, _ = four_labels(9, 0)
    spy = Spy(lambda it: of_masks(kept_in(it, 9)))
    e = cw.explain(spy, text_of(9), label=0, progress=lambda it: it.estimate and it.stop())
    assert e.versus(1).score == pytest.approx(log_ratio(of_masks, 9, 0, 1)(range(9)))
    assert "unfinished" in e.notes[0]
    assert e.calls == len(spy.seen)


@pytest.mark.parametrize(
    ("model", "versus", "message"),
    [
        (lambda it: np.tile([0.9, 0.8, 0.1], (len(it), 1)), 1, "do not compete"),
        (cw.load_model(lambda it: ["a"] * len(it), labels=["a", "b"]), 1, "only a label"),
        (four_labels(3, 0)[1], 0, "against itself"),
        (four_labels(3, 0)[1], "e", "Unknown label 'e'"),
    ],
)
def test_a_contrast_that_means_nothing_is_refused(model, versus, message):
    with pytest.raises(cw.InputError, match=message):
        cw.explain(model, text_of(3), label=0, versus=versus)
    with pytest.raises(cw.InputError, match=message):
        cw.explain(model, text_of(3), label=0).versus(versus)


def test_an_explanation_that_keeps_nothing_says_why():
    old = cw.Explanation.from_json((ROOT / "tests/formats/explanation-1.json").read_text())
    assert old.sufficient is None
    [other] = set(old.labels) - {old.label}
    assert old.versus(other).values.tolist() == old.values.tolist()
    with pytest.raises(cw.InputError, match="an earlier chunkwise stored it"):
        old.pairs()
    with pytest.raises(cw.InputError, match='use `method="shap"`'):
        cw.explain(keywords, "So good. Dull.", method="shap-indirect").pairs()
    with pytest.raises(cw.InputError, match="up to 100 chunks"):
        cw.explain(keywords, "It is good. " * 101, budget=350).pairs()


def test_the_stored_sample_answers_and_a_damaged_one_is_refused():
    record = json.loads((ROOT / "tests/formats/contrast-1.json").read_text())
    e = cw.Explanation.from_json(json.dumps(record))
    value = log_ratio(four_labels(7, 0)[0], 7, 0, 2)
    assert (e.rival, json.loads(e.to_json())["kept"]) == ("b", record["kept"])
    assert e.versus("c").values == pytest.approx(brute_force(value, 7), abs=0.1)
    record["kept"]["games"][0]["scores"] = record["kept"]["games"][0]["scores"][:-12]
    with pytest.raises(cw.InputError, match="not an explanation"):
        cw.Explanation.from_json(json.dumps(record))


@pytest.mark.parametrize("count", [1, 2, 3, 9])
@pytest.mark.parametrize("options", [{"estimator": "kernel"}, {"budget": 14}, {"settle": 1}])
def test_any_estimators_calls_serve(count, options):
    of_masks, model = four_labels(count, 5)
    found = reloaded(cw.explain(model, text_of(count), label="a", **options)).versus("d")
    truth = brute_force(log_ratio(of_masks, count, 0, 3), count)
    assert (abs(found.values - truth) <= 4 * found.stderr + 1e-9).all()
    assert len(found.pairs(2)) == min(comb(count, 2), 2)


def test_a_run_of_contrasts_resumes(tmp_path):
    of_masks, model = four_labels(4, 0)
    texts, options = [text_of(4), text_of(3)], {"label": "a", "versus": "b", "progress": False}
    assert cw.explain_corpus(model, texts, tmp_path, max_calls=25, **options).counts["waiting"]
    first, _ = cw.explain_corpus(model, texts, tmp_path, **options)
    assert first.explanation.values == pytest.approx(brute_force(log_ratio(of_masks, 4, 0, 1), 4))
    with pytest.raises(cw.InputError, match="versus"):
        cw.explain_corpus(model, texts, tmp_path, **options | {"versus": "c"})


def test_bounds_on_two_probabilities_bound_their_ratio():
    chances, low, high = np.array([[0.6, 0.3, 0.1], [0.5, 0.3, 0.01], [0.66, 0.3, 0.2]])
    aside = AnswerMetadata(low=tuple(logit(low)), high=tuple(logit(high)))
    outputs = Outputs(("a", "b", "c"), "probabilities", chances[None], metadata=(aside,))
    ends = np.log(6) + Contrast(0, 2).bounds(outputs)[0] * [-1, 1]
    assert ends == pytest.approx(np.log([0.5 / 0.2, 0.66 / 0.01]))
