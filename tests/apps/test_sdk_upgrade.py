"""The SDK is upgraded while a turn is waiting, and gives the model the same items in another form."""

import functools
import uuid

import pytest
from agents import GuardrailFunctionOutput, InputGuardrail, RunConfig, Runner

from agentengine_testing import Call, Reply
from runtime_svc.attempts import chat_turn
from tests.apps.graphs import agent
from tests.apps.turns import answer, failure, run_call
from tests.support.stack import TOOL_FAILURE, outputs


def with_parts(item, change):
    parts = item.get("content")
    return item | {"content": [change(part) for part in parts]} if isinstance(parts, list) else item


def keys_reversed(item):
    return dict(reversed(with_parts(item, keys_reversed).items()))


def null_fields(item):
    return {"id": None, "status": None, "phase": None, "caller": None} | with_parts(item, null_fields)


def default_fields(item):
    return {"type": "message", "status": "completed"} | with_parts(item, lambda part: {"logprobs": []} | part)


def no_status(item):
    return {key: value for key, value in item.items() if key != "status"}


def new_ids(item):
    return item | {"id": uuid.uuid4().hex}


def text_in_parts(item):
    is_plain = item.get("role") == "user"
    return item | {"content": [{"type": "input_text", "text": item["content"]}]} if is_plain else item


def desk(kit):
    """It has a judge that is handed the history, and it changes to the Chat Completions API."""
    judge = agent(kit, "judge")

    async def consult(context, _, conversation):
        await Runner.run(judge, conversation, context=context.context)
        return GuardrailFunctionOutput(None, tripwire_triggered=False)

    billing = agent(kit, "billing", model=kit.chat_model, tools=kit.tools())
    return agent(kit, tools=kit.tools(), handoffs=[billing], input_guardrails=[InputGuardrail(consult)])


def rewriting(change):
    def graph(kit):
        def rewrite(call):
            call.model_data.input = [change(item) for item in call.model_data.input]
            return call.model_data

        chat_turn.RunConfig = functools.partial(RunConfig, call_model_input_filter=rewrite)
        return desk(kit)

    return graph


@pytest.fixture
def waiting(stack):
    """A session's second turn, with every kind of item behind it."""
    stack.deploy(desk)
    stack.script("Fine.", "Hello.", "Fine.", Reply("Looking. ", Call("lookup", {"item": "tea"})))
    stack.script(Call("transfer_to_billing"), Call("explode"), Call("pay", {"amount": 5}), "Done.")
    turn = stack.invoke("Pay", session_id=stack.invoke("Hi")["session_id"])
    assert turn["status"] == "suspended"
    yield turn
    stack.services.kill("runtime")  # its SDK has been changed


@pytest.mark.parametrize(
    "change", [keys_reversed, null_fields, default_fields, no_status, new_ids, text_in_parts]
)
def test_items_in_another_form_do_not_fail_a_waiting_turn(stack, waiting, change):
    stack.deploy(rewriting(change))
    assert answer(stack.resume(waiting)) == "Done."
    assert (len(stack.requests), len(stack.effects("lookup"))) == (8, 1)


@pytest.mark.parametrize(
    ("key", "value", "path"),
    [
        ("output", "Another result", "model:1"),
        ("arguments", '{"item": "jam"}', "model:1"),
        ("name", "another_tool", "model:1"),
        ("call_id", "another_id", "model:1"),
        ("content", "Other words", "model:0"),
    ],
)
def test_items_with_other_content_fail_a_waiting_turn(stack, waiting, key, value, path):
    stack.deploy(rewriting(lambda item: item | {key: value} if key in item else item))
    error = failure(stack.resume(waiting), "nondeterministic")
    assert f"activity {path} of" in error
    assert "differs from its record in its input." in error
    assert stack.effects("pay") == []


def test_a_waiting_turn_keeps_its_words_for_a_tools_failure_and_a_new_turn_gets_the_new(stack, waiting):
    stack.write_manifest({"entrypoint": "tests.apps.reworded:app"})
    try:
        stack.restart("runtime")
    finally:
        stack.write_manifest({})

    assert answer(stack.resume(waiting)) == "Done."
    assert outputs(stack.requests[-1])[-2:] == [TOOL_FAILURE, "paid 5"]
    stack.deploy(lambda kit: agent(kit, tools=kit.tools()))
    assert run_call(stack, Call("explode"))[0] == "Newer words."
