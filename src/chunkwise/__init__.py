"""Explain a classifier's decisions in chunks that a person can hold in mind."""

from importlib import import_module
from typing import TYPE_CHECKING

from chunkwise import metrics
from chunkwise.attribution.shapley import ShapleyValues, shapley
from chunkwise.errors import ChunkwiseError, ChunkwiseWarning, InputError, ModelError, Stopped
from chunkwise.explanation.cache import Cache
from chunkwise.explanation.parts import Chunk, Flip, Outcome, Reason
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
    from chunkwise.corpus.explaining import explain_corpus
    from chunkwise.corpus.results import Result, Run
    from chunkwise.subjects.row import explain_row
    from chunkwise.tables.features import ConstructedFeatures, DomainSelector
    from chunkwise.tables.interaction import InteractionStrength, interaction_strength

__all__ = [
    "Audit",
    "Cache",
    "Chunk",
    "ChunkwiseError",
    "ChunkwiseWarning",
    "ConstructedFeatures",
    "DomainSelector",
    "Explainability",
    "Explanation",
    "Findings",
    "Flip",
    "InputError",
    "InteractionStrength",
    "Interval",
    "ModelError",
    "ModelInfo",
    "Outcome",
    "Progress",
    "Reason",
    "Result",
    "RowSettings",
    "Run",
    "Settings",
    "ShapleyValues",
    "Span",
    "Stopped",
    "TextModel",
    "__version__",
    "audit",
    "explain",
    "explain_corpus",
    "explain_row",
    "explainability",
    "interaction_strength",
    "load_model",
    "metrics",
    "shapley",
]

# These need libraries that explaining one text does not, some of which take a second to import.
_LOADED_ON_USE = {
    "Audit": "auditing.record",
    "ConstructedFeatures": "tables.features",
    "DomainSelector": "tables.features",
    "Findings": "auditing.record",
    "InteractionStrength": "tables.interaction",
    "Result": "corpus.results",
    "Run": "corpus.results",
    "audit": "auditing.run",
    "explain_corpus": "corpus.explaining",
    "explain_row": "subjects.row",
    "interaction_strength": "tables.interaction",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'chunkwise' has no attribute {name!r}")
        return getattr(import_module(f"chunkwise.{_LOADED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
