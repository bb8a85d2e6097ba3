"""How the commands reach a running engine."""
