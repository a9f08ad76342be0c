"""A model's answers, and the scales on which they can be explained."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from chunkwise.arrays import Floats, Masks
from chunkwise.errors import InputError, ModelError, brief, check_choice, check_whole, folded
from chunkwise.files.numbers import read_number
from chunkwise.notes import Note

# "logits" compete through a softmax; "multi-label logits" each go through a sigmoid.
# "one-hot probabilities" stand for hard labels: the model says which, and not how surely.
# "reasoned probabilities" are those of a verdict after one line of reasoning. Their mean over such
# lines is the verdict's probability, whereas the mean of their log-odds is not its log-odds.
# "log-likelihoods" are those of a given answer's parts, and "restatements" say whether a fresh
# answer still makes each of its statements.
Kind = Literal[
    "logits",
    "multi-label logits",
    "probabilities",
    "multi-label probabilities",
    "one-hot probabilities",
    "reasoned probabilities",
    "scores",
    "log-likelihoods",
    "restatements",
]
SCALES = ("log-odds", "probability", "logit", "score")
ANSWER_SCALES = LOG_PROBABILITY, STATEMENTS_MADE = "log-probability", "statements made"
PLAIN_SCALES = ("score", *ANSWER_SCALES)  # whose scores give no label a probability
# Probabilities are kept this far from 0 and 1, whose log-odds are infinite.
PROBABILITY_FLOOR = 1e-9
# Past this a float32 probability has too few digits left to compare.
SUREST_LOG_ODDS = 8.0
USUAL_PRECISION = 1e-3  # how far two calls on the same input may differ, in log-odds
_SAME_CHOICE = 0.1  # how far two verdicts' probabilities may differ
MOST_LABELS = 10_000
NO_LABEL = "no label"
HIT_FLOOR = Note(
    "hit-floor",
    f"The model gave probabilities of 0 or 1, whose log-odds are infinite; they count as "
    f"{PROBABILITY_FLOOR:g} from 0 or 1. The probability scale suits such a model better.",
)
ONLY_LABELS = Note(
    "only-labels",
    "The model gives only a label, and not how sure it is. A chunk's value says how often it tips "
    "the answer, so one that only makes the model surer gets none.",
)

_SCALES_OF: dict[Kind, tuple[str, ...]] = {
    "logits": ("log-odds", "probability", "logit"),
    "multi-label logits": ("log-odds", "probability", "logit"),
    "probabilities": ("log-odds", "probability"),
    "multi-label probabilities": ("log-odds", "probability"),
    "one-hot probabilities": ("probability", "log-odds"),
    "reasoned probabilities": ("probability", "log-odds"),
    "scores": ("score",),
    "log-likelihoods": (LOG_PROBABILITY,),
    "restatements": (STATEMENTS_MADE,),
}


@dataclass(frozen=True)
class AnswerMetadata:
    """What is known of one answer besides its scores. Caches store these fields by name."""

    tokens: int | None = None  # how many it cost
    # Where the scores are only bounded: the least and the most that each label's log-odds can be,
    # or for a rating, that itself.
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    remarks: tuple[str, ...] = ()  # each completes "In 3 of 90 answers"
    refusal: str | None = None  # why it is no usable answer, which is fatal for the whole text
    source: str | None = None  # the model that the server says it came from


@dataclass(frozen=True, eq=False)
class Outputs:
    """A model's answers to some inputs. Caches store these fields by name."""

    labels: tuple[str, ...]
    kind: Kind
    values: Floats  # (texts, labels)
    was_one_number: bool = False  # the model gave one number, taken as the second class's
    metadata: tuple[AnswerMetadata, ...] = ()  # one for each input, or none
    are_margins: bool = False  # scores of independent labels, each of which applies from 0 up
    are_targets: bool = False  # of a regression: separate quantities, which cannot be compared
    epsilon: float = 0.0  # of the answer's floating-point type, if that is coarser than float64
    # Of a rating: the kind of the labels' scores that it was made from, and the ends of its scale.
    rated_from: Kind | None = None
    limits: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.labels) > MOST_LABELS:
            raise ModelError(
                f"The model has {len(self.labels):,} labels and the limit is {MOST_LABELS:,}; wrap "
                "it in a function that returns those of interest."
            )
        if not np.isfinite(self.values).all():
            raise ModelError(
                "The model returned NaN or infinity. It must give finite scores for any part of "
                "a text, the empty text included, and for any mixture of a table's rows."
            )

    def row(self, at: int) -> "Outputs":
        return replace(self, values=self.values[at : at + 1], metadata=self.metadata[at : at + 1])

    @property
    def exclusive(self) -> bool:
        """Whether exactly one label applies: the one with the highest score."""
        if len(self.labels) == 1 or self.are_margins or self.are_targets:
            return False
        if self.kind == "probabilities":
            return bool((abs(self.values.sum(axis=1) - 1) <= 0.01101).all())  # perhaps rounded
        return not self.kind.startswith("multi-label")

    @property
    def is_only_label(self) -> bool:
        """Whether the model gave a label, or a rating, and not how sure it was."""
        return (self.rated_from or self.kind) == "one-hot probabilities"

    @property
    def is_choice(self) -> bool:
        """Whether an answer is a choice already made, which asking again may overturn whole."""
        kind = self.rated_from or self.kind
        return self.is_only_label or kind in ("reasoned probabilities", "restatements")

    @property
    def has_unknown_unit(self) -> bool:
        return self.kind == "scores" and not self.limits

    @property
    def span(self) -> float:
        """The length of a rating's scale, or else of a probability's."""
        return self.limits[1] - self.limits[0] if self.limits else 1.0

    def is_same_choice(self, other: "Outputs") -> bool:
        allowed = 0.0 if self.is_only_label else _SAME_CHOICE * self.span
        return bool((abs(self.values - other.values) <= allowed).all())

    @property
    def at_floor(self) -> Masks:
        """A mask of the inputs that have a probability too near 0 or 1 for the log-odds."""
        if not self.kind.endswith("probabilities"):
            return np.zeros(len(self.values), dtype=bool)
        nearest: Floats = np.minimum(self.values, self._complements()).min(axis=1)
        return nearest < PROBABILITY_FLOOR

    def resolve_scale(self, scale: str | None) -> str:
        offered = _SCALES_OF[self.kind]
        if scale is None:
            return offered[0]
        if scale not in offered:
            check_choice("scale", scale, SCALES)
            raise InputError(
                f"This model gives {self.kind}, which have no {scale} scale; use "
                f"{' or '.join(offered)}."
            )
        return scale

    def on(self, scale: str) -> Floats:
        """Return the scores on a scale: (texts, labels)."""
        are_shares = self.kind.endswith("probabilities") or self.kind == "restatements"
        is_as_given = scale == "probability" and are_shares
        if is_as_given or scale in ("logit", *PLAIN_SCALES):
            return self.values
        return sigmoid(self._log_odds()) if scale == "probability" else self._log_odds()

    def distance(self, other: "Outputs") -> float:
        """Return the largest difference from other answers to the same inputs.

        It is in log-odds. Plain scores have no known unit, so for them it is relative.
        """
        check_same_labels(self, other)
        if self.has_unknown_unit:
            size = max(abs(self.values).max(), abs(other.values).max(), 1e-3)
            return float(abs(self.values - other.values).max() / size)
        return float(abs(self.comparable_scores() - other.comparable_scores()).max())

    def close_to(self, other: "Outputs", precision: float = USUAL_PRECISION) -> bool:
        """Say whether other answers to the same inputs differ from these only by rounding."""
        return self.distance(other) <= precision

    def comparable_scores(self) -> Floats:
        """Return plain scores as they are, and any others as log-odds that still have digits."""
        if self.limits:  # a rating's place on its scale moves no further than its labels' log-odds
            place = (self.values - self.limits[0]) / self.span
            place = np.clip(place, *sigmoid(np.array([-SUREST_LOG_ODDS, SUREST_LOG_ODDS])))
            return np.log(place / (1 - place))
        if self.resolve_scale(None) in PLAIN_SCALES:
            return self.values
        return np.clip(self.on("log-odds"), -SUREST_LOG_ODDS, SUREST_LOG_ODDS)

    def distance_to_bounds(self, scale: str) -> Floats:
        """Return how far each true score may lie below and above ours: (texts, 2, labels)."""
        found = np.zeros((len(self.values), 2, len(self.labels)))
        if bounded := [at for at, meta in enumerate(self.metadata) if meta.low]:
            ends = np.array([(self.metadata[at].low, self.metadata[at].high) for at in bounded])
            if scale not in ("log-odds", *PLAIN_SCALES):  # its logits are its log-probabilities
                ends = sigmoid(ends) if scale == "probability" else -np.logaddexp(0, -ends)
            found[bounded] = (ends - self.on(scale)[bounded, None]) * [[-1], [1]]
        return np.maximum(found, 0)

    def slopes(self, scale: str, label: int) -> Floats:
        """Return the derivative of one label's score on a scale by each logit: (texts, labels)."""
        slopes = np.zeros_like(self.values)
        if self.kind == "logits" and scale != "logit":
            rivals = self.values.copy()
            rivals[:, label] = -np.inf
            slopes = -softmax(rivals)
        slopes[:, label] = 1
        if scale == "probability":
            probability = self.on(scale)[:, [label]]
            slopes *= probability * (1 - probability)
        return slopes

    def _log_odds(self) -> Floats:
        if self.kind == "multi-label logits":
            return self.values
        if self.kind == "logits":
            # Each label against the log-sum of those before and after it, which cannot overflow.
            padded = np.pad(self.values, ((0, 0), (1, 1)), constant_values=-np.inf)
            before = np.logaddexp.accumulate(padded[:, :-2], axis=1)
            after = np.logaddexp.accumulate(padded[:, :1:-1], axis=1)[:, ::-1]
            return self.values - np.logaddexp(before, after)
        odds_for = np.maximum(self.values, PROBABILITY_FLOOR)
        return np.log(odds_for / np.maximum(self._complements(), PROBABILITY_FLOOR))

    def _complements(self) -> Floats:
        """Return 1 − p. Where a row adds up to 1, the other labels' sum keeps more digits."""
        total = self.values.sum(axis=1, keepdims=True)
        adds_up = (abs(total - 1) < 1e-6) & (len(self.labels) > 1)
        return np.where(adds_up, total - self.values, 1 - self.values)


def hard_labels(chosen: Sequence[int], labels: tuple[str, ...]) -> Outputs:
    """Return the outputs of a model that only chooses a label for each input."""
    values = np.equal.outer(np.asarray(chosen), np.arange(len(labels))).astype(np.float64)
    return Outputs(labels, "one-hot probabilities", values)


def joined(rows: Sequence[tuple[Outputs, int]]) -> Outputs:
    """Gather rows, each given by its batch and its place there."""
    values = np.array([batch.values[at] for batch, at in rows])
    metadata: tuple[AnswerMetadata, ...] = ()
    if any(batch.metadata for batch, _ in rows):
        metadata = tuple(
            batch.metadata[at] if batch.metadata else AnswerMetadata() for batch, at in rows
        )
    return replace(rows[0][0], values=values, metadata=metadata)


def check_same_labels(first: Outputs, other: Outputs) -> None:
    if first.labels != other.labels:
        raise ModelError(
            f"The model answered with the labels {brief(first.labels)} and then with "
            f"{brief(other.labels)}; it must score every label every time."
        )
    if first.is_only_label != other.is_only_label:
        raise ModelError(
            "The model gave only a label for some inputs and scores for others; it must answer in "
            "one way. If it has changed since its cache was made, use another cache."
        )
    if first.is_choice != other.is_choice:
        raise ModelError(
            "The model reasoned before some verdicts and not before others, so their probabilities "
            "cannot be compared. Ask for one form in the prompt; with a cache, use another."
        )


def index_of_label(label: object, labels: tuple[str, ...]) -> int:
    """Find a label by name, or else by index: 1 is the class called 1 if there is one."""
    if str(label) in labels:
        return labels.index(str(label))
    if isinstance(label, str):
        check_choice("label", label, labels)
    return check_whole("A label's index", label, 0, len(labels) - 1)


def label_key(label: str) -> str | float:
    """Return a key that a label's spellings share: POSITIVE and positive; 1.0, 1 and true."""
    number = read_number({"true": "1", "false": "0"}.get(folded(label), label))
    if number is None or number.with_point is None or number.unit:
        return folded(label).rstrip(".") or label
    return number.with_point


def matching_label(name: str, labels: tuple[str, ...]) -> str | None:
    """Return the model's spelling of a file's label."""
    alike = (label for label in labels if label_key(label) == label_key(name))
    return name if name in labels else next(alike, None)


def probabilities_of(scores: Floats, scale: str, exclusive: bool) -> Floats | None:
    """Turn one text's scores on a scale into probabilities. Plain scores have none."""
    if scale in (*PLAIN_SCALES, "probability"):
        return scores if scale == "probability" else None
    return softmax(scores) if scale == "logit" and exclusive else sigmoid(scores)


def labels_that_apply(
    labels: Sequence[str], scores: Iterable[float], scale: str
) -> tuple[str, ...] | None:
    """Of labels that do not compete, return those that the model gives one input, in its order.

    There may be none. A single plain score is not a label at all, and gives None.
    """
    if scale == "score" and len(labels) == 1:
        return None
    threshold = 0.5 if scale == "probability" else 0.0
    return tuple(label for label, score in zip(labels, scores, strict=True) if score >= threshold)


def written_labels(labels: Iterable[str], separator: str = ";") -> str:
    """Write all the labels that apply to an input as one cell, as in "billing;urgent"."""
    return separator.join(labels) or NO_LABEL


def written_decision(labels: Iterable[str]) -> str:
    """Write those labels so that two decisions are the same only if their words are."""
    return written_labels(sorted(labels), ", ")


def sigmoid(values: Floats) -> Floats:
    return np.exp(-np.logaddexp(0, -values))


def softmax(values: Floats) -> Floats:
    result: Floats = np.exp(values - np.logaddexp.reduce(values, axis=-1, keepdims=True))
    return result
