"""Explaining a generated answer, statement by statement."""
