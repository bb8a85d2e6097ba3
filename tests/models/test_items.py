"""Whole items: what is kept of a provider's output, and what it is sent of the input."""

import pytest
from agents import Agent, ModelSettings, OpenAIChatCompletionsModel, OpenAIResponsesModel
from agents.models.fake_id import FAKE_RESPONSES_ID

from agentengine._internal.items import (
    assistant_message,
    decode,
    function_call,
    function_output,
    user_message,
)
from agentengine_testing import RawEvents, Reply
from tests.models.calling import ask, chunk, run_plainly, wire
from tests.models.conftest import OwnChatModel

CITED = {"url": "https://example.com/", "title": "Tides", "start_index": 0, "end_index": 4}
CITATION = {"type": "url_citation", **CITED}
TOKEN = {"token": "High", "logprob": -0.25, "bytes": [72, 105, 103, 104]}
LOGPROBS = [TOKEN | {"top_logprobs": [TOKEN]}]
COMPACTION = {"type": "compaction", "id": "cmp_1", "encrypted_content": "opaque"}


def completed(*items):
    response = {"id": "r", "object": "response", "output": list(items)}
    return RawEvents({"type": "response.completed", "response": response})


def message(*parts, **fields):
    return assistant_message("") | {"id": "msg_1", "content": list(parts), **fields}


def part(text, **fields):
    return {"type": "output_text", "text": text, "annotations": [], **fields}


async def kept_by_the_sdk(model):
    """The items that a plain run adds to its input, without those fields that we never keep."""
    _, *added = (await run_plainly(Agent("desk", model=model))).to_input_list()
    for item in added:
        item.pop("provider_data", None)
        if item["type"] == "message":
            del item["id"]
    return added


async def test_the_items_of_a_response_are_those_that_the_sdk_keeps(provider, register, responses_model):
    step = completed(
        COMPACTION | {"created_by": "server"},
        message(part("Looking."), phase="commentary"),
        message(part("High", annotations=[CITATION], logprobs=LOGPROBS), part(" tide."), novel={"a": None}),
    )
    provider.script(step, step)

    ours = decode((await ask(register(responses_model))).items)

    assert ours == await kept_by_the_sdk(responses_model)
    assert [ours[0], ours[2]["content"][0]["annotations"]] == [COMPACTION, [CITATION]]


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OwnChatModel])
async def test_chat_citations_and_logprobs_are_those_that_the_sdk_keeps(provider, register, client, kind):
    first = chunk(content="High")
    first["choices"][0]["logprobs"] = {"content": LOGPROBS}
    cited = chunk("stop", annotations=[{"type": "url_citation", "url_citation": CITED}])
    provider.script(*[RawEvents(first, chunk(content=" tide."), cited)] * 2)

    ours = decode((await ask(register(kind("m", client)))).items)

    assert ours == await kept_by_the_sdk(kind("m", client))
    assert ours[0]["content"] == [part("High tide.", annotations=[CITATION], logprobs=LOGPROBS)]


async def test_calls_come_last_and_nothing_empty_or_tied_to_the_provider_stays(
    provider, register, responses_model
):
    call, novel = function_call("c1", "look", "{}", "completed"), {"type": "novel", "value": None}
    provider.script(
        completed(
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "a thought"},
            call | {"id": "fc_1", "namespace": None, "provider_data": {"thought_signature": "s"}},
            message(part("")),
            message(),
            message(part(""), part("Hi", logprobs=[], annotations=None), phase=None, provider_data={"a": 1}),
            novel | {"provider_data": {"a": 1}},
        )
    )

    output = await ask(register(responses_model))

    assert decode(output.items) == [assistant_message("Hi"), novel, call]
    assert (list(output.messages), list(output.calls)) == ([], [])


async def test_text_in_any_field_becomes_valid_unicode(provider, register, responses_model):
    cited = part("Hi", annotations=[CITATION | {"title": "a\ud800"}])
    provider.script(completed(message(cited), {"type": "novel", "note": ["\udc00"]}))

    said, novel = decode((await ask(register(responses_model))).items)

    assert (said["content"][0]["annotations"][0]["title"], novel["note"]) == ("a\ufffd", ["\ufffd"])


async def test_a_refusal_beside_text_follows_it_as_a_message(provider, register, responses_model):
    provider.script(completed(message(part("Half."), {"type": "refusal", "refusal": "No more."})))

    output = await ask(register(responses_model))

    assert decode(output.items) == [assistant_message("Half."), assistant_message("No more.")]


async def test_the_lengths_of_the_deltas_are_in_characters(provider, caller):
    provider.script(Reply("é😀", "", " and ", "more"))

    assert list((await ask(caller)).deltas) == [2, 5, 4]


async def test_whole_items_in_the_input_are_sent_as_the_sdk_sends_them(provider, model, caller):
    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "low"}
    input = [
        {"role": "user", "content": [{"type": "input_text", "text": "What is this?"}, image]},
        message(part("A wave.", annotations=[CITATION]), id=FAKE_RESPONSES_ID, phase="commentary"),
        function_call("c1", "look", "{}") | {"id": FAKE_RESPONSES_ID, "provider_data": {"model": "other"}},
        function_output("c1", [{"type": "input_text", "text": "Closer:"}, image]),
        *[COMPACTION] * isinstance(model, OpenAIResponsesModel),
        user_message("And now?"),
    ]
    settings = {"store": False, "include_usage": True}
    provider.script("a", "b")

    await run_plainly(
        Agent("desk", instructions="Help.", model=model, model_settings=ModelSettings(**settings)), input
    )
    await ask(caller, items=input, **settings)

    plain, ours = map(wire, provider.requests)
    assert ours == plain
