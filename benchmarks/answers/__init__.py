"""What the benchmarks of answers share."""
