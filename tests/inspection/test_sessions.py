"""One session, and its history with every turn and what became of each call."""

import json
import re

import pytest

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Pause, Reply
from tests.policies.rules import CARD, guardrail, put, review
from tests.support.stack import until

PAY = Call("pay", {"amount": 5})
PAID = ["[error] Pay", "Paying. pay:completed", "paid 5"]


def outline(messages):
    """Each message's text, after its turn's status if it has that, and before its calls' statuses."""
    return [
        " ".join(
            [
                *([f"[{each['turn']['status']}]"] if "turn" in each else []),
                *filter(None, [each["content"]]),
                *(f"{call['name']}:{call['state']['status']}" for call in each.get("tool_calls", ())),
            ]
        )
        for each in messages
    ]


def pays_and_fails(stack, **body):
    stack.script(Reply("Paying.", PAY), Fail(400))
    return stack.resume(stack.invoke("Pay", **body))


def test_every_turn_keeps_its_place_its_text_and_its_calls(stack):
    stack.script("Hi.")
    session_id = stack.invoke()["session_id"]
    failed = pays_and_fails(stack, session_id=session_id)
    stack.script(Reply("Half of", Pause()))
    stream = stack.stream("Stop", session_id=session_id)
    stream.read_text("Half of")
    stack.cancel(stream.execution_id)
    stack.script(Call("explode"), "It broke.", PAY)
    stack.invoke("Try", session_id=session_id)
    waiting = stack.invoke("Again", session_id=session_id)
    queued = [stack.invoke(each, session_id=session_id, on_busy="queue", wait=False) for each in "ab"]
    until(lambda: "Half of" in outline(stack.all_turns(session_id)))
    messages, session = stack.all_turns(session_id), stack.session(session_id)
    turns = [each["turn"] for each in messages if "turn" in each]

    assert outline(messages)[:9] == [
        *("[completed] hello", "Hi."),
        *PAID,
        *("[cancelled] Stop", "Half of"),
        *("[completed] Try", "explode:failed"),
    ]
    assert outline(messages)[10:] == [
        "It broke.",
        "[suspended] Again",
        "pay:waiting",
        "[pending] a",
        "[pending] b",
    ]
    assert (turns[1]["error_code"], messages[2]["execution_id"]) == (
        failed["error_code"],
        failed["execution_id"],
    )
    assert [each.get("queued", False) for each in turns] == [False] * 5 + [True] * 2
    assert all(each["has_execution"] for each in turns)
    assert len({each["id"] for each in messages}) == len(messages)
    assert stack.all_turns(session_id, limit=2) == messages
    assert session["queued_execution_ids"] == [each["execution_id"] for each in queued]
    assert session["last_execution_id"] == session["open_execution_id"] == waiting["execution_id"]
    assert stack.execution(queued[0]["execution_id"])["queued"]
    assert not re.search(r'"(turn|state)"', json.dumps(stack.history(session_id)))
    for each in queued:
        stack.cancel(each["execution_id"])


@pytest.mark.parametrize("with_states", [True, False], ids=["stored", "from an earlier release"])
def test_a_committed_call_says_who_answered_it(stack, with_states):
    stack.script(Reply(PAY, Call("pay", {"amount": 6})), "Done.")
    turn = stack.invoke("Pay")
    one, other = (each["id"] for each in turn["interrupts"])
    edited = {"confirmed": True, "args": {"amount": 1}, "on_behalf_of": "ann"}
    stack.resume(turn, {one: {"confirmed": False}, other: edited})
    if not with_states:
        stack.sql("UPDATE turns SET calls = NULL WHERE session_id = ?", turn["session_id"])

    assert [call["state"] for call in stack.all_turns(turn["session_id"])[1]["tool_calls"]] == [
        {"status": "rejected", "answered_by": "local"},
        {"status": "completed", "answered_by": "local", "on_behalf_of": "ann", "edited_args": {"amount": 1}},
    ]


def test_a_branch_shows_a_remembered_turn_once_and_links_only_to_what_is_there(stack):
    source = pays_and_fails(stack)["session_id"]
    stack.script("Done.")
    stack.invoke("Next", session_id=source)
    branch = stack.branch(source)

    def links():
        return [each["turn"]["has_execution"] for each in stack.all_turns(branch) if "turn" in each]

    assert outline(stack.all_turns(source)) == [*PAID, "[completed] Next", "Done."]
    assert outline(stack.all_turns(branch)) == [
        "[error] Pay",
        "pay:completed",
        "paid 5",
        "[completed] Next",
        "Done.",
    ]
    assert links() == [False, True]
    stack.http.delete(f"/api/v1/sessions/{source}")
    assert links() == [False, False]


def test_a_failed_turn_has_its_whole_message(stack):
    image = {"type": "input_image", "image_url": "https://example.com/a.png"}
    stack.script(Fail(400))
    turn = stack.post("/invoke", content=[{"type": "input_text", "text": "x" * 5000}, image])
    request = api.GetHistoryRequest(session_id=turn["session_id"], all_turns=True)
    [message] = stack.grpc.GetHistory(request).messages

    assert (message.content, json.loads(message.items[0].item_json)) == ("x" * 5000, image)
    assert stack.history(turn["session_id"]) == []


def test_a_failed_workflow_shows_its_input_and_its_runs(stack):
    stack.use("workflow")
    stack.script(Reply("Paying.", PAY), Fail(400))
    turn = stack.resume(stack.post("/invoke", input={"id": 7}))

    assert outline(stack.all_turns(turn["session_id"])) == ['[error] {"id":7}', *PAID[1:]]


@pytest.mark.parametrize(
    ("agent", "rules", "steps"),
    [
        (
            "checked_output",
            [],
            [Reply("A secret.", Call("echo", {"text": "cretse", "times": 2})), "A secret."],
        ),
        ("checked_input", [], [Reply("A secret.", Call("echo", {"text": "secret"}))]),
        ("desk", [], [Call("diary", {"page": 1}), Fail(400)]),
        ("desk", [], [Call("ask_author", {"input": "?"}), "A secret.", Fail(400)]),
        ("desk", [review("secret")], ["A secret."]),
        ("desk", [guardrail("block", "llm_output", pattern="secret")], ["A secret."]),
        ("desk", [guardrail("block", "tool_input", pattern="secret")], [Call("echo", {"text": "secret"})]),
        ("desk", [guardrail("block", "tool_output", pattern="secret")], [Call("diary", {"page": 1})]),
        (
            "desk",
            [guardrail("modify", "tool_input", pattern="secret")],
            [Call("echo", {"text": "secret"}), Fail(400)],
        ),
    ],
)
def test_nothing_that_was_withheld_is_in_the_history_or_the_stream(stack, agent, rules, steps):
    stack.use(agent)
    put(stack, *rules)
    stack.script(*steps)
    stream = stack.stream()
    until(lambda: stack.requests)
    stack.open_gate("checked")
    live = stream.read_all()
    messages = stack.all_turns(stream.session_id)

    assert messages[0]["turn"]["status"] in ("error", "suspended")
    assert "secret" not in json.dumps([messages, live, stack.watch(stream.execution_id).read_all()])


def test_a_history_has_the_summaries_of_reasoning_that_is_kept(stack):
    stack.use("desk", durability={"reasoning": "keep"})
    stack.script(Reply(Call("echo", {"text": "a"}), reasoning="First."), Reply("Done.", reasoning="Then."))

    history = stack.history(stack.invoke()["session_id"])
    assert [each.get("reasoning") for each in history] == [None, "First.", None, "Then."]


def test_a_session_has_its_agent_and_its_context_as_the_policies_leave_it(stack):
    stack.script(Call("note", {"text": f"card {CARD}"}), Call("transfer_to_billing"), "Hi.")
    turn = stack.invoke(user_id="ann", context={"seat": 4})
    session = stack.session(turn["session_id"])

    assert (session["agent"], session["turns"], session["open_execution_id"]) == ("billing", 1, None)
    assert session["context"] == {"name": "guest", "seat": 4, "notes": [f"card {CARD}"]}
    for stage in ("llm_output", "tool_output"):
        put(stack, guardrail("modify", stage))
        assert stack.session(turn["session_id"])["context"]["notes"] == ["card [CARD]"]
    for action in ("block", "require_review"):
        put(stack, guardrail(action, "llm_output"))
        assert stack.session(turn["session_id"])["context"] == "[REDACTED]"
    assert stack.http.get(f"/api/v1/sessions/{turn['session_id']}?user_id=bob").status_code == 403
