"""Tool calls that wait for approval, and the answers that resume them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import jsonschema
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Reply
from tests.graphs.parts import agent, lookup, pay
from tests.support.stack import approve_all, kinds, outputs, text_of, until

YES, NO = {"confirmed": True}, {"confirmed": False}


def ids(turn):
    return [interrupt["id"] for interrupt in turn["interrupts"]]


def paid(stack):
    return sorted(effect["amount"] for effect in stack.effects("pay"))


def route(turn, interrupt_id):
    return f"/api/v1/executions/{turn['execution_id']}/interrupts/{interrupt_id}"


def try_resume(stack, turn, answers):
    return stack.http.post("/invoke", json={"session_id": turn["session_id"], "resume_map": answers})


def assert_invalid(response):
    assert (response.status_code, response.json().get("code")) == (409, "RESUME_INPUT_INVALID"), response.text


def at_once(*actions):
    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


@pytest.fixture
def two_waits(stack):
    stack.script(Reply(pay(1), pay(2)), "Settled.")
    return stack.invoke(user_id="ada")


def test_needs_approval_can_be_set_and_cleared_on_an_issued_tool(own_stack):
    stack = own_stack(env="DEPLOY_TO_POD=yes")

    def graph(kit):
        gated, free = kit.tools("lookup", "pay")
        gated.needs_approval, free.needs_approval = True, False
        return agent(kit, "desk", gated, free)

    stack.deploy(graph)
    stack.script(Reply(lookup("tea"), pay(1)), "Done.")
    turn = stack.invoke()

    assert [each["value"]["tool_call"]["name"] for each in turn["interrupts"]] == ["lookup"]
    assert [effect["tool"] for effect in stack.effects()] == ["pay"]
    assert stack.resume(turn)["response"] == "Done."
    assert [effect["tool"] for effect in stack.effects()] == ["pay", "lookup"]


def test_calls_that_need_no_approval_finish_before_the_turn_suspends(stack):
    stack.script(Reply(pay(2), Call("hold", {"gate": "slow"}), pay(1)))
    execution_id = stack.invoke(wait=False)["execution_id"]
    until(lambda: stack.effects("hold"))
    assert stack.execution(execution_id)["status"] == "running"
    stack.open_gate("slow")

    turn = stack.settled(execution_id)

    assert (turn["status"], turn["success"], turn["suspend_reason"]) == ("suspended", True, "agent_interrupt")
    assert [each["value"]["tool_call"] for each in turn["interrupts"]] == [
        {"name": "pay", "args": {"amount": 2}, "call_id": "pay_2"},
        {"name": "pay", "args": {"amount": 1}, "call_id": "pay_1"},
    ]
    assert turn["suspend_payload"] == turn["interrupts"][0]["value"]
    assert all(turn["suspend_context"][key] == turn[key] for key in ("interrupts", "suspend_payload"))
    tools = [each["status"] for each in stack.activities(execution_id) if each["kind"] == "tool"]
    assert tools == ["pending", "completed", "pending"]
    assert paid(stack) == []


def test_the_resume_schema_asks_for_every_answer(two_waits):
    schema = jsonschema.Draft202012Validator(two_waits["resume_schema"])

    assert schema.is_valid(approve_all(two_waits))
    assert not schema.is_valid({ids(two_waits)[0]: YES})
    assert not schema.is_valid({wait: {} for wait in ids(two_waits)})


def test_each_answer_reaches_its_own_call_whatever_the_order_of_the_keys(stack):
    stack.script(Reply(pay(1), pay(2), pay(3), lookup("tea"), pay(4)), "Done.")
    turn = stack.invoke()
    first, second, third, fourth = ids(turn)

    done = stack.resume(
        turn, {fourth: NO, third: YES, second: NO | {"rejection_message": "Non ✋"}, first: YES}
    )

    assert (done["response"], done["execution_id"]) == ("Done.", turn["execution_id"])
    assert paid(stack) == [1, 3]
    assert outputs(stack.requests[-1]) == [
        *("value of tea", "paid 1", "Non ✋", "paid 3"),
        "Tool execution was not approved.",
    ]
    assert len(stack.requests) == 2
    assert len(stack.effects("lookup")) == 1


MALFORMED = [
    *(None, True, "yes", 1, [], [YES], {}),
    *({"confirmed": value} for value in (None, "true", 1, 0, [True])),
    *(NO | {"rejection_message": value} for value in ("", "  ", 7, ["no"])),
    {"rejection_message": "no"},
    YES | {"rejection_message": "no"},
    YES | {"always": True},
    {"decision": "approve"},
]


def test_a_malformed_answer_changes_nothing(stack, two_waits):
    first, second = ids(two_waits)

    for answer in MALFORMED:
        response = try_resume(stack, two_waits, {first: YES, second: answer})
        assert_invalid(response)
        assert second in response.json()["error"]
        if answer is not None:
            assert_invalid(stack.http.post(route(two_waits, second), json=answer))

    assert ids(stack.execution(two_waits["execution_id"])) == [first, second]
    assert paid(stack) == []
    assert stack.resume(two_waits)["response"] == "Settled."


def test_a_resume_must_answer_exactly_the_open_waits(stack, two_waits):
    first, second = ids(two_waits)
    stack.script(pay(9), when="other session")
    [elsewhere] = ids(stack.invoke("other session"))
    whole = approve_all(two_waits)

    for answers in (
        {},
        {first: YES},
        whole | {"nope": YES},
        whole | {elsewhere: YES},
        YES,
        [YES, YES],
        "yes",
    ):
        assert_invalid(try_resume(stack, two_waits, answers))

    assert second in try_resume(stack, two_waits, {first: YES}).json()["error"]
    assert ids(stack.execution(two_waits["execution_id"])) == [first, second]
    assert paid(stack) == []
    assert stack.resume(two_waits)["response"] == "Settled."


def test_a_stale_answer_changes_nothing(stack):
    stack.script(pay(1), Call("pay", {"amount": 1}), "Paid twice.", pay(1))
    first = stack.invoke()
    second = stack.resume(first)

    assert_invalid(try_resume(stack, first, approve_all(first)))
    assert_invalid(try_resume(stack, first, approve_all(first) | approve_all(second)))
    assert_invalid(stack.http.post(route(first, ids(first)[0]), json=NO))
    assert ids(stack.execution(first["execution_id"])) == ids(second)
    assert paid(stack) == [1]

    assert stack.resume(second)["response"] == "Paid twice."
    assert_invalid(try_resume(stack, second, approve_all(second)))
    # The next turn waits at the same position.
    assert stack.invoke(session_id=first["session_id"])["status"] == "suspended"
    assert_invalid(try_resume(stack, first, approve_all(first)))
    assert paid(stack) == [1, 1]


def test_a_cancelled_turn_can_no_longer_be_approved(stack, two_waits):
    stack.cancel(two_waits["execution_id"])

    assert_invalid(try_resume(stack, two_waits, approve_all(two_waits)))
    assert_invalid(stack.http.post(route(two_waits, ids(two_waits)[0]), json=YES))
    assert paid(stack) == []


def test_a_deploy_that_removes_needs_approval_does_not_run_a_rejected_call(stack, two_waits):
    def ungated(kit):
        tools = kit.tools()
        for tool in tools:
            tool.needs_approval = False
        return agent(kit, "desk", *tools).clone(instructions="Help.")

    stack.deploy(ungated)

    assert stack.resume(two_waits, dict.fromkeys(ids(two_waits), NO))["error_code"] == "nondeterministic"
    assert paid(stack) == []


def test_a_stream_suspends_and_its_resume_sends_only_what_is_new(stack):
    stack.script(Reply("Paying. ", pay(1), pay(2)), "Done.")
    stream = stack.stream()
    before = stream.read_all()
    first, second = ids(before[-1]["metadata"]["suspend_context"])

    after = stack.stream(None, session_id=stream.session_id, resume_map={first: YES, second: NO}).read_all()

    assert kinds(before) == ["text", "tool_call", "tool_call", "done"]
    assert before[-1]["metadata"]["status"] == "suspended"
    assert kinds(after) == ["tool_result", "tool_result", "text", "done"]
    results = {event["metadata"]["tool_call_id"]: event["metadata"]["status"] for event in after[:2]}
    assert results == {"pay_1": "completed", "pay_2": "rejected"}
    assert (text_of(before), text_of(after)) == ("Paying. ", "Done.")


def test_who_answered_and_when_is_recorded(stack, two_waits):
    first, second = ids(two_waits)
    assert "answer" not in stack.get(route(two_waits, second))["interrupt"]
    stack.resume(two_waits, {first: YES, second: NO | {"rejection_message": "No."}})

    wait = stack.get(route(two_waits, second))["interrupt"]
    approvals = [each for each in stack.activities(two_waits["execution_id"]) if each["kind"] == "approval"]

    assert (wait["answer"], wait["answered_by"]) == (NO | {"rejection_message": "No."}, "local")
    assert wait["answered_at"] == approvals[1]["ended_at"] is not None
    assert [(each["path"], each["status"], each["answered_by"]) for each in approvals] == [
        ("model:0/call:0/approval", "completed", "local"),
        ("model:0/call:1/approval", "rejected", "local"),
    ]


def test_killing_all_three_services_while_a_turn_waits_loses_nothing(stack):
    stack.script(Reply(lookup("tea"), pay(1), pay(2)), "Done.")
    turn = stack.invoke()
    first, second = ids(turn)
    stack.post(route(turn, first), **YES)

    stack.restart()

    assert ids(stack.execution(turn["execution_id"])) == [second]
    assert stack.resume(turn, {second: NO})["response"] == "Done."
    assert [effect["tool"] for effect in stack.effects()] == ["lookup", "pay"]
    assert paid(stack) == [1]
    assert len(stack.requests) == 2


def test_of_an_approval_and_a_rejection_that_race_exactly_one_counts(stack):
    for amount in range(5):
        stack.script(pay(amount), "Done.")
        turn = stack.invoke()
        [wait] = ids(turn)

        approval, rejection = at_once(
            lambda turn=turn, wait=wait: try_resume(stack, turn, {wait: YES}),
            lambda turn=turn, wait=wait: try_resume(stack, turn, {wait: NO}),
        )

        winner, loser = sorted([approval, rejection], key=lambda response: response.status_code)
        assert winner.json()["response"] == "Done."
        assert_invalid(loser)
        assert paid(stack).count(amount) == (winner is approval)
    assert len(stack.requests) == 10


def test_waits_are_answered_one_at_a_time_and_the_last_answer_resumes(stack, two_waits):
    first, second = ids(two_waits)

    partly = stack.post(route(two_waits, second), **YES)

    assert (partly["status"], ids(partly), paid(stack)) == ("suspended", [first], [])
    assert_invalid(stack.http.post(route(two_waits, second), json=NO))
    assert_invalid(try_resume(stack, two_waits, approve_all(two_waits)))
    assert stack.http.post(route(two_waits, "nope"), json=YES).status_code == 404
    assert stack.http.post(route(two_waits, first), params={"user_id": "eve"}, json=YES).status_code == 403
    assert stack.post(route(two_waits, first), **NO)["response"] == "Settled."
    assert paid(stack) == [2]


def test_answers_to_different_waits_at_the_same_moment_all_count(stack):
    stack.script(Reply(*map(pay, range(4))), "Done.")
    turn = stack.invoke()

    replies = at_once(*(lambda wait=wait: stack.post(route(turn, wait), **YES) for wait in ids(turn)))

    assert "completed" in [reply["status"] for reply in replies]
    assert paid(stack) == [0, 1, 2, 3]
    assert stack.execution(turn["execution_id"])["attempts"] == 2


def test_a_turn_that_waits_too_long_fails_and_a_retry_asks_again(own_stack):
    stack = own_stack(manifest={"durability": {"wait_timeout_seconds": 0.5}})
    stack.script(Reply(lookup("tea"), pay(1)), "Next.")
    turn = stack.invoke()

    def timed_out():
        return stack.execution(turn["execution_id"]).get("error_code") == "timeout"

    until(timed_out)
    assert "wait_timeout_seconds" in stack.execution(turn["execution_id"])["error"]
    assert_invalid(try_resume(stack, turn, approve_all(turn)))
    assert ids(stack.retry(turn["execution_id"])) == ids(turn)
    until(timed_out)
    assert stack.invoke("Next", session_id=turn["session_id"])["response"] == "Next."
    assert [message["content"] for message in stack.history(turn["session_id"])] == ["Next", "Next."]
    assert [effect["tool"] for effect in stack.effects()] == ["lookup"]


def test_answering_one_wait_leaves_the_others_their_deadline(own_stack):
    stack = own_stack(manifest={"durability": {"wait_timeout_seconds": 3600}})
    stack.script(Reply(pay(1), pay(2)))
    turn = stack.invoke()
    stack.post(route(turn, ids(turn)[0]), **YES)

    # An hour passes.
    stack.sql("UPDATE executions SET wait_deadline = wait_deadline - ?", 3600 * 10**6)

    until(lambda: stack.execution(turn["execution_id"]).get("error_code") == "timeout")
    assert paid(stack) == []


def grpc_error_code(call, request):
    with pytest.raises(grpc.RpcError) as raised:
        call(request)
    info = error_details_pb2.ErrorInfo()
    rpc_status.from_call(raised.value).details[0].Unpack(info)
    return info.reason


def test_approvals_work_over_grpc(stack):
    stack.script(Reply(pay(1), pay(2)), Reply(pay(3), pay(4)), "Done.")
    yes, no = api.Answer(confirmed=True), api.Answer(confirmed=False, rejection_message="No.")
    turn = stack.grpc.Invoke(api.InvokeRequest(message="Pay"))
    first, second = (each.id for each in turn.interrupts)

    def resume(answers):
        return api.InvokeRequest(session_id=turn.session_id, resume_map=answers)

    def answer(interrupt, given):
        return api.AnswerInterruptRequest(
            execution_id=turn.execution_id, interrupt_id=interrupt, answer=given
        )

    assert turn.status == api.EXECUTION_STATUS_SUSPENDED
    assert turn.interrupts[1].tool_call == api.ToolCall(
        call_id="pay_2", name="pay", args_json='{"amount": 2}'
    )
    malformed = [
        api.Answer(),
        api.Answer(rejection_message="No."),
        api.Answer(confirmed=False, rejection_message=""),
        api.Answer(confirmed=True, rejection_message="No."),
    ]
    for answers in ({first: yes}, {first: yes, second: yes, "nope": yes}):
        assert grpc_error_code(stack.grpc.Invoke, resume(answers)) == "RESUME_INPUT_INVALID"
    for bad in malformed:
        assert grpc_error_code(stack.grpc.Invoke, resume({first: yes, second: bad})) == "RESUME_INPUT_INVALID"
        assert grpc_error_code(stack.grpc.AnswerInterrupt, answer(first, bad)) == "RESUME_INPUT_INVALID"

    *_, suspended_again = stack.grpc.InvokeStream(resume({first: yes, second: no}))
    third, fourth = (each.id for each in suspended_again.done.interrupts)
    assert grpc_error_code(stack.grpc.Invoke, resume({first: yes, second: no})) == "RESUME_INPUT_INVALID"
    assert [each.id for each in stack.grpc.AnswerInterrupt(answer(fourth, yes)).interrupts] == [third]
    assert stack.grpc.AnswerInterrupt(answer(third, no)).response == "Done."

    wait = stack.grpc.GetInterrupt(
        api.GetInterruptRequest(execution_id=turn.execution_id, interrupt_id=third)
    )
    assert (wait.answer, wait.answered_by) == (no, "local")
    assert outputs(stack.requests[-1]) == ["paid 1", "No.", "No.", "paid 4"]
