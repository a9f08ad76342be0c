"""``chunkwise serve``: one model's explanations, live in a browser and as an API."""
