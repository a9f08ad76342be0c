"""An audit's options, and the explainers that it tries on each document."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from chunkwise.errors import InputError, check_choice
from chunkwise.explanation.methods import METHODS
from chunkwise.explanation.settings import OWN_SPANS, Settings, named_settings
from chunkwise.metrics.agreement import top_count
from chunkwise.options import check_each, declared, option, whole
from chunkwise.runs.model_job import recorded_settings
from chunkwise.text.custom_chunks import CustomSplitter

TRAINED, TWIN, UNTRAINED = ROLES = ("trained", "twin", "untrained")
UNITS = ("token", "sentence")  # any other kind of chunk takes the place of sentences
# An audit takes every option of ``cw.explain`` but these, which it sets itself.
_SET_BY_AUDIT = ("by", "method", "fixed", "refine", "refine_by", "versus")
SETTINGS = [name for name in declared(Settings) if name not in _SET_BY_AUDIT]


class ExplainerKind(NamedTuple):
    """A method applied to one unit of text."""

    method: str
    unit: str
    of_tokens: str  # the explainer of tokens that it is compared with, or whose values it sums

    @property
    def source(self) -> "ExplainerKind":
        """The explainer that is really run: this one, or the one whose token values it sums."""
        return EXPLAINERS[self.of_tokens] if METHODS[self.method].on_tokens else self

    @property
    def uses_gradients(self) -> bool:
        return METHODS[self.method].uses_gradients


EXPLAINERS = {
    "sentence SHAP": ExplainerKind("shap", "sentence", "token SHAP"),
    "indirect SHAP": ExplainerKind("shap-indirect", "sentence", "token SHAP"),
    "token SHAP": ExplainerKind("shap", "token", "token SHAP"),
    "sentence IG": ExplainerKind("ig", "sentence", "token IG"),
    "token IG": ExplainerKind("ig", "token", "token IG"),
}
DIRECT, INDIRECT = EXPLAINERS["sentence SHAP"], EXPLAINERS["indirect SHAP"]


def _one_or_several(name: str, given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _methods(name: str, given: Any) -> tuple[str, ...]:
    methods = _one_or_several(name, given)
    for method in methods:
        check_choice("method", method, METHODS)
    return methods


def _units(name: str, given: Any) -> tuple[Any, ...]:
    units = _one_or_several(name, given)
    if not units:
        check_choice("granularity", "", UNITS)
    chunks = [unit for unit in units if unit != "token"]
    if any(unit != chunks[0] for unit in chunks):
        raise InputError("An audit compares one kind of chunk with tokens; leave the others out.")
    return units


def _share(name: str, given: Any) -> float:
    top_count(1, given)  # which refuses anything but a share
    if given == 1:
        raise InputError(f"With `{name}=` at 1 every ranking agrees with every other; lower it.")
    return float(given)


@dataclass(frozen=True)
class AuditOptions:
    """The options that only ``cw.audit`` has."""

    twin: Any = option(None, "The same model trained from another initialisation.")
    untrained: Any = option(
        None, "A model that has learnt nothing; by default its encoder under a random head."
    )
    attributions: Any = option(None, "Another tool's spans and scores, to audit.", metavar="FILE")
    methods: tuple[str, ...] | None = option(
        None, "The methods to test, of shap, shap-indirect and ig; by default all.", _methods
    )
    by: tuple[str, ...] = option(UNITS, "The chunks to test: token, sentence or both.", _units)
    runs: int = option(3, "How often to repeat an estimate, to see if it is stable.", whole(1, 100))
    top: float = option(0.25, "The share of chunks that counts as the highlights.", _share, "X")
    rationales_column: str | None = option(None, "The column of spans that people marked.")

    def __post_init__(self) -> None:
        check_each(self)
        if self.methods == () and self.attributions is None:
            raise InputError("There is nothing to audit; give `methods=` or `attributions=`.")


@dataclass(frozen=True)
class AuditSettings:
    """What decides an audit's result for a document, besides the models."""

    methods: tuple[str, ...] | None  # None for all that the models allow
    units: tuple[str, ...]
    runs: int
    top: float
    shap: Settings  # whose ``by`` is the kind of chunk that stands for sentences
    steps: int | None  # of Integrated Gradients, which SHAP's settings would refuse
    splitter: CustomSplitter | None

    @classmethod
    def of(cls, options: AuditOptions, explaining: dict[str, Any]) -> "AuditSettings":
        """Combine an audit's own options with those of ``cw.explain``."""
        methods = options.methods
        if methods is None and options.attributions is not None:
            methods = ()
        chunks = next((unit for unit in options.by if unit != "token"), "sentence")
        settings = cls(
            methods=methods,
            units=tuple("token" if unit == "token" else "sentence" for unit in options.by),
            runs=options.runs,
            top=options.top,
            shap=named_settings(explaining | {"steps": None, "by": chunks}),
            steps=explaining.get("steps"),
            splitter=CustomSplitter.of(chunks),
        )
        if methods and not settings.explainers(has_gradients=True):
            raise InputError("shap-indirect explains sentences; add them to `by=`.")
        return replace(settings, steps=settings.for_method("ig").steps)  # once it is checked

    def recorded(self) -> dict[str, Any]:
        of_shap = recorded_settings(self.shap, self.splitter)
        return {
            "methods": None if self.methods is None else sorted(self.methods),
            "by": sorted(self.units),
            "runs": self.runs,
            "top": self.top,
            **{name: value for name, value in of_shap.items() if name not in _SET_BY_AUDIT},
            "chunks": self.shap.by,
            "steps": self.steps,
        }

    def explainers(self, has_gradients: bool) -> dict[str, ExplainerKind]:
        def is_wanted(kind: ExplainerKind) -> bool:
            if self.methods is None:
                return has_gradients or not kind.uses_gradients
            return kind.method in self.methods

        return {
            name: kind
            for name, kind in EXPLAINERS.items()
            if kind.unit in self.units and is_wanted(kind)
        }

    def for_method(self, method: str, seed: int = 0) -> Settings:
        """Return a method's settings, for chunks given as spans. The budget is SHAP's alone."""
        own = replace(self.shap, by=OWN_SPANS, seed=seed)
        if not METHODS[method].uses_gradients:
            return replace(own, method=method)
        removal = "mask" if own.removal == "mask" else None
        return replace(
            own, method=method, estimator="auto", budget=None, steps=self.steps, removal=removal
        )

    def runs_of(self, role: str) -> list[int]:
        """Return the numbers of a model's runs. A run's number decides its random draws.

        Models are compared by their first runs, so those have different draws, or shared luck would
        be taken for agreement. The later runs share draws, which a shared encoder then scores once.
        """
        return {
            TRAINED: list(range(self.runs)),
            TWIN: [1],
            UNTRAINED: [1, 0, *range(2, self.runs)][: self.runs],
        }[role]
