"""Moved to attribution.trees.dependence."""

from chunkwise.attribution.trees.dependence import Crossing as Crossing
from chunkwise.attribution.trees.dependence import kinds_of as kinds_of
