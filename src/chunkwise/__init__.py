"""Explain a model's decisions in chunks that a person can hold in mind."""

from importlib import import_module
from typing import TYPE_CHECKING

from chunkwise import metrics
from chunkwise.attribution.estimators import ShapleyValues, shapley
from chunkwise.errors import ChunkwiseError, ChunkwiseWarning, InputError, ModelError, Stopped
from chunkwise.explainers.answers.explainer import AnswerExplainer, explain_answer
from chunkwise.explainers.rows.reasons import Reasons
from chunkwise.explainers.text.explainer import Explainer, explain
from chunkwise.explanation.answer import AnswerExplanation, Enough, Necessary, Statement
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.parts import (
    Chunk,
    Decision,
    Flip,
    Outcome,
    Pair,
    Reason,
    RowFlip,
    Sufficient,
)
from chunkwise.explanation.progress import Progress
from chunkwise.explanation.record import Explanation
from chunkwise.explanation.recourse import Recourse
from chunkwise.explanation.settings import RowSettings, Settings
from chunkwise.metrics import explainability
from chunkwise.metrics.intervals import Interval
from chunkwise.metrics.score import Explainability
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.load import load_model
from chunkwise.models.masker import ShortcutUse
from chunkwise.notes import Note
from chunkwise.text.spans import Span
from chunkwise.version import __version__

if TYPE_CHECKING:
    from chunkwise.auditing.record import Audit, Findings
    from chunkwise.auditing.run import audit
    from chunkwise.auditing.training.recipe import Training
    from chunkwise.auditing.training.run import train
    from chunkwise.explainers.rows.dependence import Dependence
    from chunkwise.explainers.rows.explainer import RowExplainer, explain_row, explain_rows
    from chunkwise.explainers.rows.portfolio import Portfolio
    from chunkwise.runs.compare.record import Change, Comparison, Shift, Trend
    from chunkwise.runs.compare.run import compare
    from chunkwise.runs.corpus_reliance import reliance
    from chunkwise.runs.drift.record import Drift, MeanChange
    from chunkwise.runs.drift.run import drift
    from chunkwise.runs.explain_corpus import explain_corpus
    from chunkwise.runs.reliance.record import Reliance, Trial
    from chunkwise.runs.results import Result, Run
    from chunkwise.runs.themes.record import Theme, Themes
    from chunkwise.study.results import StudyAnalysis, analyze_study
    from chunkwise.tables.features import ConstructedFeatures, DomainSelector
    from chunkwise.tables.interaction import InteractionStrength, interaction_strength
    from chunkwise.tables.score import score
    from chunkwise.tables.scorecard import Scorecard

__all__ = [  # noqa: RUF022 (in the order of docs/api.md)
    "Explainer", "RowExplainer", "AnswerExplainer", "explain_answer",
    "explain", "explain_row", "explain_rows", "explain_corpus", "audit", "load_model", "shapley",
    "interaction_strength", "explainability", "metrics", "DomainSelector", "ConstructedFeatures",
    "Cache", "Note", "Progress", "TextModel", "ModelInfo", "Settings", "RowSettings",
    "Explanation", "Chunk", "Outcome", "Flip", "Decision", "RowFlip", "Reason", "Reasons", "Span",
    "Recourse",
    "Pair", "Sufficient", "ShortcutUse", "AnswerExplanation", "Statement", "Necessary", "Enough",
    "Explainability", "ShapleyValues", "InteractionStrength", "Portfolio",
    "Run", "Result", "Audit", "Findings", "Interval",
    "compare", "Comparison", "Change", "Shift", "Trend",
    "drift", "Drift", "MeanChange", "Dependence",
    "reliance", "Reliance", "Trial",
    "Themes", "Theme", "train", "Training", "score", "Scorecard", "analyze_study", "StudyAnalysis",
    "ChunkwiseError", "InputError", "ModelError", "Stopped", "ChunkwiseWarning", "__version__",
]  # fmt: skip

# These need libraries that explaining one text does not, some of which take a second to import.
_LOADED_ON_USE = {
    "auditing.record": ("Audit", "Findings"),
    "auditing.run": ("audit",),
    "runs.compare.record": ("Comparison", "Change", "Shift", "Trend"),
    "runs.compare.run": ("compare",),
    "runs.drift.record": ("Drift", "MeanChange"),
    "runs.drift.run": ("drift",),
    "explainers.rows.dependence": ("Dependence",),
    "runs.explain_corpus": ("explain_corpus",),
    "runs.corpus_reliance": ("reliance",),
    "runs.reliance.record": ("Reliance", "Trial"),
    "runs.results": ("Run", "Result"),
    "runs.themes.record": ("Themes", "Theme"),
    "explainers.rows.explainer": ("RowExplainer", "explain_row", "explain_rows"),
    "explainers.rows.portfolio": ("Portfolio",),
    "tables.score": ("score",),
    "study.results": ("analyze_study", "StudyAnalysis"),
    "tables.features": ("DomainSelector", "ConstructedFeatures"),
    "tables.interaction": ("interaction_strength", "InteractionStrength"),
    "tables.scorecard": ("Scorecard",),
    "auditing.training.recipe": ("Training",),
    "auditing.training.run": ("train",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _LOADED_ON_USE.items():
            if name in names:
                return getattr(import_module(f"chunkwise.{module}"), name)
        raise AttributeError(f"module 'chunkwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
