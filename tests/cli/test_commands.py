"""The commands that need no running service."""

import socket
import subprocess
import sys
import tomllib

import pytest

from tests.cli.commands import AGENTENGINE, REPOSITORY, Terminal, run, the_error
from tests.kit.authors import run_pytest, write_files
from tests.support.programs import require_program


@pytest.mark.parametrize(
    ("template", "agents"),
    [
        ("bookshop-agent-openai", "help_desk"),
        ("hello-world-agent-openai", "assistant"),
        ("insurance-agent-openai", "front_desk, claims, assessor"),
        ("newsletter-workflow-openai", "planner, writer"),
    ],
)
def test_a_new_app_is_valid_and_passes_its_own_tests_with_no_key(tmp_path, template, agents):
    app = tmp_path / "Mon café"
    assert "Created Mon-cafe in" in run("create", "--template", template, "--dir", app).stdout
    validated = run("agent", "validate", cwd=app)
    assert (validated.stdout, validated.stderr) == (f"The app is valid. Its agents: {agents}.\n", "")
    tests = run_pytest(app)
    assert tests.returncode == 0, tests.stdout
    assert "test_turns.py .." in tests.stdout
    assert not {".agentengine", "data"} & {path.name for path in app.iterdir()}


def test_a_new_app_keeps_secrets_and_state_out_of_git_and_images(tmp_path):
    git = require_program("git", "Install it with your package manager.")
    run("create", "--dir", tmp_path)
    run("init", program=git, cwd=tmp_path)
    ignored = run("check-ignore", ".env", ".agentengine/engine.db", "agent.yaml", program=git, cwd=tmp_path)
    assert ignored.stdout.split() == [".env", ".agentengine/engine.db"]
    assert {"**/.env", ".agentengine/"} <= set((tmp_path / ".dockerignore").read_text().split())
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0


def test_create_asks_on_a_terminal(tmp_path):
    with Terminal("create", cwd=tmp_path) as terminal:
        terminal.expect(r"Template .*: ")
        terminal.type("\n")
        terminal.expect(r"Name \[bookshop-agent\]: ")
        terminal.type("desk\n")
        assert terminal.exit_status() == 0
    assert 'name: "desk"' in (tmp_path / "desk/agent.yaml").read_text()


def test_the_default_template_imports_nothing_of_this_project(tmp_path):
    run("create", "--yes", "--dir", tmp_path)
    code = "import sys, bookshop.main; print(*sys.modules)"
    imported = run("-c", code, program=sys.executable, cwd=tmp_path / "src").stdout.split()
    assert "agents" in imported
    assert [name for name in imported if name.startswith(("agentengine", "agent_engine"))] == []


def test_create_overwrites_nothing(tmp_path):
    (tmp_path / ".env").write_text("MINE=1")
    assert "already has .env" in the_error(run("create", "--dir", tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(".env", "MINE=1")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["create", "--template", "../common"], "Choose one of bookshop-agent-openai, hello-world-agent"),
        (["create", "--name", 'a"); import os #'], "cannot be an app's name"),
        (["create", "--dir", "a" * 300], "Name another folder with --dir"),
        (["agent", "validate"], "`agentengine replay --entrypoint support:triage`, or write the file"),
        (["dev", "up", "--dir", "absent"], "There is no agent.yaml in"),
        (["runtime"], "There is no agent.yaml in"),
        (["engine", "--lease-seconds", "nan"], "--lease-seconds is nan"),
        (["invoke", "--resume", "{}", "--session", "s"], "--resume is empty"),
        (
            ["invoke", "--resume", '{"a": {"confirmed": "no"}}', "--session", "s"],
            "not a JSON object of answers",
        ),
        (["invoke", "--resume", '{"a": {"confirmed": true}}'], "Give it with --session"),
        (["invoke", "Hi", "--context", "{language: Spanish}"], "--context is not JSON"),
        (["invoke", "Hi", "--context", "[" * 50_000], "--context is not JSON"),
        (["invoke", "Hi", "--context", '["Spanish"]'], "--context is not a JSON object"),
        (["invoke", "Hi", "--context", '{"a": NaN}'], "NaN is not a finite number"),
        (["dev", "up", "support:triage", "--dir", "absent"], "There is no folder"),
        (["invoke", "caf\udce9"], "The message is not UTF-8"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(tmp_path, arguments, message):
    assert message in the_error(run(*arguments, cwd=tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_service_reads_its_flags_from_the_environment(tmp_path):
    assert "--max-json-depth is 0" in the_error(run("engine", cwd=tmp_path, AGENTENGINE_MAX_JSON_DEPTH="0"))


def test_invoke_with_no_engine_says_how_to_start_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        message = the_error(run("invoke", "Hello", "--address", address))
    assert f"No engine answers at {address}. Start one with `agentengine dev up`" in message


def test_validate_refuses_what_a_turn_would_and_gives_the_app_no_secret(tmp_path):
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app\nmemroy: true")
    (tmp_path / ".env").write_text("TOKEN=hunter2")
    (tmp_path / "main.py").write_text(
        "import os, agents, dotenv\n"
        "from agent_engine_sdk_openai_agents import App\n"
        "dotenv.load_dotenv(override=True)\n"
        "app = App('desk')\n"
        "app.entrypoint(lambda: agents.Agent(name=os.environ['TOKEN'], tools=[agents.ComputerTool(id)]))\n"
    )
    result = run("agent", "validate", "--dir", tmp_path)
    warning, _, name, tool = result.stderr.splitlines()
    assert result.returncode == 2
    assert warning.endswith("line 2: memroy is not a known key. The nearest is memory.")
    assert "placeholder.TOKEN" in tool
    assert "a ComputerTool" in tool
    assert "TOKEN is a secret" in name


HALF_PORTED = """
from agents import Agent, ComputerTool, ModelSettings, handoff
from agent_engine_sdk_openai_agents import App

app = App("desk")

def find(): ...

@app.entrypoint
def build():
    model = app.llm("m", settings=ModelSettings(tool_choice="auto"))
    clerk = Agent("clerk", model=model, input_guardrails=[find])
    billing = Agent("billing", model=model, mcp_servers=["bills"])
    desk = Agent("desk", model="gpt-5", tools=[find, ComputerTool(id), clerk.as_tool("ask", "Ask.")])
    desk.handoffs = ["sales", handoff(billing)]
    return desk
"""


def test_validate_gives_every_refusal_at_once(tmp_path):
    write_files(tmp_path, {"agent.yaml": "entrypoint: main:app", "main.py": HALF_PORTED})
    result = run("agent", "validate", "--dir", tmp_path)
    beginnings = [
        "Error: The app has 6 things to change:",
        "- app.llm(llm_id='__default__'): tool_choice",
        "- Agent 'desk': handoffs holds 'sales'",
        "- Agent 'desk', tool 'find': it is a plain function",
        "- Agent 'desk', tool 'computer_use_preview': a ComputerTool",
        "- Agent 'clerk': <function find",
        "- Agent 'billing': mcp_servers holds 'bills'",
    ]
    assert (result.returncode, result.stdout) == (2, "")
    for line, beginning in zip(result.stderr.splitlines(), beginnings, strict=True):
        assert line.startswith(beginning), result.stderr


def test_validate_takes_the_engines_limit_on_nesting(tmp_path):
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app")
    (tmp_path / "main.py").write_text(
        "from agents import Agent\n"
        "from agent_engine_sdk_openai_agents import App\n"
        "app = App('desk')\n"
        "def level(n, model):\n"
        "    tools = [level(n - 1, model).as_tool('ask', 'Ask.')] if n else []\n"
        "    return Agent(name=str(n), model=model, tools=tools)\n"
        "app.entrypoint(lambda: level(3, app.llm('m')))\n"
    )
    refused = run("agent", "validate", "--dir", tmp_path, AGENTENGINE_MAX_AGENT_DEPTH="2")
    assert "nest 3 levels deep, and the limit is 2" in the_error(refused)


@pytest.mark.parametrize("module", ["email", "agents.main"])
def test_an_app_that_is_named_like_a_library_is_told_to_rename(tmp_path, module):
    source = tmp_path / f"{module.replace('.', '/')}.py"
    source.parent.mkdir(exist_ok=True)
    source.write_text("from agent_engine_sdk_openai_agents import App\napp = App('desk')")
    (tmp_path / "agent.yaml").write_text(f"entrypoint: {module}:app")
    assert "the name of a library. Rename" in the_error(run("agent", "validate", "--dir", tmp_path))


def test_the_version_flag_prints_the_projects_version():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert run("--version").stdout == f"open-agent-engine {project['version']}\n"


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", AGENTENGINE, "--help"]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert not imported & {"agents", "grpc", "pydantic"}


def test_another_distribution_with_our_import_name_is_pointed_out(tmp_path):
    record = tmp_path / "other_adapter-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: other-adapter\nVersion: 1.0\n")
    (record / "RECORD").write_text("agent_engine_sdk_openai_agents/__init__.py,,\n")
    assert "pip uninstall other-adapter" in run("--help", PYTHONPATH=str(tmp_path)).stderr
    assert run("--help").stderr == ""
