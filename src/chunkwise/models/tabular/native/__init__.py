"""Going."""

from chunkwise.models.tabular.libraries import is_native

__all__ = ["is_native"]
