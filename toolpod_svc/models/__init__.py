"""Calls to model providers, and the one place where their output becomes our own clean items."""

from toolpod_svc.models.caller import ModelCaller

__all__ = ["ModelCaller"]
