"""A module for each kind of result, whose ``report(result, view)`` says what is shown of it."""
