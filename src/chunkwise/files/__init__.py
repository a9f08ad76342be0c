"""Reads users' documents and tables, and writes results to files."""
