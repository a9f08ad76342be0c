"""Models of table rows: how each library is called, and read as trees or linear terms."""
