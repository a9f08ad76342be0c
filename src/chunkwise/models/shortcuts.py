"""Moved to ``masker``."""

from chunkwise.models.masker import Declined as Declined
from chunkwise.models.masker import ShortcutUse as ShortcutUse
