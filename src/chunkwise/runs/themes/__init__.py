"""Themes: what a model relies on across the documents of a run."""
