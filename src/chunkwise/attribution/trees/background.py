"""Moved to attribution.trees.game."""

from chunkwise.attribution.trees.game import Background as Background
