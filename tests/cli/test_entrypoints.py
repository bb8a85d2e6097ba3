"""An entrypoint on the command line, in a folder with plain SDK code and no agent.yaml."""

import os
import re
import runpy

import pytest
from agents import Agent

from agentengine._internal.config.manifest import ENTRYPOINT_VARIABLE, Manifest, load_manifest
from agentengine._internal.errors import SetupError
from agentengine.client import Client
from agentengine_adapter.app_warnings import app_warnings
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import LoadedApp
from agentengine_adapter.workflow import Workflow
from agentengine_cli.arguments.entrypoints import use_entrypoint
from agentengine_testing import Call, ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, Terminal, point_at, run, the_error
from tests.kit.authors import write_files

SUPPORT = """
from agents import Agent, function_tool

@function_tool(needs_approval=True)
def reset_password(login: str) -> str:
    return f"Reset for {login}."

accounts = Agent(name="accounts", tools=[reset_password])
triage = Agent(name="triage", instructions="Sort.", handoffs=[accounts])
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    app = tmp_path / "Mon café"
    modules = ["support.py", "my-bot.py", "my bot.py", "bot.v2.py", "old code/bot.py", "../outside.py"]
    modules += ["src/desk/__init__.py", "src/desk/support.py", "bots/__init__.py", "bots/billing.py"]
    write_files(app, dict.fromkeys(modules, SUPPORT))
    monkeypatch.chdir(app)
    monkeypatch.setenv(ENTRYPOINT_VARIABLE, "")
    return app


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("support:triage", "support:triage"),
        ("support.py:triage", "support:triage"),
        ("./support.py:triage", "support:triage"),
        ("./support:triage", "support:triage"),
        ("support.py::triage", "support:triage"),
        ("support.triage", "support:triage"),
        ("{app}/support.py:triage", "support:triage"),
        ("my-bot.py:triage", "my-bot:triage"),
        ("src/desk/support.py:triage", "desk.support:triage"),
        ("desk/support.py:triage", "desk.support:triage"),
        ("desk.support.triage", "desk.support:triage"),
        ("src/desk/__init__.py:triage", "desk:triage"),
        ("src/desk/:triage", "desk:triage"),
        ("bots/billing.py:triage", "bots.billing:triage"),
        ("bots.billing", "bots.billing"),
        ("bots/", "bots"),
    ],
)
def test_a_path_means_the_same_as_its_module(app, typed, meant):
    assert load_manifest(use_entrypoint(typed.format(app=app), app)).entrypoint == meant


@pytest.mark.parametrize("typed", ["support.py:triage", "Mon café/support.py:triage"])
def test_with_dir_a_path_may_begin_there_or_in_the_current_folder(app, monkeypatch, typed):
    monkeypatch.chdir(app.parent)
    assert load_manifest(use_entrypoint(typed, app)).entrypoint == "support:triage"


@pytest.mark.parametrize("typed", ["Mon café", "./Mon café/", "Mon café/agent.yaml"])
def test_a_folder_or_its_manifest_means_dir(app, typed):
    assert use_entrypoint(typed, app.parent) == app
    assert not os.environ[ENTRYPOINT_VARIABLE]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("suport.py:triage", "There is no Python file suport.py in"),
        ("../outside.py:triage", "is outside the app's folder"),
        ("my bot.py:triage", "because of the name 'my bot'. Rename that with letters, digits and _ alone."),
        ("bot.v2.py:triage", "because of the name 'bot.v2'"),
        ("old code/bot.py:triage", "or name that folder with --dir"),
        ("support:build()", "Write module:agent or module:function, as in support:triage"),
        (":triage", "Write module:agent"),
        ("", "Write module:agent"),
        ("a" * 300 + ".py:triage", "a" * 100),
    ],
)
def test_what_cannot_be_an_entrypoint_gets_the_fix(app, typed, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        use_entrypoint(typed, app)


def test_validate_needs_no_file_and_its_argument_wins_over_one(app):
    validated = run("agent", "validate", "support:triage", cwd=app)
    assert (validated.stdout, validated.stderr) == ("The app is valid. Its agents: triage, accounts.\n", "")
    (app / "agent.yaml").write_text("entrypoint: support:triage")
    assert run("agent", "validate", "support:accounts", cwd=app).stdout.endswith("Its agents: accounts.\n")


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("./support.py", "Did you mean support:triage?"),
        ("suport:triage", "there is no module suport in that folder"),
        ("scripts/main.py:triage", "To import the files beside it, name {app}/scripts with --dir."),
    ],
)
def test_a_fault_in_loading_names_no_file_that_is_not_there(app, typed, message):
    write_files(app, {"scripts/main.py": "from helpers import triage", "scripts/helpers.py": SUPPORT})
    error = the_error(run("agent", "validate", typed, cwd=app))
    assert message.format(app=app) in error
    assert "agent.yaml" not in error


@pytest.mark.parametrize("name", ["desk ", "caf\udce9"])
def test_a_folder_whose_name_cannot_be_the_apps_is_refused_unless_the_app_has_its_own(tmp_path, name):
    write_files(tmp_path / name, {"support.py": SUPPORT})
    assert "Rename the folder" in the_error(run("agent", "validate", "support:triage", cwd=tmp_path / name))
    write_files(tmp_path / name, {"agent.yaml": "name: desk"})
    assert run("agent", "validate", "support:triage", cwd=tmp_path / name).returncode == 0


def test_settings_for_a_tool_that_does_not_exist_get_a_warning(app):
    (app / "agent.yaml").write_text("tools: {reset_pasword: {timeout: 5}, reset_password: {timeout: 5}}")
    warning = "tools.reset_pasword names no tool, so it has no effect. The nearest is reset_password."
    assert (
        run("agent", "validate", "support:triage", cwd=app).stderr
        == f"Warning: {app}/agent.yaml: {warning}\n"
    )
    with Terminal("dev", "up", "support:triage", *FREE_PORTS, cwd=app) as dev:
        dev.expect(warning)


SHOP = """
from dataclasses import dataclass
from agents import Agent, AgentHooks, RunContextWrapper, Runner, function_tool, input_guardrail
from agents.mcp import MCPServerStdio

@dataclass
class Shopper:
    name: str

@function_tool
def pay(ctx: RunContextWrapper[Shopper], iban: str) -> str: ...
def instructions(ctx: RunContextWrapper[Shopper], agent): ...
@input_guardrail
def check(ctx: RunContextWrapper[Shopper], agent, input): ...
class Audit(AgentHooks[Shopper]): ...

generic = Agent[Shopper](name="desk")
instructed = Agent(name="desk", instructions=instructions)
guarded = Agent(name="desk", input_guardrails=[check])
hooked = Agent(name="desk", hooks=Audit())
paying = Agent(name="desk", tools=[pay])
stock = MCPServerStdio({"command": "stock"})

async def making():
    async with MCPServerStdio({"command": "stock"}) as server:
        await Runner.run(Agent(name="desk", mcp_servers=[server]), "Hi")

async def entering():
    async with stock:
        await Runner.run(Agent(name="desk", mcp_servers=[stock]), "Hi")
"""


@pytest.mark.parametrize(
    ("name", "settings", "advice"),
    [
        *(
            (name, {}, "Put `context: shop:Shopper` in")
            for name in ("generic", "instructed", "guarded", "hooked")
        ),
        ("generic", {"context": "shop:Shopper"}, None),
        ("making", {}, "Write `server = MCPServerStdio(...)` at module level"),
        ("entering", {}, None),
        ("paying", {"tools": {"pay": {"redact_fields": ["iban"]}}}, None),
        ("paying", {"tools": {"pay": {"redact_fields": ["Iban"]}}}, "hides nothing. The nearest is iban."),
    ],
)
def test_code_or_a_setting_that_will_not_work_as_written_gets_a_warning(tmp_path, name, settings, advice):
    (tmp_path / "shop.py").write_text(SHOP)
    shop = runpy.run_path(str(tmp_path / "shop.py"), run_name="shop")
    entrypoint = shop[name] if isinstance(shop[name], Agent) else Workflow(shop[name], "")
    manifest = Manifest(entrypoint=f"shop:{name}", **settings)
    app = LoadedApp(
        entrypoint, manifest, tmp_path, Catalog(shop.items()), manifest.context and shop["Shopper"]
    )

    assert [advice in each for each in app_warnings(app, None)] == ([True] if advice else [])


def test_dev_up_and_replay_need_no_file_and_the_app_is_named_after_its_folder(app):
    with ScriptedProvider() as provider:
        point_at(provider, app)
        provider.script(Call("transfer_to_accounts"), Call("reset_password", {"login": "ada"}), "Done.")
        with Terminal("dev", "up", "support.py:triage", *FREE_PORTS, cwd=app) as dev:
            address = dev.expect(READY)[1]
            with Client(address) as client:
                turn = client.invoke("I am locked out.")
                assert (turn.app, turn.status) == ("Mon café", "suspended")

                replayed = run("replay", "--entrypoint", "support:triage", "--address", address, cwd=app)
                assert replayed.stdout == "Replayed 1 execution: none would break.\n", replayed.stderr

                (app / "support.py").write_text(SUPPORT.replace("Reset for", "Sent a link to"))
                dev.expect("Reloading(?s:.*)Ready")
                assert client.approve(turn).response == "Done."
        assert provider.requests[-1].tool_outputs[-1] == "Sent a link to ada."
    assert not (app / "agent.yaml").exists()
