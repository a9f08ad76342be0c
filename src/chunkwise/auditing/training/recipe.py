"""The options of a training, as in appendix B.2 of Zafar et al., and the record of how it went."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

from chunkwise import formats
from chunkwise.errors import InputError, brief, check_whole
from chunkwise.options import check_each, option, whole
from chunkwise.version import __version__

FORMAT_VERSION = 1
ENCODER = "distilbert/distilbert-base-uncased"
RECORD_FILE, TEST_FILE = "training.json", "test.jsonl"
FOLDERS = {"trained": "init-1", "twin": "init-2", "untrained": "untrained"}
# They are delivered in this order, so the record's presence shows that all are there.
RESULTS = (*FOLDERS.values(), TEST_FILE, RECORD_FILE)
UNFINISHED = "unfinished"  # the folder of checkpoints


def _rates(name: str, given: object) -> tuple[float, ...]:
    rates = _one_or_several(given)
    if not rates or not all(isinstance(it, Real) and 0 < float(it) <= 1 for it in rates):
        raise InputError(f"Learning rates must be above 0 and at most 1, not {brief(rates)}.")
    return tuple(map(float, rates))


def _layer_counts(name: str, given: object) -> tuple[int, ...]:
    if not (counts := _one_or_several(given)):
        raise InputError(f"`{name}=` needs at least one number; 0 trains only the head.")
    return tuple(check_whole("The number of tuned layers", count, 0) for count in counts)


def _one_or_several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


@dataclass(frozen=True)
class Recipe:
    """The options of a training. They are stored by name, in its checkpoints and its record."""

    learning_rates: tuple[float, ...] = option(
        (1e-2, 1e-3, 1e-4, 1e-5),
        "The learning rates to try; the best on the validation documents is kept.",
        _rates,
    )
    tuned_layers: tuple[int, ...] = option(
        (0, 2), "The numbers of last layers to tune, each tried with every rate.", _layer_counts
    )
    epochs: int = option(25, "The most epochs.", whole(1, 10_000))
    patience: int = option(5, "Stop after so many epochs without a gain.", whole(1, 10_000))
    batch_size: int = option(32, "Texts in one step.", whole(1, 10_000))
    seed: int = option(
        0, "The seed of the split, the heads, the batches and dropout.", whole(0, 2**32 - 1)
    )

    def __post_init__(self) -> None:
        check_each(self)


@dataclass(frozen=True)
class Candidate:
    """One combination of the options that was tried, and how well it did."""

    learning_rate: float
    tuned_layers: int
    validation_accuracy: float
    best_epoch: int


@dataclass(frozen=True, repr=False)
class Training:
    """The record of ``cw.train``: what was tried, and how well the three models do."""

    corpus: str
    encoder: str
    revision: str | None
    window: int | None
    labels: list[str]
    documents: dict[str, int]  # in each split
    candidates: list[Candidate]
    chosen: Candidate
    accuracy: dict[str, float]  # on the test split, by folder: the paper's Table 5
    agreement: dict[str, float]  # with init-1: Table 6
    notes: list[str]
    recipe: Recipe
    version: str = __version__

    def to_json(self, indent: int | None = 2) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **formats.dump(self)}, indent=indent)

    def __repr__(self) -> str:
        accuracies = ", ".join(f"{name} {share:.1%}" for name, share in self.accuracy.items())
        return f"<Training of {self.encoder}, right on its test documents: {accuracies}>"
