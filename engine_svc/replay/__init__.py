"""Runs an attempt against an execution's recording, with no store, provider or tool."""
