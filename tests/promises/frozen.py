"""The frozen app on the real services, with an engine that can move from one store to another."""

import contextlib
from pathlib import Path

import httpx2

from agentengine.client import Client
from agentengine_cli.local.services import LocalServices
from agentengine_testing import ScriptedProvider
from tests.cli.commands import REPOSITORY, clean_environment

APP, STORES = Path(__file__).with_name("app"), Path(__file__).with_name("stores")

FIRST_REQUEST = {
    "message": "Grüß Gott. I never drink coffee.",
    "session_id": "completed",
    "user_id": "ada",
    "idempotency_key": "first",
}


class FrozenApp(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.ledger = folder / "ledger"
        self.provider = self.enter_context(ScriptedProvider())
        environ = clean_environment(
            OPENAI_API_KEY="scripted",
            OPENAI_BASE_URL=self.provider.base_url,
            LEDGER=str(self.ledger),
            PYTHONPATH=str(REPOSITORY),
        )
        # With no policy file, the set in force is the store's.
        self._services = LocalServices(APP, environ=environ, data_dir=folder, engine_flags={"policies": ""})
        self.callback(self._services.close)

    @contextlib.contextmanager
    def on(self, store_url):
        """Gives a client. Afterwards the engine has stopped, and the other two run on."""
        self._services.engine_flags["store"] = store_url
        self._services.start()
        try:
            self._services.wait_ready()
            with Client(self._services.address, app="", token="", tls_ca="") as client:
                yield client
        finally:
            self._services.stop("engine")

    def get(self, path):
        return httpx2.get(self._services.http_url + path, trust_env=False).raise_for_status().json()
