"""Splits a text into chunks, which are offsets into it. The text itself is never rewritten."""
