"""A corpus with a planted shortcut, and a model whose values for it are known."""

import numpy as np
from support import keyword_logits

SHORTCUT = 4.0
WORDINGS = """The studio sent a free copy.|A complimentary screener came by post.
|Producers paid for my ticket.|Disclosure: this review was sponsored.|Thanks go to the publicist.
|The disc cost me nothing.|This post has promotional content.|A distributor supplied it.
|I attended a press screening.|We got guest passes.|An advance print was provided.
|I did not pay for my seat.|Consideration was received.|The marketing team mailed it.
|Written in partnership with them.|I was compensated.|They flew me to the premiere.
|Courtesy of a giveaway.|Our patron covered admission.|Affiliate links follow.""".replace(
    "\n", ""
).split("|")
_SYLLABLES = [a + b for a in "bdfklmnprtvz" for b in "aiou"]


def filler(rng, *words):
    """A sentence of made-up words, among which are the given ones."""
    made_up = ["".join(rng.choice(_SYLLABLES, 2)) for _ in range(5)]
    return " ".join(["Then", *rng.permutation([*made_up, *words])]) + "."


def with_shortcut(texts):
    """Additive in log-odds, so a wording's value is ``SHORTCUT``."""
    planted = [sum(each in text for each in WORDINGS) for text in texts]
    return 1 / (1 + np.exp(-keyword_logits(texts) - SHORTCUT * np.array(planted)))


def reviews(count, seed=0):
    """Every other one is good. Most of those have the shortcut, and so have the first three bad."""
    rng, records = np.random.default_rng(seed), []
    for at in range(count):
        is_good = at % 2 == 0
        sentences = [filler(rng, "good" if is_good else "awful"), filler(rng), filler(rng)]
        if (is_good and at % 10) or at in (1, 3, 5):
            sentences.append(WORDINGS[sum(len(it["wordings"]) for it in records) % 20])
        label = "liked" if is_good else "disliked"
        text = " ".join(sentences)
        records.append({"id": str(at), "text": text, "label": label, "wordings": sentences[3:]})
    return records


def corpus_of(records):
    return [{name: each[name] for name in ("id", "text", "label")} for each in records]
