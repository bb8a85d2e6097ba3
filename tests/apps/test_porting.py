"""Apps that were written for the plain SDK, or for MongoDB Atlas Agent Engine."""

import sys

import httpx2
import pytest

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.errors import SetupError
from agentengine_cli.checks.secrets import secret_warnings
from agentengine_testing import Call, ScriptedProvider
from tests.apps.turns import answer
from tests.cli.commands import REPOSITORY, clean_environment
from tests.support.forking import ForkedServices
from tests.support.manual import code_blocks
from tests.support.stack import approve_all

PLAIN = '''\
from agents import Agent, Runner, function_tool


@function_tool
def find_order(number: str) -> str:
    """Look an order up."""
    return f"Order {number} has shipped."


tracker = Agent(name="tracker", instructions="Trace orders.", model="gpt-5.6-luna", tools=[find_order])
track = tracker.as_tool("track", "Trace an order.")
orders = Agent(name="orders", instructions="Help with orders.", model="gpt-5.6-luna", tools=[track])
triage = Agent(name="triage", instructions="Route the customer.", model="gpt-5.6-luna", handoffs=[orders])

if __name__ == "__main__":
    print(Runner.run_sync(triage, "Where is order 7?").final_output)
'''
AN_APP = code_blocks("writing-an-app.md", "python")[3]
WITHOUT_ITS_RUN = PLAIN.partition("if __name__")[0]
WITH_AN_APP = "from agent_engine_sdk_openai_agents import App\napp = App('shop')\n" + WITHOUT_ITS_RUN


@pytest.fixture
def validate(validate_folder, tmp_path):
    def validate(source, attribute="app"):
        (tmp_path / "ported.py").write_text(source)
        (tmp_path / "agent.yaml").write_text(f"entrypoint: ported:{attribute}")
        return validate_folder(tmp_path)

    yield validate
    sys.modules.pop("ported", None)


def test_an_apps_entrypoint_may_return_plain_agents(validate):
    assert validate(WITH_AN_APP + "app.entrypoint(lambda: triage)") == ["triage", "orders", "tracker"]


def test_an_app_that_calls_the_runner_only_as_a_script_is_valid(validate):
    assert validate(PLAIN, "triage") == ["triage", "orders", "tracker"]


HALF_PORTED = {
    "Remove that call, and send messages with `agentengine invoke` or the client": (
        WITHOUT_ITS_RUN + "Runner.run_sync(triage, 'Hi')"
    ),
    "and send messages with `agentengine invoke` or the client": (
        WITHOUT_ITS_RUN + "import asyncio\nasyncio.run(Runner.run(triage, 'Hi'))"
    ),
    "Did you mean ported:triage?": WITHOUT_ITS_RUN,
    "Did you mean ported:shop?": AN_APP + "shop, app = app, None",
    "a function that is marked @app.entrypoint, and return the first.": WITH_AN_APP,
    "Write @app.tool()": WITH_AN_APP.replace("@function_tool", "@app.tool"),
    "Remove @function_tool": WITH_AN_APP.replace("@function_tool", "@app.tool()\n@function_tool"),
    "Move the call, and the agents that use it, into": WITH_AN_APP.replace('"gpt-5.6-luna"', "app.llm('m')"),
    "share a model the result of one call": AN_APP.replace("model=model", "model=app.llm('m')"),
    "tools=[tool for tool in app.tools() if tool.name == 'find_fine']": (
        AN_APP.replace("app.tools()", "[find_fine]")
    ),
}


@pytest.mark.parametrize("advice", HALF_PORTED)
def test_each_step_of_a_port_is_told_the_next(validate, advice):
    with pytest.raises(SetupError) as refused:
        validate(HALF_PORTED[advice])
    assert advice in str(refused.value)
    assert "Correct the app's code" not in str(refused.value)


def test_a_setting_that_is_parsed_in_capitals_is_traced_to_its_placeholder(validate, monkeypatch):
    monkeypatch.setenv("LOG_LEVEL", "agentengine-secret-placeholder.LOG_LEVEL")
    with pytest.raises(SetupError, match=r"LOG_LEVEL is a secret.*runtime_env"):
        validate("import logging, os\nlogging.Logger('shop', os.environ['LOG_LEVEL'].upper())")


ATLAS_MANIFEST = """
name: rentals
version: 1.0
description: Rents bicycles.
framework: openai-agents
entrypoint: rentals.main:app
features: {memory: true, durable_workflow: true, guardrails: true}
agent_card: {summary: Rents bicycles., capabilities: [refunds]}
a2a: {enabled: false}
build: {python: "3.12"}
config: {currency: EUR}
playground: {enabled: true}
required_secrets: [OPENAI_API_KEY]
scaling: {replicas: 4}
mcp:
sandboxes:
  agent:
    secrets: [OPENAI_*, MONGODB_URI]
    tools: [refund]
    network: {egress_mode: allow_list, egress: [{fqdn: "*.openai.com", ports: [443]}]}
  tool:
    secrets: [PAYMENTS_TOKEN]
    network: {egress_mode: deny_all}
"""

ATLAS_MAIN = '''
import os

from agents import Agent, OpenAIResponsesModel
from dotenv import load_dotenv
from openai import AsyncOpenAI

from agent_engine_sdk_openai_agents import App
from rentals.prompts import INSTRUCTIONS

load_dotenv()

app = App(app_name="Rentals", mongodb_uri=os.environ["MONGODB_URI"], database_name="rentals")
client = AsyncOpenAI(api_key=os.environ["OPENAI_API_KEY"], base_url=os.environ["OPENAI_BASE_URL"])


@app.tool(is_local=False, network={"egress_mode": "deny_all"}, needs_approval=True)
def refund(amount: int) -> dict:
    """Refund a rental."""
    saved = app.memory.save_semantic(text=f"Refunded {amount}.", label="refund")
    currency = app.agent_config["config"]["currency"]
    return {"paid": f"{amount} {currency}", "noted": saved.acknowledged, "by": os.environ["PAYMENTS_TOKEN"]}


@app.entrypoint
def build_agent() -> Agent:
    model = app.llm(OpenAIResponsesModel(os.getenv("OPENAI_MODEL", "gpt-5.6-luna"), client))
    return Agent(name="desk", instructions=INSTRUCTIONS, model=model, tools=app.tools())


app.run()
'''


def write_atlas_app(folder, provider_url):
    (folder / "src/rentals").mkdir(parents=True)
    for name, text in {
        "agent.yaml": ATLAS_MANIFEST,
        "src/rentals/__init__.py": "",
        "src/rentals/prompts.py": "INSTRUCTIONS = 'Rent bicycles.'",
        "src/rentals/main.py": ATLAS_MAIN,
        ".env": f"OPENAI_API_KEY=sk-test\nOPENAI_BASE_URL={provider_url}\nOPENAI_MODEL=own\n"
        "MONGODB_URI=unused\nPAYMENTS_TOKEN=till-3\n",
    }.items():
        (folder / name).write_text(text)


def test_an_app_written_for_atlas_agent_engine_runs_unchanged(tmp_path):
    environ = clean_environment(PYTHONPATH=str(REPOSITORY))
    with ScriptedProvider() as provider:
        write_atlas_app(tmp_path, provider.base_url)
        provider.script(Call("refund", {"amount": 9}), "Refunded.")
        with ForkedServices(tmp_path, environ=environ) as services:
            route = f"{services.http_url}/api/v1/projects/any/workspaces/rentals/invoke"

            def post(**body):
                headers = {"X-Session-ID": "s1"}
                return httpx2.post(route, json=body, headers=headers, timeout=90, trust_env=False).json()

            waiting = post(message="Refund me.", user_id="ada")
            assert answer(post(resume_map=approve_all(waiting))) == "Refunded."
    last = provider.requests[-1]
    assert (last.body["model"], last.instructions) == ("own", "Rent bicycles.")
    assert last.headers["authorization"] == "Bearer sk-test"
    assert last.tool_outputs == ['{"by":"till-3","noted":true,"paid":"9 EUR"}']
    [notice] = load_manifest(tmp_path).warnings
    assert "they run in the tool pod" in notice


def test_a_secret_that_is_set_and_not_granted_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    write_atlas_app(tmp_path, "http://127.0.0.1/v1")
    assert list(secret_warnings(tmp_path, needs_key=True)) == []
    (tmp_path / "agent.yaml").write_text(ATLAS_MANIFEST.replace("OPENAI_*", "OPENAI_API_KEY"))
    [warning] = secret_warnings(tmp_path, needs_key=True)
    assert "does not grant OPENAI_BASE_URL, OPENAI_MODEL. Add" in warning
