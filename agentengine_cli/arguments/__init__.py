"""Declares and parses what a person gives a command: shared flags, entrypoints, times, JSON and files."""
