"""From a language model's likeliest tokens to its labels' probabilities, or bounds on them.

A server lists the likeliest tokens at each step of the one answer that it gives. A token counts
for a label that it spells or alone begins. Where it may still become several, the answer is
followed if it went that way; otherwise the token's probability is known only to be theirs together.
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from math import exp
from typing import Any

import numpy as np

from chunkwise.arrays import Floats
from chunkwise.errors import ModelError, listed
from chunkwise.models.outputs import PROBABILITY_FLOOR, AnswerMetadata, Outputs
from chunkwise.models.prompt import (
    AMPLE_MASS,
    LEAST_MASS,
    LITTLE_MASS,
    Prompt,
    answer_key,
    spellings,
)
from chunkwise.models.ratings import Ratings

_MARKS = " *_`\"'“‘"  # that may come before a label
_LEAST_LOGPROB = -600.0  # below it are only markers: -9999, or the least float
_ROUNDING = 1e-5  # of a sum of float32 probabilities
_NEGLIGIBLE = 0.01  # in log-odds
_NEGLIGIBLE_RATING = 1e-4  # as a share of the scale
_RATING_BOUNDED = (
    "the server's list of likeliest tokens left out a rating, or did not tell apart two that begin "
    "alike, such as 1 and 10. The intervals allow for any rating that fits the list"
)
_MISSING = (
    "a label was missing from the server's list of likeliest tokens, so its probability is only "
    "bounded. The values use the bound, and the intervals allow for anything below it; on the "
    "probability scale they are narrower"
)
_SHARED = (
    "the server's list did not tell apart labels that begin with the same token, so their "
    "probabilities are only bounded. The intervals allow for that; labels that begin differently "
    "would narrow them"
)
_BY_ITS_START = "a label was known only by its start, and any answer that begins so counted for it"


@dataclass(frozen=True)
class Step:
    """One token of an answer, and the likeliest that could have stood in its place."""

    chosen: bytes
    likeliest: dict[bytes, float]  # their probabilities


def steps_in(content: list[Any]) -> list[Step]:
    """Read ``choices[0].logprobs.content``."""
    steps = []
    for entry in content:
        likeliest: dict[bytes, float] = {}
        others = entry.get("top_logprobs") or []
        is_listed = any(_spelt(each) == _spelt(entry) for each in others)
        for each in others if is_listed else [entry, *others]:
            if (logprob := each["logprob"]) is not None and logprob > _LEAST_LOGPROB:
                token = _spelt(each)
                likeliest[token] = likeliest.get(token, 0) + exp(min(logprob, 1))
        if sum(likeliest.values()) > 1.05:
            raise ModelError(
                "The server's log-probabilities add up to more than 1, so they are something "
                "else. Start vLLM with --logprobs-mode raw_logprobs."
            )
        if not likeliest:
            break
        steps.append(Step(_spelt(entry), likeliest))
    return steps


def are_all_certain(steps: list[Step]) -> bool:
    """Say whether every token is listed as certain, and no other as possible.

    DeepSeek answers so at temperature 0, since it takes the probabilities after choosing. They
    then say nothing of how sure the model was.
    """
    return all(step.likeliest == {step.chosen: 1.0} for step in steps)


def steps_from(steps: list[Step], text: str, start: int) -> list[Step]:
    """Return the steps from a place in the answer on, or none if its tokens do not spell it.

    The tokens may also spell thoughts that came first, and some servers garble a split character.
    So the place is found by all that precedes it, or else by all that follows.
    """
    spelt = b"".join(step.chosen for step in steps)
    head, tail = (
        it.encode(errors="replace") for it in (text[:start].lstrip(), text[start:].rstrip())
    )
    place = len(spelt) - len(spelt.lstrip()) + len(head)
    if not (head and spelt.lstrip().startswith(head + tail[:1])):
        place = spelt.rfind(head[-8:] + tail)
        if place < 0:
            return []
        place += len(head[-8:])
    ends = list(accumulate(len(step.chosen) for step in steps))
    at = bisect_right(ends, place)
    first = steps[at]
    lead = first.chosen[: place - ends[at] + len(first.chosen)]  # such as :" in the token :"Yes
    if not lead and at and steps[at - 1].chosen == b" ":
        return steps[at - 1 :]  # a rival may have been one token with its space
    likeliest: dict[bytes, float] = {}
    for token, probability in first.likeliest.items():
        bare = token.removeprefix(lead) or token
        likeliest[bare] = likeliest.get(bare, 0) + probability
    return [Step(first.chosen.removeprefix(lead), likeliest), *steps[at + 1 :]]


def read_steps(
    prompt: Prompt, steps: list[Step], has_ended: bool, hidden: Callable[[str], str]
) -> Outputs:
    """Return one answer's outputs. ``has_ended`` says that the model stopped of itself."""
    masses = _Masses(prompt)
    said, mass = b"", 1.0
    for at, step in enumerate(steps):
        if not masses.add(step, said, mass, is_last=at == len(steps) - 1, has_ended=has_ended):
            break
        said, mass = said + step.chosen, mass * step.likeliest.get(step.chosen, 0)
    estimate = masses.estimate()
    low, high = masses.bounds(estimate)
    is_bounded = (high - low).max() > _NEGLIGIBLE
    is_rating = isinstance(prompt.labels, Ratings)
    if isinstance(prompt.labels, Ratings):  # an unlikely label's log-odds hardly move a rating
        width = np.ptp(prompt.labels.extremes(low, high)) / np.ptp(prompt.labels.limits)
        is_bounded = width > _NEGLIGIBLE_RATING
    held = masses.known.sum() + sum(share for share, _ in masses.shared)
    found = {
        _MISSING: is_bounded and not is_rating and masses.missing().any(),
        _SHARED: is_bounded and not is_rating and masses.shared,
        _RATING_BOUNDED: is_bounded and is_rating,
        _BY_ITS_START: (masses.by_start > masses.known / 2).any(),
        LITTLE_MASS: held < AMPLE_MASS,
    }
    refusal = None
    if held < LEAST_MASS:
        first = steps[0].likeliest
        rather = [hidden(_text(token)) for token in sorted(first, key=first.__getitem__)[:-4:-1]]
        refusal = str(prompt.unanswered(held, rather))
    elif masses.undecided:
        refusal = (
            f"The labels {listed(prompt.labels[at] for at in masses.undecided)} begin with the "
            "same token, and the server does not show which follows. Use labels that begin "
            "differently, such as letters."
        )
    ends = [tuple(end.tolist()) if is_bounded else () for end in (low, high)]
    remarks = tuple(remark for remark, applies in found.items() if applies)
    meta = AnswerMetadata(low=ends[0], high=ends[1], remarks=remarks, refusal=refusal)
    values = np.log(estimate / estimate.sum())[None]
    return Outputs(prompt.labels, "logits", values, metadata=(meta,))


class _Masses:
    """The probability found so far: of each label, of several together, and of unlisted ones."""

    def __init__(self, prompt: Prompt) -> None:
        self._labels = prompt.labels
        self._keys = [_key(label) or answer_key(label) for label in prompt.labels]
        self._spellings = np.array([len(spellings(label)) for label in prompt.labels])
        # Each label's probability, and the part of it that was known only by the label's start.
        self.known, self.by_start = np.zeros((2, len(self._keys)))
        # For a label that is not listed: the most that one spelling can have, and all together.
        self._most_of_one, self._most_of_all = np.zeros((2, len(self._keys)))
        self.shared: list[tuple[float, list[int]]] = []
        self.undecided: list[int] = []  # among which the answer that was given may be any

    def add(self, step: Step, said: bytes, mass: float, is_last: bool, has_ended: bool) -> bool:
        """Count one step's tokens, and say whether the answer must be followed further."""
        spelt = {token: self._spelt_by(said + token) for token in step.likeliest}
        unlisted, is_followed = set(self._begun_by(said)) | set(self._spelt_by(said)), False
        for token, probability in step.likeliest.items():
            share, whole, text = mass * probability, spelt[token], said + token
            # A label that is listed as one token is not also written in pieces of that token.
            longer = {at for it, ats in spelt.items() if it.startswith(token) for at in ats}
            begun = self._begun_by(text) if token else []  # the end of an answer has no text
            is_only_marks = text.isascii() and not _key(_text(text))  # such as a space or **
            if token == step.chosen and begun and not is_last:
                is_followed = True
                if not is_only_marks:
                    unlisted -= {*whole, *begun}
                continue
            if is_only_marks and not whole:
                continue
            labels = [*whole, *(at for at in begun if at not in longer)]
            unlisted -= set(labels)
            if len(labels) == 1:
                self.known[labels] += share
                self.by_start[labels] += 0 if whole else share
            elif labels and token == step.chosen and whole and has_ended:
                self.known[whole] += share / 2  # stopping was likelier than going on
                self.shared.append((share / 2, labels))
            elif labels:
                self.shared.append((share, labels))
                self.undecided = labels if token == step.chosen else self.undecided
        left = max(1 - sum(step.likeliest.values()), 0) + _ROUNDING
        least, places = min(step.likeliest.values()), sorted(unlisted)
        self._most_of_one[places] += mass * min(least, left)
        self._most_of_all[places] += mass * np.minimum(least * self._spellings[places], left)
        return is_followed

    def missing(self) -> Any:
        """Mark the labels whose unlisted spellings could hold more than a negligible share."""
        return self._most_of_all > _NEGLIGIBLE * self.known

    def estimate(self) -> Floats:
        """Return each label's probability. A missing one gets its bound, so that no score jumps."""
        found = self.known.copy()
        # A judge that leans to 9 means 10 by a first digit of 1, and one that leans to 2 means 1.
        weights = np.ones(len(found))
        if isinstance(self._labels, Ratings):
            weights = self._labels.nearby(self.known) + PROBABILITY_FLOOR
        for share, labels in self.shared:
            found[labels] += share * weights[labels] / weights[labels].sum()
        return np.maximum(np.where(found > 0, found, self._most_of_one), 1e-300)

    def bounds(self, estimate: Floats) -> tuple[Floats, Floats]:
        """Return the least and the most that each label's log-odds can be."""
        others = 1 - np.eye(len(estimate))
        least, most = self.known, self.known + self._most_of_all * self.missing()
        rivals_least, rivals_most = others @ least, others @ most
        for share, labels in self.shared:
            is_among = np.isin(range(len(least)), labels)
            most, rivals_most = most + share * is_among, rivals_most + share
            rivals_least = rivals_least + share * ~is_among

        def log(mass: Floats, near: Floats) -> Floats:
            # Nothing bounds a probability from below, so it stops where any model's does.
            return np.log(np.where(mass > 0, mass, np.minimum(PROBABILITY_FLOOR, near / 100)))

        rivals = others @ estimate
        return (
            log(least, estimate) - log(rivals_most, rivals),
            log(most, estimate) - log(rivals_least, rivals),
        )

    def _spelt_by(self, text: bytes) -> list[int]:
        """Return the longest label that a text is, or begins with as a whole word."""
        keys = _key(_text(text)), answer_key(_text(text))
        found = [
            at
            for at, own in enumerate(self._keys)
            if any(key.startswith(own) and not key[len(own) :][:1].isalnum() for key in keys)
        ]
        return sorted(found, key=lambda at: len(self._keys[at]))[-1:]

    def _begun_by(self, text: bytes) -> list[int]:
        """Return the labels that a text is only the start of. It may end inside a character."""
        start = _key(_text(text)).encode(errors="surrogateescape")
        keys = (key.encode() for key in self._keys)
        return [at for at, key in enumerate(keys) if key.startswith(start) and key != start]


def _spelt(entry: Any) -> bytes:
    if entry.get("bytes"):
        return bytes(entry["bytes"])
    return str(entry["token"]).replace("▁", " ").encode(errors="replace")


def _text(token: bytes) -> str:
    return token.decode(errors="surrogateescape")


def _key(text: str) -> str:
    return answer_key(text).lstrip(_MARKS)
