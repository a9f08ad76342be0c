"""Shapley values, and related measures, of any game. Nothing here knows about texts or models."""
