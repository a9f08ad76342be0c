"""The choices behind an explanation: checked before any model loads, and kept with the result."""

from dataclasses import dataclass
from typing import ClassVar

from chunkwise.attribution.shapley import ESTIMATORS, MOST_CALLS, check_tolerance
from chunkwise.errors import InputError, check_choice, check_whole
from chunkwise.models.base import REMOVALS
from chunkwise.models.outputs import SCALES
from chunkwise.text.languages import language_code
from chunkwise.text.splitting import GRANULARITIES

METHODS = ("shap", "shap-indirect", "ig")
LONG = ("truncate", "windows")
SIDES = ("first", "second")
OWN_SPANS = "chunk"  # what ``by`` becomes when the user brings spans or a splitter
_MOST_STEPS = 10_000


@dataclass(frozen=True)
class Settings:
    """The arguments of ``cw.explain``. In a result, ``removal`` and ``scale`` are filled in."""

    by: str = "sentence"
    language: str = "en"
    method: str = "shap"
    estimator: str = "auto"
    removal: str | None = None
    scale: str | None = None
    tolerance: float = 0.1
    budget: int | None = None
    steps: int | None = None
    long: str = "truncate"
    fixed: str | None = None
    refine: int = 0
    refine_by: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.by != OWN_SPANS:
            check_choice("granularity", self.by, GRANULARITIES)
        check_choice("method", self.method, METHODS)
        check_choice("estimator", self.estimator, ESTIMATORS)
        check_choice("long", self.long, LONG)
        optional = {"removal": REMOVALS, "scale": SCALES, "fixed": SIDES}
        for name, choices in optional.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), choices)
        language_code(self.language)
        check_tolerance(self.tolerance)
        # NumPy's numbers become Python's, which JSON can hold.
        object.__setattr__(self, "tolerance", float(self.tolerance))
        ranges = {"seed": (0, None), "refine": (0, None)}
        limits = {"budget": (1, MOST_CALLS), "steps": (1, _MOST_STEPS)}
        for name, (least, most) in (ranges | limits).items():
            if name in ranges or getattr(self, name) is not None:
                object.__setattr__(self, name, check_whole(name, getattr(self, name), least, most))
        self._check_combinations()

    def _check_combinations(self) -> None:
        if self.method != "ig" and self.steps is not None:
            raise InputError("steps is for the ig method; for SHAP, set the budget.")
        if self.method == "ig" and self.estimator != "auto":
            raise InputError("estimator is for SHAP; for the ig method's fixed rule, set steps.")
        if self.method == "ig" and self.removal == "delete":
            raise InputError(
                "Integrated Gradients needs a token to start from; use removal unk or mask."
            )
        if self.refine_by is not None and not self.refine:
            raise InputError("refine_by needs refine, the number of top chunks to open.")
        if self.refine and self.by == "token":
            raise InputError("Tokens cannot be refined; choose larger chunks.")
        if self.refine_by is not None:
            coarser = 0 if self.by == OWN_SPANS else GRANULARITIES.index(self.by) + 1
            check_choice("refine_by", self.refine_by, GRANULARITIES[coarser:])


@dataclass(frozen=True)
class RowSettings:
    """The arguments of ``cw.explain_row``, as they took effect."""

    method: ClassVar[str] = "shap"
    by: str  # "group", or "column" where every column is its own
    estimator: str
    scale: str
    tolerance: float
    budget: int | None
    background: int  # rows used
    seed: int
