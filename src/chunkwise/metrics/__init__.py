"""``cw.metrics``: measures of explanations, as pure functions."""

from chunkwise.metrics.agreement import chance_jaccard, jaccard, overlap
from chunkwise.metrics.information import information_transfer_rate
from chunkwise.metrics.score import (
    explainability,
    explainability_of_chunks,
    explainability_unweighted,
    explainability_with_interaction,
)

__all__ = [
    "chance_jaccard",
    "explainability",
    "explainability_of_chunks",
    "explainability_unweighted",
    "explainability_with_interaction",
    "information_transfer_rate",
    "jaccard",
    "overlap",
]
