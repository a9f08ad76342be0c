"""``cw.Explainer``: a text cut into chunks, and the games that hiding them makes."""
