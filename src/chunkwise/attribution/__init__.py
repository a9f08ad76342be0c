"""Shapley values of any game. Nothing here knows about texts or models."""
