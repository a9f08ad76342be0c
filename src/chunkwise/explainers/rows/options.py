"""The options for explaining rows. Signatures, flags and a job's stored settings follow them."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any

from chunkwise.errors import InputError, brief, check_choice
from chunkwise.explainers.rows.decisions import check_rule
from chunkwise.explanation.settings import Settings
from chunkwise.files.groups import read_sources
from chunkwise.options import check_each, declared, gathered, option, whole
from chunkwise.text.languages import language_code

APPROVED, NEAR_CUTOFF = "approved", "near-cutoff"


def _as_for_texts(name: str, meaning: str | None = None) -> Any:
    """Declare an option with the default and the check that it has for texts."""
    original = declared(Settings)[name]
    known = original.metadata
    return option(original.default, meaning or known["meaning"], known["check"], known["metavar"])


def _column_names(name: str, given: object) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return (str(given),)


def _reference(name: str, given: object) -> object:
    check_choice(name, given, ("all", APPROVED, NEAR_CUTOFF))
    return None if given == "all" else given


def _size(name: str, given: Any) -> float | None:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 <= float(given) < inf:
        raise InputError(
            f"`{name}=` is a size on the scale of the values, so it must be a number of at least "
            f"0, such as 0.1, not {brief(given)}."
        )
    return float(given) or None


@dataclass(frozen=True)
class RowOptions:
    """The options of ``cw.RowExplainer``, as given. ``cw.RowSettings`` records what took effect."""

    cutoff: float | None = option(
        None,
        "The probability of the adverse label, or the score, from which a row is declined. Where "
        "low is adverse, a row is declined below it.",
        metavar="X",
    )
    adverse: Any = option(
        None,
        "The label of the bad outcome, or low or high for a score. Reasons are then the adverse "
        "ones.",
        metavar="LABEL",
    )
    reference: str | None = option(
        None,
        "Whom a row is compared with: all of the background (the default); approved, the rows of "
        "it that the model approves; or near-cutoff, the tenth of those nearest the cut-off.",
        _reference,
        "WHOM",
    )
    min_value: float | None = option(
        None,
        "Leave out, and count, the reasons that are smaller than this, on the scale of the values.",
        _size,
        "X",
    )
    protected: tuple[str, ...] | None = option(
        None,
        "Columns to watch: each row is marked in which one of them counts against it. No value or "
        "reason changes.",
        lambda name, given: _column_names(name, given) or None,
        repeats=True,
    )
    text: tuple[str, ...] | None = option(
        None, "Columns of text, whose sentences are explained beside the groups.", _column_names
    )
    language: str = _as_for_texts("language")
    refine: int | None = option(
        None,
        "How many of the strongest reasons to open into their columns, which takes most of the "
        "model calls. By default each group is opened when its columns are first needed.",
        whole(0),
    )
    scale: str | None = _as_for_texts(
        "scale",
        "log-odds, probability or logit; or score, which takes the model's output as it is. By "
        "default the scale on which the model has a closed form; failing that log-odds, or "
        "probability if the model gives any probability of 0 or 1.",
    )
    label: Any = option(
        None, "The label, or the regression's target, to explain; by default the adverse one."
    )
    versus: Any = _as_for_texts("versus")  # noqa: RUF009 (it returns a field)
    estimator: str = _as_for_texts(
        "estimator",
        "auto, exact or kernel. auto enumerates up to 8 groups, and up to 14 where that takes at "
        "most 500,000 predictions.",
    )
    tolerance: float = _as_for_texts("tolerance")
    budget: int | None = _as_for_texts(
        "budget", "The most calls for each row. A call scores the whole background."
    )
    sample: int | None = option(
        None,
        "The most background rows to use; by default all of them for a closed form, and otherwise "
        "1,000. Sampling widens the standard errors.",
    )
    seed: int = _as_for_texts("seed")
    sources: Any = option(
        None,
        "The columns that each feature is made from, where a step of your own hides that: a "
        'mapping, or a TOML file of lines like LTV = ["LOAN", "VALUE"]. An output with an input\'s '
        "name counts as made from that input alone.",
        lambda _, given: read_sources(given),
        metavar="FILE",
    )

    def __post_init__(self) -> None:
        language_code(self.language)
        check_each(self)
        check_rule(self.cutoff, self.adverse)
        if self.adverse is None and (self.reference or self.protected):
            raise InputError(
                f"`{'reference' if self.reference else 'protected'}=` needs `adverse=`, to say "
                'what counts against a row: the bad outcome\'s label, or "low" or "high" for a '
                "score."
            )

    def as_settings(self) -> Settings:
        """Return the options that the engine reads, which it shares with texts."""
        return gathered(Settings, vars(self) | {"refine": self.refine or 0})
