"""Runs one attempt: the app's code from the start of a turn, and what that code can call."""
