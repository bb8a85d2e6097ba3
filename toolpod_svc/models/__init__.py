"""Calls to model providers, and the one place where their output becomes our own clean items."""

from toolpod_svc.models.caller import FailedCall, ModelCaller

__all__ = ["FailedCall", "ModelCaller"]
