"""The project's long-term memory: who may see what, how it is written, and how a search is ranked."""
