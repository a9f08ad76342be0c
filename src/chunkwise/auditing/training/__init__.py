"""The classifier of Zafar et al., its twin and its untrained copy."""
