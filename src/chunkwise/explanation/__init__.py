"""The one way from a subject, through a plan and a run, to an Explanation."""
