"""Streams turns' events and results to clients, live or from the store."""
