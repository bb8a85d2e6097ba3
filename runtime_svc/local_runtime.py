"""Runs attempts inside a command's own process, with no server, to replay recordings."""

from pathlib import Path

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.specs import is_location
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.loader import load_app
from runtime_svc.attempts.attempt import Attempt, AttemptStream, EngineTransport, encode_pinned_settings
from runtime_svc.runner import durable_runner
from runtime_svc.scheduling.scheduler import Scheduler


class _JournalOnlyScheduler(Scheduler):
    """Ends the attempt once the code has requested all of its journal, since it cannot diverge later.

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
    """A runtime for one app that its caller drives directly, without gRPC."""

    def __init__(self, directory: Path, manifest: Manifest) -> None:
        """Import the app, or raise `SetupError`."""
        durable_runner.install()
        self._app = load_app(directory, manifest, "aer")
        # No MCP server is asked for its tools. A turn that has recorded anything has its own pinned list.
        self._pinned = encode_pinned_settings(self._app, [])
        self.app_name = self._app.name

    def pod_could_run(self, tool: str, mcp_server: str) -> bool:
        """Return whether a tool pod with this version of the app would have the recorded tool."""
        if not mcp_server:
            # A recorded catalog location always passes, because the attempt that requests the call sends the
            # tool's current location.
            return tool in self._app.tools or is_location(tool)
        server = self._app.manifest.mcp.servers.get(mcp_server)
        return server is not None and server.allows(tool)

    async def run_attempt(self, stream: AttemptStream, *, record_only: bool = False) -> None:
        """Run one attempt until the engine's side ends it.

        With `record_only`, no code runs after the last activity in the journal.
        """
        first = await stream.read()
        assert isinstance(first, wire.ToRuntime)
        kind = _JournalOnlyAttempt if record_only else Attempt
        attempt = kind(self._app, EngineTransport(stream), first.start, self._pinned)
        stream.send(attempt.acceptance())
        await attempt.run()
