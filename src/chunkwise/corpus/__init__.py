"""Explaining many documents: resumably, here or on Ray."""
