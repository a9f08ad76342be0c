"""Explain a classifier's decisions in chunks that a person can hold in mind."""

from importlib import import_module
from typing import TYPE_CHECKING

from chunkwise import metrics
from chunkwise.attribution.shapley import ShapleyValues, shapley
from chunkwise.errors import ChunkwiseError, ChunkwiseWarning, InputError, ModelError, Stopped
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
from chunkwise.explanation.settings import RowSettings, Settings
from chunkwise.metrics import explainability
from chunkwise.metrics.intervals import Interval
from chunkwise.metrics.score import Explainability
from chunkwise.models.base import ModelInfo, TextModel
from chunkwise.models.load import load_model
from chunkwise.subjects.text import explain
from chunkwise.text.spans import Span
from chunkwise.version import __version__

if TYPE_CHECKING:
    from chunkwise.auditing.record import Audit, Findings
    from chunkwise.auditing.run import audit
    from chunkwise.comparing.record import Change, Comparison, Shift, Trend
    from chunkwise.comparing.run import compare
    from chunkwise.corpus.explaining import explain_corpus
    from chunkwise.corpus.results import Result, Run
    from chunkwise.corpus.themes import Theme, Themes
    from chunkwise.portfolio.explaining import explain_rows
    from chunkwise.portfolio.result import Portfolio
    from chunkwise.scoring import score
    from chunkwise.subjects.row import explain_row
    from chunkwise.survey.results import StudyAnalysis, analyze_study
    from chunkwise.tables.features import ConstructedFeatures, DomainSelector
    from chunkwise.tables.interaction import InteractionStrength, interaction_strength
    from chunkwise.tables.scorecard import Scorecard
    from chunkwise.training.recipe import Training
    from chunkwise.training.run import train

__all__ = [  # noqa: RUF022 (in the order of docs/api.md)
    "explain", "explain_row", "explain_rows", "explain_corpus", "audit", "load_model", "shapley",
    "interaction_strength", "explainability", "metrics", "DomainSelector", "ConstructedFeatures",
    "Cache", "Progress", "TextModel", "ModelInfo", "Settings", "RowSettings",
    "Explanation", "Chunk", "Outcome", "Flip", "Decision", "RowFlip", "Reason", "Span",
    "Pair", "Sufficient",
    "Explainability", "ShapleyValues", "InteractionStrength", "Portfolio",
    "Run", "Result", "Audit", "Findings", "Interval",
    "compare", "Comparison", "Change", "Shift", "Trend",
    "Themes", "Theme", "train", "Training", "score", "Scorecard", "analyze_study", "StudyAnalysis",
    "ChunkwiseError", "InputError", "ModelError", "Stopped", "ChunkwiseWarning", "__version__",
]  # fmt: skip

# These need libraries that explaining one text does not, some of which take a second to import.
_LOADED_ON_USE = {
    "auditing.record": ("Audit", "Findings"),
    "auditing.run": ("audit",),
    "comparing.record": ("Comparison", "Change", "Shift", "Trend"),
    "comparing.run": ("compare",),
    "corpus.explaining": ("explain_corpus",),
    "corpus.results": ("Run", "Result"),
    "corpus.themes": ("Themes", "Theme"),
    "portfolio.explaining": ("explain_rows",),
    "portfolio.result": ("Portfolio",),
    "scoring": ("score",),
    "subjects.row": ("explain_row",),
    "survey.results": ("analyze_study", "StudyAnalysis"),
    "tables.features": ("DomainSelector", "ConstructedFeatures"),
    "tables.interaction": ("interaction_strength", "InteractionStrength"),
    "tables.scorecard": ("Scorecard",),
    "training.recipe": ("Training",),
    "training.run": ("train",),
}

if not TYPE_CHECKING:

    def __getattr__(name):
        for module, names in _LOADED_ON_USE.items():
            if name in names:
                return getattr(import_module(f"chunkwise.{module}"), name)
        raise AttributeError(f"module 'chunkwise' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
