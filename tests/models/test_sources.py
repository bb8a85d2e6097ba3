"""Which model a plain agent's spec leads to, and the name that policies see."""

import asyncio
import gc
import sys

import msgspec
import pytest
from agents import (
    Agent,
    ModelProvider,
    ModelSettings,
    MultiProvider,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    set_default_openai_api,
    set_default_openai_client,
    set_default_openai_key,
)
from openai import AsyncOpenAI

from agentengine._internal.errors import TurnError
from agentengine._internal.specs import ModelSpec
from agentengine_adapter.host_service import host
from agentengine_testing import Pause, Reply
from tests.models.calling import KEY, ask, outcome, plain_spec, run_plainly, texts, wire
from toolpod_svc.models import UnknownModel, registry

pytestmark = pytest.mark.usefixtures("sdk_defaults")

# We add these two unless the app sets them.
SETTINGS = {"store": False, "include_usage": True}
DEFAULTS = {
    "the environment": lambda client, patch: None,
    "a client": lambda client, patch: set_default_openai_client(client.with_options(project="p"), False),
    "a key": lambda client, patch: set_default_openai_key("another-key", False),
    "an API": lambda client, patch: set_default_openai_api("chat_completions"),
    "a model": lambda client, patch: patch.setenv("OPENAI_DEFAULT_MODEL", "House-Model"),
}


class Aliases(ModelProvider):
    """A provider of the app's own, which gives each name the next of its models."""

    def __init__(self, *models):
        self.models = iter(models)

    def get_model(self, model_name):
        return next(self.models)


def plain_agent(model):
    return Agent("desk", instructions="Help.", model=model, model_settings=ModelSettings(**SETTINGS))


@pytest.mark.parametrize("default", DEFAULTS)
@pytest.mark.parametrize("name", [None, "m", "openai/m", "openai/meta/llama"])
async def test_a_name_leads_where_it_does_under_the_sdk(provider, pod, client, monkeypatch, name, default):
    DEFAULTS[default](client, monkeypatch)
    provider.script("a", "b")

    await run_plainly(plain_agent(name))
    last = await outcome(pod(), plain_spec(model=name, settings=SETTINGS))

    plain, ours = provider.requests
    assert wire(ours) == wire(plain)
    assert (last.model, texts(last.output)) == (plain.body["model"], ["b"])


async def test_a_module_level_model_is_called_as_under_the_sdk(provider, pod, model):
    provider.script("a", "b")

    await run_plainly(plain_agent(model))
    last = await outcome(pod(own=model), plain_spec(model="ignored", model_at="own", settings=SETTINGS))

    plain, ours = provider.requests
    assert (wire(ours), last.model) == (wire(plain), "m")


@pytest.mark.parametrize("name", [None, "openai/m", "meta/llama"])
async def test_a_module_level_provider_is_asked_as_under_the_sdk(provider, pod, client, name):
    gateway = MultiProvider(openai_client=client, openai_use_responses=False, unknown_prefix_mode="model_id")
    provider.script("a", "b")

    await run_plainly(plain_agent(name), model_provider=gateway)
    last = await outcome(
        pod(gateway=gateway), plain_spec(model=name, provider_at="gateway", settings=SETTINGS)
    )

    plain, ours = provider.requests
    assert (wire(ours), last.model) == (wire(plain), plain.body["model"])


async def test_a_provider_is_asked_for_each_call_and_equal_models_share_a_connection(provider, pod, client):
    models = pod(own=Aliases(*(OpenAIResponsesModel(name, client) for name in ("one", "two", "one"))))
    provider.script(*"abc")

    names = [(await outcome(models, plain_spec(model="fast", provider_at="own"))).model for _ in range(3)]

    assert names == [request.body["model"] for request in provider.requests] == ["one", "two", "one"]
    assert provider.requests[0]._client_port == provider.requests[2]._client_port


async def test_a_provider_that_raises_is_named_without_its_key(pod):
    class Broken(ModelProvider):
        def get_model(self, model_name):
            raise LookupError(f"No {model_name} for {KEY}")

    with pytest.raises(TurnError, match=r"provider own .* raised LookupError: No fast for \[redacted\]"):
        await outcome(pod(own=Broken()), plain_spec(model="fast", provider_at="own"))


@pytest.mark.parametrize(
    ("spec", "lacks"),
    [
        (ModelSpec("desk", "main", None, [], {}), "registers no model 'main'"),
        (plain_spec(model_at="shop:model"), "no Model at 'shop:model'"),
        (plain_spec(model_at="tuned"), "no Model at 'tuned'"),
        (plain_spec(provider_at="agents:OpenAIProvider"), "no ModelProvider at 'agents:OpenAIProvider'"),
        (plain_spec(settings_at=["tuned", "shop:other"]), "no ModelSettings at 'shop:other'"),
    ],
)
async def test_the_pod_uses_only_what_it_has_found_itself(pod, spec, lacks):
    with pytest.raises(UnknownModel, match=lacks):
        pod(tuned=ModelSettings()).caller_for(msgspec.json.encode(spec))


@pytest.mark.parametrize(
    ("name", "code", "fix"),
    [
        ("anthropic/claude", "llm_invocation_failed", "Write 'litellm/anthropic/claude', or 'openai/"),
        ("litellm/anthropic/claude", "llm_invocation_failed", "Add openai-agents[litellm]"),
        ("m", "llm_credential_rejected", "Set OPENAI_API_KEY"),
        (None, "llm_credential_rejected", "Set OPENAI_API_KEY"),
    ],
)
@pytest.mark.parametrize("provider_at", ["", "gateway"])
async def test_a_name_that_cannot_be_used_says_the_fix(pod, monkeypatch, name, code, fix, provider_at):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setitem(sys.modules, "litellm", None)

    try:
        last = await outcome(pod(gateway=MultiProvider()), plain_spec(model=name, provider_at=provider_at))
        said = (last.failure.code, last.failure.message, last.raised)
    except TurnError as error:
        said = (error.code, str(error), b"")

    assert (said[0], fix in said[1], said[2]) == (code, True, b"")


@pytest.mark.parametrize(
    ("fields", "real"),
    [
        ({}, "house"),
        ({"model": "openai/real"}, "real"),
        ({"model": "listed", "model_at": "own"}, "real"),
        ({"model": "listed", "provider_at": "aliases"}, "real"),
    ],
    ids=str,
)
async def test_the_policy_sees_the_name_that_the_provider_gets(
    provider, pod, client, monkeypatch, fields, real
):
    monkeypatch.setenv("OPENAI_DEFAULT_MODEL", "house")
    own = OpenAIResponsesModel("real", client)
    models = pod(own=own, aliases=Aliases(own, own))
    provider.script("Hi")

    denied = await outcome(models, plain_spec(**fields), authorized=["listed", "openai/real"])
    allowed = await outcome(models, plain_spec(**fields), authorized=[real])

    assert (denied.failure.code, denied.model, denied.raised) == ("policy_denied", real, b"")
    assert texts(allowed.output) == ["Hi"]
    assert [request.body["model"] for request in provider.requests] == [real]


async def test_under_the_policy_a_hosted_prompt_cannot_choose_the_model(provider, pod, monkeypatch):
    monkeypatch.setenv("OPENAI_DEFAULT_MODEL", "house")
    provider.script("Hi")

    denied, allowed = [
        await outcome(pod(), plain_spec(model=name, prompt={"id": "p"}), authorized=["house"])
        for name in (None, "house")
    ]

    assert (denied.failure.code, "hosted prompt" in denied.failure.message) == ("policy_denied", True)
    assert (texts(allowed.output), len(provider.requests)) == (["Hi"], 1)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({}, "house"),
        ({"model": "openai/m"}, "m"),
        ({"model": "litellm/anthropic/claude"}, "litellm/anthropic/claude"),
        ({"model_at": "own"}, "far"),
        ({"model": "m", "provider_at": "gateway"}, "m"),
    ],
    ids=str,
)
async def test_the_testing_kit_stands_in_for_every_model(provider, pod, client, monkeypatch, fields, name):
    def stand_in(model):
        return OpenAIResponsesModel(getattr(model, "model", model), client.with_options(project="kit"))

    monkeypatch.setenv("OPENAI_DEFAULT_MODEL", "house")
    monkeypatch.setattr(host, "model_in_place_of", stand_in)
    monkeypatch.setitem(sys.modules, "litellm", None)
    apps_client = AsyncOpenAI(base_url=provider.base_url, api_key=KEY)
    models = pod(
        own=OpenAIChatCompletionsModel("far", apps_client), gateway=OpenAIProvider(openai_client=apps_client)
    )
    provider.script("Hi")

    last = await outcome(models, plain_spec(**fields))

    [request] = provider.requests
    assert (request.headers["openai-project"], request.body["model"], last.model) == ("kit", name, name)


async def test_only_the_last_callers_are_kept_and_a_dropped_one_finishes_its_call(provider, pod, monkeypatch):
    monkeypatch.setattr(registry, "MAX_CACHED_CALLERS", 2)
    models, pause = pod(), Pause()

    def caller(name):
        return models.caller_for(msgspec.json.encode(plain_spec(model=name)))

    provider.script(Reply("Hel", pause, "lo"))
    dropped, busy = caller("dropped"), caller("busy")
    call = asyncio.create_task(ask(dropped))
    await asyncio.to_thread(pause.wait_reached)
    session = dropped._driver._http._session

    assert all(caller(f"m{number}") and caller("busy") is busy for number in range(5))
    assert caller("dropped") is not dropped
    await models.aclose()
    pause.release()

    assert (texts(await call), session.closed) == (["Hello"], True)


async def test_instructions_and_prompts_are_neither_prepared_again_nor_kept(provider, pod, model):
    caller = pod(own=model).caller_for(b'{"model_at": "own"}')
    provider.script(*"abc")

    for user in ("first-user", "second-user", "third-user"):
        await ask(caller, spec=plain_spec(f"Help {user}.", prompt={"id": "p", "variables": {"name": user}}))

    assert "Help third-user." in str(provider.requests[-1].body)
    assert len(caller._prepared) == 1
    assert not [text for text in texts_held_by(caller._prepared) if "-user" in text]


def texts_held_by(root):
    """The strings that can be reached from `root`, without going into modules, classes or the event loop."""
    seen, stack = set(), [root]
    while stack:
        value = stack.pop()
        if id(value) in seen or isinstance(value, type | type(sys) | asyncio.AbstractEventLoop):
            continue
        seen.add(id(value))
        if isinstance(value, str | bytes):
            yield str(value)
        stack += (value.__closure__ or ()) if hasattr(value, "__globals__") else gc.get_referents(value)
