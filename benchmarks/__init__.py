"""Measures the services, and compares them with the SDK's Runner alone. Run it with `make bench`."""
