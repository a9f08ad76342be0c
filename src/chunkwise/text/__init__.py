"""Chunks of text as offsets. The text itself is never rewritten."""
