"""A short suite for OpenAI's real service. Set OPENAI_API_KEY, and run `pytest -m openai`.

Each test also runs on the scripted provider, which keeps the tests themselves in working order.
"""

import contextlib
import os

import pytest

from agentengine.client import Client, errors
from agentengine_cli.commands.create import MODEL
from agentengine_testing import Call, Citation, Fail, Hosted, Reply, ScriptedProvider
from tests.support.forking import ForkedServices

pytestmark = pytest.mark.timeout(600)

MAIN = f'''
from agents import Agent, ModelSettings, WebSearchTool, function_tool

@function_tool
def shelf_of(title: str) -> str:
    """Say on which shelf a book is."""
    return "Shelf 4417."

@function_tool(needs_approval=True)
def waive_fine(amount: int) -> str:
    """Waive a fine."""
    return "Waived. The receipt is 9052."

def agent(*tools, **settings):
    instructions = "Always use your tool. Then answer in one sentence, and repeat any number that it gave."
    options = {{"model": {MODEL!r}, "tools": list(tools), "model_settings": ModelSettings(**settings)}}
    return Agent("desk", instructions=instructions, **options)

finder = agent(shelf_of)
thinker = agent(waive_fine, reasoning={{"effort": "high", "summary": "auto"}})
searcher = agent(WebSearchTool(), tool_choice="required", reasoning={{"effort": "low"}})
'''


@pytest.fixture(params=["scripted", pytest.param("real", marks=pytest.mark.openai)])
def start(request, tmp_path):
    """Starts the services on an agent. `steps` are only for the scripted provider."""
    with contextlib.ExitStack() as started:

        def start(agent, *steps, key=None, manifest=""):
            if request.param == "real":
                assert os.environ.get("OPENAI_API_KEY"), "Set OPENAI_API_KEY to a key for OpenAI."
                environ = {}
            else:
                provider = started.enter_context(ScriptedProvider())
                provider.script(*steps)
                environ = {"OPENAI_BASE_URL": provider.base_url, "OPENAI_API_KEY": "sk-scripted"}
            environ |= {"OPENAI_API_KEY": key} if key else {}
            (tmp_path / "main.py").write_text(MAIN)
            (tmp_path / "agent.yaml").write_text(f"name: desk\nentrypoint: main:{agent}\n{manifest}")
            services = started.enter_context(ForkedServices(tmp_path, environ=os.environ | environ))
            return services, started.enter_context(Client(services.address))

        yield start


def model_calls(client, turn):
    return [each for each in client.list_activities(turn.execution_id) if each.kind == "model"]


def test_a_tool_loop_streams_and_its_tokens_are_counted(start):
    _, client = start("finder", Call("shelf_of", {"title": "Emma"}), Reply("It is on ", "shelf 4417."))

    stream = client.stream("Where is Emma?")
    events, turn = list(stream), stream.result()

    assert [each.name for each in events if each.kind == "tool_call"] == ["shelf_of"]
    assert "4417" in turn.response
    assert "".join(each.text for each in events if each.kind == "text").endswith(turn.response)
    used = [each.usage for each in model_calls(client, turn)]
    assert all(each.input_tokens and each.output_tokens for each in used)
    assert turn.usage.total_tokens == sum(each.total_tokens for each in used)


def test_kept_reasoning_is_taken_back_after_an_approval_a_crash_and_a_turn(start):
    thinks = Reply(Call("waive_fine", {"amount": 391}), reasoning="Multiply first.")
    services, client = start(
        "thinker", thinks, "The receipt is 9052.", "9052.", manifest="durability: {reasoning: keep}"
    )

    turn = client.invoke("My fine is 17 a day, for as many days as the ninth prime number. Waive all of it.")
    services.kill("runtime")
    services.kill("toolpod")
    services.start()
    turn = client.invoke(session_id=turn.session_id, resume_map={turn.interrupts[0].id: {"confirmed": True}})

    assert "9052" in turn.response
    assert "reasoning" in [item["type"] for item in model_calls(client, turn)[0].output]
    assert "9052" in client.invoke("What was the receipt? Use no tool.", session_id=turn.session_id).response


def test_a_hosted_search_is_recorded_and_the_next_turn_can_carry_it(start):
    search = Hosted("web_search_call", action={"type": "search", "query": "python"})
    reply = Reply(search, "It is on python.org.", Citation("https://www.python.org"), reasoning="Search.")
    _, client = start("searcher", reply, reply)

    turn = client.invoke("Which is the latest release of Python? Cite a source.")

    assert "web_search" in " ".join(each.name for each in client.list_activities(turn.execution_id))
    assert "citation" in [item.kind for item in turn.items]
    assert client.invoke("And the one before it?", session_id=turn.session_id).response


def test_a_refused_key_is_named_and_not_shown(start):
    key = "sk-not-a-real-key-0123456789"
    _, client = start(
        "finder", Fail(401, f"Incorrect API key provided: {key}.", code="invalid_api_key"), key=key
    )

    with pytest.raises(errors.TurnFailed) as failure:
        client.invoke("Hello")

    assert failure.value.code == "llm_credential_rejected"
    assert key not in str(failure.value)
