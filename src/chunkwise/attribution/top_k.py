"""Moved to attribution.game."""

from chunkwise.attribution.game import TIE as TIE
from chunkwise.attribution.game import TopK as TopK
