"""Parses what a person gives a command: entrypoints, times and conversation files."""
