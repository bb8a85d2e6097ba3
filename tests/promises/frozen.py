"""A frozen app on the real services, with an engine that can move from one store to another."""

import contextlib
import json
from pathlib import Path

import httpx2

from agentengine.client import Client
from agentengine_cli.local.services import LocalServices
from agentengine_testing import ScriptedProvider
from tests.cli.commands import REPOSITORY, clean_environment
from tests.support.postgres import reserved_port
from tests.webhooks.receiver import SECRET, Receiver


class FrozenApp(contextlib.ExitStack):
    """Runs the app in the folder `name`, beside this file, and keeps its files in `folder`."""

    def __init__(self, name, folder):
        super().__init__()
        self.ledger = folder / "ledger"
        self.provider = self.enter_context(ScriptedProvider())
        self.receiver = Receiver(self.enter_context(reserved_port()), SECRET)
        self.callback(self.receiver.stop)
        environ = clean_environment(
            OPENAI_API_KEY="scripted",
            OPENAI_BASE_URL=self.provider.base_url,
            HOOK_URL=f"http://127.0.0.1:{self.receiver.port}/",
            HOOK_SECRET=SECRET,
            LEDGER=str(self.ledger),
            PYTHONPATH=str(REPOSITORY),
        )
        # With no policy file, the set in force is the store's.
        self._services = LocalServices(
            Path(__file__).with_name(name), environ=environ, data_dir=folder, engine_flags={"policies": ""}
        )
        self.callback(self._services.close)
        self._http = self.enter_context(
            httpx2.Client(base_url=self._services.http_url, trust_env=False, timeout=60)
        )

    @contextlib.contextmanager
    def on(self, store_url):
        """Gives a client. Afterwards the engine has stopped, and the other two run on."""
        self.provider.reset()
        # The receiver asks for each delivery again in an hour, so deliveries stay in the store.
        self.receiver.reset()
        self.receiver.status, self.receiver.headers = 503, {"Retry-After": "3600"}
        self._services.engine_flags["store"] = store_url
        self._services.start()
        try:
            self._services.wait_ready()
            with Client(self._services.address, app="", token="", tls_ca="") as client:
                yield client
        finally:
            self._services.stop("engine")

    def get(self, path):
        return self._http.get(path).raise_for_status().json()

    def post(self, path, **body):
        response = self._http.post(path, json=body)
        assert response.is_success, response.text
        return response

    def events_by_id(self):
        """Return the events that the receiver was sent, with their signatures verified."""
        events = zip(self.receiver.posts, self.receiver.events(1), strict=False)
        return {post.headers["webhook-id"]: event for post, event in events}

    def run_thread(self, run_id, message, **fields):
        """Send one new message to the library's AG-UI thread, and return the run's events."""
        response = self.post(
            "/ag-ui/library",
            threadId="thread",
            runId=run_id,
            messages=[{"id": f"{run_id}-message", "role": "user", "content": message}],
            forwardedProps={"userId": "di"},
            **fields,
        )
        lines = response.text.splitlines()
        return [json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:")]
