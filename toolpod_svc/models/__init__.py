"""Calls to model providers, and the one place where their output becomes our own clean items."""

from toolpod_svc.models.caller import FailedCall, ModelCaller
from toolpod_svc.models.registry import Models
from toolpod_svc.models.sources import UnknownModel

__all__ = ["FailedCall", "ModelCaller", "Models", "UnknownModel"]
