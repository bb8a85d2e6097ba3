"""Fixtures for the tests of an `App`: its stacks, and validation in this process."""

import sys

import agents
import pytest
from agents.run import get_default_agent_runner, set_default_agent_runner

from agentengine._internal.config.manifest import load_manifest
from agentengine._internal.config.settings import EngineSettings
from agentengine_adapter.host_service import host
from runtime_svc.validation import validate_app

pytest.register_assert_rewrite("tests.apps.turns")

from tests.apps.graphs import on_chat_api  # noqa: E402


@pytest.fixture
def validate_folder(monkeypatch):
    """What `agent validate` runs. Its changes to this process are undone."""
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    monkeypatch.setenv("RUNNER_MODE", "")
    # No app under test should reach a provider. If one tries, it finds nothing here.
    monkeypatch.setenv("OPENAI_BASE_URL", "unused")
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, value in vars(host).items():
        monkeypatch.setattr(host, name, value)
    runner = get_default_agent_runner()
    yield lambda folder: validate_app(folder, load_manifest(folder), EngineSettings.max_agent_depth)
    set_default_agent_runner(runner)
    agents.set_tracing_disabled(True)


@pytest.fixture
def configured_stack(shared_stack):
    """The services with what differs from the defaults, all in one stack."""
    return shared_stack(
        manifest={
            "name": "corner-shop",
            "durability": {"on_changed_agent": "continue", "history_turns": 2, "max_turns": 3},
            "runtime_env": ["REGION"],
        },
        env="REGION=north\nPAYMENT_TOKEN=tok-planted-77aa\n",
        max_tool_bytes=2000,
        max_conversation_bytes=20_000,
        max_json_depth=5,
        max_agent_depth=2,
        toolpod_wait_seconds=2,
    )


@pytest.fixture(params=["responses", "chat"])
def either_api(request, stack):
    """The stack, with its agent on each of the two APIs in turn."""
    if request.param == "chat":
        stack.deploy(on_chat_api)
    return stack
