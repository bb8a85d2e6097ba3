"""What the provider is sent, and through which client."""

import asyncio
import json
import sys

import httpx2
import pytest
from agents import (
    Agent,
    AgentOutputSchema,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    function_tool,
    handoff,
)
from agents.models import _openai_shared
from openai import AsyncAzureOpenAI, AsyncOpenAI
from pydantic import BaseModel

from agentengine._internal import items
from agentengine._internal.specs import ModelSpec, OutputSchema, ToolSpec
from agentengine_testing import Fail, Pause, Reply
from tests.models.calling import KEY, ask, failure, run_plainly, texts, wire

CONVERSATION = [
    {"role": "developer", "content": "Be brief."},
    {"role": "user", "content": [{"type": "input_text", "text": "Où?"}]},
    {"role": "assistant", "content": "Here."},
    items.user_message("Weather?"),
    items.assistant_message("Looking.", "commentary"),
    items.function_call("c1", "weather", '{"city":"Oslo"}', "completed"),
    items.function_call("c2", "search", "{}"),
    items.function_output("c1", "sunny"),
    items.function_output("c2", "nothing"),
]
REGISTERED = {
    "temperature": 0.2,
    "top_p": 0.1,
    "truncation": "auto",
    "metadata": {"team": "desk"},
    "store": True,
    "top_logprobs": 2,
    "extra_headers": {"X-Team": "desk"},
    "extra_query": {"region": "eu"},
    "extra_body": {"top_k": 4},
    "extra_args": {"service_tier": "flex"},
}
PER_CALL = {
    "max_tokens": 99,
    "top_p": 0.5,
    "frequency_penalty": 0.3,
    "presence_penalty": 0.4,
    "parallel_tool_calls": False,
    "verbosity": "low",
    "tool_choice": "weather",
}


class Forecast(BaseModel):
    sky: str


@function_tool
def weather(city: str, days: int = 1) -> str:
    """Look up the weather."""
    return city


@function_tool(strict_mode=False)
def search(query: str = "") -> str:
    return query


@pytest.fixture(params=["compatible", "azure", "azure deployment"])
async def any_client(request, provider):
    if request.param == "compatible":
        client = AsyncOpenAI(base_url=provider.base_url, api_key=KEY, project="p", default_query={"v": "1"})
    else:
        client = AsyncAzureOpenAI(
            azure_endpoint=provider.base_url.removesuffix("/v1"),
            azure_deployment="prod" if request.param == "azure deployment" else None,
            api_key=KEY,
            api_version="2025-04-01-preview",
        )
    async with client:
        yield client


async def assert_same_as_the_runner(provider, agent, caller, spec):
    provider.script(*['{"sky": "clear"}'] * 3)
    await run_plainly(agent, CONVERSATION)
    # A call with other input comes first, and must leave nothing behind.
    await ask(caller, spec=spec)
    await ask(caller, spec=spec, items=CONVERSATION)

    plain, _, ours = provider.requests
    assert wire(ours) == wire(plain)


async def test_a_bare_request_is_the_one_that_the_sdk_sends(provider, register, api, any_client):
    model = api("m", any_client)
    added = (
        ModelSettings(include_usage=True) if api is OpenAIChatCompletionsModel else ModelSettings(store=False)
    )
    agent = Agent(name="desk", model=model, model_settings=added)
    spec = ModelSpec("desk", "main", None, [], {})

    await assert_same_as_the_runner(provider, agent, register(model), spec)


async def test_a_request_with_tools_handoffs_a_schema_and_settings_is_the_one_that_the_sdk_sends(
    provider, register, api, any_client
):
    model, transfer, schema = api("m", any_client), handoff(Agent(name="claims")), AgentOutputSchema(Forecast)
    tools = [weather, search, Agent(name="poet").as_tool("poet", "Writes verse.")]
    agent = Agent(
        name="desk",
        instructions="Help.",
        model=model,
        tools=tools,
        handoffs=[transfer],
        output_type=Forecast,
        model_settings=ModelSettings(
            **REGISTERED | PER_CALL, reasoning={"effort": "high"}, include_usage=True
        ),
    )
    offered = [
        ToolSpec(tool.name, tool.description, tool.params_json_schema, tool.strict_json_schema, kind, "")
        for tool, kind in zip(tools, ["tool", "tool", "agent"], strict=True)
    ]
    offered.append(
        ToolSpec(
            transfer.tool_name, transfer.tool_description, transfer.input_json_schema, True, "handoff", ""
        )
    )
    settings = PER_CALL | {"reasoning": {"effort": "high"}, "timeout": 60}
    output = OutputSchema(schema.name(), schema.json_schema(), True)
    spec = ModelSpec("desk", "main", "Help.", offered, settings, output)

    await assert_same_as_the_runner(provider, agent, register(model, **REGISTERED), spec)


async def test_effort_and_verbosity_come_from_the_agent_then_the_registration(provider, register, client):
    caller = register(OpenAIChatCompletionsModel("m", client), reasoning={"effort": "high"}, verbosity="high")
    provider.script("a", "b", "c")

    await ask(caller)
    await ask(caller, reasoning={"effort": "none"})
    await ask(caller, verbosity="low")

    sent = [(request.body["reasoning_effort"], request.body["verbosity"]) for request in provider.requests]
    assert sent == [("high", "high"), ("none", "high"), ("high", "low")]


@pytest.mark.parametrize("address", ["https://api.openai.com/v1", "http://127.0.0.1/v1"])
async def test_store_is_false_unless_the_app_sets_it_or_the_server_is_another_chat_one(
    register, api, address
):
    sent = []

    def refuse(request):
        sent.append(json.loads(request.content).get("store"))
        return httpx2.Response(400)

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(refuse)) as http:
        client = AsyncOpenAI(base_url=address, api_key=KEY, http_client=http)
        for settings in [{}, {"store": True}, {"extra_body": {"store": True}}]:
            await failure(register(api("m", client), **settings))

    is_other_chat = api is OpenAIChatCompletionsModel and "openai" not in address
    assert sent == [None if is_other_chat else False, True, True]


async def test_store_can_be_a_raw_argument(provider, register, api, client):
    provider.script("Hi")

    await ask(register(api("m", client), extra_args={"store": True}))

    assert provider.requests[0].body["store"] is True


async def test_only_openai_itself_gets_a_cache_key_for_the_session(register, api):
    keys = []

    def refuse(request):
        keys.append(json.loads(request.content).get("prompt_cache_key"))
        return httpx2.Response(400)

    async with httpx2.AsyncClient(transport=httpx2.MockTransport(refuse)) as http:
        official = AsyncOpenAI(base_url="https://api.openai.com/v1", api_key=KEY, http_client=http)
        for session in ["session-a", "session-a", "session-b"]:
            await failure(register(api("m", official)), session=session)
        await failure(register(api("m", official), extra_args={"prompt_cache_key": "mine"}))
        await failure(register(api("m", official.with_options(base_url="http://127.0.0.1/v1"))))

    assert keys[0] == keys[1] != keys[2]
    assert "session-a" not in keys[0]
    assert keys[3:] == ["mine", None]


async def test_a_name_resolves_from_the_environment_when_it_is_called(provider, register, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", "")
    caller = register("some-model")
    provider.script("Hi")

    assert caller.name == "some-model"
    assert "Set OPENAI_API_KEY in the app's .env file" in await failure(caller, "llm_credential_rejected")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    assert texts(await ask(caller)) == ["Hi"]
    [request] = provider.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/responses", f"Bearer {KEY}")


async def test_only_a_name_without_settings_gets_the_sdks_defaults(provider, register, client, monkeypatch):
    monkeypatch.setattr(_openai_shared, "_default_openai_client", client)
    name = "gpt-5.6-luna"
    provider.script(*"abc")

    for caller in (register(name), register(name, top_p=1), register(OpenAIResponsesModel(name, client))):
        await ask(caller)

    assert [request.body.get("reasoning") for request in provider.requests] == [
        {"effort": "none"},
        None,
        None,
    ]


@pytest.mark.parametrize("name", ["openai/m", "anthropic/claude", "meta-llama/Llama-3/8b"])
async def test_a_name_with_any_other_prefix_is_sent_as_written(provider, register, client, monkeypatch, name):
    monkeypatch.setattr(_openai_shared, "_default_openai_client", client)
    provider.script("Hi")

    await ask(register(name))

    assert provider.requests[0].body["model"] == name


@pytest.mark.parametrize(("extra", "module"), [("litellm", "litellm"), ("any-llm", "any_llm")])
async def test_a_prefix_whose_library_is_missing_says_what_to_install(register, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)

    assert f"Add openai-agents[{extra}] to the app's" in await failure(register(f"{extra}/anthropic/claude"))


async def test_a_name_uses_the_sdks_default_client_and_follows_its_key(
    provider, register, client, monkeypatch
):
    monkeypatch.setattr(_openai_shared, "_default_openai_client", client)
    caller = register("some-model")
    provider.script("a", "b")

    await ask(caller)
    client.api_key = "rotated"
    await ask(caller)

    sent = [request.headers["authorization"] for request in provider.requests]
    assert sent == [f"Bearer {KEY}", "Bearer rotated"]


async def test_calls_share_a_connection_but_not_with_the_apps_own_requests(provider, register, api, client):
    caller = register(api("m", client))
    provider.script("app", "a", Fail(500), "b", "app")

    await client.responses.create(model="m", input="")
    await ask(caller)
    await ask(caller)
    await client.responses.create(model="m", input="")

    before, *ours, after = (request._client_port for request in provider.requests)
    assert len(set(ours)) == 1
    assert before == after != ours[0]


async def test_hundreds_of_calls_are_in_flight_at_once(provider, responses):
    pauses = [Pause() for _ in range(500)]
    provider.script(*(Reply(pause, "Hi") for pause in pauses))

    answers = asyncio.gather(*(ask(responses, silence=120) for _ in pauses))
    await asyncio.to_thread(pauses[-1].wait_reached, 120)
    for pause in pauses:
        pause.release()

    assert [texts(answer) for answer in await answers] == [["Hi"]] * 500


async def test_each_call_follows_the_clients_present_settings(provider, register, api, client):
    caller = register(api("m", client))
    provider.script("One", "Two")
    await ask(caller)
    client.api_key, client.project, client.base_url = "rotated", "second", f"{provider.base_url}/next"

    await ask(caller)

    first, second = provider.requests
    assert (first.headers["authorization"], "openai-project" in first.headers) == (f"Bearer {KEY}", False)
    assert (second.headers["authorization"], second.headers["openai-project"]) == ("Bearer rotated", "second")
    assert second.path == first.path.replace("/v1", "/v1/next")


async def test_a_clients_own_callback_hears_of_each_call(provider, register, api, client):
    finished = []
    caller = register(api("m", client.with_options(on_call_finished=finished.append)))
    provider.script("One", "Two")

    await ask(caller)
    await ask(caller)

    assert len(finished) == 2
