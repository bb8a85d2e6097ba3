"""One call of an app's entrypoint."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from agents import Model

from agentengine._internal.memory_requests import Answer, Operation
from agentengine._internal.specs import McpTool
from agentengine_adapter.models import Registration


@dataclass
class Build:
    app: object
    mcp_tools: Sequence[McpTool]
    registrations: dict[str, Registration] = field(default_factory=dict)


current_build: ContextVar[Build | None] = ContextVar("current_build", default=None)


@dataclass
class Host:
    """What the service that imports the app tells it."""

    loading: bool = False
    agent_config: dict[str, object] = field(default_factory=dict)
    memory_on: bool = False
    # In the tool pod: takes the execution, the user that the tool named, and what it asks.
    memory: Callable[[str, str, Operation], Answer] | None = None
    # Under the testing kit: takes what the app gave `app.llm`.
    model_in_place_of: Callable[[str | Model], Model] | None = None


host = Host()
