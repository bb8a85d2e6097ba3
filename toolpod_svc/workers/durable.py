"""Defines how `agentengine.durable` and the SDK's `Runner` behave inside a tool or a step."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agents import Agent
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from agentengine._internal.durable_host import Current, durable_host
from agentengine._internal.errors import over_limit
from agentengine._internal.steps import Step
from agentengine_adapter.memory.api import Memory
from agentengine_adapter.request import ToolRequest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CallHost:
    """The `DurableHost` of one call: it serves `agentengine.durable` for the code of a tool or a step."""

    name: str
    request: ToolRequest
    run_context: Callable[[], Any]
    # Sends a progress event, given its name and its JSON.
    send_event: Callable[[str, bytes], None]
    max_event_bytes: int

    def current(self) -> Current:
        request = self.request
        ids = request.user_id, request.session_id, request.execution_id
        return Current(*ids, self.run_context(), request.idempotency_key, Memory())

    def emit(self, name: str, data: bytes) -> None:
        if len(data) > self.max_event_bytes:
            what = f"durable.emit({name!r}): its data"
            raise ValueError(over_limit(what, len(data), self.max_event_bytes, "--max-tool-bytes"))
        self.send_event(name, data)

    def is_replaying(self) -> bool:
        return False

    async def run_step(self, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the step directly. Inside a tool or a step it is part of that call, and is not recorded."""
        if inspect.iscoroutinefunction(step.function):
            return await step.function(*args, **kwargs)
        result = await asyncio.to_thread(step.function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result


class _WarningRunner(AgentRunner):
    """Warns once for each tool that starts a run of its own, and passes the run on to the usual runner."""

    def __init__(self, inner: AgentRunner) -> None:
        self._inner = inner
        self._warned: set[str] = set()

    def _warn(self, agent: Agent[Any]) -> None:
        call = durable_host.get()
        if isinstance(call, CallHost) and call.name not in self._warned:
            self._warned.add(call.name)
            log.warning(
                "%r runs agent %r with a Runner of its own. That run is part of the one call, and is outside "
                "the journal, usage and policies. To have it recorded, mark the tool "
                "@durable.workflow, or give the agent with Agent.as_tool.",
                call.name,
                agent.name,
            )

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        self._warn(starting_agent)
        return await self._inner.run(starting_agent, input, **options)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        self._warn(starting_agent)
        return self._inner.run_sync(starting_agent, input, **options)

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> Any:
        self._warn(starting_agent)
        return self._inner.run_streamed(starting_agent, input, **options)


def warn_of_runs_in_tools() -> None:
    set_default_agent_runner(_WarningRunner(get_default_agent_runner()))
