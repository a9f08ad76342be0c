"""Models behind a URL: a client that sends and retries, and a protocol that shapes the JSON."""
