"""A workflow that writes and sends a newsletter."""
