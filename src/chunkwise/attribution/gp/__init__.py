"""The default estimator, which models a game as a Gaussian process over coalitions."""
