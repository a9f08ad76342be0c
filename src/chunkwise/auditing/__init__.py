"""Whether explanations deserve trust: the tests of Zafar et al., and some more."""
