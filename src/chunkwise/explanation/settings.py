"""The choices behind an explanation: checked before any model loads, and kept with the result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, ClassVar

from chunkwise.attribution.estimators import ESTIMATORS, MOST_CALLS, check_tolerance
from chunkwise.errors import InputError, brief, check_choice
from chunkwise.explanation.methods import METHODS
from chunkwise.models.base import REMOVALS
from chunkwise.models.outputs import ANSWER_SCALES, SCALES
from chunkwise.options import check_each, gathered, one_of, option, whole
from chunkwise.text.custom_chunks import CustomSplitter
from chunkwise.text.document import SIDES
from chunkwise.text.languages import language_code
from chunkwise.text.outline import GRANULARITIES, RULES
from chunkwise.text.structure import KINDS

OWN_SPANS = "chunk"  # what ``by`` becomes when the user brings spans or a splitter
_LONG = ("truncate", "windows")


def _held(name: str, given: object) -> tuple[str, ...] | None:
    """Names that are not kinds can be checked only against an input, whose fields they may be."""
    parts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if others := [part for part in parts if not isinstance(part, str)]:
        raise InputError(
            f"`{name}=` takes names of fields, roles or kinds, not {brief(others[0])}."
        )
    return (
        *(kind for kind in KINDS if kind in parts),
        *sorted(set(map(str, parts)) - set(KINDS)),
    ) or None


def _scale(name: str, given: object) -> object:
    """An answer's scale is never chosen, but its result records it here."""
    return given if given in ANSWER_SCALES else one_of(SCALES)(name, given)


def _label(name: str, given: object) -> str | int:
    return int(given) if isinstance(given, Integral) and not isinstance(given, bool) else str(given)


@dataclass(frozen=True)
class Settings:
    """The options of ``cw.explain``. In a result, ``removal`` and ``scale`` are filled in."""

    by: str = option(
        "sentence",
        "What a chunk is: field, item, turn, paragraph, line, sentence, phrase, word or token; or "
        "your own splitter, as package.module:function.",
        metavar="CHUNK",
    )
    language: str = option(
        "en",
        "The text's language, by name or ISO 639-1 code, for finding sentences.",
        metavar="CODE",
    )
    method: str = option(
        "shap",
        "How values are found: shap; or shap-indirect or ig (Integrated Gradients), which sum the "
        "values of tokens.",
        one_of(METHODS),
    )
    estimator: str = option(
        "auto",
        "How Shapley values are computed: auto, exact, or kernel for KernelSHAP.",
        one_of(ESTIMATORS),
    )
    removal: str | None = option(
        None,
        "How a chunk is hidden: unk (the default, if the model has that token), mask or delete.",
        one_of(REMOVALS),
    )
    scale: str | None = option(
        None,
        "The unit of the values: log-odds (the default), probability or logit.",
        _scale,
    )
    tolerance: float = option(
        0.1, "Stop at this relative error; 0 spends the whole budget.", check_tolerance, "X"
    )
    settle: int | None = option(
        None,
        "Stop once it is known which N chunks have the largest effects, allowing for ties.",
        whole(1),
    )
    budget: int | None = option(
        None, "The most model calls in all; by default about 16 a chunk.", whole(1, MOST_CALLS)
    )
    steps: int | None = option(
        None, "For the method ig: a fixed number of integration steps.", whole(1, 10_000)
    )
    long: str = option(
        "truncate",
        "For a text longer than the model reads: truncate it, or explain it in windows.",
        one_of(_LONG),
    )
    fixed: str | None = option(
        None,
        "For a pair: keep the first or the second text in place, and explain only the other.",
        one_of(SIDES),
    )
    refine: int = option(0, "How many of the top chunks to open into smaller ones.", whole(0))
    refine_by: str | None = option(
        None, "What to open them into; by default the next smaller kind of chunk."
    )
    seed: int = option(0, "The random seed. The same one gives the same result.", whole(0))
    hold: tuple[str, ...] | None = option(
        None,
        "What to keep in place, unexplained: a field, a role, or quoted, signature, …",
        _held,
        repeats=True,
    )
    # Not an option, but a fact that results record: the version of the rules that found the chunks.
    split_version: int = field(default=RULES, kw_only=True)
    draft: bool = option(True, "Let a quicker copy of the model stand in, once checked against it.")
    versus: Any = option(None, "Explain the label against this one, as their log-ratio.", _label)

    def __post_init__(self) -> None:
        if self.by != OWN_SPANS:
            check_choice("granularity", self.by, GRANULARITIES)
        language_code(self.language)
        check_each(self)
        METHODS[self.method].check(self)
        if self.refine_by is not None and not self.refine:
            raise InputError("`refine_by=` needs `refine=`, the number of top chunks to open.")
        if self.refine and self.by == "token":
            raise InputError("Tokens cannot be refined; choose larger chunks.")
        if self.refine_by is not None:
            coarser = 0 if self.by == OWN_SPANS else GRANULARITIES.index(self.by) + 1
            check_choice("refine_by", self.refine_by, GRANULARITIES[coarser:])


def named_settings(arguments: Mapping[str, Any]) -> Settings:
    """Gather settings from a caller who brings no spans, but a granularity or a splitter."""
    if CustomSplitter.of(by := arguments.get("by", Settings.by)):
        return own_settings(arguments)
    check_choice("granularity", by, GRANULARITIES)
    return gathered(Settings, arguments)


def own_settings(arguments: Mapping[str, Any]) -> Settings:
    return gathered(Settings, {**arguments, "by": OWN_SPANS})


@dataclass(frozen=True)
class RowSettings:
    """The options of ``cw.explain_row``, as they took effect."""

    method: ClassVar[str] = "shap"
    settle: ClassVar[int | None] = None
    by: str  # "group", or "column" where every column is its own; "chunk" with sentences
    estimator: str
    scale: str
    tolerance: float
    budget: int | None
    background: int  # rows used
    seed: int
    route: str = "model"  # or, where its weights stood in for it, "closed form" or "terms"
    cutoff: float | None = None
    adverse: str | None = None
    refine: int | None = None  # None opens every group
    language: str | None = None  # of any text columns
    versus: str | int | None = None
    reference: str | None = None  # "approved" or "near-cutoff"; None is the whole background
    min_value: float | None = None
    protected: tuple[str, ...] | None = None
