"""Contexts of 20 passages, of about 600 and about 2,000 tokens. Their answers are given."""

import json
import re
from functools import cache

import numpy as np
import pandas as pd
from common import SHARED, data_file

from answers.plain import tokens
from answers.questions import QUESTIONS, Claim, Question

PASSAGES = 20
SHORT, LONG = 600, 2000  # tokens


@cache
def contexts(size):
    """By name. The filler and the summarised articles are news, and the rest is model-written."""
    if size == SHORT:
        return {
            "look-up, opening hours": _golden("lookup"),
            "summary, victims": _golden("summary"),
            "two-step, captain": _planted(12, size),
            "two look-ups, museum": _planted(30, size),
            "summary, inquiry": _summary(
                "test-0000664",
                "The FBI may not reveal the motive of the Las Vegas shooter until October.",
                size,
            ),
        }
    return {
        "look-up, bridge": _planted(0, size),
        "repeated look-up, coach": _planted(7, size),
        "two-step, prize": _planted(17, size),
        "summary, broadcaster": _summary(
            "train-0000216",
            "ESPN distanced itself from Jemele Hill after she criticized President Trump.",
            size,
        ),
        "summary, concert": _summary(
            "test-0000820", "A gunman in a Las Vegas hotel killed 59 people at a concert.", size
        ),
    }


def _given(question, passages, *statements):
    claims = tuple(Claim(text, text) for text in statements)
    return Question("", question, tuple(passages), claims)


def _golden(name):
    if not (path := SHARED / "golden" / "answers" / f"{name}.json").is_file():
        raise SystemExit(f"{path} is missing; docs/benchmarks.md says where the data comes from.")
    found = json.loads(path.read_text())
    return _given(found["question"], found["passages"], found["answer"])


@cache
def _articles():
    return pd.read_csv(data_file("hyperpartisan.csv.gz")).set_index("id").text


def _sentences(text):
    return re.split(
        r'(?<=[a-z]{3}[.?!]) (?=[A-Z"“])|(?<=[.?!]["”]) (?=[A-Z])', " ".join(text.split())
    )


def _summary(article, answer, size):
    sentences = _sentences(_articles()[article])
    count = np.searchsorted(np.cumsum([len(tokens(it)) for it in sentences]), size)
    groups = np.array_split(sentences[: max(count, PASSAGES)], PASSAGES)
    passages = [" ".join(group) for group in groups if len(group)]
    return _given("Summarise the context in one sentence.", passages, answer)


def _planted(number, size):
    """A question's passages stand alone in a short context, and end filler in a long one."""
    asked, rng = QUESTIONS[number], np.random.default_rng(number)
    own = [*asked.passages, *[""] * (PASSAGES - len(asked.passages))]
    filled = [size == LONG or not text for text in own]
    filler = _filler((size - len(tokens(" ".join(own)))) / sum(filled) - 2, rng)
    passages = [
        f"{next(filler)} {text}".strip() if is_filled else text
        for text, is_filled in zip(own, filled, strict=True)
    ]
    statements = (claim.text for claim in asked.claims)
    return _given(asked.question, rng.permutation(passages).tolist(), *statements)


def _filler(size, rng):
    """Yield sentences from the middle of one article after another, of about so many tokens."""
    for article in rng.permutation(_articles().to_numpy()):
        sentences = _sentences(article)[3:9]
        for count in range(1, len(sentences)):
            if abs(len(tokens(text := " ".join(sentences[:count]))) / size - 1) < 0.2:
                yield text
                break
