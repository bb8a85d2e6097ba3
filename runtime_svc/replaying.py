"""The runtime's own attempts, in a command's process and with no server."""

import asyncio
from pathlib import Path
from typing import Any

from agents import Agent, RunResult
from agents.run import set_default_agent_runner

from agent_engine_sdk_openai_agents import _sdk_internals
from agent_engine_sdk_openai_agents._loader import load_app
from agentengine._internal.manifest import Manifest
from agentengine._internal.wire import runtime_pb2 as wire
from runtime_svc.attempt import Attempt, pin
from runtime_svc.judges import CheckingRunner
from runtime_svc.link import Link, Stream
from runtime_svc.turn import Turn


class _UnguardedAttempt(Attempt):
    async def _run_through_waits(self, turn: Turn, agent: Agent[Any], given: Any) -> RunResult:
        agent.input_guardrails = []
        return await super()._run_through_waits(turn, agent, given)


class LocalRuntime:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        """Imports the app, or raises `SetupError`."""
        set_default_agent_runner(CheckingRunner())
        _sdk_internals.ignore_abandoned_steps()
        self._app = load_app(directory, manifest, "aer")
        # No MCP server is asked. A turn that has recorded anything brings the list that it saw.
        self._pinned = pin(self._app, [])
        self.app_name = self._app.name

    def pod_could_run(self, tool: str, mcp_server: str) -> bool:
        if not mcp_server:
            return tool in self._app.tools
        server = self._app.manifest.mcp.servers.get(mcp_server)
        return server is not None and (server.allowed_tools is None or tool in server.allowed_tools)

    async def run_attempt(self, stream: Stream, *, input_guardrails: bool) -> None:
        """Until it is cancelled, as the engine ends every attempt."""
        first = await stream.read()
        assert isinstance(first, wire.ToRuntime)
        link = Link(stream)
        kind = Attempt if input_guardrails else _UnguardedAttempt
        attempt = kind(self._app, link, first.start, self._pinned)
        await stream.write(attempt.acceptance())
        await asyncio.gather(attempt.run(), link.carry(first.start.heartbeat_seconds))
