"""Test an app against a scripted model."""

from agentengine_testing._provider import ScriptedProvider
from agentengine_testing._requests import ProviderRequest
from agentengine_testing._steps import Call, Fail, Pause, RawEvents, Reply

__all__ = ["Call", "Fail", "Pause", "ProviderRequest", "RawEvents", "Reply", "ScriptedProvider"]
