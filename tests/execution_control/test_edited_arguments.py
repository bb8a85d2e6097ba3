"""An approver replaces a call's arguments."""

import json

import pytest

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Hosted, Reply
from tests.apps.turns import answer
from tests.policies.rules import CARD, guardrail, matches, put, review
from tests.support.stack import outputs


@pytest.fixture
def stack(desk_stack):
    return desk_stack


def told(arguments):
    return f"[The person who approved this call replaced its arguments with: {arguments}]"


def edit(stack, turn, args, **more):
    return stack.reply(turn, turn["interrupts"][0], {"confirmed": True, "args": args, **more})


def refusal(response):
    assert (response.status_code, response.json()["code"]) == (409, "RESUME_INPUT_INVALID"), response.text
    return response.json()["error"]


def test_the_call_runs_with_the_approvers_arguments_and_the_model_is_told(stack):
    stack.script(Call("pay", {"amount": 500}), "Paid.", "Yes.")
    stream = stack.stream()
    live, turn = stream.read_all(), stack.execution(stream.execution_id)

    done = edit(stack, turn, {"amount": 2**63 + 1}, note="Capped.", on_behalf_of="dana").json()
    stack.invoke(session_id=turn["session_id"])

    assert (answer(done), stack.ran()) == ("Paid.", [f"pay {2**63 + 1}"])
    expected = told(f'{{"amount":{2**63 + 1}}}') + f"\npaid {2**63 + 1}"
    assert outputs(stack.requests[1]) == outputs(stack.requests[2]) == [expected]
    assert "Capped." not in json.dumps([each.body for each in stack.requests])
    _, call, approval, _ = stack.activities(turn["execution_id"])
    assert (call["input"], call["original_input"]) == ({"amount": 2**63 + 1}, {"amount": 500})
    assert (approval["input"], approval["output"]) == (
        {"amount": 500},
        {"confirmed": True, "args": {"amount": 2**63 + 1}, "note": "Capped.", "on_behalf_of": "dana"},
    )
    assert stack.watch(turn["execution_id"]).read_all()[0] == live[0]


def test_guardrails_hooks_and_the_tool_see_the_edited_call_also_on_replay(stack):
    stack.script(Call("transfer", {"to": "ann", "amount": 500}), Call("pay", {"amount": 1}), "Sent.")
    turn = edit(stack, stack.invoke(), {"to": "bob", "amount": 50}).json()
    stack.restart("engine", "runtime")

    assert answer(stack.resume(turn)) == "Sent."
    edited = '{"to":"bob","amount":50}'
    assert stack.ran() == ["transfer bob 50", "pay 1"]
    assert [each["arguments"] for each in stack.seen("guardrail")] == [[edited, edited]]
    assert [each["arguments"] for each in stack.seen("transfer")] == [edited]
    assert {each["call"][1] for each in stack.seen("on_tool_start") if each["tool"] == "transfer"} == {edited}
    assert stack.seen("on_tool_end")[0]["result"] == "str 'sent 50 to bob'"


def test_the_tools_guardrail_can_refuse_the_edited_call(stack):
    stack.script(Call("transfer", {"to": "ann", "amount": 5}), "No.")
    turn = edit(stack, stack.invoke(), {"to": "ann", "amount": 500}).json()

    assert (stack.ran(), stack.statuses(turn, "tool")) == ([], [("transfer", "rejected")])
    assert outputs(stack.requests[1]) == [told('{"to":"[REDACTED]","amount":500}') + "\nOver the limit."]


def test_an_edited_field_that_is_redacted_stays_out_of_the_lists(stack):
    stack.script(Call("transfer", {"to": "ann", "amount": 500}), "Sent.")
    turn = edit(stack, stack.invoke(), {"to": "secret-iban", "amount": 500}).json()

    assert stack.seen("guardrail")[0]["arguments"][0] == '{"to":"secret-iban","amount":500}'
    kept = [stack.activities(turn["execution_id"]), stack.sql("SELECT answer, request FROM answers")]
    assert "secret-iban" not in repr(kept)


def test_a_result_that_is_the_answer_has_no_notice(stack):
    stack.use("teller")
    stack.script(Call("transfer", {"to": "ann", "amount": 500}))

    assert answer(edit(stack, stack.invoke(), {"to": "ann", "amount": 5}).json()) == "sent 5 to ann"


def test_a_result_in_parts_and_a_workflow_tool_take_an_edit(stack):
    stack.script(Reply(Call("receipt", {"amount": 1}), Call("order", {"amount": 1})), "Done.")
    turn = stack.invoke()
    stack.resume(
        turn, {each["id"]: {"confirmed": True, "args": {"amount": 2}} for each in turn["interrupts"]}
    )

    parts, text = outputs(stack.requests[1])
    assert [part["text"] for part in parts] == [told('{"amount":2}'), "receipt for 2"]
    assert text == told('{"amount":2}') + "\nordered 2"


def test_an_edited_agent_tool_goes_on_after_an_approval_inside_it(stack):
    stack.script(Call("ask_clerk", {"input": "Pay 9."}), Call("pay", {"amount": 9}), "Clerk paid.", "Done.")
    turn = edit(stack, stack.invoke(), {"input": "Pay 3."}).json()
    turn = edit(stack, turn, {"amount": 3}).json()

    assert (answer(turn), stack.ran(), len(stack.requests)) == ("Done.", ["pay 3"], 4)
    assert stack.requests[1].user_messages == ["Pay 3."]
    assert outputs(stack.requests[3]) == [told('{"input":"Pay 3."}') + "\nClerk paid."]


def test_an_edit_counts_while_the_workflow_runs(stack):
    stack.script(Call("pay", {"amount": 500}), "Paid.")
    turn = stack.start("beside_a_step", message="Pay.", wait=False)
    turn = stack.when(turn, lambda latest: latest.get("interrupts"))
    assert turn["status"] == "running"

    stack.reply(turn, turn["interrupts"][0], {"confirmed": True, "args": {"amount": 5}}, wait=False)
    stack.when(turn, lambda _: stack.effects("pay"))
    stack.open_gate("step")

    assert (stack.ended(turn)["output"], stack.effects("pay")) == ("Paid.", [{"tool": "pay", "amount": 5}])


def test_the_models_own_arguments_are_no_edit(stack):
    stack.script(Call("pay", '{"amount": 5}'), "Paid.")
    turn = edit(stack, stack.invoke(), {"amount": 5.0}).json()

    assert outputs(stack.requests[1]) == ["paid 5"]
    assert "original_input" not in stack.activities(turn["execution_id"])[1]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"confirmed": True, "args": {"amount": "lots"}}, "at $.amount, 'lots' is not of type 'integer'"),
        ({"confirmed": True, "args": {}}, "'amount' is a required property"),
        ({"confirmed": True, "args": {"amount": 1, "ammount": 2}}, "'ammount' was unexpected"),
        ({"confirmed": True, "args": [1]}, "Expected `object | null`, got `array`"),
        ({"confirmed": True, "args": {"amount": "x" * 100_000}}, "--max-tool-bytes"),
        ({"confirmed": False, "args": {"amount": 1}}, "rejects, so it cannot carry args"),
        ({"confirmed": True, "on_behalf_of": "a\x1b[2Jb"}, "on_behalf_of"),
    ],
)
def test_a_bad_answer_leaves_the_wait_open(stack, given, cause):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    turn = stack.invoke()

    assert cause in refusal(stack.reply(turn, turn["interrupts"][0], given))
    assert (answer(stack.resume(turn)), stack.ran()) == ("Paid.", ["pay 5"])


def test_only_a_function_call_can_be_edited(stack):
    stack.script(Hosted("custom_tool_call", call_id="c1", name="script", input="ls"))

    assert "'script' takes no edited arguments" in refusal(edit(stack, stack.invoke(), {"input": "rm"}))


@pytest.mark.parametrize(
    "rule",
    [
        guardrail("block", "tool_input", name="risk"),
        guardrail("modify", "tool_input", name="risk"),
        guardrail("block", "llm_output", name="risk"),
        review(CARD),
    ],
)
def test_arguments_that_a_policy_would_stop_or_change_are_refused(stack, rule):
    put(stack, rule)
    stack.script(Call("transfer", {"to": "ann", "amount": 5}), "Sent.")
    turn = stack.invoke()

    assert "guardrail 'risk'" in refusal(edit(stack, turn, {"to": CARD, "amount": 5}))
    assert answer(edit(stack, turn, {"to": "bob", "amount": 5}).json()) == "Sent."
    assert stack.ran() == ["transfer bob 5"]


def test_a_policy_that_only_logs_notes_the_edited_arguments(stack):
    put(stack, guardrail("log_only", "tool_input"))
    stack.script(Call("transfer", {"to": "ann", "amount": 5}), "Sent.")
    turn = edit(stack, stack.invoke(), {"to": CARD, "amount": 5}).json()

    assert matches(stack, turn["execution_id"]) == [("model:0/call:0", "log_only", "log_only", "tool_input")]


def test_grpc_takes_an_edit_and_whoever_is_late_learns_who_answered(stack):
    stack.script(Call("pay", {"amount": 500}), "Paid.")
    turn = stack.invoke()
    given = api.Answer(confirmed=True, args_json='{"amount": 5}', on_behalf_of="dana")
    request = api.AnswerInterruptRequest(
        execution_id=turn["execution_id"], interrupt_id=turn["interrupts"][0]["id"], answer=given
    )

    assert stack.grpc.AnswerInterrupt(request).response == "Paid."
    assert "is already answered, by 'local'" in refusal(edit(stack, turn, {"amount": 6}))
    assert stack.ran() == ["pay 5"]
    logged = stack.sql("SELECT on_behalf_of FROM answers WHERE execution_id = ?", turn["execution_id"])
    assert [tuple(row) for row in logged] == [("dana",)]
