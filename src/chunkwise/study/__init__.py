"""The human study of Zafar et al.: its design, its store and its analysis."""
