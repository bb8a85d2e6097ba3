"""The operations that read executions: their state, activities, interrupts and recordings."""
