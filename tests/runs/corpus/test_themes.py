import gc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from shortcuts import SHORTCUT, WORDINGS, corpus_of, filler, reviews, with_shortcut
from statsmodels.stats.proportion import proportion_confint
from support import REVIEW, REVIEW_VALUES, keyword_logits, keywords

import chunkwise as cw
from chunkwise.runs.themes import grouping
from chunkwise.runs.themes.grouping import fit_grouping
from chunkwise.runs.themes.means import Effect, Mean

RECORDS = reviews(100)
PLANTED = {each["id"] for each in RECORDS if each["wordings"]}
LABELS = ["disliked", "liked"]


@pytest.fixture(scope="module")
def run():
    copy = {**RECORDS[2], "id": "copy"}
    return cw.explain_corpus(with_shortcut, corpus_of([*RECORDS, copy]), labels=LABELS)


def valued(documents, value):
    return [(each, np.array([[value(text)] for text in each], float)) for each in documents]


def test_twenty_wordings_with_no_word_in_common_are_the_top_theme(run):
    top, *rest = themes = run.themes()
    assert (top.label, top.effect) == ("liked", pytest.approx(SHORTCUT))
    assert set(top.documents) == {*PLANTED, "copy"}
    assert top.chunks == len(PLANTED)  # the copy is listed, but is no new evidence
    assert len(set(top.examples) & set(WORDINGS)) == 5
    found = [(it.words[0], it.label, round(it.effect, 6)) for it in rest]
    assert found == [("awful", "disliked", 2), ("good", "liked", 1)]
    assert themes.to_frame().documents.tolist() == [len(PLANTED) + 1, 50, 51]
    assert top.name in repr(themes)


def test_the_themes_behind_the_mistakes(run):
    themes = run.themes()
    [behind] = themes.behind_mistakes  # "awful" is in those three too, but on the right side
    assert (behind, behind.mistakes) == (themes[0], ("1", "3", "5"))
    assert behind.error_rate.value == pytest.approx(3 / (len(PLANTED) + 1))
    overall = themes.error_rate
    assert (overall.low, overall.high) == pytest.approx(proportion_confint(3, 101, method="wilson"))


def test_a_sample_finds_the_themes_and_every_document_is_measured(run, monkeypatch):
    monkeypatch.setattr(grouping, "MOST_DOCUMENTS", 40)
    themes = run.themes()
    assert "a random 40 of the 100 texts" in themes.notes[0]
    assert len(next(it for it in themes if it.words[0] == "awful").documents) == 50
    monkeypatch.setattr(grouping, "_MOST_CHUNKS", 30)
    assert fit_grouping(valued([["a", "b", "c"]] * 50, len)).documents == 10


def test_effect_by_position_and_by_kind():
    mails = [
        f"It is {first}. It is long. It is dull.\n\nOn Monday, Ann wrote:\n> It is superb."
        for first in ("good", "superb", "good, good")
    ]
    themes = cw.explain_corpus(keywords, [*mails, "It is superb."], labels=["no", "yes"]).themes()
    means = {name: each.value for name, each in themes.by_position.items()}
    expected = {"first": 2, "early": 0, "middle": -0.25, "late": -0.5, "last": 3}
    assert means == pytest.approx(expected, abs=1e-6)
    first = themes.by_position["first"]
    assert (first.low, first.high) == pytest.approx(stats.t.interval(0.95, 2, 2, 3**-0.5))
    kinds = {name: (round(each.value, 6), each.count) for name, each in themes.by_kind.items()}
    assert kinds == {"quoted": (3, 3), "sentence": (0.75, 4)}


def test_the_error_of_a_mean_is_that_of_a_regression_clustered_by_document():
    rng, mean = np.random.default_rng(0), Mean()
    documents = [1e6 + rng.normal() + rng.normal(size=rng.integers(1, 6)) for _ in range(12)]
    for each in documents:
        mean.add(each.sum(), len(each))
    values, groups = np.concatenate(documents), np.repeat(range(12), list(map(len, documents)))
    fit = sm.OLS(values, np.ones(len(values))).fit("pinv", "cluster", {"groups": groups}, True)
    assert np.subtract(mean.interval, 1e6) == pytest.approx(fit.conf_int()[0] - 1e6, abs=1e-6)


def test_intervals_cover_the_true_effect_of_words_that_needed_luck_to_be_found():
    """A sentence has one word, whose weight is known, and noise that is as large."""
    weights = {f"w{at}": 1.5 for at in range(16)}
    held_out, in_sample = [], []
    for rng in map(np.random.default_rng, range(60)):
        words = rng.choice([*weights, *(f"x{at}" for at in range(64))], (120, 6))
        values = np.vectorize(weights.get)(words, 0.0) + rng.normal(size=words.shape)
        # Each has a made-up word of its own too, so that no sentence recurs.
        texts = [[f"{it} q{i}q{j}" for j, it in enumerate(row)] for i, row in enumerate(words)]
        found = fit_grouping(zip(texts, values[..., None], strict=True))
        effects = [Effect(group.sign) for group in found.groups]
        truths = [[] for _ in effects]
        for own, its_words, its_values in zip(texts, words, values, strict=True):
            for at, members in found.members(own).items():
                effects[at].add(its_values, *members)
                truths[at] += [weights.get(its_words[place], 0) for place in members.chunks]
        for effect, truth in zip(effects, map(np.mean, truths), strict=True):
            if effect.is_borne_out and effect.measured_on:
                held_out.append(effect.interval[0] <= truth <= effect.interval[1])
            low, high = effect.whole.interval
            in_sample.append(low <= truth <= high)
    assert len(held_out) > 100
    assert np.mean(held_out) >= 0.93
    assert np.mean(in_sample) < 0.9  # so there was luck to be rid of


def test_a_few_recurring_sentences_do_not_stand_for_a_theme_of_many_others():
    effect = Effect(1)
    for _ in range(2):
        effect.add([0.1 + 0.2], [0], [0])
    assert effect.interval[0] < 0.3 < effect.interval[1] < 0.30001
    for value in range(1, 11):
        effect.add([value], [0], [])
    assert (effect.measured_on, effect.value) == (0, pytest.approx(55.6 / 12))


def test_a_theme_is_measured_on_texts_that_it_was_not_found_in(tmp_path):
    rng = np.random.default_rng(0)
    worth = {filler(rng, "refund"): 3 + rng.normal() for _ in range(40)}
    worth |= {filler(rng, "lawyer"): 9.0 + at for at in range(4)}  # too few for either half
    texts = [f"{filler(rng)} {filler(rng)} {each}" for each in worth]

    def model(inputs):
        return [sum(value for each, value in worth.items() if each in it) for it in inputs]

    run = cw.explain_corpus(model, [*texts, *(filler(rng) for _ in range(60))], outputs="scores")
    themes = {theme.words[0]: theme for theme in run.themes()}
    common, rare = themes["refund"], themes["lawyer"]
    assert (len(common.documents), common.chunks) == (40, 40)
    assert 12 <= common.measured_on <= 28
    assert common.interval[0] < 3 < common.interval[1]
    assert (rare.measured_on, rare.interval) == (0, (-np.inf, np.inf))
    assert (rare.effect, len(rare.documents)) == (pytest.approx(10.5), 4)
    assert "too rare for an interval" in repr(rare)
    run.export(tmp_path / "report.html")
    assert "10.50 <small>no interval" in (tmp_path / "report.html").read_text("utf-8")


def test_values_that_have_nothing_to_do_with_words_make_no_themes():
    found = 0
    for rng in map(np.random.default_rng, range(20)):
        words = [filler(rng).split()[1] for _ in range(150)]
        documents = [[" ".join(rng.choice(words, 6)) for _ in range(5)] for _ in range(60)]
        noise = [(each, rng.standard_t(3, (5, 1)) + rng.normal()) for each in documents]
        found += bool(fit_grouping(noise).groups)
    assert found <= 3


@pytest.mark.parametrize("together", [True, False])
def test_two_shortcuts_of_one_label_stay_two_themes(together):
    rng = np.random.default_rng(0)
    phones = [f"Sent from my {filler(rng).split()[1]} phone." for _ in range(10)]
    codes = [f"Use voucher {filler(rng).split()[1]} today." for _ in range(10)]
    documents = [[filler(rng), filler(rng)] for _ in range(120)]
    for at in range(40):
        documents[at].append(phones[at % 10])
        documents[at if together else 40 + at].append(codes[at // 4])
    found = fit_grouping(valued(documents, lambda text: 2 * (text in phones + codes)))
    assert sorted(map(set, map(found.assign, (phones, codes))), key=min) == [{0}, {1}]
    assert found.assign([filler(rng)]) == [-1]


@pytest.mark.parametrize(
    ("cue", "form"),
    [
        ("退款", "{}{}。"),
        ("😡", "{} {}"),
        ("Rückerstattung", "<b>{}</b> {}."),
        ("refunds", "{} {}"),
    ],
)
def test_a_word_in_sentences_that_never_recur_in_any_script(cue, form):
    rng = np.random.default_rng(0)

    def sentence(word=""):
        han = "".join(map(chr, rng.integers(0x4E00, 0x5E00, 8)))
        return form.format(han if cue == "退款" else filler(rng), word)

    documents = [[sentence(), sentence(), sentence(cue * (at % 2))] for at in range(40)]
    found = fit_grouping(valued(documents, lambda text: -3 * (cue in text)))
    assert [(it.name, it.sign) for it in found.groups] == [(cue.casefold(), -1)]
    assert found.assign([sentence(cue), sentence()]) == [0, -1]


def several_labels(texts):
    return np.transpose([keywords(texts), np.full(len(texts), 0.9)])


@pytest.mark.parametrize(
    ("model", "options", "effect"),
    [
        (keyword_logits, {"outputs": "scores"}, -2),
        (several_labels, {"labels": ["praise", "film"], "multi_label": True}, -2),
        (keywords, {"labels": LABELS, "by": "word"}, 2),
        (keywords, {"labels": LABELS, "versus": "liked", "label": "disliked"}, 2),
    ],
)
def test_other_kinds_of_run(model, options, effect, tmp_path):
    rng = np.random.default_rng(0)
    texts = [f"So {filler(rng)[5:9]} {word} here. Bye." for word in ["awful", "long"] * 12]
    run = cw.explain_corpus(model, texts, **options)
    [theme] = run.themes()
    assert (theme.words[0], theme.effect) == ("awful", pytest.approx(effect))
    assert set(run.to_frame().rival.fillna("")) == {options.get("versus", "")}
    run.export(tmp_path / "report.html")
    button = f"<strong><bdi>{theme.name}</bdi></strong></button>"
    assert button in (tmp_path / "report.html").read_text("utf-8")


def test_labels_that_only_some_documents_measured():
    """Integrated Gradients records only the label explained."""
    rng = np.random.default_rng(0)
    documents = [
        ([filler(rng), filler(rng), filler(rng, word)], np.array(values, float))
        for word, values in [
            ("good", [[0], [0], [1]]),
            ("awful", [[np.nan, 0]] * 2 + [[np.nan, 2]]),
        ]
        for _ in range(20)
    ]
    found = [(it.name, it.column, it.sign) for it in fit_grouping(documents).groups]
    assert found == [("awful", 1, 1), ("good", 0, 1)]


@pytest.mark.parametrize("texts", [[" "], [REVIEW], ["?!", "…"], ["It is long.", "It is. So."]])
def test_too_little_to_go_on_gives_no_themes(texts):
    themes = cw.explain_corpus(keywords, texts).themes()
    assert (list(themes), len(themes.to_frame())) == ([], 0)


def test_a_run_without_a_folder_is_a_frame_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = cw.explain_corpus(keywords, {"007": REVIEW, "008": " "}, labels=["no", "yes"])
    frame = run.to_frame()
    assert frame.value[:5].tolist() == pytest.approx(REVIEW_VALUES)
    assert frame.id.tolist() == ["007"] * 5 + ["008"]
    assert (frame.status[5], frame.start[1], frame.start[5]) == ("skipped", 20, pd.NA)
    results = iter(run)
    del run
    assert len(list(results)) == 2  # an iterator keeps its run alive
    with pytest.raises(cw.InputError):
        cw.explain_corpus(keywords, [])
    gc.collect()
    assert list(tmp_path.iterdir()) == []


def test_a_frame_gives_the_models_own_probability_and_not_the_mean_over_windows():
    text = "It is superb. " + "It is " + "so " * 340 + "long. " + "It is " + "so " * 340 + "dull."
    run = cw.explain_corpus(keywords, [text], labels=["no", "yes"], long="windows")
    [result] = run
    assert len(result.explanation.windows) > 1
    assert run.to_frame().probability[0] == pytest.approx(keywords([text])[0])


def test_words_are_stemmed_in_the_runs_language():
    """Each form of the verb is in one document, so only their stem can be a theme."""
    verbs = "chantait chantaient chanterons chantez chanter chanté chantant chantera".split()  # noqa: SIM905

    def sings(texts):
        return np.array([0.9 if "chant" in text else 0.3 for text in texts])

    texts = [f"Mot{at} seul{at}. Rien{at} {verb} ici{at}." for at, verb in enumerate(verbs)]
    texts += [f"Mot{at} seul{at}. Rien{at} ici{at}." for at in range(8, 30)]
    found = {
        language: cw.explain_corpus(sings, texts, language=language, progress=False).themes()
        for language in ("fr", "sw")  # Snowball has no algorithm for Swahili
    }
    assert [sorted(theme.documents) for theme in found["fr"]] == [list("12345678")]
    assert not found["sw"]
