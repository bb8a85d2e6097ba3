"""The runtime's own attempts, in a command's process and with no server."""

from pathlib import Path

from agent_engine_sdk_openai_agents._loader import load_app
from agentengine._internal.manifest import Manifest
from agentengine._internal.specs import is_location
from agentengine._internal.wire import runtime_pb2 as wire
from runtime_svc import runner
from runtime_svc.attempt import Attempt, pin
from runtime_svc.link import Link, Stream


class LocalRuntime:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        """Imports the app, or raises `SetupError`."""
        runner.install()
        self._app = load_app(directory, manifest, "aer")
        # No MCP server is asked. A turn that has recorded anything brings the list that it saw.
        self._pinned = pin(self._app, [])
        self.app_name = self._app.name

    def pod_could_run(self, tool: str, mcp_server: str) -> bool:
        if not mcp_server:
            # A tool that was found in the app is named anew by the attempt that asks for it.
            return tool in self._app.tools or is_location(tool)
        server = self._app.manifest.mcp.servers.get(mcp_server)
        return server is not None and server.allows(tool)

    async def run_attempt(self, stream: Stream) -> None:
        """Until it is cancelled, as the engine ends every attempt."""
        first = await stream.read()
        assert isinstance(first, wire.ToRuntime)
        attempt = Attempt(self._app, Link(stream), first.start, self._pinned)
        await stream.write(attempt.acceptance())
        await attempt.run()
