"""What `agent validate` and `dev up` tell the author of an app that was written for Atlas."""

import pytest

from agentengine_cli.checks.requirements import ADAPTER, requirement_warnings
from agentengine_cli.checks.secrets import secret_warnings
from agentengine_testing import ScriptedProvider
from tests.cli.commands import FREE_PORTS, READY, REPOSITORY, Terminal, clean_environment, run
from tests.kit.authors import write_files
from tests.support.forking import fork_children
from tests.support.manual import manual_page

MAIN = """
import os

from agents import Agent, OpenAIChatCompletionsModel, set_default_openai_client, set_default_openai_key
from openai import AsyncOpenAI

from agent_engine_sdk_openai_agents import App

app = App(app_name="rentals")


def own(key="LLM_API_KEY"):
    client = AsyncOpenAI(api_key=os.getenv(key), base_url=os.getenv("LLM_BASE_URL"))
    return OpenAIChatCompletionsModel("own", client)


@app.entrypoint
def build():
    {before}
    return Agent(name="desk", model=app.llm({model}))
"""
GRANTS = "sandboxes: {tool: {secrets: [LLM_*]}}"


@pytest.fixture(autouse=True)
def shell(monkeypatch):
    environ = clean_environment(PYTHONPATH=str(REPOSITORY))
    environ.pop("MONGODB_URI", None)
    monkeypatch.setattr("os.environ", environ)
    return environ


def write_app(folder, model="own()", before="", manifest="", dotenv=""):
    main = MAIN.format(model=model, before=before)
    dotenv = f"LLM_API_KEY=own-key\n{dotenv}"
    write_files(folder, {"main.py": main, "agent.yaml": f"entrypoint: main:app\n{manifest}", ".env": dotenv})


def test_validate_and_dev_up_name_the_database_and_the_adapter_and_not_openais_key(tmp_path):
    with ScriptedProvider() as provider:
        write_app(tmp_path, dotenv=f"LLM_BASE_URL={provider.base_url}\nMONGODB_URI=\n")
        write_files(tmp_path, {"pyproject.toml": f'[project]\ndependencies = ["{ADAPTER}>=0.11"]'})
        validated = run("agent", "validate", cwd=tmp_path)
        with Terminal("dev", "up", *FREE_PORTS, cwd=tmp_path) as dev:
            address = dev.expect(READY)[1]
            provider.script("Hello.")
            assert run("invoke", "Hi", "--address", address).stdout == "Hello.\n"
    assert provider.requests[0].headers["authorization"] == "Bearer own-key"
    assert validated.returncode == 0
    for output in (validated.stderr, dev.output):
        assert f"Warning: {tmp_path}/pyproject.toml requires {ADAPTER}" in output
        assert f"Warning: {tmp_path}/.env names MONGODB_URI, which has no value" in output
        assert "OPENAI_API_KEY" not in output
    assert f"requires {ADAPTER}" in run("k8s", "render", "--image", "rentals:1", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("app", "warned"),
    [
        ({"dotenv": "OPENAI_API_KEY=", "manifest": GRANTS}, False),
        ({"model": "'m'", "before": "set_default_openai_client(AsyncOpenAI(api_key='k'))"}, False),
        ({"model": "'m'", "before": "set_default_openai_key(os.environ['LLM_API_KEY'])"}, False),
        ({"model": "os.environ['MODEL']", "dotenv": "MODEL=litellm/anthropic/claude"}, False),
        ({"model": "'m'", "dotenv": "OPENAI_API_KEY=sk-test"}, False),
        ({"model": "'m'"}, True),
        ({"before": "app.llm('m', llm_id='second')"}, True),
        ({"model": "own('OPENAI_API_KEY')"}, True),
    ],
    ids=str,
)
def test_openais_key_is_asked_for_only_when_a_model_lacks_it(tmp_path, monkeypatch, app, warned):
    fork_children(monkeypatch)
    write_app(tmp_path, **app)
    warning = f"OPENAI_API_KEY is not set. To use OpenAI's models, set it in {tmp_path}/.env."
    assert list(secret_warnings(tmp_path, needs_key=True)) == [warning] * warned


def test_a_key_in_the_shell_needs_a_grant_only_when_a_model_lacks_it(tmp_path, shell):
    shell["OPENAI_API_KEY"] = "sk-shell"
    write_app(tmp_path, manifest=GRANTS)
    assert [list(secret_warnings(tmp_path, needs_key=each)) for each in (True, False)] == [[], []]
    write_app(tmp_path, model="'name'", manifest=GRANTS)
    [warning] = secret_warnings(tmp_path, needs_key=True)
    assert "does not grant OPENAI_API_KEY." in warning


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", 'export MONGODB_URI=""'),
        (".env", "# MONGODB_URI="),
        ("agent.yaml", "entrypoint: main:app\nsandboxes: {tool: {secrets: [LLM_*, MONGODB_URI]}}"),
        ("src/rentals/db.py", b"# \xe9\nuri = os.getenv('MONGODB_URI')"),
    ],
)
def test_a_database_address_with_no_value_is_traced_to_the_file_that_names_it(tmp_path, shell, name, text):
    write_app(tmp_path)
    write_files(tmp_path, {name: text})
    [warning] = secret_warnings(tmp_path, needs_key=False)
    assert warning.startswith(f"{tmp_path / name} names MONGODB_URI, which has no value.")
    shell["MONGODB_URI"] = "mongodb://127.0.0.1"
    assert list(secret_warnings(tmp_path, needs_key=False)) == []


def test_a_library_that_names_the_database_address_is_not_taken_for_the_app(tmp_path):
    write_app(tmp_path, dotenv="OLD_MONGODB_URI=")
    write_files(tmp_path, dict.fromkeys([".venv/db.py", "env/lib/site-packages/db.py"], "MONGODB_URI"))
    assert list(secret_warnings(tmp_path, needs_key=False)) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", f"[project]\ndependencies = [\n  'httpx',\n  '{ADAPTER}[mongodb] ~= 0.11',\n]"),
        ("pyproject.toml", "project.dependencies = ['Agent_Engine.SDK-openai_agents; os_name==\"posix\"']"),
        (
            "pyproject.toml",
            f"[project.optional-dependencies]\natlas = ['{ADAPTER}@https://example.com/a.zip']",
        ),
        ("pyproject.toml", f"[dependency-groups]\ndev = [{{include-group = 'a'}}, '{ADAPTER}']"),
        ("pyproject.toml", f"[tool.uv]\ndev-dependencies = ['{ADAPTER}']"),
        ("pyproject.toml", f"[tool.poetry.dependencies]\n{ADAPTER} = '^0.11'"),
        ("pyproject.toml", f"[tool.poetry.group.a.dependencies]\n{ADAPTER} = {{version = '*'}}"),
        ("pyproject.toml", f"\ufeff[tool.hatch.envs.a]\r\nextra-dependencies = ['{ADAPTER}']\r\n"),
        ("requirements.txt", f"httpx\n{ADAPTER}==0.11.10 \\\n    --hash=sha256:00  # the adapter"),
        ("requirements.txt", f"\ufeff{ADAPTER}\r\n"),
        ("requirements.txt", f"-e git+https://example.com/sdk.git#egg={ADAPTER}"),
        ("requirements.txt", f"git+https://example.com/{ADAPTER}.git@main"),
        ("requirements.txt", "./wheels/agent_engine_sdk_openai_agents-0.11.10-py3-none-any.whl"),
        ("requirements-dev.txt", ADAPTER),
        ("requirements.in", ADAPTER),
        ("requirements/base.txt", ADAPTER),
        ("deps/atlas.pip", f"-r ../requirements.txt\n{ADAPTER}"),
    ],
)
def test_the_adapter_is_found_however_it_is_required(tmp_path, name, text):
    write_files(tmp_path, {"requirements.txt": "-r deps/atlas.pip  # shared", name: text})
    [warning] = requirement_warnings(tmp_path)
    assert warning.startswith(f"{tmp_path / name} requires {ADAPTER}, MongoDB's adapter.")


def test_a_mention_of_the_adapter_is_no_requirement(tmp_path):
    others = [f"{ADAPTER}-stubs", f"{ADAPTER}2", f"my-{ADAPTER}", "agent-engine-sdk", "openai-agents"]
    pyproject = f"""
        [project]
        description = "{ADAPTER}"
        dependencies = {others}  # {ADAPTER}
        [tool.uv]
        constraint-dependencies = ["{ADAPTER}<1"]
        [[tool.mypy.overrides]]
        module = "agent_engine_sdk_openai_agents"
    """
    requirements = "\n".join([f"# {ADAPTER}", f"httpx  # via {ADAPTER}", *others])
    write_files(tmp_path, {"pyproject.toml": pyproject, "requirements.txt": requirements})
    assert list(requirement_warnings(tmp_path)) == []


def test_a_file_of_requirements_that_cannot_be_read_is_named_and_the_app_stays_valid(tmp_path):
    write_app(tmp_path)
    write_files(
        tmp_path, {"pyproject.toml": "[project]\nname = ", "requirements.txt": ADAPTER.encode("utf-16")}
    )
    result = run("agent", "validate", cwd=tmp_path)
    toml, text = result.stderr.splitlines()
    assert "pyproject.toml is not valid TOML" in toml
    assert "requirements.txt, line 1: this is not UTF-8 text" in text
    assert (result.returncode, result.stdout) == (0, "The app is valid. Its agents: desk.\n")


def test_the_porting_page_has_the_steps_for_both_warnings():
    page = manual_page("porting.md")
    assert f"pip uninstall {ADAPTER}" in page
    assert "MONGODB_URI=mongodb://" in page
