"""The web app through which people take a study."""
