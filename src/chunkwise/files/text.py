"""Moved to files.source."""

from chunkwise.files.source import read_file as read_file
from chunkwise.files.source import read_toml as read_toml
