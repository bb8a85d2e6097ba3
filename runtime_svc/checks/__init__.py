"""Finds what an app uses that cannot run durably."""
