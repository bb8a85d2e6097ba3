"""Measures the services beside the bare Runner. Run it with `make bench`."""
