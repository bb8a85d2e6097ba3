"""What an app imports to run an Agents SDK graph on Open Agent Engine."""

from agentengine_adapter.app import App
from agentengine_adapter.errors import (
    DurableOpenAIAgentsStateError,
    UnsupportedDurableOpenAIAgentsError,
)

__all__ = ["App", "DurableOpenAIAgentsStateError", "UnsupportedDurableOpenAIAgentsError"]
