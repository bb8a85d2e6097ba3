"""A failure tells the runtime what the SDK would have raised, unless the app's code may not catch it."""

import socket

import msgspec
import pytest
from agents import (
    Agent,
    ModelBehaviorError,
    ModelRefusalError,
    ModelSettings,
    ModelTimeoutError,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    UserError,
)
from openai import APIConnectionError, APIStatusError, AsyncOpenAI

from agentengine._internal.specs import RaisedError
from agentengine_testing import Fail, Pause, RawEvents, Reply
from tests.models.calling import KEY, outcome, plain_spec, run_plainly
from tests.models.conftest import OwnChatModel


@pytest.fixture
async def client(provider):
    async with AsyncOpenAI(base_url=provider.base_url, api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture
def both(pod):
    """Gives the plain Runner's error, which must be of this class, and the pod's account of it."""

    async def both(model, kind, **settings):
        with pytest.raises(kind) as plain:
            await run_plainly(Agent("desk", model=model, model_settings=ModelSettings(**settings)))
        last = await outcome(pod(own=model), plain_spec(settings=settings, model_at="own"))
        ours = msgspec.json.decode(last.raised, type=RaisedError)
        assert (ours.type, ours.code) == (kind.__name__, "")
        return plain.value, ours

    return both


@pytest.mark.parametrize("status", [400, 401, 429, 503])
async def test_an_http_error_has_its_status_and_no_key(provider, both, model, status):
    provider.script(*[Fail(status, f"Not with {KEY}.")] * 4)

    plain, ours = await both(model, APIStatusError)

    assert ours.status == plain.status_code == status
    assert ours.message.endswith("Not with [redacted].")


async def test_a_refusal_has_the_models_words(provider, both, model):
    provider.script(*[Reply(refusal="I won't.")] * 2)

    plain, ours = await both(model, ModelRefusalError)

    assert ours.message == plain.refusal == "I won't."


async def test_a_timeout_has_its_seconds(provider, both, model):
    provider.script(*(Reply("Hel", Pause()) for _ in range(4)))

    plain, ours = await both(model, ModelTimeoutError, timeout=0.25)

    assert float(ours.message) == plain.timeout_seconds == 0.25


async def test_a_provider_that_cannot_be_reached_is_a_connection_error(both, model, client):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        client.base_url = f"http://127.0.0.1:{not_listening.getsockname()[1]}/v1"

        _, ours = await both(model, APIConnectionError)

    assert "The connection to 127.0.0.1" in ours.message


async def test_a_response_at_its_token_limit_is_the_models_behaviour(provider, both, model):
    provider.script(*[Reply(reasoning="Hmm.", finish="length")] * 2)

    _, ours = await both(model, ModelBehaviorError)

    assert "max_tokens" in ours.message


async def test_an_error_inside_a_stream_has_no_http_status(provider, pod, model):
    provider.script(*[RawEvents({"error": {"code": 503, "message": "Later."}})] * 3)

    last = await outcome(pod(own=model), plain_spec(model_at="own"))

    expected = RaisedError("ModelBehaviorError", "The provider reported an error: Later.")
    assert msgspec.json.decode(last.raised, type=RaisedError) == expected


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OwnChatModel])
async def test_a_request_that_the_sdk_refuses_to_make_cannot_be_caught(provider, pod, client, kind):
    model, input = kind("m", client), [{"type": "compaction", "encrypted_content": "opaque"}]
    with pytest.raises(UserError) as plain:
        await run_plainly(Agent("desk", model=model), input)

    last = await outcome(pod(own=model), plain_spec(model_at="own"), items=input)

    assert str(plain.value) in last.failure.message
    assert (last.raised, provider.requests) == (b"", [])


async def test_an_argument_that_the_client_does_not_take_cannot_be_caught(provider, pod, client):
    models = pod(own=OpenAIResponsesModel("m", client), tuned=ModelSettings(extra_args={"top_k": 4}))

    last = await outcome(models, plain_spec(model_at="own", settings_at=["tuned"]))

    assert ("top_k" in last.failure.message, last.raised, provider.requests) == (True, b"", [])
