"""The web app that serves a study to its participants, and its results to its owner."""
