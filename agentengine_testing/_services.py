"""The real services on an app, kept from its secrets, its provider and its store."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.placeholders import placeholder
from agentengine._internal.errors import SetupError
from agentengine._internal.executions import ACTIVE, OPEN
from agentengine.client import Client
from agentengine_cli.local.environments import split_environment
from agentengine_cli.replay.check import ReplayCheckedServices
from agentengine_testing._launcher import PROVIDER_VARIABLE, provider_variables
from agentengine_testing._provider import ScriptedProvider
from engine_svc.store import answer_log, open_database


class AppServices(ReplayCheckedServices):
    launcher = "agentengine_testing._launcher"

    def __init__(
        self,
        app_dir: Path,
        given: Mapping[str, str],
        data_dir: Path,
        provider: ScriptedProvider,
        check_replay: bool,
    ) -> None:
        self.provider = provider
        self._lines: list[str] = []
        super().__init__(
            app_dir,
            check_replay=check_replay,
            environ=_environment(app_dir, given, provider.base_url),
            data_dir=data_dir,
            on_output=lambda role, line: self._lines.append(f"{role}: {line}"),
        )

    def output(self) -> str:
        return "\n".join(self._lines)

    def begin_test(self) -> None:
        """A tool of the last test may have ended its pod."""
        self.start()
        self.wait_ready()
        if self.replay_check:
            # The test may edit the app, and the check must have the code that the runtime has.
            self.replay_check.wait_ready()
        with self._client() as client:
            self._own_policies = client.get_policies()
        self.provider.reset()
        self._lines.clear()

    def clear(self) -> None:
        """Erase what a test left: its turns, sessions, answers, memories and policies."""
        with self._client() as client:
            turns = list(client.list_executions())
            for turn in turns:
                if turn.status in OPEN:
                    client.cancel(turn.execution_id)
            if any(turn.status in (*ACTIVE, "cancelled") for turn in turns):
                # A tool could still be running, and a request on its way would take the next test's step.
                self.kill("toolpod")
            for session in list(client.list_sessions()):
                client.delete_session(session.session_id)
            if users := {each.user_id for each in client.list_interrupts(status="answered")}:
                # In a thread, since an async test's event loop may still be running in this one.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, self._erase_answers(users)).result()
            for memory in list(client.list_memories()):
                client.delete_memory(memory.id)
            if client.get_policies() != self._own_policies:
                client.apply_policies(self._own_policies)

    async def _erase_answers(self, users: set[str]) -> None:
        """Answers outlast their sessions, and no RPC erases those of a turn that had no user."""
        async with contextlib.aclosing(await open_database(f"sqlite:///{self.store_path}")) as db:
            await db.write(*map(answer_log.erase_user, users))

    def _client(self) -> Client:
        return Client(self.address, app="", token="", tls_ca="", retry_seconds=10)


class SharedServices:
    """Tests share the services for as long as they ask for the same app and variables."""

    def __init__(self, new_folder: Callable[[], Path]) -> None:
        self._new_folder = new_folder
        self._running = contextlib.ExitStack()
        self._started_for: object = None
        self._can_check = False
        self._started: AppServices | SetupError

    def ready(
        self, app_dir: Path, variables: Mapping[str, object], check_replay: bool = False
    ) -> AppServices:
        """An app that cannot start is tried once, and raises `SetupError` each time."""
        app_dir, given = app_dir.resolve(), {name: str(value) for name, value in variables.items()}
        if self._started_for != (app_dir, given) or (check_replay and not self._can_check):
            self.close()
            provider = self._running.enter_context(ScriptedProvider())
            try:
                services = AppServices(app_dir, given, self._new_folder(), provider, check_replay)
                self._started = self._running.enter_context(services)
            except SetupError as error:
                self._started = error
            self._started_for, self._can_check = (app_dir, given), check_replay
        if isinstance(self._started, SetupError):
            raise self._started
        self._started.begin_test()
        return self._started

    def close(self) -> None:
        self._started_for = None
        self._running.close()


def _environment(app_dir: Path, given: Mapping[str, str], provider_url: str) -> dict[str, str]:
    """It names every secret, so that no value is taken from .env."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("AGENTENGINE_")}
    for_runtime = split_environment(app_dir, load_manifest(app_dir, environ), environ)["runtime"]
    # Shaped like a host name that cannot exist, for code that takes it for a URL.
    stand_ins = {
        name: f"{name}.not-in-agent-engine-env.invalid"
        for name, value in for_runtime.items()
        if value == placeholder(name)
    }
    unproxied = ",".join(filter(None, [environ.get("no_proxy") or environ.get("NO_PROXY"), "127.0.0.1"]))
    ours = {"OTEL_SDK_DISABLED": "true", "no_proxy": unproxied, PROVIDER_VARIABLE: provider_url}
    return environ | stand_ins | ours | dict(given) | provider_variables(provider_url)
