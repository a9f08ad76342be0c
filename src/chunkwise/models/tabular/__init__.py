"""Models of a table's rows: how each library is called, and read as trees or linear terms."""
