"""One adapter for each kind of model, behind the interface in ``base``."""
