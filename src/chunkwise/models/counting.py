"""Moved to ``masker``."""

from chunkwise.models.masker import NOT_COUNTED as NOT_COUNTED
from chunkwise.models.masker import BatchCounter as BatchCounter
from chunkwise.models.masker import StopsOnly as StopsOnly
