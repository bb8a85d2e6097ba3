"""What the runtime and the tool pod each provide behind `agentengine.durable`."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from agents import Session
    from pydantic import TypeAdapter

    from agentengine._internal.specs import WaitSpec
    from agentengine._internal.steps import Step

# The attribute that `durable.workflow` sets on a tool's function.
WORKFLOW_MARK = "_agentengine_workflow"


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


class WorkflowHost(DurableHost, Protocol):
    """What only the runtime provides, since only its code is replayed."""

    async def sleep(self, spec: "WaitSpec") -> None: ...

    async def signal(self, name: str, spec: "WaitSpec", adapter: "TypeAdapter[Any]") -> Any: ...

    async def ask(self, spec: "WaitSpec", adapter: "TypeAdapter[Any]") -> Any: ...

    def now(self) -> int:
        """Microseconds since 1970."""

    def seed(self) -> bytes:
        """32 bytes that differ for each call, and are the same on replay."""

    def patched(self, name: str) -> bool: ...

    def session(self) -> "Session": ...


workflow_host: ContextVar[WorkflowHost | None] = ContextVar("workflow_host", default=None)
durable_host: ContextVar[DurableHost | None] = ContextVar("durable_host", default=None)
