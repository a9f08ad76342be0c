"""The explainers for texts and for rows, which everything above them uses."""
