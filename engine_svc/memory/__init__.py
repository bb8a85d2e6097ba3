"""The project's long-term memory: what a tool may ask of it, and how a search is ranked."""
