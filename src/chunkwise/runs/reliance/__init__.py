"""Whether a model relies on some text: it is cut or inserted, and the model is asked again."""
