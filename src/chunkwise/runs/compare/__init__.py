"""Two runs on the same texts or rows: what changed between their models, and why."""
