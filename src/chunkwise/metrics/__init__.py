"""``cw.metrics``: measures of explanations, as pure functions."""

from chunkwise.metrics.score import (
    explainability,
    explainability_of_chunks,
    explainability_unweighted,
    explainability_with_interaction,
)

__all__ = [
    "explainability",
    "explainability_of_chunks",
    "explainability_unweighted",
    "explainability_with_interaction",
]
