"""What the service that imports an app provides to it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from agents import Model

from agentengine._internal.memory_requests import MemoryReply, Operation


@dataclass
class HostService:
    """The settings and hooks that `App` reads. The service that imports the app sets them."""

    loading: bool = False
    agent_config: dict[str, object] = field(default_factory=dict)
    memory_on: bool = False
    # Set in the tool pod. It takes the execution id, the user id that the tool named, and the request.
    memory: Callable[[str, str, Operation], MemoryReply] | None = None
    # Set by the testing kit. It takes one of the app's models or a name, and returns the model to call.
    model_in_place_of: Callable[[str | Model], Model] | None = None
    # Cleared by the testing kit, in the runtime.
    schedules_on: bool = True


host = HostService()
