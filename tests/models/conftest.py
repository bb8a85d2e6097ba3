"""Fixtures that call the scripted provider through the pod's model code, in the test's own process."""

from pathlib import Path

import pytest
from agents import Agent, Model, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel
from agents.models import _openai_shared, openai_provider
from openai import AsyncOpenAI

from agent_engine_sdk_openai_agents import App
from agentengine._internal.config.manifest import Manifest
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import Graph, LoadedApp
from agentengine_adapter.models import RegisteredModel
from agentengine_testing import ScriptedProvider
from tests.models.calling import KEY
from toolpod_svc.models import ModelRegistry, retries


class OwnResponsesModel(OpenAIResponsesModel):
    pass


class OwnChatModel(OpenAIChatCompletionsModel):
    pass


def delegating(name, client):
    """A model of the app's own that passes each call on, as one with a fallback does."""
    inner = OpenAIChatCompletionsModel(name, client)

    class Delegating(Model):
        get_response, stream_response = inner.get_response, inner.stream_response

    return Delegating()


@pytest.fixture(scope="package")
def model_server():
    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture
def provider(model_server, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.01)
    yield model_server
    model_server.reset()


@pytest.fixture
async def client(provider):
    async with AsyncOpenAI(base_url=provider.base_url, api_key=KEY) as client:
        yield client


@pytest.fixture
async def sdk_defaults(provider, monkeypatch):
    """Points the SDK's default provider at the scripted one, and undoes what `set_default_...` does."""
    monkeypatch.setenv("OPENAI_BASE_URL", provider.base_url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_DEFAULT_MODEL", raising=False)
    for name in ("_default_openai_key", "_default_openai_client", "_use_responses_by_default"):
        monkeypatch.setattr(_openai_shared, name, getattr(_openai_shared, name))
    # The SDK shares one HTTP client, whose connections would belong to an earlier test's event loop.
    monkeypatch.setattr(openai_provider, "_http_client", None)
    async with openai_provider.shared_http_client():
        yield


@pytest.fixture
async def pod():
    """Makes the models of a pod whose app holds these objects, each found under its keyword.

    Unless `durability` says otherwise, a call has three tries, as an App's has.
    """
    made = []

    def pod(*registrations, is_app=True, durability=None, **objects):
        graph = Graph(Agent("desk"), {each.llm_id: each for each in registrations}, Catalog(objects.items()))
        manifest = Manifest(entrypoint="desk:desk", durability=durability or {})
        app = LoadedApp(App("desk") if is_app else graph.first_agent, manifest, Path(), graph.catalog)
        made.append(ModelRegistry(app, lambda: graph))
        return made[-1]

    yield pod
    for models in made:
        await models.aclose()


@pytest.fixture
def register(pod):
    """Makes the caller for a model and its registered settings."""

    def register(model, keep=False, **settings):
        registration = RegisteredModel("main", model, ModelSettings(**settings))
        return pod(registration, durability={"reasoning": "keep" if keep else "drop"}).caller_for(
            b'{"llm_id": "main"}'
        )

    return register


@pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatCompletionsModel])
def api(request):
    return request.param


@pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatCompletionsModel, OwnResponsesModel, OwnChatModel])
def model(request, client):
    """Each API, through the SDK's own model and through an app's subclass of it."""
    return request.param("m", client)


@pytest.fixture(params=[OpenAIChatCompletionsModel, OwnChatModel])
def chat_model(request, client):
    return request.param("m", client)


@pytest.fixture(params=[OpenAIResponsesModel, OwnResponsesModel])
def responses_model(request, client):
    return request.param("m", client)


@pytest.fixture
def caller(register, model):
    return register(model)


@pytest.fixture
def chat(register, client):
    return register(OpenAIChatCompletionsModel("m", client))


@pytest.fixture
def responses(register, client):
    return register(OpenAIResponsesModel("m", client))
