"""The state of an attempt, of each of its runs, and of the session's conversation."""
