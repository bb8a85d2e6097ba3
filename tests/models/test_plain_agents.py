"""The models and settings of plain agents, on the real services, with the plain Runner as the oracle."""

import importlib.util

import pytest
from agents import RunConfig, Runner
from agents.models import _openai_shared

from agentengine._internal.items import assistant_message, user_message
from agentengine_testing import Call, Fail, RawEvents, Reply
from tests.apps.turns import answer, failure
from tests.models.calling import run_plainly, wire
from tests.models.settings import EVERY_SETTING
from tests.support.stack import API_KEY, Stack

APP = """
import os

from agents import *
from openai import AsyncOpenAI
from openai.types.responses import ResponseOutputMessage

from agentengine._internal.items import assistant_message
from tests.models.settings import EVERY_SETTING

client = AsyncOpenAI(default_headers={"X-Client": "own"})
set_default_openai_client(AsyncOpenAI(default_headers={"X-Client": "default"}), use_for_tracing=False)
gateway = RunConfig(
    model_provider=OpenAIProvider(openai_client=client, use_responses=False),
    model_settings=ModelSettings(temperature=0.5, extra_headers={"X-Run": "nested"}),
)


class Whole(Model):
    async def get_response(self, system_instructions, **given):
        message = ResponseOutputMessage(id="m", **assistant_message(f"I was told: {system_instructions}"))
        return ModelResponse([message], Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


@function_tool
def weather(city: str) -> str:
    return "sunny"


def tuned(name, model, **settings):
    return Agent(name, model=model, tools=[weather], model_settings=ModelSettings(**settings))


key = os.environ["OPENAI_API_KEY"]
poet = Agent("poet", model="small")
retry = {"max_retries": 1, "backoff": {"initial_delay": 0}, "policy": retry_policies.http_status([400])}
AGENTS = [
    Agent("unnamed"),
    Agent("named", model="gpt-5.4"),
    Agent("prefixed", model="openai/gpt-5.4"),
    Agent("prompted", prompt={"id": "pmpt_1", "variables": {"city": "Oslo"}}),
    Agent("dynamic", model="m", instructions=lambda context, agent: f"You are {agent.name}."),
    Agent("nesting", model="m", tools=[poet.as_tool("poet", "Rhymes.", run_config=gateway)]),
    Agent("whole", instructions="Help.", model=Whole()),
    tuned("responses", OpenAIResponsesModel("own", client), **EVERY_SETTING),
    tuned("chat", OpenAIChatCompletionsModel("own", client), **EVERY_SETTING),
    tuned("raw", "m", extra_body={"stop": ["END"]}, extra_args={"reasoning": {"effort": "low"}}),
    tuned("secret", "m", extra_body={"key": key}, extra_query={"k": key}),
    tuned("retrying", "m", retry=retry),
]
desk = Agent("desk", model="m", handoffs=AGENTS)
"""


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    (folder / "plain_models.py").write_text(APP)
    with Stack(folder, {"entrypoint": "plain_models:desk"}) as stack:
        yield stack


@pytest.fixture
def stack(services):
    services.reset()
    return services


@pytest.fixture
async def app(stack, sdk_defaults, monkeypatch):
    """This process's own copy of the app, for the plain Runner."""
    monkeypatch.setenv("OPENAI_BASE_URL", stack.provider.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    found = importlib.util.spec_from_file_location("plain_models", stack.folder / "plain_models.py")
    module = importlib.util.module_from_spec(found)
    found.loader.exec_module(module)
    async with module.client, _openai_shared.get_default_openai_client():
        yield module


def comparable(request):
    """Without the ids that we never send, and the fields that we add unless the app sets them."""
    path, body, headers = wire(request)
    if body.get("store") is False:
        del body["store"]
    for item in body.get("input", ()):
        if item.get("type") in ("message", "function_call"):
            item.pop("id", None)
    del headers["content-length"]
    return path, body, headers


async def compare(stack, app, name, *steps):
    """Hand off to that agent under both. Returns our turn and what we sent."""
    script = [Call(f"transfer_to_{name}", id="handoff"), *steps]
    stack.script(*script)
    plain = await run_plainly(app.desk)
    expected = list(map(comparable, stack.requests))
    stack.provider.reset()
    stack.script(*script)

    turn = stack.invoke("Hello")

    assert answer(turn) == plain.final_output
    assert list(map(comparable, stack.requests)) == expected
    return turn, [request.body for request in stack.requests]


@pytest.mark.parametrize("name", ["unnamed", "named", "prefixed", "prompted", "dynamic", "raw", "secret"])
async def test_the_provider_is_sent_what_the_plain_runner_sends(stack, app, name):
    await compare(stack, app, name, "Hi")


@pytest.mark.parametrize("name", ["responses", "chat"])
async def test_every_setting_on_an_agent_is_sent_as_the_plain_runner_sends_it(stack, app, name):
    _, sent = await compare(stack, app, name, Call("weather", {"city": "Oslo"}, id="c1"), "Sunny.")

    assert [body["metadata"] for body in sent[1:]] == [EVERY_SETTING["metadata"]] * 2


async def test_an_agent_tool_has_the_provider_and_settings_of_its_run_config(stack, app):
    steps = [Call("transfer_to_nesting"), Call("poet", {"input": "rain"}), "A verse.", "Hi"]
    stack.script(*steps * 2)

    await run_plainly(app.desk)
    assert answer(stack.invoke("Hello")) == "Hi"

    plain, ours = stack.requests[2], stack.requests[6]
    # The SDK does not stream an agent tool's run, and the pod always does.
    assert ours.body == plain.body | {"stream": True, "stream_options": {"include_usage": True}}
    assert (ours.path, ours.headers["x-run"], ours.headers["x-client"]) == (plain.path, "nested", "own")


async def test_a_model_that_does_not_stream_answers(stack, app):
    stack.script(*[Call("transfer_to_whole")] * 2)

    plain = await Runner.run(app.desk, "Hello", run_config=RunConfig(tracing_disabled=True))

    assert answer(stack.invoke("Hello")) == plain.final_output == "I was told: Help."


async def test_the_runners_retry_policy_sees_the_providers_status(stack, app):
    _, sent = await compare(stack, app, "retrying", Fail(400, "Not yet."), "Hi")

    assert len(sent) == 3


def test_a_refusal_that_nothing_catches_fails_the_turn_with_its_words(stack):
    stack.script(Reply(refusal="I won't."))

    assert "I won't." in failure(stack.invoke(), "agent_error")


def test_whole_items_are_sent_again_in_the_next_turn(stack):
    compaction = {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}
    cited = {
        "type": "url_citation",
        "url": "https://example.com/",
        "title": "T",
        "start_index": 0,
        "end_index": 2,
    }
    message = assistant_message("Hi", "final_answer")
    message["content"][0]["annotations"] = [cited]
    output = [compaction, message | {"id": "msg_1"}]
    stack.script(RawEvents({"type": "response.completed", "response": {"output": output}}), "Again")

    first = stack.invoke("one")
    second = stack.invoke("two", session_id=first["session_id"])

    assert (answer(first), answer(second)) == ("Hi", "Again")
    assert stack.requests[1].body["input"] == [user_message("one"), compaction, message, user_message("two")]
