"""Everything that the engine keeps, and the statements that change it."""
