"""A study as people meet it: the web app, and the results for its owner."""
