"""Fitted models, read as sums of trees or of linear terms."""
