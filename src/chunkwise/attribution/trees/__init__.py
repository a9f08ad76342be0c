"""Exact values for sums of trees, against a whole background."""
