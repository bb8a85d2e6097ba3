"""AG-UI threads: how each run maps to a session and a turn, and what its client already has."""
