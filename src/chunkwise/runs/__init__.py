"""Many inputs explained resumably, and what is read off the stored results."""
