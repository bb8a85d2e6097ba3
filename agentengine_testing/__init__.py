"""Test an app against a scripted model, with no API key.

The package is also a pytest plugin. Its fixture `agent_engine` runs whole turns on the real services, and its
fixture `as_user` calls a tool of an `App` as a given user. `call_tool` calls a `@function_tool`.
"""

import importlib
from typing import TYPE_CHECKING

from agentengine_testing._hosted import Citation, Hosted, Image
from agentengine_testing._requests import ProviderRequest
from agentengine_testing._steps import Call, Fail, Pause, RawEvents, Reply

if TYPE_CHECKING:
    from agentengine_testing._engine import AgentEngine
    from agentengine_testing._provider import ScriptedProvider
    from agentengine_testing._tools import call_tool
    from agentengine_testing._users import User
else:
    # Every pytest run imports this package, so the names that need a slow library are imported on first use.
    def __getattr__(name):
        module = {
            "AgentEngine": "_engine",
            "ScriptedProvider": "_provider",
            "User": "_users",
            "call_tool": "_tools",
        }.get(name)
        if module is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)


__all__ = [
    "AgentEngine",
    "Call",
    "Citation",
    "Fail",
    "Hosted",
    "Image",
    "Pause",
    "ProviderRequest",
    "RawEvents",
    "Reply",
    "ScriptedProvider",
    "User",
    "call_tool",
]
