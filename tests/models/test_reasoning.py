"""Reasoning is dropped in the pod, or kept and sent back as the SDK would."""

import json
import re

import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, function_tool

from agentengine._internal.items import decode, function_output, reasoning_summary, user_message
from agentengine_testing import Call, Fail, RawEvents, Reply
from tests.models.calling import (
    Heard,
    ask,
    calls,
    chunk,
    failure,
    plain_spec,
    responses_to,
    run_plainly,
    texts,
)
from tests.models.conftest import OwnChatModel
from tests.models.test_items import completed, message, part

ENCRYPTED = "reasoning.encrypted_content"


@function_tool
def look() -> str:
    return "seen"


def signed_call(name, signature=None, id="one"):
    fragment = {"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": "{}"}}
    signed = {"extra_content": {"google": {"thought_signature": signature}}} if signature else {}
    return chunk(tool_calls=[fragment | signed])


async def test_kept_items_are_the_sdks_and_are_sent_back_as_it_sends_them(provider, register, model):
    model.model = "deepseek-test"
    caller = register(model, keep=True)
    provider.script(Reply(Call("look", id="c1"), "Looking.", reasoning="Hmm."), "Seen.")
    run = await run_plainly(Agent("desk", instructions="Help.", model=model, tools=[look]))
    asked, *by_the_sdk, told, _ = run.to_input_list()
    provider.script(Reply(Call("look", id="c1"), "Looking.", reasoning="Hmm."), "Seen.")

    ours = decode((await ask(caller)).items)
    await ask(caller, items=[asked, *ours, told])

    assert [item["type"] for item in ours] == ["reasoning", "function_call", "message"]
    assert unnumbered(ours) == unnumbered(by_the_sdk)
    _, plain, _, sent = (each.body.get("input") or each.body["messages"] for each in provider.requests)
    assert unnumbered(sent) == unnumbered(plain)
    assert "Hmm." in str(sent)


def unnumbered(value):
    """The provider numbers its responses, so ids differ between two runs."""
    return re.sub(r"\b(rs_|fc_|msg_|chatcmpl-)[0-9a-f]{24}", r"\1", json.dumps(value, sort_keys=True))


@pytest.mark.parametrize(
    ("keep", "settings", "include"),
    [
        (False, {}, []),
        (True, {}, [ENCRYPTED]),
        (True, {"store": True}, []),
        (True, {"response_include": ["file_search_call.results"]}, ["file_search_call.results", ENCRYPTED]),
    ],
)
async def test_encrypted_reasoning_is_asked_for_where_it_is_needed(
    provider, register, responses_model, keep, settings, include
):
    provider.script("Hi")

    await ask(register(responses_model, keep=keep), **settings)

    assert sorted(provider.requests[0].body["include"]) == include


async def test_a_model_that_has_no_encrypted_reasoning_is_asked_again_without(provider, register, client):
    refusal = {"message": "Encrypted content is not supported with this model.", "param": "include"}
    provider.script(RawEvents({"error": refusal}), "Hi")

    assert texts(await ask(register(OpenAIResponsesModel("m", client), keep=True))) == ["Hi"]
    assert [each.body["include"] for each in provider.requests] == [[ENCRYPTED], []]


async def test_the_encrypted_content_is_that_of_the_items_last_event(provider, register, responses_model):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    done = {
        "type": "response.output_item.done",
        "output_index": 0,
        "item": thought | {"encrypted_content": "whole"},
    }
    provider.script(RawEvents(done, *completed(thought, message(part("Hi")))._parts))

    kept, _ = decode((await ask(register(responses_model, keep=True))).items)

    assert kept == done["item"]


@pytest.mark.parametrize("keep", [True, False])
async def test_the_summary_is_streamed_only_if_it_is_kept(provider, register, responses_model, keep):
    summaries = {"rs_1": ["One 😀", "", "Two"], "rs_2": ["Three"]}
    thoughts = [
        {"type": "reasoning", "id": id, "summary": [{"type": "summary_text", "text": each} for each in parts]}
        for id, parts in summaries.items()
    ]
    pieces = [
        ("rs_1", 0, "One \ud83d"),
        ("rs_1", 0, "\ude00"),
        ("rs_1", 1, ""),
        ("rs_1", 2, "Two"),
        ("rs_2", 0, "Three"),
    ]
    deltas = [
        {
            "type": "response.reasoning_summary_text.delta",
            "item_id": id,
            "summary_index": index,
            "delta": text,
        }
        for id, index, text in pieces
    ]
    provider.script(RawEvents(*deltas, *completed(*thoughts, message(part("Hi")))._parts))
    heard = Heard()

    output = await ask(register(responses_model, keep=keep), heard=heard)

    assert (
        "".join(heard.summary) == reasoning_summary(decode(output.items)) == "One 😀\n\nTwo\n\nThree" * keep
    )


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OwnChatModel])
async def test_a_signature_stays_with_its_call_when_all_calls_have_one_index(
    provider, register, client, kind
):
    provider.script(RawEvents(signed_call("look", "signed"), signed_call("pay", id="two"), chunk("stop")))

    kept = decode((await ask(register(kind("gemini-3", client), keep=True))).items)

    signatures = [(each["name"], each.get("provider_data", {}).get("thought_signature")) for each in kept]
    assert signatures == [("look", "signed"), ("pay", None)]


@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OwnChatModel])
@pytest.mark.parametrize("keep", [True, False])
async def test_a_signature_in_a_gateways_call_id_is_reasoning_too(provider, register, client, kind, keep):
    given = "call_1__thought__" + "signed" * 99
    provider.script(RawEvents(signed_call("look", id=given), chunk("stop")), "Seen.", "Seen.")
    caller = register(kind("alias", client), keep=keep)

    output = await ask(caller)
    conversation = [user_message("Hello"), *decode(output.items), function_output("call_1", "seen")]
    await ask(caller, items=conversation)
    await ask(register(kind("other", client), keep=keep), items=conversation)

    assert (calls(output), b"signed" in output.items) == ([("call_1", "look", "{}")], keep)
    sent = [each.body["messages"][-1]["tool_call_id"] for each in provider.requests[1:]]
    assert sent == [given if keep else "call_1", "call_1"]


async def test_after_a_switch_back_to_drop_a_session_is_sent_as_if_nothing_was_kept(
    provider, register, model
):
    model.model = "deepseek-test"
    keeping, dropping = register(model, keep=True), register(model)
    for first in (keeping, dropping):
        provider.script(Reply("Looking.", Call("look", id="c1"), reasoning="Hmm."), "Seen.")
        made = decode((await ask(first)).items)
        await ask(dropping, items=[user_message("Hello"), *made, function_output("c1", "seen")])

    _, switched, _, never_kept = (json.dumps(each.body, sort_keys=True) for each in provider.requests)
    assert switched.replace('"logprobs": [], ', "") == never_kept
    assert provider.faults() == []


@pytest.mark.parametrize(
    "step",
    [Reply("Hi", reasoning="Hmm."), RawEvents(signed_call("look", "signed"), chunk("stop"))],
    ids=["text", "signature"],
)
@pytest.mark.parametrize("kind", [OpenAIChatCompletionsModel, OwnChatModel])
async def test_an_app_is_told_once_that_reasoning_is_dropped(provider, pod, client, caplog, kind, step):
    models = pod(one=kind("one", client), two=kind("two", client))
    provider.script("No reasoning.", step, step, step)

    for name in ("two", "one", "one", "two"):
        await responses_to(models, plain_spec(model_at=name))

    [told] = caplog.messages
    assert "model 'one'" in told and "durability.reasoning: keep" in told


@pytest.mark.parametrize(
    "said",
    [
        "Function call is missing a thought_signature in functionCall parts.",
        "Missing `reasoning_content` field in the assistant message at message index 2.",
        "Expected `thinking` or `redacted_thinking`, but found `tool_use`.",
        "Item 'ws_1' of type 'web_search_call' was provided without its required 'reasoning' item: 'rs_1'.",
    ],
)
async def test_an_error_for_want_of_reasoning_names_the_setting(provider, register, model, said):
    provider.script(Fail(400, said), Fail(400, said))

    assert "Set durability.reasoning: keep" in await failure(register(model))
    assert "durability.reasoning" not in await failure(register(model, keep=True))


async def test_reasoning_that_the_provider_cannot_read_names_the_way_out(provider, register, responses_model):
    provider.script(Fail(400, "It could not be verified.", code="invalid_encrypted_content"))

    assert "durability.reasoning: drop" in await failure(register(responses_model, keep=True))
