"""Insurance claims that a person approves."""
