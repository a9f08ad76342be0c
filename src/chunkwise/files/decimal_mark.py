"""Moved to files.numbers."""

from chunkwise.files.numbers import Numerals as Numerals
from chunkwise.files.numbers import UnclearMark as UnclearMark
from chunkwise.files.numbers import decimal_mark as decimal_mark
from chunkwise.files.numbers import sizes_of as sizes_of
