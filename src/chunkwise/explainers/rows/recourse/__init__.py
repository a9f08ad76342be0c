"""What would change a decision: the smallest allowed change that gets a row approved."""
