"""Runs the real services on an app for tests, without the app's secrets, its provider or its store."""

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
    """The services of one app, with the scripted provider as every model, and their output captured."""

    launcher = "agentengine_testing._launcher"

    def __init__(
        self,
        app_dir: Path,
        variables: Mapping[str, str],
        data_dir: Path,
        provider: ScriptedProvider,
        check_replay: bool,
    ) -> None:
        self.provider = provider
        self._lines: list[str] = []
        super().__init__(
            app_dir,
            check_replay=check_replay,
            environ=_environment(app_dir, variables, provider.base_url),
            data_dir=data_dir,
            on_output=lambda role, line: self._lines.append(f"{role}: {line}"),
        )

    def output(self) -> str:
        return "\n".join(self._lines)

    def begin_test(self) -> None:
        """Wait until the services are ready, and reset the script and the output.

        A service that has ended is started again, because a tool of the last test may have killed its pod.
        """
        self.start()
        self.wait_ready()
        if self.replay_check:
            # The test may edit the app, and the check must have the code that the runtime has.
            self.replay_check.wait_ready()
        with self._client() as client:
            self._initial_policies = client.get_policies()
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
                # The pod is killed because a tool could still be running, and a model request in flight would
                # take a step of the next test.
                self.kill("toolpod")
            for session in list(client.list_sessions()):
                client.delete_session(session.session_id)
            if users := {each.user_id for each in client.list_interrupts(status="answered")}:
                # This runs in a thread, because an async test's event loop may still be running in this one.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, self._erase_answers(users)).result()
            for memory in list(client.list_memories()):
                client.delete_memory(memory.id)
            if client.get_policies() != self._initial_policies:
                client.apply_policies(self._initial_policies)

    async def _erase_answers(self, users: set[str]) -> None:
        """Delete the users' answers from the store directly.

        Answers outlast their sessions, and no RPC erases those of a turn that had no user.
        """
        async with contextlib.aclosing(await open_database(f"sqlite:///{self.store_path}")) as db:
            await db.write(*map(answer_log.erase_user, users))

    def _client(self) -> Client:
        return Client(self.address, app="", token="", tls_ca="", retry_seconds=10)


class SharedServices:
    """One set of services that tests share, for as long as they ask for the same app and variables."""

    def __init__(self, new_folder: Callable[[], Path]) -> None:
        self._new_folder = new_folder
        self._running = contextlib.ExitStack()
        self._started_with: object = None
        self._has_replay_check = False
        self._started: AppServices | SetupError

    def ready(
        self, app_dir: Path, variables: Mapping[str, object], check_replay: bool = False
    ) -> AppServices:
        """Return the app's services, ready for a test. They are restarted if the arguments need it.

        An app that cannot start is tried only once, and each later call raises the same `SetupError`.
        """
        app_dir, variables_as_text = (
            app_dir.resolve(),
            {name: str(value) for name, value in variables.items()},
        )
        if self._started_with != (app_dir, variables_as_text) or (
            check_replay and not self._has_replay_check
        ):
            self.close()
            provider = self._running.enter_context(ScriptedProvider())
            try:
                services = AppServices(app_dir, variables_as_text, self._new_folder(), provider, check_replay)
                self._started = self._running.enter_context(services)
            except SetupError as error:
                self._started = error
            self._started_with, self._has_replay_check = (app_dir, variables_as_text), check_replay
        if isinstance(self._started, SetupError):
            raise self._started
        self._started.begin_test()
        return self._started

    def close(self) -> None:
        self._started_with = None
        self._running.close()


def _environment(app_dir: Path, variables: Mapping[str, str], provider_url: str) -> dict[str, str]:
    """Return the services' environment. Every secret gets a fake value, so that none is read from .env."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("AGENTENGINE_")}
    for_runtime = split_environment(app_dir, load_manifest(app_dir, environ), environ)["runtime"]
    # The value is a host name that cannot exist, in case the app uses it as a URL.
    fake_secrets = {
        name: f"{name}.not-in-agent-engine-env.invalid"
        for name, value in for_runtime.items()
        if value == placeholder(name)
    }
    no_proxy = ",".join(filter(None, [environ.get("no_proxy") or environ.get("NO_PROXY"), "127.0.0.1"]))
    test_settings = {"OTEL_SDK_DISABLED": "true", "no_proxy": no_proxy, PROVIDER_VARIABLE: provider_url}
    return environ | fake_secrets | test_settings | dict(variables) | provider_variables(provider_url)
