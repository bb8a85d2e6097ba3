"""The runtime's own attempts, in a command's process and with no server."""

from pathlib import Path

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.specs import is_location
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.loader import load_app
from runtime_svc.attempts.attempt import Attempt, AttemptStream, EngineTransport, encode_pinned_settings
from runtime_svc.runner import durable_runner
from runtime_svc.scheduling.scheduler import Scheduler


class _JournalOnlyScheduler(Scheduler):
    """Ends the attempt once the code has asked for all of its record, since nothing can diverge after that.

    So the code after the last activity does not run again, and `durable.is_replaying()` is never false.
    """

    @property
    def is_replaying(self) -> bool:
        return True

    def _advance(self) -> float | None:
        if self.journal.unrequested:
            return super()._advance()
        self._process_submitted()
        # The engine also has to compare the recorded calls that have no outcome, such as one under review.
        self._commands += [self._as_command(each) for each in self._held if each.path in self.journal.entries]
        self.end(wire.FromRuntime(commit=wire.Commit()))
        return 0


class _JournalOnlyAttempt(Attempt):
    scheduler_type = _JournalOnlyScheduler


class LocalRuntime:
    def __init__(self, directory: Path, manifest: Manifest) -> None:
        """Imports the app, or raises `SetupError`."""
        durable_runner.install()
        self._app = load_app(directory, manifest, "aer")
        # No MCP server is asked. A turn that has recorded anything brings the list that it saw.
        self._pinned = encode_pinned_settings(self._app, [])
        self.app_name = self._app.name

    def pod_could_run(self, tool: str, mcp_server: str) -> bool:
        if not mcp_server:
            # A tool that was found in the app is named anew by the attempt that asks for it.
            return tool in self._app.tools or is_location(tool)
        server = self._app.manifest.mcp.servers.get(mcp_server)
        return server is not None and server.allows(tool)

    async def run_attempt(self, stream: AttemptStream, *, record_only: bool = False) -> None:
        """Until it is cancelled, as the engine ends every attempt."""
        first = await stream.read()
        assert isinstance(first, wire.ToRuntime)
        kind = _JournalOnlyAttempt if record_only else Attempt
        attempt = kind(self._app, EngineTransport(stream), first.start, self._pinned)
        stream.send(attempt.acceptance())
        await attempt.run()
