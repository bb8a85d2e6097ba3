"""The project's policies: their file, the set in force, and what they do to each call."""
