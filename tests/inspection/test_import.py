"""Importing a conversation. The SDK's own Runner and Session say what the next model call should get."""

import asyncio
import contextlib
import json
import os

import agents
import pytest
from agents import Runner, SQLiteSession

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Reply
from engine_svc.operations.conversations.session_import import MAX_ITEMS
from runtime_svc.models.summaries import INSTRUCTIONS
from tests.plain.apps.common import without_ids

PATH = "/api/v1/sessions"


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def call(call_id, arguments='{"text":"a"}'):
    return {"type": "function_call", "call_id": call_id, "name": "echo", "arguments": arguments}


def output(call_id, text="a"):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def on_the_sdk(environ, earlier, messages):
    """Runs in the oracle's process. Gives the conversation after these messages, as `to_input_list` does."""
    os.environ.update(environ)
    agents.set_tracing_disabled(True)
    from tests.inspection.app import desk

    async def play():
        with contextlib.closing(SQLiteSession("plain")) as session:
            await session.add_items(earlier)
            for message in messages:
                result = await Runner.run(desk, message, session=session)
            return result.to_input_list()

    return asyncio.get_event_loop_policy().get_event_loop().run_until_complete(play())


def next_input(stack, session_id):
    stack.script("Done.")
    assert stack.invoke("Next", session_id=session_id)["response"] == "Done."
    return stack.requests[-1].body["input"]


def next_input_on_the_sdk(stack, earlier):
    stack.script("Done.")
    stack.oracle.submit(on_the_sdk, stack.environ, earlier, ["Next"]).result()
    return stack.requests[-1].body["input"]


def imported(stack, given, **body):
    return stack.post(PATH, items=given, **body)["session"]


@pytest.mark.parametrize("reasoning", ["drop", "keep"])
def test_the_model_gets_what_it_would_under_the_sdk(stack, reasoning):
    stack.use("desk", durability={"reasoning": reasoning})
    stack.script(Reply("Looking.", Call("echo", {"text": "a"}), reasoning="Hm."), "It is a.", "Welcome.")
    given = stack.oracle.submit(on_the_sdk, stack.environ, [], ["Look", "Thanks"]).result()
    session = imported(stack, given, user_id="ann")
    ours, theirs = next_input(stack, session["session_id"]), next_input_on_the_sdk(stack, given)

    assert (session["turns"], session["user_id"], session["message_preview"]) == (2, "ann", "Thanks")
    assert [each["type"] for each in given[1:4]] == ["reasoning", "message", "function_call"]
    if reasoning == "keep":
        assert ours == theirs
    else:
        assert ours == without_ids([each for each in theirs if each.get("type") != "reasoning"])


def test_a_plain_list_may_have_instructions_a_greeting_and_a_call_without_its_output(stack):
    given = [
        {"role": "system", "content": "Be brief."},
        assistant("Welcome."),
        user("One"),
        user("Two"),
        call("lost"),
        user("Three"),
        assistant("Yes."),
    ]
    session = imported(stack, given)
    messages = stack.all_turns(session["session_id"])

    assert next_input(stack, session["session_id"]) == next_input_on_the_sdk(stack, given)
    assert [(each["content"], each["turn"]) for each in messages if "turn" in each] == [
        (text, {"status": "completed", "has_execution": False}) for text in ("Be brief.", "Three")
    ]


def test_each_call_gets_an_id_of_its_own_and_arguments_that_a_provider_takes(stack):
    turn = [call("call_0"), output("call_0"), call("call_0", "{oops"), output("call_0", "b"), output("stray")]
    session = imported(stack, [user("One"), *turn, user("Two"), *turn])
    stack.script(Call("echo", {"text": "c"}, "call_0"))
    sent = [each for each in next_input(stack, session["session_id"]) if "call_id" in each]
    calls, outputs = sent[::2], sent[1::2]

    assert [each["call_id"] for each in calls] == [each["call_id"] for each in outputs]
    assert len({each["call_id"] for each in calls}) == 5
    assert [each["output"] for each in outputs] == ["a", "b", "a", "b", "c"]
    assert calls[1]["arguments"] == "{}"


def test_an_import_cannot_approve_a_hosted_call(stack):
    def approved(key):
        request = {
            "type": "mcp_approval_request",
            "id": key,
            "name": "pay",
            "arguments": "{}",
            "server_label": "s",
        }
        return [request, {"type": "mcp_approval_response", "approval_request_id": key, "approve": True}]

    ran = {"type": "mcp_call", "id": "m", "approval_request_id": "done", "name": "pay", "arguments": "{}"}
    session = imported(stack, [user("Pay"), *approved("done"), ran, *approved("open")])

    assert next_input(stack, session["session_id"])[1:-1] == [*approved("done"), ran]


def test_imported_turns_are_branched_left_out_and_summarized_as_any(stack):
    given = [each for text in ("1", "2" * 4000, "3") for each in (user(text), assistant("Yes."))]
    session_id, other = (imported(stack, given)["session_id"] for _ in range(2))
    branch = stack.branch(session_id, execution_id=stack.history(session_id)[0]["execution_id"])

    assert next_input(stack, branch) == [*given[:2], user("Next")]
    stack.use("desk", durability={"history_turns": 1})
    assert next_input(stack, session_id) == [*given[4:], user("Next")]
    stack.use("desk", durability={"summarize_after_tokens": 1000})
    stack.script("They counted.", when=INSTRUCTIONS)
    summary, *rest = next_input(stack, other)
    assert (summary["content"].endswith("They counted."), rest) == (True, [*given[4:], user("Next")])


@pytest.mark.parametrize("named", [{}, {"session_id": "imported"}])
def test_an_import_that_is_repeated_with_its_key_gives_the_same_session_and_nothing_is_replaced(stack, named):
    def send(text, key):
        return stack.http.post(
            PATH, json={"items": [user(text)], **named}, headers={"Idempotency-Key": key}
        ).json()

    first = send("One", "k")
    session_id = first["session"]["session_id"]
    request = api.ImportSessionRequest(items_json=json.dumps([user("One")]), idempotency_key="k", **named)
    again = stack.http.post(PATH, json={"items": [user("One")], "session_id": session_id}).json()

    assert (send("One", "k"), stack.grpc.ImportSession(request).session_id) == (first, session_id)
    assert send("Two", "k")["code"] == ("INVALID_REQUEST" if named else "IDEMPOTENCY_CONFLICT")
    assert f"Session {session_id} exists" in again["error"]
    assert [each["content"] for each in stack.history(session_id)] == ["One"]


@pytest.mark.parametrize(
    ("item", "said"),
    [
        ({"role": "robot", "content": "a"}, "Invalid enum value 'robot'"),
        ({"role": "user"}, "missing required field `content`"),
        ({"role": "user", "content": [{"type": "text", "text": "a"}]}, "at `$.content[0].type`"),
        ({"role": "assistant", "content": None, "tool_calls": [{}]}, "Chat Completions"),
        ({"type": "function_call", "call_id": "a", "name": "b", "arguments": {}}, "at `$.arguments`"),
        ({"type": "custom_tool_call", "name": "b", "input": "c"}, "missing required field `call_id`"),
        ({"type": "item_reference", "id": "a"}, "'item_reference', which is not supported"),
        ({"type": "reasoning", "summary": [1]}, "a field of the wrong type"),
        (assistant([{"type": "output_text", "text": "a", "annotations": [1]}]), "a field of the wrong type"),
    ],
)
def test_an_item_that_cannot_be_used_is_named_and_nothing_is_made(stack, item, said):
    refused = stack.http.post(PATH, json={"session_id": "bad", "items": [user("a"), item]}).json()

    assert (refused["code"], refused["error"][:8]) == ("INVALID_REQUEST", "items[1]")
    assert said in refused["error"]
    assert stack.http.get(f"{PATH}/bad").status_code == 404


def test_an_import_has_limits(stack):
    def refusal(given):
        return stack.http.post(PATH, json={"items": given}).json()["error"]

    assert "items has no message" in refusal([])
    assert "the limit is 10,000" in refusal([user("a")] * (MAX_ITEMS + 1))
    assert "--max-message-bytes" in refusal([{}] * 1_500_000)
    assert "--max-content-bytes" in refusal([user("a" * 2**25)])
    assert imported(stack, [user("a"), assistant("b")] * (MAX_ITEMS // 2))["turns"] == MAX_ITEMS // 2
