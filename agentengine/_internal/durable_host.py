"""The interfaces that the runtime and the tool pod implement behind `agentengine.durable`."""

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
    """The turn that the running code belongs to, as `durable.current()` returns it."""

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
    """The part of `durable` that works both in the runtime and in the tool pod."""

    def current(self) -> Current: ...

    def emit(self, name: str, data: bytes) -> None:
        """Send a progress event. `data` is JSON."""

    def is_replaying(self) -> bool: ...

    async def run_step(self, step: "Step", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class WorkflowHost(DurableHost, Protocol):
    """The part of `durable` that only the runtime implements, because only its code is replayed."""

    async def sleep(self, spec: "WaitSpec") -> None: ...

    async def signal(self, name: str, spec: "WaitSpec", adapter: "TypeAdapter[Any]") -> Any: ...

    async def ask(self, spec: "WaitSpec", adapter: "TypeAdapter[Any]") -> Any: ...

    def now(self) -> int:
        """Return the turn's time, in microseconds since 1970."""

    def seed(self) -> bytes:
        """Return 32 bytes that differ for each call, and are the same on replay."""

    def patched(self, name: str) -> bool: ...

    def session(self) -> "Session": ...


# The hosts of the running code. The runtime sets both, and the tool pod sets only `durable_host`.
workflow_host: ContextVar[WorkflowHost | None] = ContextVar("workflow_host", default=None)
durable_host: ContextVar[DurableHost | None] = ContextVar("durable_host", default=None)
