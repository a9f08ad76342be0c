"""Hugging Face models. With ``training``, this is the only package that imports torch."""
