"""Services that are started one by one, with the app's own client and `Model`, through `app.run()`."""

import contextlib
import json
import os
import subprocess
import sys

import grpc
import httpx2
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from agentengine._internal.config.placeholders import placeholder
from agentengine._internal.errors import SetupError
from agentengine_testing import Call, ScriptedProvider
from tests.apps.turns import answer, failure
from tests.support.forking import ForkedServices
from tests.support.stack import outputs

MAIN = """
import json, os, pathlib
from agents import Agent, OpenAIResponsesModel
from openai import AsyncOpenAI
from agent_engine_sdk_openai_agents import App

app = App("depot")

class Shouting(OpenAIResponsesModel):
    def stream_response(self, instructions, *arguments, **options):
        return super().stream_response(instructions.upper(), *arguments, **options)

@app.tool()
def role() -> str:
    return os.environ["RUNNER_MODE"]

@app.entrypoint
def build():
    if pathlib.Path("broken").exists() and role() == "tool":
        raise RuntimeError(f"cannot log in with {os.environ['DEPOT_KEY']}")
    client = AsyncOpenAI(api_key=os.environ["DEPOT_KEY"], base_url=os.environ["DEPOT_URL"])
    model = app.llm(Shouting("own", client))
    if role() == "tool":  # The pod wants only the models, and does not check the graph.
        return Agent(name="")
    return Agent(name="depot", instructions=f"Serve the {REGION}.", model=model, tools=app.tools())

app.run()

REGION = os.environ["REGION"]
pathlib.Path(f"imported-by-{role()}").write_text(json.dumps(dict(os.environ)))
"""
KEY = "depot-planted-key"


class Depot(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        (folder / "main.py").write_text(MAIN)
        (folder / "agent.yaml").write_text("entrypoint: main:app\nruntime_env: [REGION]\n")
        self.folder = folder
        self.provider = self.enter_context(ScriptedProvider())
        # It supplies the addresses and the engine. The other two get only the environment given here.
        self.services = ForkedServices(folder)
        self.callback(self.services.close)
        self.http = self.enter_context(
            httpx2.Client(base_url=self.services.http_url, timeout=90, trust_env=False)
        )

    def start(self, role):
        if role == "engine":
            self.services.start("engine")
        else:
            environ = {
                "RUNNER_MODE": "aer" if role == "runtime" else "tool",
                "AGENTENGINE_LISTEN": self.services.addresses[role],
                "AGENTENGINE_ENGINE": self.services.addresses["engine"],
                **self.services.credential(role),
            }
            if role == "toolpod":
                environ |= {"DEPOT_KEY": KEY, "DEPOT_URL": self.provider.base_url, "REGION": "north"}
            process = subprocess.Popen([sys.executable, "main.py"], cwd=self.folder, env=os.environ | environ)
            self.enter_context(process)
            self.callback(process.kill)
        self.health(role)

    def health(self, role):
        """Wait until the role listens, and return its status."""
        address = self.services.address if role == "engine" else self.services.addresses[role]
        retry_soon = [("grpc.initial_reconnect_backoff_ms", 100), ("grpc.max_reconnect_backoff_ms", 100)]
        with grpc.insecure_channel(address, retry_soon) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            status = check(health_pb2.HealthCheckRequest(), timeout=120, wait_for_ready=True).status
        return health_pb2.HealthCheckResponse.ServingStatus.Name(status)

    def invoke(self):
        return self.http.post("/invoke", json={"message": "hello"}).json()


@pytest.mark.parametrize("order", ["runtime engine toolpod", "toolpod runtime engine"])
def test_services_start_in_any_order_and_the_runtime_learns_its_variables_from_the_pod(tmp_path, order):
    *early, last = order.split()
    with Depot(tmp_path) as depot:
        for role in early:
            depot.start(role)
        assert depot.health("runtime") == "NOT_SERVING"
        assert not (tmp_path / "imported-by-aer").exists()
        depot.start(last)
        depot.services.wait_ready()

        seen = json.loads((tmp_path / "imported-by-aer").read_text())
        assert (seen["DEPOT_KEY"], seen["REGION"]) == (placeholder("DEPOT_KEY"), "north")

        (tmp_path / "broken").touch()
        error = failure(depot.invoke(), "agent_error")
        assert "raised RuntimeError: cannot log in with [redacted] (main.py, line 20)" in error
        (tmp_path / "broken").unlink()

        depot.provider.script(Call("role"), "done")
        assert answer(depot.invoke()) == "done"
        request = depot.provider.requests[-1]
        assert (request.body["instructions"], outputs(request)) == ("SERVE THE NORTH.", ["tool"])
        assert request.headers["authorization"] == f"Bearer {KEY}"


def test_a_pod_that_cannot_import_the_app_does_not_print_its_secrets(tmp_path):
    (tmp_path / "main.py").write_text("import os\nint(os.environ['DEPOT_KEY'])")
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app")
    services = ForkedServices(tmp_path, environ=os.environ | {"DEPOT_KEY": KEY})
    with contextlib.closing(services), pytest.raises(SetupError, match=r"'\[redacted\]' \(main.py, line 2\)"):
        services.start("toolpod")
        services.wait_ready()
