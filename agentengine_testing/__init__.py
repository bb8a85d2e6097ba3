"""Test an app against a scripted model. It gives pytest the fixtures `agent_engine` and `as_user`."""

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
    # Every pytest run imports this package, so what needs a library is imported when it is asked for.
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
