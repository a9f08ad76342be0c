"""Moved to text.outline."""

from chunkwise.text.outline import COUNTED_WORD as COUNTED_WORD
from chunkwise.text.outline import GRANULARITIES as GRANULARITIES
from chunkwise.text.outline import joined_by_tokens as joined_by_tokens
from chunkwise.text.outline import words as words
