"""What an audit tries on each document."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from chunkwise.errors import InputError, check_choice, check_whole
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.settings import OWN_SPANS, Settings
from chunkwise.metrics.agreement import top_count
from chunkwise.options import declared
from chunkwise.runs.model_job import recorded_splitting
from chunkwise.text.own import OwnSplitter

TRAINED, TWIN, UNTRAINED = ROLES = ("trained", "twin", "untrained")
UNITS = ("token", "sentence")  # other chunks than sentences take the place of those
# An audit takes every option of ``cw.explain`` but these, which it sets itself.
_ITS_OWN = ("by", "method", "fixed", "refine", "refine_by", "versus")
SETTINGS = [name for name in declared(Settings) if name not in _ITS_OWN]
_MOST_RUNS = 100


class Explainer(NamedTuple):
    method: str
    unit: str
    of_tokens: str  # the explainer of tokens that it is compared with, or whose values it sums

    @property
    def source(self) -> "Explainer":
        """This is the explainer whose values this one's are, or are sums of."""
        return EXPLAINERS[self.of_tokens] if METHODS[self.method].on_tokens else self


EXPLAINERS = {
    "sentence SHAP": Explainer("shap", "sentence", "token SHAP"),
    "indirect SHAP": Explainer("shap-indirect", "sentence", "token SHAP"),
    "token SHAP": Explainer("shap", "token", "token SHAP"),
    "sentence IG": Explainer("ig", "sentence", "token IG"),
    "token IG": Explainer("ig", "token", "token IG"),
}
DIRECT, INDIRECT = EXPLAINERS["sentence SHAP"], EXPLAINERS["indirect SHAP"]


@dataclass(frozen=True)
class AuditSettings:
    methods: tuple[str, ...] | None = None  # None: all that the models allow
    by: tuple[str, ...] = UNITS
    runs: int = 3
    top: float = 0.25
    shap: Settings = field(default_factory=Settings)
    steps: int | None = None
    splitter: OwnSplitter | None = None

    def __post_init__(self) -> None:
        for method in self.methods or ():
            check_choice("method", method, METHODS)
        for unit in self.by or [""]:
            check_choice("granularity", unit, UNITS)
        check_whole("runs", self.runs, 1, _MOST_RUNS)
        top_count(1, self.top)
        if self.top == 1:
            raise InputError("With top at 1 every ranking agrees with every other; lower it.")
        if self.methods and not self.explainers(has_gradients=True):
            raise InputError("shap-indirect explains sentences; add them to by.")
        object.__setattr__(self, "steps", self.of(EXPLAINERS["token IG"].method).steps)

    def recorded(self) -> dict[str, Any]:
        return {
            "methods": None if self.methods is None else sorted(self.methods),
            "by": sorted(self.by),
            "runs": int(self.runs),
            "top": float(self.top),
            **{name: getattr(self.shap, name) for name in SETTINGS},
            **recorded_splitting(self.shap, self.splitter),
            "chunks": self.shap.by,
            "steps": self.steps,
        }

    def explainers(self, has_gradients: bool) -> dict[str, Explainer]:
        usual = [name for name, it in METHODS.items() if has_gradients or not it.uses_gradients]
        methods = usual if self.methods is None else self.methods
        return {
            n: it for n, it in EXPLAINERS.items() if it.method in methods and it.unit in self.by
        }

    def of(self, method: str, seed: int = 0) -> Settings:
        """Return a method's settings, for chunks given as spans. The budget is SHAP's alone."""
        own = replace(self.shap, by=OWN_SPANS, seed=seed)
        if not METHODS[method].uses_gradients:
            return replace(own, method=method)
        removal = "mask" if own.removal == "mask" else None
        return replace(
            own, method=method, estimator="auto", budget=None, steps=self.steps, removal=removal
        )

    def runs_of(self, role: str) -> list[int]:
        """Each run's number decides its random draws.

        Tests compare first runs, and those differ, so that shared luck is not taken for
        agreement. Otherwise the models have the same draws, and a shared encoder scores them once.
        """
        return {
            TRAINED: list(range(self.runs)),
            TWIN: [1],
            UNTRAINED: [1, 0, *range(2, self.runs)][: self.runs],
        }[role]
