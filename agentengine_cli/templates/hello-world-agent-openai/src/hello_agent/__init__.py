"""A first agent."""
