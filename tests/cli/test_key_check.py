"""Whether plain agents need OPENAI_API_KEY. `test_atlas_warnings.py` has the cases of `app.llm`."""

import pytest

from agentengine_cli.checks.api_key import models_lack_key
from tests.cli.commands import REPOSITORY, clean_environment
from tests.support.forking import fork_children

PRELUDE = """
from agents import Agent, OpenAIProvider, OpenAIResponsesModel, RunConfig, set_default_openai_key
from openai import AsyncOpenAI

from agent_engine_sdk_openai_agents import App

client = AsyncOpenAI(api_key="own-key")
own = OpenAIResponsesModel("own", client)
"""
AN_APP = """
main = App(app_name="shop")

@main.entrypoint
def build():
    return Agent("desk", model=main.llm(own), handoffs=[Agent("claims", model="m")])
"""
AN_AGENT_TOOL = 'main = Agent("desk", model=own, tools=[Agent("poet").as_tool("poet", "Rhymes.", {})])'


@pytest.mark.parametrize(
    ("source", "lacks"),
    [
        ('main = Agent("desk")', True),
        ('main = Agent("desk", model="openai/m")', True),
        ('main = Agent("desk", model="typo/m", handoffs=[Agent("claims", model="m")])', True),
        ('judge = Agent("judge")\nmain = Agent("desk", model=own)', True),
        (AN_AGENT_TOOL.format("run_config=RunConfig(model='m')"), True),
        (AN_APP, True),
        ('main = Agent("desk", model=own)', False),
        ('main = Agent("desk", model="litellm/anthropic/claude")', False),
        ('set_default_openai_key("own-key")\nmain = Agent("desk")', False),
        (AN_AGENT_TOOL.format("run_config=RunConfig(model=own)"), False),
        (
            AN_AGENT_TOOL.format("run_config=RunConfig(model_provider=OpenAIProvider(openai_client=client))"),
            False,
        ),
    ],
)
def test_the_key_is_lacking_when_an_agent_would_use_the_default_client(tmp_path, monkeypatch, source, lacks):
    fork_children(monkeypatch)
    (tmp_path / "shop.py").write_text(PRELUDE + source)
    (tmp_path / "agent.yaml").write_text("entrypoint: shop:main")

    assert models_lack_key(tmp_path, clean_environment(PYTHONPATH=str(REPOSITORY))) == lacks
