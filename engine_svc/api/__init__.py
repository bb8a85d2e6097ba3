"""The ports: two thin public fronts on the same operations, and the internal one."""
