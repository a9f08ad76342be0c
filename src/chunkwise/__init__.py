"""Explain a classifier's decisions in chunks that a person can hold in mind."""

from importlib import import_module
from typing import TYPE_CHECKING

from chunkwise import metrics
from chunkwise.attribution.shapley import shapley
from chunkwise.errors import ChunkwiseError, ChunkwiseWarning
from chunkwise.explanation.record import Chunk, Explanation
from chunkwise.explanation.text import explain
from chunkwise.metrics import explainability
from chunkwise.models.load import load_model
from chunkwise.version import __version__

if TYPE_CHECKING:
    from chunkwise.auditing.run import audit
    from chunkwise.corpus.explaining import explain_corpus
    from chunkwise.corpus.results import Run
    from chunkwise.tables.features import ConstructedFeatures, DomainSelector
    from chunkwise.tables.interaction import interaction_strength
    from chunkwise.tables.row import explain_row

__all__ = [
    "Chunk",
    "ChunkwiseError",
    "ChunkwiseWarning",
    "ConstructedFeatures",
    "DomainSelector",
    "Explanation",
    "Run",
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
    "ConstructedFeatures": "tables.features",
    "DomainSelector": "tables.features",
    "Run": "corpus.results",
    "audit": "auditing.run",
    "explain_corpus": "corpus.explaining",
    "explain_row": "tables.row",
    "interaction_strength": "tables.interaction",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'chunkwise' has no attribute {name!r}")
        return getattr(import_module(f"chunkwise.{_LOADED_ON_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
