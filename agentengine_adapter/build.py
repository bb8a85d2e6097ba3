"""One call of an app's entrypoint."""

from collections.abc import Callable
from dataclasses import dataclass, field

from agents import Model

from agentengine._internal.memory_requests import Answer, Operation


@dataclass
class HostService:
    """What the service that imports the app tells it."""

    loading: bool = False
    agent_config: dict[str, object] = field(default_factory=dict)
    memory_on: bool = False
    # In the tool pod: takes the execution, the user that the tool named, and what it asks.
    memory: Callable[[str, str, Operation], Answer] | None = None
    # Under the testing kit: takes what the app gave `app.llm`.
    model_in_place_of: Callable[[str | Model], Model] | None = None


host = HostService()
