"""The options of ``cw.score``."""

from dataclasses import dataclass
from typing import Any

from chunkwise.explainers.rows.decisions import check_rule
from chunkwise.files.rows import as_text
from chunkwise.metrics.score import THIRDS, Weights, checked_weights
from chunkwise.models.outputs import SCALES
from chunkwise.options import check_each, one_of, option, whole

CLASSIFICATION, REGRESSION = TASKS = ("classification", "regression")
SUMMARIES = ("max", "mean", "total")


def _text(name: str, given: object) -> str:
    return as_text(given)


def _weights(name: str, given: object) -> Weights:
    return checked_weights(given)


@dataclass(frozen=True)
class ScoreOptions:
    positive: Any = option(None, "The class to detect; by default the rarer.", _text, "VALUE")
    task: str | None = option(
        None, "The task, classification or regression, if it is unclear.", one_of(TASKS)
    )
    cutoff: float | None = option(None, "Decline at this probability or score.", metavar="X")
    adverse: Any = option(
        None, "What is declined: a class, by default the positive; or low or high.", _text, "LABEL"
    )
    scale: str | None = option(
        None,
        "The scale of I and of the breakdown: probability, log-odds, logit or score; by default "
        "the model's output as it comes.",
        one_of(SCALES),
    )
    # It is checked once the number of rows is known.
    row: int | None = option(None, "The row to break down, from 1; by default one at random.")
    weights: tuple[float, ...] | None = option(
        None, "The weights of the score's three terms; by default thirds.", _weights, "A,B,C"
    )
    summary: str = option(
        "max", "What I is: the max or mean H, or the total H².", one_of(SUMMARIES)
    )
    sample: int | None = option(None, "Rows to measure H on; by default 100 a fold.", whole(20))
    folds: int = option(5, "Folds of cross-validation.", whole(2, 20))
    most_rows: int = option(50_000, "Learn from a sample of at most this many rows.", whole(100))
    seed: int = option(0, "The same seed gives the same result.", whole(0, 2**32 - 1))
    jobs: int | None = option(
        None, "Processes to use; by default one a core, up to 8.", whole(1, 256)
    )

    def __post_init__(self) -> None:
        check_each(self)
        check_rule(self.cutoff, adverse="")  # which may be left out, to follow from the target

    @property
    def term_weights(self) -> Weights:
        return THIRDS if self.weights is None else checked_weights(self.weights)
