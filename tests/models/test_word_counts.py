"""A vectorizer and a linear model as arithmetic, against the pipeline itself."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from support import error

import chunkwise as cw
from chunkwise.attribution import analytic as replica
from chunkwise.explainers.text.instance import TextPlanner
from chunkwise.explainers.text.layout import TextRequest
from chunkwise.text.document import Document

WORDS = ["good", "bad", "the", "plot", "is", "not", "very", "dull", "cast", "fun", "agent"]


def sentences(count, seed):
    rng = np.random.default_rng(seed)
    return [
        " ".join(rng.choice(WORDS, rng.integers(1, 7))).capitalize() + "!" for _ in range(count)
    ]


def fitted(*steps, classes=2):
    texts = [" ".join(sentences(3, seed)) for seed in range(120)]
    labels = [(text.count("good") + 2 * text.count("dull")) % classes for text in texts]
    return make_pipeline(*steps).fit(texts, labels)


PIPELINES = {
    "tf-idf": lambda: fitted(TfidfVectorizer(), LogisticRegression(C=30)),
    "trigrams": lambda: fitted(TfidfVectorizer(ngram_range=(1, 3)), LogisticRegression(C=30)),
    "sublinear, three classes": lambda: fitted(
        TfidfVectorizer(ngram_range=(2, 2), sublinear_tf=True, stop_words="english"),
        LogisticRegression(C=30),
        classes=3,
    ),
    "binary counts": lambda: fitted(
        CountVectorizer(binary=True, ngram_range=(1, 2)), MultinomialNB()
    ),
    "two steps, l1": lambda: fitted(CountVectorizer(), TfidfTransformer(norm="l1"), LinearSVC()),
    "characters": lambda: fitted(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3)), LogisticRegression()
    ),
}
PROSE = " ".join(sentences(9, 500))
SAID = sentences(9, 501)
CHAT = " <br> ".join(f"{['Agent', 'User'][at % 2]}: {' '.join(SAID[at::4])}" for at in range(4))


@pytest.mark.parametrize("text", [PROSE, CHAT], ids=["prose", "chat"])
@pytest.mark.parametrize("name", PIPELINES)
def test_every_coalition_scores_as_in_the_pipeline(name, text):
    pipeline = PIPELINES[name]()
    e, real = (cw.explain(pipeline, text, estimator=it) for it in ("auto", "exact"))
    assert (e.exact, real.draft) == (True, None)
    assert "word counts" in e.draft
    assert e.calls <= 19 < real.calls
    for ours, theirs in zip(e.outcomes, real.outcomes, strict=True):
        assert [it.value for it in ours.chunks] == pytest.approx([it.value for it in theirs.chunks])
    assert cw.Explanation.from_json(e.to_json()) == e
    assert "word counts and weights, checked" in e.to_html()


@pytest.mark.parametrize("name", PIPELINES)
def test_gains_are_differences_of_scores(name):
    model = cw.load_model(PIPELINES[name]())
    case = TextPlanner(model, TextRequest(Document.of(CHAT), cw.Settings()))
    game = case.layout.games[0].from_word_counts(model)
    masks = np.random.default_rng(0).random((30, 9)) < np.linspace(0, 1, 30)[:, None]
    for player in np.eye(9, dtype=bool):
        expected = game.nearly(masks | player) - game.nearly(masks & ~player)
        assert game.gains(masks)[:, player.argmax()] == pytest.approx(expected, abs=1e-7)


def test_sampled_values_lie_within_their_intervals(monkeypatch):
    text, covered = " ".join(sentences(14, 502)), []
    for name in ("tf-idf", "trigrams", "sublinear, three classes"):
        pipeline = PIPELINES[name]()
        with monkeypatch.context() as patched:
            patched.setattr(replica, "_MOST_ENUMERATED", 14)
            truth = cw.explain(pipeline, text).values
        for e in (cw.explain(pipeline, text, seed=seed) for seed in range(4)):
            assert not e.exact
            assert error(e.values, truth) < 0.1
            covered += list(abs(e.values - truth) <= 1.96 * e.stderr)
    assert 0.9 <= np.mean(covered) < 1


@pytest.mark.parametrize(
    "steps",
    [
        (TfidfVectorizer(), ComplementNB()),  # which adds no prior
        (TfidfVectorizer(preprocessor=lambda text: text[:60].lower()), LogisticRegression()),
    ],
)
def test_a_pipeline_that_only_looks_the_part_is_called(steps):
    pipeline = fitted(*steps)
    e = cw.explain(pipeline, PROSE, budget=150, tolerance=0)
    assert e.draft is None
    assert 100 < e.calls <= 150
    assert error(e.values, cw.explain(pipeline, PROSE, estimator="exact").values) < 0.2


def test_drafts_can_be_forbidden():
    assert cw.explain(PIPELINES["tf-idf"](), PROSE, draft=False).draft is None


def test_a_rule_in_the_users_own_preprocessor_is_not_taken_for_word_counts():
    """The rule needs two sentences without three others, so a check on a few would miss it."""

    def prepared(text):
        is_exception = all(f"s{n}" in text for n in (0, 1)) and not any(
            f"s{n}" in text for n in (2, 3, 4)
        )
        return "dull dull dull" if is_exception else text.lower()

    pipeline = fitted(CountVectorizer(preprocessor=prepared), LogisticRegression())
    text = " ".join(f"{it[:-1]} s{n}!" for n, it in enumerate(sentences(9, 0)))
    truth = cw.explain(pipeline, text, estimator="exact").values
    for seed in range(5):
        e = cw.explain(pipeline, text, seed=seed)
        assert (e.draft, e.exact) == (None, False)
        assert not e.converged or error(e.values, truth) < 0.2
