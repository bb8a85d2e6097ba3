"""What an app imports to run an Agents SDK graph on Open Agent Engine."""

from agent_engine_sdk_openai_agents._app import App
from agent_engine_sdk_openai_agents._errors import (
    DurableOpenAIAgentsStateError,
    UnsupportedDurableOpenAIAgentsError,
)

__all__ = ["App", "DurableOpenAIAgentsStateError", "UnsupportedDurableOpenAIAgentsError"]
