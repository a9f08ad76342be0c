"""The options of a study, which the command line reads without importing SciPy."""

from dataclasses import dataclass
from pathlib import Path

from chunkwise.errors import InputError, brief
from chunkwise.options import check_each, option, whole

USUAL_EFFECT = (0.80, 0.85)
USUAL_CORRELATION = 0.03
_MOST_QUESTIONS = 1000


@dataclass(frozen=True)
class StudyOptions:
    """What a new study asks, and what decides how many people it needs."""

    questions: int = option(50, "How many texts each person labels.", whole(2, _MOST_QUESTIONS))
    top: float = option(0.1, "The share of a text's words to highlight.", metavar="X")
    effect: tuple[float, ...] | None = option(
        None, "Two accuracies that the study should tell apart; by default 0.80,0.85."
    )
    pilot: Path | None = option(
        None, "Estimate the effect from an earlier study, or a table of answers.", metavar="SOURCE"
    )
    correlation: float | None = option(
        None,
        f"The correlation of one person's answers; by default the pilot's, or {USUAL_CORRELATION}.",
        metavar="X",
    )
    alpha: float = option(
        0.05, "The chance of a false alarm, in the plan and in the verdict.", metavar="X"
    )
    beta: float = option(0.2, "The chance of missing a real effect of that size.", metavar="X")

    def __post_init__(self) -> None:
        check_each(self)
        if not 0 < self.top < 1:
            raise InputError(f"top is a share between 0 and 1 (0.1 is 10%), not {brief(self.top)}.")
        if self.effect is not None and self.pilot is not None:
            raise InputError("Give `effect=` or `pilot=`, not both.")


@dataclass(frozen=True)
class AnalysisOptions:
    """How a study's answers, or a table of answers, are analysed."""

    alpha: float | None = option(
        None,
        "The chance of any false alarm; by default the study's own, or 0.05 for a table.",
        metavar="X",
    )
    control: str | None = option(
        None, "For a table: the condition without highlights, unless it is called control or none."
    )
    questions: int | None = option(
        None, "For a table: how many answers a person must give to count as finished.", whole(1)
    )

    def __post_init__(self) -> None:
        check_each(self)
