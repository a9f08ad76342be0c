"""Moved to attribution.estimators."""

from chunkwise.attribution.estimators import ShapleyValues as ShapleyValues
from chunkwise.attribution.estimators import check_tolerance as check_tolerance
from chunkwise.attribution.estimators import shapley as shapley
