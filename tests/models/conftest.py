import pytest
from agents import Model, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncOpenAI

from agent_engine_sdk_openai_agents._models import Registration
from agentengine_testing import ScriptedProvider
from tests.models.calling import KEY
from toolpod_svc.models import ModelCaller, failures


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
    monkeypatch.setattr(failures, "FIRST_DELAY_SECONDS", 0.01)
    yield model_server
    model_server.reset()


@pytest.fixture
async def client(provider):
    async with AsyncOpenAI(base_url=provider.base_url, api_key=KEY) as client:
        yield client


@pytest.fixture
async def register():
    """Makes the caller for a model and its registered settings."""
    callers = []

    def register(model, **settings):
        callers.append(ModelCaller(Registration("main", model, ModelSettings(**settings))))
        return callers[-1]

    yield register
    for caller in callers:
        await caller.aclose()


@pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatCompletionsModel])
def api(request):
    return request.param


@pytest.fixture(params=[OpenAIResponsesModel, OpenAIChatCompletionsModel, OwnResponsesModel, OwnChatModel])
def caller(request, register, client):
    """Each API, through the SDK's own model and through an app's subclass of it."""
    return register(request.param("m", client))


@pytest.fixture
def chat(register, client):
    return register(OpenAIChatCompletionsModel("m", client))


@pytest.fixture
def responses(register, client):
    return register(OpenAIResponsesModel("m", client))
