"""Adapters for the protocols that chat front ends speak. Each turns its requests into exchanges."""
