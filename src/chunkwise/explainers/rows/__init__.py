"""``cw.RowExplainer``: rows of a table against a background, one or many at once."""
