"""The three real services on the app under test, with a scripted provider and HTTP and gRPC clients."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import sqlite3
import time
from pathlib import Path

import cloudpickle
import grpc
import httpx2
import yaml

from agentengine._internal.rpc import service_tokens
from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub
from agentengine_cli.local.services import LocalServices
from agentengine_testing import ScriptedProvider
from tests.support import postgres
from tests.support.forking import ForkedServices

REPOSITORY = Path(__file__).parents[2]
API_KEY = "sk-planted-4f9c2e7a1b"
TOOL_FAILURE = "An error occurred while running the tool."


def until(condition, timeout=60):
    """Wait until the condition returns a true value, and return that value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, "the condition never held"
        # A long wait polls less often, since each poll may be a request.
        time.sleep(min(0.01 + waited / 50, 0.05))
    return value


def text_of(events, tool_call_id=""):
    """Return the text of the main agent, or of one nested call, with each `reset` event applied."""
    text = ""
    for event in events:
        if event["chunk_type"] == "text" and event["metadata"]["tool_call_id"] == tool_call_id:
            text += event["content"]
        elif event["chunk_type"] == "reset" and event["metadata"]["tool_call_id"] == tool_call_id:
            text = text[: len(text) - event["metadata"]["drop"]]
    return text


def kinds(events):
    """Return the events' chunk types. Consecutive text events count as one."""
    types = [event["chunk_type"] for event in events]
    return [
        kind for index, kind in enumerate(types) if kind != "text" or types[index - 1 : index] != ["text"]
    ]


def outputs(request):
    """Return the tool outputs in a provider request, for Chat Completions or Responses."""
    if "messages" in request.body:
        return [each["content"] for each in request.body["messages"] if each["role"] == "tool"]
    return [each["output"] for each in request.body["input"] if each.get("type") == "function_call_output"]


def approve_all(turn):
    return {interrupt["id"]: {"confirmed": True} for interrupt in turn["interrupts"]}


class EventStream:
    """Server-sent events as dicts, each with its `cursor`. `seen` keeps those read so far."""

    def __init__(self, response):
        self.response = response
        self.seen = []
        self.comments = 0
        self._lines = response.iter_lines()
        self.execution_id = response.headers["X-Execution-ID"]
        self.session_id = response.headers["X-Session-ID"]

    def read_until(self, condition):
        cursor = None
        while not condition(self) and (line := next(self._lines, None)) is not None:
            self.comments += line.startswith(":")
            if line.startswith("id: "):
                cursor = line.removeprefix("id: ")
            elif line.startswith("data: "):
                self.seen.append(json.loads(line.removeprefix("data: ")) | {"cursor": cursor})
        return self.seen

    def read_text(self, text, tool_call_id=""):
        self.read_until(lambda _: text_of(self.seen, tool_call_id) == text)
        assert text_of(self.seen, tool_call_id) == text
        return self.seen

    def read_all(self):
        with contextlib.closing(self.response):
            return self.read_until(lambda _: False)


class Stack:
    """An engine, a runtime and a tool pod as real processes, with methods that call and inspect them."""

    # Under `--store=postgres`, the server on which each stack gets a database.
    server = None

    def __init__(self, folder, manifest=None, env="", *, forked=True, **engine_flags):
        """`manifest` adds to agent.yaml, `env` to .env, and `engine_flags` are the engine's settings.

        A test that asks the system for a service's environment needs `forked=False`.
        """
        self.folder = folder
        if self.server and "store" not in engine_flags:
            engine_flags["store"] = self.server.create_database()
        # The store's URL if it is PostgreSQL, and otherwise None.
        self.postgres_url = url if (url := engine_flags.get("store", "")).startswith("postgres") else None
        self.logs = {"engine": [], "runtime": [], "toolpod": []}
        self._streams = []
        self._exit = contextlib.ExitStack()
        self.provider = self._exit.enter_context(ScriptedProvider())
        (folder / "gates").mkdir()
        (folder / "ledger").touch()
        (folder / ".env").write_text(
            f"OPENAI_API_KEY={API_KEY}\nOPENAI_BASE_URL={self.provider.base_url}\n{env}"
        )
        self.write_manifest(manifest or {})
        environ = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
        self.services = (ForkedServices if forked else LocalServices)(
            folder,
            environ=environ | {"SHOP_FOLDER": str(folder), "PYTHONPATH": str(REPOSITORY)},
            engine_flags=engine_flags,
            on_output=lambda role, line: self.logs[role].append(line),
        )
        self.http = self._exit.enter_context(
            httpx2.Client(base_url=self.services.http_url, timeout=90, trust_env=False)
        )
        self.channel = self._exit.enter_context(grpc.insecure_channel(self.services.address))
        self.grpc = AgentServiceStub(self.channel)

    def __enter__(self):
        with self._exit:
            self._exit.enter_context(self.services)
            self._exit = self._exit.pop_all()
        return self

    def __exit__(self, *exception):
        self._exit.close()

    def write_manifest(self, keys):
        (self.folder / "agent.yaml").write_text(
            yaml.safe_dump({"entrypoint": "tests.support.shop:app", **keys})
        )

    def reset(self):
        """Prepare the stack for the next test. The store keeps its rows."""
        for stream in self._streams:
            stream.response.close()
        self._streams.clear()
        self.services.start()
        self.services.wait_ready()
        pages = [self.get("/api/v1/executions", status=status) for status in ("pending", "running")]
        cancelled = [self.cancel(each["execution_id"]) for page in pages for each in page["executions"]]
        (self.folder / "graph").unlink(missing_ok=True)
        if cancelled:
            # Run one turn, so that a model request that is still in flight arrives now. It would otherwise
            # use up the next test's first scripted step.
            self.provider.reset()
            self.invoke()
        self.provider.reset()
        (self.folder / "ledger").write_text("")
        shutil.rmtree(self.folder / "gates")
        (self.folder / "gates").mkdir()
        for lines in self.logs.values():
            lines.clear()

    def deploy(self, graph):
        """Have the entrypoint return `graph(kit)` from the next attempt on."""
        (self.folder / "graph.new").write_bytes(cloudpickle.dumps(graph))
        (self.folder / "graph.new").replace(self.folder / "graph")

    def restart(self, *roles):
        """SIGKILL these services, by default all, and start them again."""
        for role in roles or self.logs:
            self.services.kill(role)
        self.services.start()
        self.services.wait_ready()

    @contextlib.contextmanager
    def frozen(self, role):
        """Stop this service's process for the length of the block."""
        os.kill(self.services.pid(role), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.services.pid(role), signal.SIGCONT)

    def metadata_of(self, role):
        """Return the gRPC metadata that a service with this role sends to the engine."""
        key = service_tokens.ServiceKey(self.services.credential("engine")["AGENTENGINE_SERVICE_KEY"])
        return [("authorization", f"Bearer {key.client_credential(service_tokens.Identity(role))}")]

    def script(self, *steps, when=None):
        self.provider.script(*steps, when=when)

    @property
    def requests(self):
        return self.provider.requests

    def effects(self, tool=None):
        """Return the entries that tools have written to the ledger, for one tool or for all."""
        entries = [json.loads(line) for line in (self.folder / "ledger").read_text().splitlines()]
        return [entry for entry in entries if tool in (None, entry["tool"])]

    def open_gate(self, name):
        """Let the tools that wait at this gate continue."""
        (self.folder / "gates" / name).touch()

    def get(self, path, **query):
        return _json(self.http.get(path, params=query))

    def post(self, path, **body):
        return _json(self.http.post(path, json=body))

    def invoke(self, message="hello", **body):
        return self.post("/invoke", message=message, **body)

    def resume(self, turn, answers=None, **body):
        """Answer a suspended turn, by default approving everything."""
        return self.post(
            "/invoke", session_id=turn["session_id"], resume_map=answers or approve_all(turn), **body
        )

    def stream(self, message="hello", **body):
        return self._events("POST", "/invoke/stream", json={"message": message, **body})

    def watch(self, execution_id, cursor=None):
        headers = {"Last-Event-ID": cursor} if cursor else {}
        return self._events("GET", f"/api/v1/executions/{execution_id}/events", headers=headers)

    def _events(self, method, path, **options):
        response = self.http.send(self.http.build_request(method, path, **options), stream=True)
        assert response.status_code == 200, response.read()
        self._streams.append(EventStream(response))
        return self._streams[-1]

    def execution(self, execution_id):
        return self.get(f"/api/v1/executions/{execution_id}")["execution"]

    def settled(self, execution_id):
        """Wait until the execution has ended or is suspended, and return it."""
        until(lambda: self.execution(execution_id)["status"] not in ("pending", "running"))
        return self.execution(execution_id)

    def activities(self, execution_id):
        return self.get(f"/api/v1/executions/{execution_id}/activities")["activities"]

    def history(self, session_id):
        return self.get(f"/api/v1/sessions/{session_id}/messages")["messages"]

    def cancel(self, execution_id):
        return self.post(f"/api/v1/executions/{execution_id}/cancel")

    def retry(self, execution_id, **body):
        return self.post(f"/api/v1/executions/{execution_id}/retry", **body)

    def branch(self, session_id, **body):
        return self.post(f"/api/v1/sessions/{session_id}/branches", **body)["session_id"]

    def sql(self, statement, *parameters):
        """Run a statement on the store, and return its rows. Each `?` stands for a parameter."""
        if self.postgres_url:
            numbers = itertools.count(1)
            numbered = re.sub(r"\?", lambda _: f"${next(numbers)}", statement)
            return postgres.sql(self.postgres_url, numbered, *parameters)
        with contextlib.closing(sqlite3.connect(self.services.store_path, timeout=30)) as store, store:
            return store.execute(statement, parameters).fetchall()

    def tables(self):
        if self.postgres_url:
            listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        else:
            listing = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'"
        return [name for (name,) in self.sql(listing)]

    def stored_bytes(self):
        """Return SQLite's files. For PostgreSQL, return every row, because its files keep deleted rows."""
        if self.postgres_url:
            rows = [row for table in self.tables() for row in self.sql(f"SELECT * FROM {table}")]
            return b"\n".join(
                value if isinstance(value, bytes) else str(value).encode() for row in rows for value in row
            )
        return b"".join(file.read_bytes() for file in self.services.store_path.parent.iterdir())


def _json(response):
    assert response.status_code == 200, response.text
    return response.json()
