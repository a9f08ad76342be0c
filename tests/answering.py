"""A made-up language model that copies words from its passages, for quick tests of answers."""

import re
from itertools import combinations
from math import comb, log
from zlib import crc32

import numpy as np

from chunkwise.models.base import ModelInfo, Traits
from chunkwise.models.generative import AnswerScorer, Generation, GenerativeModel
from chunkwise.models.masker import Masker
from chunkwise.text.spans import Span

KNOWN = {"paris", "is", "in", "france", "the", "at", "a", "of"}  # words that it needs no source for
PASSAGES = [
    "Harlow closes at seven. Parking there costs nothing.",
    "Denton opens on Sundays.",
    "Membership takes two forms.",
    "Late fees were dropped.",
    "Membership takes two forms, we repeat.",
    "Rain fell all week.",
]
QUESTION = "What about Harlow and membership?"
ANSWER = "Harlow closes at seven. Membership takes two forms. Paris is in France."


def context(passages=PASSAGES, question=QUESTION):
    return {"passages": list(passages), "question": question}


def words_of(text):
    return re.findall(r"\w+", text.lower())


def word_scores(item, answer):
    """A word is likelier the more often the passages have it, and the shorter they are."""
    passages = item["passages"] if isinstance(item, dict) else item
    read = words_of(passages if isinstance(passages, str) else " ".join(passages))
    # Words differ in weight, since a network gives no two contexts quite the same score.
    size = sum(crc32(word.encode()) / 2**31 for word in read)
    return [
        -0.1 - 0.001 * size
        if word in KNOWN
        else log((0.01 + 0.9 * (1 - 0.1 ** read.count(word))) / (1 + 0.002 * size))
        for word in words_of(answer)
    ]


def brute_force(score, players):
    """Shapley values from their definition. ``score`` takes the indices of the players kept."""
    values = []
    for player in range(players):
        others = [at for at in range(players) if at != player]
        values.append(
            sum(
                (np.array(score(sorted([*kept, player]))) - score(list(kept)))
                / (players * comb(players - 1, size))
                for size in range(players)
                for kept in combinations(others, size)
            )
        )
    return np.array(values)


class Copier(GenerativeModel):
    """It answers with the sentences that share a word with the question, and a fact of its own."""

    traits = Traits(is_smooth=True)

    def __init__(self):
        self.info, self.asked, self.written = ModelInfo("copier"), [], []

    def check_input(self, document):
        pass

    def fits(self, document):
        return True

    def read(self, document):
        return Masker(document, document, self.predict, 64)

    def generate(self, item, counter, most_tokens):
        counter.before_batch()
        self.written.append(item)
        asked = set(words_of(item["question"]))
        sentences = re.findall(r"\w[^.,]*", " ".join(item["passages"]))
        found = dict.fromkeys(f"{it}." for it in sentences if asked & set(words_of(it)))
        words = " ".join([*found, "Paris is in France."]).split()
        counter.count(1)
        return Generation(" ".join(words[:most_tokens]), is_cut=len(words) > most_tokens)

    def scorer(self, answer, document, counter):
        return _Scorer(
            self, answer, [Span(*it.span()) for it in re.finditer(r"\s*\S+", answer.text)]
        )


class _Scorer(AnswerScorer):
    def predict(self, inputs, counter):
        counter.before_batch()
        self.model.asked += inputs
        counter.count(len(inputs))
        words = self.answer.text.split()
        return self.outputs(np.array([[sum(word_scores(it, w)) for w in words] for it in inputs]))

    def read(self, document):
        return Masker(document, document, self.predict, 64)
