"""The explainability score E of a table's models: interaction, features and the scorecard."""
