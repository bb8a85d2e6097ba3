"""What the runtime and the tool pod each provide behind `agentengine.durable`."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from agentengine._internal.steps import Step


@dataclass(frozen=True)
class Current:
    """The turn that the running code belongs to."""

    user_id: str | None
    session_id: str
    execution_id: str
    # The run context.
    context: Any
    # In a tool or a step: a key that is the same each time this call is run, and differs between calls.
    idempotency_key: str | None = None
    # In a tool or a step: the project's long-term memory, with the methods of `app.memory`.
    memory: Any = None


class DurableHost(Protocol):
    def current(self) -> Current: ...

    def emit(self, name: str, data: bytes) -> None:
        """`data` is JSON."""

    def is_replaying(self) -> bool: ...

    async def run_step(self, step: "Step", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


durable_host: ContextVar[DurableHost | None] = ContextVar("durable_host", default=None)
