"""Going."""

from chunkwise.models.tabular.libraries import native_model

__all__ = ["native_model"]
