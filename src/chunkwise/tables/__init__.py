"""Tables: groups of columns, one row explained, interaction, and the score of a model."""
