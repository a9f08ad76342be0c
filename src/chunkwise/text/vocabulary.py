"""Moved to text.languages."""

from chunkwise.text.languages import ROLES as ROLES
