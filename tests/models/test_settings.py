"""A plain agent's settings, prompt and tools reach the provider as they do under the SDK."""

import dataclasses

import pytest
from agents import (
    Agent,
    FunctionTool,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    function_tool,
    set_default_openai_api,
)
from agents.models import get_default_model_settings

from agentengine._internal.config.placeholders import placeholder
from agentengine._internal.specs import POD_SETTINGS, ModelSpec, ToolSpec
from agentengine_adapter import raw_fields
from agentengine_adapter.models import RegisteredModel
from agentengine_testing import Fail
from tests.models.calling import KEY, ask, outcome, plain_spec, run_plainly, wire
from tests.models.settings import EVERY_SETTING, NEVER_SENT
from toolpod_svc.models import caller as caller_module

# We add these two unless the app sets them.
ADDED = {"store": False, "include_usage": True}


@function_tool
def weather(city: str) -> str:
    """Look up the weather."""
    return city


def offered(tool, **fields):
    return ToolSpec(
        tool.name, tool.description, tool.params_json_schema, tool.strict_json_schema, "tool", "", **fields
    )


async def assert_same_request(provider, agent, models, spec, **config):
    """Returns the body that both sent."""
    provider.reset()
    provider.script("a", "b")
    await run_plainly(agent, **config)
    last = await outcome(models, spec)
    assert last.HasField("output"), last
    plain, ours = provider.requests
    assert wire(ours) == wire(plain)
    return ours.body


def test_every_field_of_the_sdk_has_an_example():
    assert EVERY_SETTING.keys() == {field.name for field in dataclasses.fields(ModelSettings)}


@pytest.mark.parametrize("name", [name for name in EVERY_SETTING if name != "retry"])
async def test_each_field_reaches_the_provider_as_under_the_sdk(provider, pod, model, name):
    given = ADDED | {name: EVERY_SETTING[name]}
    settings = ModelSettings(**given)
    agent = Agent("desk", instructions="Help.", model=model, tools=[weather], model_settings=settings)
    data = {name: value for name, value in given.items() if name not in POD_SETTINGS}
    spec = plain_spec(tools=[offered(weather)], settings=data, model_at="own", settings_at=["tuned"])

    await assert_same_request(provider, agent, pod(own=model, tuned=settings), spec)


async def test_each_example_changes_a_request_of_the_sdk(provider, client):
    """An example that changed no request would make the comparison with the SDK prove nothing."""

    async def requests(**settings):
        provider.reset()
        provider.script("a", "b")
        for api in (OpenAIResponsesModel, OpenAIChatCompletionsModel):
            chosen = ModelSettings(**ADDED | settings)
            await run_plainly(Agent("desk", model=api("m", client), tools=[weather], model_settings=chosen))
        return list(map(wire, provider.requests))

    bare = await requests()

    assert {
        name for name, value in EVERY_SETTING.items() if await requests(**{name: value}) == bare
    } == NEVER_SENT


async def test_the_pods_own_settings_are_resolved_in_order(provider, pod, model):
    own = ModelSettings(**ADDED, extra_headers={"X-A": "1"}, extra_query={"q": "1"}, extra_args={"user": "a"})
    over = ModelSettings(extra_headers={"X-B": "2"}, extra_args={"service_tier": "flex"}, extra_body={"k": 1})
    agent = Agent("desk", instructions="Help.", model=model, model_settings=own)
    spec = plain_spec(settings=ADDED, model_at="model", settings_at=["own", "over"])

    body = await assert_same_request(
        provider, agent, pod(model=model, own=own, over=over), spec, model_settings=over
    )

    assert (body["user"], body["service_tier"], body["k"]) == ("a", "flex", 1)


async def test_the_spec_overrides_the_pods_ordinary_settings_and_may_give_extra_body(provider, pod, model):
    models = pod(model=model, own=ModelSettings(temperature=1, extra_body={"own": 1}))
    secret = placeholder("OPENAI_API_KEY")
    provider.script("Hi")

    await outcome(
        models, plain_spec(settings={"extra_body": {"given": secret}}, model_at="model", settings_at=["own"])
    )

    [request] = provider.requests
    assert (request.body["given"], request.body.keys() & {"own", "temperature"}) == (secret, set())


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"extra_headers": {"X-A": "1"}}, "takes extra_headers only from its own copy"),
        ({"extra_query": {"a": "1"}}, "takes extra_query only from its own copy"),
        ({"extra_args": {"timeout": 1}}, "takes extra_args only from its own copy"),
        ({"extra_body": {"model": "other"}}, "extra_body sets model, which is built for each call"),
        ({"extra_body": {"conversation": "c"}}, "has the provider keep the conversation"),
        ({"temperature": "warm"}, "temperature is not valid"),
    ],
)
async def test_settings_that_the_pod_cannot_take_from_a_spec_send_nothing(
    provider, pod, model, settings, words
):
    last = await outcome(pod(own=model), plain_spec(settings=settings, model_at="own"))

    assert (last.failure.code, last.raised, provider.requests) == ("unsupported_configuration", b"", [])
    assert last.failure.message.startswith("Agent 'desk'")
    assert words in last.failure.message


async def test_the_pod_checks_the_raw_fields_of_its_own_copy_too(provider, pod, model):
    models = pod(RegisteredModel("main", model, ModelSettings(extra_args={"previous_response_id": "r"})))

    last = await outcome(models, ModelSpec("desk", "main", None, [], {}))

    assert (last.failure.code, provider.requests) == ("unsupported_configuration", [])


@pytest.mark.parametrize(
    "name",
    [
        *("model", "input", "messages", "instructions", "prompt", "tools", "stream", "background"),
        *("previous_response_id", "conversation", "conversation_id"),
    ],
)
def test_a_raw_field_that_would_get_past_the_journal_is_refused_wherever_it_is(name):
    settings = ModelSettings(extra_body={name: 1}, extra_args={name: 1, "extra_body": {name: 1}})

    causes = [problem.partition(",")[0] for problem in raw_fields.problems(settings)]

    assert causes == [
        f"{place} sets {name}" for place in ("extra_body", "extra_args", "extra_args['extra_body']")
    ]


async def test_allowed_raw_fields_are_sent_as_under_the_sdk(provider, pod, model):
    raw = {"stop": ["END"], "reasoning": {"effort": "low"}, "reasoning_effort": "low", "verbosity": "low"}
    raw |= {"tool_choice": "auto", "parallel_tool_calls": False, "include": ["a"], "prompt_cache_key": "k"}
    raw |= {"text": {"verbosity": "low"}, "response_format": {"type": "json_object"}}
    settings = ADDED | {"extra_body": raw}
    agent = Agent("desk", instructions="Help.", model=model, model_settings=ModelSettings(**settings))

    body = await assert_same_request(
        provider, agent, pod(own=model), plain_spec(settings=settings, model_at="own")
    )

    assert body.items() >= raw.items()


async def test_a_secret_in_the_pods_own_settings_is_not_echoed(provider, pod, model):
    secret = KEY[::-1]
    provider.script(Fail(400, f"Bad {secret}."))
    models = pod(model=model, own=ModelSettings(extra_body={"api_key": secret}))

    last = await outcome(models, plain_spec(model_at="model", settings_at=["own"]))

    assert "Bad [redacted]." in last.failure.message
    assert secret.encode() not in last.SerializeToString()


@pytest.mark.usefixtures("sdk_defaults")
@pytest.mark.parametrize("api", ["responses", "chat_completions"])
@pytest.mark.parametrize("name", [None, "gpt-5.6-luna"])
@pytest.mark.parametrize("prompt", [None, {"id": "pmpt_1", "version": "2", "variables": {"city": "Oslo"}}])
async def test_a_hosted_prompt_and_the_default_settings_meet_as_under_the_sdk(
    provider, pod, api, name, prompt
):
    set_default_openai_api(api)
    defaults = {
        "reasoning": {"effort": get_default_model_settings(name).reasoning.effort},
        "verbosity": "low",
    }
    spec = plain_spec(
        None, settings=ADDED | defaults, model=name, prompt=prompt, implicit_settings=list(defaults)
    )
    agent = Agent("desk", model=name, prompt=prompt)

    body = await assert_same_request(provider, agent, pod(), spec, model_settings=ModelSettings(**ADDED))

    prompt_decides = api == "responses" and name is None and prompt is not None
    assert body.get("prompt") == (prompt if api == "responses" else None)
    assert bool(body.keys() & {"model", "reasoning", "reasoning_effort"}) != prompt_decides


@pytest.mark.parametrize("instructions", [None, "", 'Say "é😀".'])
async def test_each_call_has_its_own_instructions(provider, pod, model, instructions):
    models = pod(own=model)
    for text in ("Earlier.", instructions):
        agent = Agent("desk", instructions=text, model=model, model_settings=ModelSettings(**ADDED))

        await assert_same_request(provider, agent, models, plain_spec(text, settings=ADDED, model_at="own"))


async def test_a_tools_output_schema_is_offered_and_no_other_option(provider, pod, client):
    model, schema = OpenAIResponsesModel("m", client), weather.params_json_schema
    tool = FunctionTool("look", "Looks.", schema, weather.on_invoke_tool, output_json_schema=schema)
    agent = Agent(
        "desk", instructions="Help.", model=model, tools=[tool], model_settings=ModelSettings(**ADDED)
    )
    options = {"output_json_schema": tool.output_json_schema, "needs_approval": True, "name": "other"}
    spec = plain_spec(tools=[offered(tool, options=options)], settings=ADDED, model_at="own")

    body = await assert_same_request(provider, agent, pod(own=model), spec)

    assert body["tools"][0]["output_schema"] == tool.output_json_schema


async def test_only_the_last_prepared_requests_are_kept(provider, responses, monkeypatch):
    monkeypatch.setattr(caller_module, "MAX_CACHED_REQUESTS", 2)
    provider.script(*"abcd")

    for limit in (1, 2, 3, 1):
        await ask(responses, max_tokens=limit)

    assert [request.body["max_output_tokens"] for request in provider.requests] == [1, 2, 3, 1]
    assert len(responses._prepared) == 2
