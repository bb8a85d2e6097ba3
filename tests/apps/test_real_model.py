"""A real model calls a tool and answers from its result. Run it with `pytest -m real_model`."""

import os

import httpx2
import pytest

from agentengine_cli.local.services import LocalServices
from tests.apps.turns import answer

pytestmark = pytest.mark.real_model

MAIN = '''
import os
from agents import Agent, ModelSettings, {model_class}
from openai import AsyncOpenAI
from agent_engine_sdk_openai_agents import App

app = App("weather")

@app.tool()
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is 23 degrees and sunny in {{city}}."

@app.entrypoint
def build():
    settings = ModelSettings(temperature=0, max_tokens=200)
    model = app.llm({model_class}({name!r}, AsyncOpenAI()), settings=settings)
    return Agent(name="weather", instructions="Use the tools to answer.", model=model, tools=app.tools())
'''


@pytest.mark.timeout(600)
@pytest.mark.parametrize("model_class", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
def test_a_real_model_answers_from_a_tools_result(tmp_path, model_class):
    address, name = os.environ.get("REAL_MODEL_BASE_URL"), os.environ.get("REAL_MODEL_NAME")
    assert address and name, "Set REAL_MODEL_BASE_URL and REAL_MODEL_NAME to an OpenAI-compatible server's."
    (tmp_path / "main.py").write_text(MAIN.format(model_class=model_class, name=name))
    (tmp_path / "agent.yaml").write_text("entrypoint: main:app\n")
    secrets = {"OPENAI_BASE_URL": address, "OPENAI_API_KEY": os.environ.get("REAL_MODEL_API_KEY", "none")}
    with (
        LocalServices(tmp_path, environ=os.environ | secrets) as services,
        httpx2.Client(base_url=services.http_url, timeout=400, trust_env=False) as http,
    ):
        turn = http.post("/invoke", json={"message": "What is the weather in Paris?"}).json()
        activities = http.get(f"/api/v1/executions/{turn['execution_id']}/activities").json()["activities"]
    print(turn["response"], turn["usage"])
    assert "23" in answer(turn)
    assert [each["kind"] for each in activities] == ["model", "tool", "model"]
    assert (activities[1]["name"], activities[1]["input"]) == ("get_weather", {"city": "Paris"})
    assert turn["usage"]["output_tokens"] > 0
