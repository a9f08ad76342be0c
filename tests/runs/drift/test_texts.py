"""Drift between two runs of texts, under a model whose values are known."""

import json

import numpy as np
import pytest
from shortcuts import filler
from support import keyword_logits, keywords, saturating

import chunkwise as cw

FOOTER = "Sent from a superb phone."


def month(seed, count, with_footer):
    rng = np.random.default_rng(seed)
    texts = [f"{filler(rng, 'good' if at % 2 else 'awful')} {filler(rng)}" for at in range(count)]
    return [f"{text} {FOOTER}" if at < with_footer else text for at, text in enumerate(texts)]


TEXTS = month(0, 40, 2), month(1, 50, 30)


@pytest.fixture(scope="module")
def runs():
    return [
        cw.explain_corpus(keywords, it, labels=["disliked", "liked"], check_themes=0)
        for it in TEXTS
    ]


def test_a_footer_that_spreads_is_named_first_with_its_exact_part(runs, command):
    found = cw.drift(*runs)
    table, footer = found.groups, found.groups.iloc[0]
    assert (found.label, list(table.index[table.clear])) == ("liked", [FOOTER])
    assert (footer.rate_before, footer.rate_after) == (2 / 40, 30 / 50)
    assert footer.change == pytest.approx(3 * (30 / 50 - 2 / 40))
    truth = keyword_logits(TEXTS[1]).mean() - keyword_logits(TEXTS[0]).mean()
    assert (table.change.sum(), found.score.change) == pytest.approx((truth, truth))
    assert found.decided.after == (keyword_logits(TEXTS[1]) > 0).mean()
    assert cw.drift(*runs, label="disliked").groups.change[FOOTER] == pytest.approx(-footer.change)
    assert [it.code for it in found.notes] == ["model-by-name"]
    assert f"What moved most is the theme “{FOOTER}”" in " ".join(str(found).split())

    status, out, _ = command("drift", *(it.folder for it in runs), "--fail-above", 1, "--json")
    assert (status, json.loads(out)["groups"][0]["theme"]) == (4, FOOTER)


def test_runs_that_differ_in_more_than_their_texts_are_refused(runs):
    def refused(said, model=keywords, **options):
        other = cw.explain_corpus(model, TEXTS[1][:3], labels=["disliked", "liked"], **options)
        with pytest.raises(cw.InputError, match=said):
            cw.drift(runs[0], other)

    refused("models differ", saturating)
    refused("scale is 'log-odds' in the first and 'probability'", scale="probability")
    refused("by is 'sentence' in the first and 'paragraph'", by="paragraph")


def test_of_several_labels_one_must_be_chosen():
    def model(texts):
        scores = np.array([[1, 1 + 9 * ("good" in it), 1 + 9 * ("awful" in it)] for it in texts])
        return scores / scores.sum(axis=1, keepdims=True)

    runs = [cw.explain_corpus(model, it[:6], labels=["a", "b", "c"]) for it in TEXTS]
    with pytest.raises(cw.InputError, match="give `label=`, as one of 'a', 'b' and 'c'"):
        cw.drift(*runs)
    assert cw.drift(*runs, label="c").probability.after == pytest.approx(
        model(TEXTS[1][:6])[:, 2].mean()
    )
