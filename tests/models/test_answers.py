"""What a provider's stream becomes."""

import json
import re

import httpx2
import pytest
from agents import Model, OpenAIChatCompletionsModel
from agents.models.chatcmpl_stream_handler import ChatCmplStreamHandler
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import Response

from agentengine._internal.items import assistant_message, decode, function_call
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from agentengine_testing import Call, Pause, RawEvents, Reply
from tests.models.calling import KEY, ask, calls, chunk, failure, texts
from tests.models.conftest import OwnChatModel, delegating


def completed(*items, **fields):
    return {"type": "response.completed", "response": {"output": list(items), **fields}}


def message(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


async def test_text_streams_and_the_output_has_calls_and_usage_but_no_reasoning_or_ids(provider, caller):
    usage = {"input_tokens": 30, "cached_tokens": 20, "output_tokens": 9, "reasoning_tokens": 4}
    provider.script(Reply("One ", "moment.", Call("look", '{"a": 1.0}'), reasoning="Hmm.", usage=usage))
    deltas = []

    output = await ask(caller, deltas=deltas)

    assert deltas == ["One ", "moment."]
    assert re.fullmatch("(resp_|chatcmpl-)[0-9a-f]{24}", output.response_id)
    named = {"response_model": "m", "response_id": output.response_id}
    assert output == ModelOutput(items=output.items, deltas=[4, 7], **named, **usage)
    said, call = decode(output.items)
    call.pop("status", None)
    assert [said, call] == [assistant_message("One moment."), function_call("call_1", "look", '{"a": 1.0}')]


async def test_only_the_responses_api_gives_a_call_a_status(provider, responses, chat):
    provider.script(Call("look"), Call("look"))

    assert decode((await ask(responses)).items) == [function_call("call_1", "look", "{}", "completed")]
    assert decode((await ask(chat)).items) == [function_call("call_2", "look", "{}")]


async def test_ids_and_arguments_are_returned_as_given(provider, register, api, client):
    provider.script(Reply(Call("a", '{"id": ', id=""), Call("a", "[]", id=""), Call("b", "", id="x.y")))

    output = await ask(register(api("m", client)))

    assert calls(output) == [("", "a", '{"id": '), ("", "a", "[]"), ("x.y", "b", "")]


@pytest.mark.parametrize("reply", [Reply(), Reply(""), Reply(reasoning="Hmm.")])
async def test_an_empty_reply_has_no_message(provider, caller, reply):
    provider.script(reply)

    output = await ask(caller)

    assert re.fullmatch("(resp_|chatcmpl-)[0-9a-f]{24}", output.response_id)
    named = {"response_model": "m", "response_id": output.response_id}
    assert output == ModelOutput(items=b"[]", input_tokens=10, output_tokens=5, **named)


@pytest.mark.parametrize(
    ("reply", "words"),
    [(Reply(refusal="I won't."), "I won't."), (Reply(finish="content_filter"), "content filter")],
)
async def test_a_refusal_is_the_agents_error(provider, caller, reply, words):
    provider.script(reply)

    assert words in await failure(caller, "agent_error")
    assert len(provider.requests) == 1


async def test_a_refusal_beside_a_call_is_text(provider, caller):
    provider.script(Reply(Call("look"), refusal="Not the rest."))

    output = await ask(caller)

    assert (texts(output), calls(output)) == (["Not the rest."], [("call_1", "look", "{}")])


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(cut=True), "ended before"),
        (Reply("Hel", cut=True), "ended before"),
        (Reply(Call("pay"), cut=True), "ended before"),
        (Reply(reasoning="Hmm.", finish="length"), "max_tokens"),
        (Reply("Paying.", Call("pay"), finish="length"), "max_tokens"),
        (Reply(Call("pay"), finish="content_filter"), "content_filter"),
    ],
)
async def test_an_unfinished_response_fails_once(provider, caller, reply, words):
    provider.script(reply)

    assert words in await failure(caller)
    assert len(provider.requests) == 1


async def test_text_at_the_token_limit_is_complete_only_on_chat(provider, chat, responses):
    provider.script(*[Reply("As far as", finish="length")] * 2)

    assert texts(await ask(chat)) == ["As far as"]
    assert "max_tokens" in await failure(responses)


async def test_a_call_that_ends_with_stop_is_kept(provider, caller):
    provider.script(Reply(Call("look"), finish="stop"))

    assert calls(await ask(caller)) == [("call_1", "look", "{}")]


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        pytest.param(
            [(0, "a", "f", '{"n":'), (0, None, None, "1}"), (0, "b", "f", ""), (0, None, None, '{"n":2}')],
            [("a", "f", '{"n":1}'), ("b", "f", '{"n":2}')],
            id="two calls at index 0",
        ),
        pytest.param(
            [(0, "", "f", '{"n":1}'), (0, "", "f", ""), (0, None, None, '{"n":2}'), (0, "", "g", "")],
            [("", "f", '{"n":1}'), ("", "f", '{"n":2}'), ("", "g", "")],
            id="and with no ids",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":'), (0, "b", "f", "2}")],
            [("a", "f", '{"n":2}')],
            id="a new id for each fragment",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":'), (0, None, None, "1}"), (0, "a", "f", '{"n": 1}')],
            [("a", "f", '{"n": 1}')],
            id="all the arguments again",
        ),
        pytest.param(
            [(0, "a", "f", "{}"), (0, "a", "f", '{"n":'), (0, None, None, "1}"), (0, "a", "f", "{}")],
            [("a", "f", '{"n":1}')],
            id="empty arguments first and last",
        ),
        pytest.param(
            [(0, "a", "f", "{}"), (0, None, None, '{"n":')],
            [("a", "f", '{}{"n":')],
            id="broken arguments after empty ones",
        ),
        pytest.param(
            [(0, "a", "f", '{}{"n":1} {"n": 1}')],
            [("a", "f", '{"n": 1}')],
            id="repeats that a gateway has glued",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":1}'), (0, "a", "f", '{"n":2}')],
            [("a", "f", '{"n":1}'), ("a", "f", '{"n":2}')],
            id="two calls under one id and index",
        ),
        pytest.param(
            [(0, "", "f", '{"n":5}'), (0, "", "f", '{"n":50}')],
            [("", "f", '{"n":5}'), ("", "f", '{"n":50}')],
            id="calls without ids that begin alike",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":1}'), (0, "b", "g", '{"n":2}'), (0, "a", None, '{"n":1}')],
            [("a", "f", '{"n":1}'), ("b", "g", '{"n":2}{"n":1}')],
            id="other arguments with no name replace none",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":x}'), (0, "b", "f", '{"n":2}'), (0, "c", "f", '{"n":3}')],
            [("a", "f", '{"n":x}'), ("b", "f", '{"n":2}'), ("c", "f", '{"n":3}')],
            id="calls after a broken one",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":1}'), (0, "a", "f", '{"n":1,"m":2}')],
            [("a", "f", '{"n":1,"m":2}')],
            id="arguments that grow",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":1}'), (0, "b", "f", '{"n":1}')],
            [("a", "f", '{"n":1}'), ("b", "f", '{"n":1}')],
            id="two equal calls with their own ids",
        ),
        pytest.param(
            [(0, "a", "f", ""), (1, None, None, '{"n":'), (2, None, None, "1}")],
            [("a", "f", '{"n":1}')],
            id="a new index for each fragment",
        ),
        pytest.param(
            [(0, "a", None, '{"n":'), (0, None, "fi", "1"), (0, None, "find", "}")],
            [("a", "find", '{"n":1}')],
            id="a name that comes late and grows",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":"}'), (0, "a", "f", '{"}'), (0, "a", "f", "")],
            [("a", "f", '{"n":"}{"}')],
            id="the id and name in every fragment",
        ),
        pytest.param(
            [(0, "a", "f", '{"n":'), (1, "b", "f", '{"n":'), (0, None, None, "1}"), (1, "c", None, "2}")],
            [("a", "f", '{"n":1}'), ("b", "f", '{"n":2}')],
            id="interleaved",
        ),
        pytest.param(
            [(None, "a", "f", {"n": 1}), (None, "b", "g", None)],
            [("a", "f", '{"n": 1}'), ("b", "g", "")],
            id="no index, and arguments that are not text",
        ),
    ],
)
async def test_chat_fragments_are_sorted_into_their_calls(provider, chat, fragments, expected):
    chunks = [
        chunk(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": text}}])
        for index, call_id, name, text in fragments
    ]
    provider.script(RawEvents(*chunks, chunk("tool_calls"), "[DONE]"))

    assert calls(await ask(chat)) == expected


@pytest.mark.parametrize("ending", [chunk("error"), chunk("abort")])
async def test_a_chat_stream_that_the_provider_gave_up_fails(provider, chat, ending):
    provider.script(RawEvents(chunk(content="Hel"), ending, "[DONE]"))

    assert "before the response was complete" in await failure(chat)


@pytest.mark.parametrize("model", [OpenAIChatCompletionsModel, OwnChatModel, delegating])
@pytest.mark.parametrize("last_line", ["data: [DONE]\n\n", "data:[DONE]\r\n", "data: [DONE]", ""])
@pytest.mark.parametrize("content_type", ["text/event-stream", "application/json"])
async def test_done_ends_a_chat_stream_that_has_no_finish_reason(register, model, last_line, content_type):
    body = f"data: {json.dumps(chunk(content='Hi'))}\n\n{last_line}"
    transport = httpx2.MockTransport(
        lambda request: httpx2.Response(200, content=body, headers={"content-type": content_type})
    )
    http = httpx2.AsyncClient(transport=transport)
    async with AsyncOpenAI(base_url="http://127.0.0.1/v1", api_key=KEY, http_client=http) as client:
        caller = register(model("m", client))
        if last_line:
            assert texts(await ask(caller)) == ["Hi"]
        else:
            assert "ended before" in await failure(caller)


async def test_chunks_that_an_apps_model_makes_up_need_no_ending(register):
    class Canned(Model):
        get_response = None

        def stream_response(self, *args, **kwargs):
            async def chunks():
                yield ChatCompletionChunk.construct(**chunk(content="Hi"))

            return ChatCmplStreamHandler.handle_stream(Response.construct(output=[]), chunks())

    assert texts(await ask(register(Canned()))) == ["Hi"]


@pytest.mark.parametrize("model", [OpenAIChatCompletionsModel, OwnChatModel])
@pytest.mark.parametrize("finish", ["length", "content_filter"])
async def test_a_chat_stream_that_is_stopped_keeps_its_calls_only_if_all_are_whole(
    provider, register, client, model, finish
):
    caller, whole = register(model("m", client)), Call("pay", '{"n": 1}')
    provider.script(*(Reply(whole, *more, finish=finish) for more in ([], [Call("pay", '{"n":')])))

    output = await ask(caller)

    assert (texts(output), calls(output)) == ([], [("call_1", "pay", '{"n": 1}')])
    assert "before" in await failure(caller)


async def test_reasoning_among_chat_content_parts_is_dropped(provider, chat):
    parts = [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "Hi"}]
    provider.script(RawEvents(chunk("stop", content=parts)))

    assert texts(await ask(chat)) == ["Hi"]


async def test_an_empty_completed_response_is_filled_from_its_items_with_their_phases(provider, responses):
    items = [message("Looking.", phase="commentary"), message("Found.", phase="final_answer")]
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    provider.script(RawEvents(*done, completed()))

    assert decode((await ask(responses)).items) == [
        assistant_message("Looking.", "commentary"),
        assistant_message("Found.", "final_answer"),
    ]


async def test_a_completed_event_with_an_incomplete_status_fails(provider, responses):
    provider.script(RawEvents(completed(message("Hel"), status="incomplete")))

    assert "before the response was complete" in await failure(responses)


async def test_an_answer_stands_when_the_server_never_closes_the_stream(provider, responses):
    provider.script(RawEvents(completed(message("Hi")), Pause()))

    assert texts(await ask(responses)) == ["Hi"]


async def test_split_characters_are_joined_and_lone_halves_replaced(provider, caller):
    provider.script(Reply("a\ud83d", "\ude00b", "\udc00c", Call("look", '{"q": "\ud800"}')))
    deltas = []

    output = await ask(caller, deltas=deltas)

    assert deltas == ["a", "😀b", "\ufffdc"]
    assert texts(output) == ["a😀b\ufffdc"]
    assert list(output.deltas) == [1, 2, 2]
    assert calls(output)[0][2] == '{"q": "\ufffd"}'


async def test_a_spoken_answer_fails_the_call_as_in_the_sdk(provider, chat):
    provider.script(RawEvents(chunk(audio={"id": "a", "data": "AA==", "transcript": "Hi"}), chunk("stop")))

    assert "Audio is not supported" in await failure(chat)
    assert len(provider.requests) == 1


@pytest.mark.parametrize("event", ['{"reasoning": "private thought', '["private thought"]'])
async def test_a_malformed_event_fails_the_call_unquoted(provider, register, api, client, event):
    provider.script(RawEvents(event))

    said = await failure(register(api("m", client)))

    assert "malformed event" in said
    assert "private thought" not in said
