"""Moved to text.outline."""

from chunkwise.text.outline import windows as windows
