"""What a page calls checked comes out the same when a reader cuts the text and asks again."""

from itertools import combinations

import numpy as np
import pytest
from support import REVIEW, WEIGHTS, keyword_logits, keywords, saturating

import chunkwise as cw

pytestmark = pytest.mark.filterwarnings("ignore::chunkwise.ChunkwiseWarning")


def cut(e, chunks):
    return " ".join(chunk.text for at, chunk in enumerate(e.chunks) if at not in chunks) + "".join(
        " " + span.of(e.text) for span in e.unread
    )


def article(seed, sentences):
    words = np.random.default_rng(seed).choice([*WEIGHTS, "long", "late"], sentences)
    return " ".join(f"Part {at} is {word}{' so' * (at % 3)}." for at, word in enumerate(words))


@pytest.mark.parametrize("more", ["", " Hello. Thanks."])
def test_either_of_two_sentences_suffices(more):
    def model(texts):
        return [0.9 if "cancelled" in text or "charged" in text else 0.1 for text in texts]

    e = cw.explain(model, "I cancelled it. I was charged." + more)
    assert (e.flip.chunks, e.flip.changed) == ((0, 1), True)


def test_the_smallest_set_is_found_though_it_is_not_the_strongest():
    def model(texts):
        def has(text, word):
            return word in text

        return [
            0.02 + 0.3 * (has(it, "A") or has(it, "B")) * 1.6 * (0.9 + 0.1 * has(it, "C"))
            + 0.03 * has(it, "C")
            for it in texts
        ]  # fmt: skip

    e = cw.explain(model, "A it is. B it is. C it is. D it is.")
    assert e.values[2] < min(e.values[:2])
    assert (e.flip.chunks, e.flip.changed) == ((2,), True)


def test_a_sentence_that_counts_against_the_label_may_still_hold_it_up():
    def model(texts):
        return [{0: 0.999, 1: 0.9, 2: 0.4, 3: 0.6}[text.count(".")] for text in texts]

    e = cw.explain(model, "One it is. Two it is. Three it is.")
    assert (e.values.max() < 0, len(e.flip.chunks), e.flip.changed) == (True, 1, True)


def test_a_cut_that_changed_nothing_is_named_so_that_it_can_be_tried():
    model = cw.load_model(lambda texts: keyword_logits(texts) + 9, outputs="logits")
    box = cw.explain(model, REVIEW).to_html().split('class="cw-flip"')[1].split("</div>")[0]
    assert "Even without its strongest evidence, these two sentences, the label is still" in box
    assert (box.count("<blockquote"), "superb" in box, "is good" in box) == (2, True, True)


def test_a_cut_that_is_not_the_strongest_is_not_called_so():
    def model(texts):
        return [{0: 0.999, 1: 0.9, 2: 0.6, 3: 0.7}[text.count(".")] for text in texts]

    e = cw.explain(model, "One it is. Two it is. Three it is.")
    assert (e.values.max() < 0, e.flip.changed) == (True, False)
    assert "Even without these two sentences, the label is still" in e.to_html()


@pytest.mark.parametrize("seed", range(12))
def test_the_set_is_as_small_as_brute_force_finds(seed):
    def model(texts):
        return 1 / (1 + np.exp(-np.sin(keyword_logits(texts) / 2) * 3 - 0.3))

    e = cw.explain(model, article(seed, 6))
    supporters = int((e.values > 1e-9).sum())
    sets = [it for size in range(1, min(supporters, 5) + 1) for it in combinations(range(6), size)]
    flipping = [it for it in sets if (model([cut(e, it)])[0] > 0.5) != (e.predicted == "1")]
    assert (len(e.flip.chunks) if e.flip and e.flip.changed else 0) == len([*flipping, ()][0])


@pytest.mark.parametrize(
    ("window", "long"), [(16, "windows"), (24, "truncate"), (None, "windows")], ids=str
)
def test_the_flip_holds_on_the_really_cut_text(window, long):
    model, checked = cw.load_model(saturating, window=window), 0
    for seed in range(10):
        text = article(seed, 12 if window else 6)
        text = text if window else text.replace(".", " and so on" * 22 + ".")
        if (e := cw.explain(model, text, long=long)).flip and (left := cut(e, e.flip.chunks)):
            again = cw.explain(model, left, long=long)
            checked += e.flip.changed
            if again.score:  # or the two labels tie
                assert again.predicted == e.flip.label
            assert window is None or again.probability == pytest.approx(e.flip.probability)
    assert checked >= 4


def test_windows_on_a_model_without_one_show_its_own_answer():
    filler = "It goes on and on and on and on. " * 45
    text = f"It is superb superb superb. {filler}It is dull dull dull. {filler}It is awful."
    with pytest.warns(cw.ChunkwiseWarning, match="Given the whole text the model says '1'"):
        e = cw.explain(saturating, text, long="windows", by="paragraph")
    assert (e.predicted, e.score < 0, saturating([text])[0] > 0.5) == ("1", True, True)
    assert "too long" not in " ".join(e.notes)


def test_a_budget_too_tight_for_any_cut_says_so():
    e = cw.explain(keywords, REVIEW, budget=8)
    assert e.flip is None
    assert "Not tested" in e.to_html()
