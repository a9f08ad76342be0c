"""Moved to files.output."""

from chunkwise.files.output import Kind as Kind
from chunkwise.files.output import Work as Work
from chunkwise.files.output import kind_of as kind_of
