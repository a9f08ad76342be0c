"""Results as people see them. Views rank, count and word them, and never call a model."""
