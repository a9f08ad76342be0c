"""The Explanation, and the pipeline that fills it: plan, check, solve the games, take the steps."""
