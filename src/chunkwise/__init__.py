"""Explain a classifier's decisions in chunks that a person can hold in mind."""

from chunkwise.attribution.shapley import shapley
from chunkwise.errors import ChunkwiseError, ChunkwiseWarning
from chunkwise.explanation.record import Chunk, Explanation
from chunkwise.explanation.text import explain
from chunkwise.models.load import load_model
from chunkwise.version import __version__

__all__ = [
    "Chunk",
    "ChunkwiseError",
    "ChunkwiseWarning",
    "Explanation",
    "__version__",
    "explain",
    "load_model",
    "shapley",
]
