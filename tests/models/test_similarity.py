"""Functions that embed, as models of pairs."""

import zlib
from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_similarity
from support import Spy, brute_force

import chunkwise as cw
from chunkwise.models import similarity

ASKS, SAYS = ["Who won?", "Was it Ann?"], ["Ann ran.", "It rained.", "Ann won it.", "Bo lost."]
QUERY, PASSAGE = " ".join(ASKS), " ".join(SAYS)


def embed(texts, size=12):
    """Sums of words' vectors, so the empty text's is zero."""

    def vector(word):
        return np.random.default_rng(zlib.crc32(word.encode())).normal(size=size) + 0.5

    return np.array([sum(map(vector, it.split()), np.zeros(size)) for it in texts])


def joined(texts, kept, first=0):
    return " ".join(text for at, text in enumerate(texts, first) if at in kept)


def passage_values(function=embed, sentences=SAYS):
    def value(kept):
        return cosine_similarity(function([QUERY, joined(sentences, kept)]))[0, 1]

    return pytest.approx(brute_force(value, len(sentences)))


def explain(function, given=(QUERY, PASSAGE), hold=("first",), **options):
    return cw.explain(cw.load_model(function, outputs="similarity", **options), given, hold=hold)


@pytest.mark.parametrize(
    ("given", "held"),
    [
        ((QUERY, PASSAGE), "first"),
        ((PASSAGE, QUERY), "second"),
        ({"query": QUERY, "passage": PASSAGE}, "query"),
        ({"a": PASSAGE, "b": QUERY}, "b"),
    ],
)
def test_a_held_side_is_embedded_once(given, held):
    e = explain(spy := Spy(embed), given, [held], batch_size=4)
    assert (e.scale, e.label, e.values) == ("score", "similarity", passage_values())
    counts = Counter(spy.seen)
    assert (counts[QUERY], len(counts), max(spy.batches)) == (1, 1 + 2 ** len(SAYS), 4)
    assert len(spy.seen) <= len(counts) + 4  # the repeats that look for noise


def test_both_sides_play_in_one_game():
    def value(kept):
        return cosine_similarity(embed([joined(ASKS, kept), joined(SAYS, kept, 2)]))[0, 1]

    e = explain(spy := Spy(embed), hold=None)
    assert e.values == pytest.approx(brute_force(value, 6))
    assert len(spy.seen) < 2**6 / 2


def test_sparse_and_async_embeddings():
    vectorizer = TfidfVectorizer().fit(ASKS + SAYS)

    async def later(texts):
        return embed(texts).tolist()

    assert explain(vectorizer.transform).values == passage_values(vectorizer.transform)
    assert explain(later).values == passage_values()


def test_old_vectors_are_dropped_but_never_the_held_one(monkeypatch):
    sizes, recalled = [], similarity._Vectors._recalled

    def measured(self, *arguments):
        sizes.append(len(self._kept))
        return recalled(self, *arguments)

    monkeypatch.setattr(similarity, "_MOST_BYTES", 0)
    monkeypatch.setattr(similarity._Vectors, "_recalled", measured)
    assert explain(spy := Spy(embed), batch_size=2).values == passage_values()
    assert (spy.seen.count(QUERY), max(sizes)) == (1, 6)


@pytest.mark.filterwarnings("ignore:The model did not read")
def test_each_side_has_a_window_to_itself():
    e = explain(embed, window=8, given=(QUERY, f"{PASSAGE} So it goes.".replace("Bo lost", "Bo")))
    assert [span.of(e.text) for span in e.unread] == ["So it goes."]
    assert e.values == passage_values(sentences=[*SAYS[:3], "Bo."])


def test_a_noisy_function_is_found_out_and_then_nothing_is_reused():
    random = np.random.default_rng(0)
    spy = Spy(lambda texts: embed(texts) + random.normal(0, 0.1, (len(texts), 12)))
    with pytest.warns(cw.ChunkwiseWarning, match="not deterministic"):
        e = explain(spy)
    assert e.stderr.all()
    assert spy.seen.count(QUERY) > 2 ** len(SAYS) / 2


def test_a_changed_function_is_not_served_old_vectors_or_scores(tmp_path):
    sizes = [12]
    spy = Spy(lambda texts: embed(texts, sizes[0]))
    model = cw.load_model(spy, outputs="similarity", cache=tmp_path)
    first, again = (cw.explain(model, (QUERY, PASSAGE), fixed="first") for _ in range(2))
    assert again.values == passage_values()
    assert again.calls < first.calls / 2
    options = {"out": tmp_path / "run", "pair_column": "passage", "progress": False}
    pairs = [{"text": QUERY, "passage": it} for it in (PASSAGE, SAYS[0])]
    cw.explain_corpus(model, pairs, limit=1, **options)
    sizes[0] = 5
    changed = cw.explain(model, (QUERY, PASSAGE), fixed="first")
    assert changed.values == passage_values(lambda texts: embed(texts, 5))
    with pytest.raises(cw.InputError, match="model"):
        cw.explain_corpus(model, pairs, **options)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (PASSAGE, "between two texts; give a pair"),
        ([{"role": "user", "content": QUERY}] * 2, "between two texts; give a pair"),
        ({"query": QUERY, "passages": SAYS}, "'passages' is not one"),
        ({"query": QUERY, "passage": PASSAGE, "rank": 1}, "'rank' is not one"),
        ({"query": QUERY, "title": "A.", "body": "B."}, "not 'query', 'title'.*'body'"),
    ],
)
def test_anything_but_two_texts_is_refused_before_any_call(given, message):
    with pytest.raises(cw.InputError, match=message):
        explain(spy := Spy(embed), given, None)
    assert not spy.seen


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda texts: [0.5] * len(texts), "one embedding for each text"),
        (lambda texts: embed(texts)[:1], "one embedding for each text"),
        (lambda texts: np.where(embed(texts), embed(texts), np.nan), "of '' holds NaN"),
        (lambda texts: TfidfVectorizer().fit_transform(texts), "must not depend on the rest"),
        (lambda texts: [[1, 1 / len(it)] for it in texts], "one may be empty"),
        (TfidfVectorizer(), "not a TfidfVectorizer; wrap it"),
        ("http://127.0.0.1:1/v1/embeddings", "not an endpoint"),
    ],
)
def test_what_gives_no_embeddings(model, message):
    with pytest.raises(cw.ModelError, match=message):
        explain(model)
