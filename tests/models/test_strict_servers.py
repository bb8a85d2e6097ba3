"""Servers that refuse a field which we add to a request, and which the plain SDK does not send."""

import json

import httpx2
import pytest
from agents import OpenAIChatCompletionsModel, OpenAIResponsesModel
from openai import AsyncOpenAI, omit

from agentengine_testing import Fail
from tests.models.calling import KEY, ask, chunk, failure, texts
from tests.models.conftest import OwnChatModel, delegating


def like_gemini(field):
    message = f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
    return httpx2.Response(400, json=[{"error": {"code": 400, "message": message}}])


def like_mistral(field):
    fault = {"type": "extra_forbidden", "loc": ["body", field], "msg": "Extra inputs are not permitted"}
    return httpx2.Response(422, json={"object": "error", "message": {"detail": [fault]}})


def only_in_param(field):
    return httpx2.Response(400, json={"error": {"message": "Unknown parameter.", "param": field}})


@pytest.fixture
async def strict():
    """Makes a client whose server refuses these fields, one at a time, and the list of what it is sent."""
    clients = []

    def make(refusal, *fields, address="http://127.0.0.1/v1"):
        def answer(request):
            sent.append(body := json.loads(request.content))
            if refused := [field for field in fields if field in body]:
                return refusal(refused[0])
            usage = (
                {"usage": {"prompt_tokens": 7, "completion_tokens": 1}} if "stream_options" in body else {}
            )
            event = json.dumps(chunk("stop", content="Hi") | usage)
            return httpx2.Response(200, text=f"data: {event}\n\n")

        sent, http = [], httpx2.AsyncClient(transport=httpx2.MockTransport(answer))
        clients.append(AsyncOpenAI(base_url=address, api_key=KEY, http_client=http))
        return clients[-1], sent

    yield make
    for client in clients:
        await client.close()


@pytest.mark.parametrize("model", [OpenAIChatCompletionsModel, OwnChatModel, delegating])
@pytest.mark.parametrize("refusal", [like_gemini, like_mistral, only_in_param])
@pytest.mark.parametrize("fields", [["store"], ["stream_options"], ["store", "stream_options"]], ids=str)
async def test_a_refused_field_is_left_out_from_then_on(strict, register, model, refusal, fields):
    client, sent = strict(refusal, *fields)
    caller = register(model("m", client))

    first = await ask(caller)
    sent.clear()
    second = await ask(caller, max_tokens=9)

    assert (texts(first), texts(second), len(sent)) == (["Hi"], ["Hi"], 1)
    assert first.input_tokens == second.input_tokens == (0 if "stream_options" in fields else 7)


async def test_a_field_that_the_app_set_is_never_left_out(strict, register):
    client, sent = strict(like_gemini, "store")

    assert '"store"' in await failure(register(OpenAIChatCompletionsModel("m", client), store=False))
    assert len(sent) == 1


async def test_the_app_can_leave_a_field_out_for_a_server_that_names_none(strict, register):
    client, _ = strict(lambda field: httpx2.Response(400), "stream_options")
    caller = register(OpenAIChatCompletionsModel("m", client), extra_args={"stream_options": omit})

    assert texts(await ask(caller)) == ["Hi"]


async def test_openai_itself_is_always_told_not_to_store(strict, register):
    client, sent = strict(like_gemini, "store", address="https://api.openai.com/v1")

    await failure(register(OpenAIResponsesModel("m", client)))

    assert [body["store"] for body in sent] == [False]


async def test_an_error_that_only_mentions_a_field_changes_no_later_request(provider, responses):
    provider.script(Fail(404, "No such vector store."), *[Fail(400, "Unknown vector store.")] * 2, "Hi")

    await failure(responses)
    await failure(responses)
    await ask(responses)

    assert [request.body.get("store") for request in provider.requests] == [False, False, None, False]
