"""Resumable jobs, here or on Ray. A payload is any JSON, and nothing here looks inside it."""
