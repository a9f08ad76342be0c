"""A model and a text in, an Explanation out."""
