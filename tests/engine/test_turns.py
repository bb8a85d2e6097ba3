"""Turns and sessions: one at a time, committed whole, and held to their user."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.support.stack import kinds, outputs, until


def refusal(response):
    return response.status_code, response.json()["code"]


def roles(stack, session_id):
    return [message["role"] for message in stack.history(session_id)]


def test_a_turn_is_in_the_store_before_its_result_returns(stack):
    stack.script(Call("lookup", {"item": "tea"}), "Here.")
    turn = stack.invoke()
    stack.restart("engine")

    assert roles(stack, turn["session_id"]) == ["user", "assistant", "tool", "assistant"]
    assert stack.execution(turn["execution_id"]) == turn


def test_what_a_pod_is_told_of_a_run_is_stored_only_while_the_call_may_run(stack):
    def with_a_site():
        rows = stack.sql("SELECT name, detail FROM activities WHERE execution_id = ?", turn["execution_id"])
        return {name for name, detail in rows if b'"site"' in detail}

    stack.script(Call("ping"), Call("explode"), Call("hold", {"gate": "a"}), "Done.")
    turn = stack.invoke(wait=False)
    until(lambda: "hold" in with_a_site())
    stack.open_gate("a")

    assert stack.settled(turn["execution_id"])["response"] == "Done."
    assert with_a_site() == {"explode"}


def test_nothing_is_in_the_conversation_until_the_turn_ends(stack):
    pause = Pause()
    stack.script(Call("ping"), Reply(pause, "Done."))
    turn = stack.invoke(wait=False)
    pause.wait_reached()

    assert turn["status"] == "pending"
    assert stack.execution(turn["execution_id"])["status"] == "running"
    assert stack.history(turn["session_id"]) == []
    pause.release()
    assert stack.settled(turn["execution_id"])["response"] == "Done."


def test_activities_are_addressed_by_position_not_by_which_ends_first(stack):
    stack.script(Reply(Call("hold", {"gate": "a"}), Call("ping")), Call("ping"), "Done.")
    stream = stack.stream()
    stream.read_until(lambda s: "tool_result" in kinds(s.seen))
    stack.open_gate("a")
    stream.read_all()

    assert [(each["path"], each["name"]) for each in stack.activities(stream.execution_id)] == [
        ("model:0", "scripted"),
        ("model:0/call:0", "hold"),
        ("model:0/call:1", "ping"),
        ("model:1", "scripted"),
        ("model:1/call:0", "ping"),
        ("model:2", "scripted"),
    ]


def test_a_failed_turn_leaves_the_conversation_as_it_was(stack):
    stack.script("One.", Call("ping"), Fail(400, "No."), "Three.")
    session = stack.invoke("first")["session_id"]
    failed = stack.invoke("second", session_id=session)
    stack.invoke("third", session_id=session)

    assert (failed["success"], failed["error_code"]) == (False, "llm_invocation_failed")
    assert [each["content"] for each in stack.history(session)] == ["first", "One.", "third", "Three."]
    assert len(stack.requests[-1].body["input"]) == 3


@pytest.mark.parametrize("step", [Call("hold", {"gate": "never"}), Call("pay", {"amount": 1})])
def test_a_running_or_suspended_session_is_busy(stack, step):
    stack.script(step)
    stream = stack.stream()
    stream.read_until(lambda s: "tool_call" in kinds(s.seen))
    if step.name == "pay":
        stream.read_all()
    response = stack.http.post("/invoke", json={"message": "again", "session_id": stream.session_id})
    stack.open_gate("never")

    assert refusal(response) == (409, "SESSION_BUSY")
    assert response.json()["blocking_execution_id"] == stream.execution_id


def test_of_racing_messages_on_one_session_one_runs(stack):
    pause = Pause()
    stack.script(Reply(pause, "Hi."))
    body = {"message": "hello", "session_id": "raced", "wait": False}
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: stack.http.post("/invoke", json=body).status_code, range(8)))

    assert sorted(statuses) == [200] + [409] * 7


def keyed(stack, key, **body):
    return stack.http.post("/invoke", json=body, headers={"Idempotency-Key": key})


def test_requests_with_one_key_join_one_turn(stack):
    stack.script(Call("ping"), "Once.")
    with ThreadPoolExecutor(6) as pool:
        turns = list(pool.map(lambda _: keyed(stack, "join", message="hello").json(), range(6)))
    turns.append(keyed(stack, "join", message="hello", session_id=turns[0]["session_id"]).json())

    assert {(turn["execution_id"], turn["response"]) for turn in turns} == {
        (turns[0]["execution_id"], "Once.")
    }
    assert len(stack.effects()) == 1


def test_a_repeated_resume_joins_the_first(stack):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    turn = stack.invoke(user_id="ann")
    body = {
        "session_id": turn["session_id"],
        "resume_map": {turn["interrupts"][0]["id"]: {"confirmed": True}},
    }

    assert [keyed(stack, "resume", **body).json()["response"] for _ in range(2)] == ["Paid.", "Paid."]
    assert len(stack.effects("pay")) == 1


def test_a_resumes_key_with_another_answer_is_a_conflict(stack):
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    turn = stack.invoke()

    def resume(confirmed):
        answers = {turn["interrupts"][0]["id"]: {"confirmed": confirmed}}
        return keyed(stack, "second thoughts", session_id=turn["session_id"], resume_map=answers)

    assert resume(True).json()["response"] == "Paid."
    assert refusal(resume(False)) == (409, "IDEMPOTENCY_CONFLICT")


@pytest.mark.parametrize("other", [{"message": "other"}, {"context": {"a": 2}}, {"session_id": "elsewhere"}])
def test_a_key_with_other_content_is_a_conflict(stack, other):
    stack.script("Hi.")
    key, body = f"conflict-{min(other)}", {"message": "hello", "context": {"a": 1}}
    keyed(stack, key, **body)

    assert refusal(keyed(stack, key, **body | other)) == (409, "IDEMPOTENCY_CONFLICT")


def test_keys_are_per_user_and_last_as_long_as_their_execution(stack):
    stack.script("One.", "Two.", "Three.")
    first = keyed(stack, "shared", message="hello", user_id="ann").json()
    assert keyed(stack, "shared", message="hello", user_id="bob").json()["response"] == "Two."
    stack.http.delete(f"/api/v1/sessions/{first['session_id']}")
    assert keyed(stack, "shared", message="hello", user_id="ann").json()["response"] == "Three."


def test_a_dropped_connection_does_not_stop_the_turn(stack):
    pause = Pause()
    stack.script(Reply("Hel", pause, "lo"))
    stream = stack.stream()
    stream.read_text("Hel")
    stream.response.close()
    pause.release()

    assert stack.settled(stream.execution_id)["response"] == "Hello"


def test_a_cancel_stops_the_model_call_and_frees_the_session(stack):
    pause = Pause()
    stack.script(Reply("Hel", pause), "Fresh.")
    stream = stack.stream()
    stream.read_text("Hel")
    cancelled = {"execution_id": stream.execution_id, "cancelled": True, "status": "cancelled"}

    assert [stack.cancel(stream.execution_id) for _ in range(2)] == [cancelled, cancelled]
    pause.wait_abandoned()
    assert stream.read_all()[-1]["metadata"] == {"status": "cancelled"}
    assert stack.invoke(session_id=stream.session_id)["response"] == "Fresh."
    assert roles(stack, stream.session_id) == ["user", "assistant"]


def test_a_cancel_stops_an_async_tool_and_records_one_that_finishes_anyway(stack):
    stack.script(Reply(Call("hold", {"gate": "a"}), Call("hold_async", {"gate": "b"})), "Fresh.")
    turn = stack.invoke(wait=False)
    until(lambda: len(stack.effects()) == 2)
    stack.cancel(turn["execution_id"])
    until(lambda: stack.effects("stopped"))
    stack.open_gate("a")

    def calls():
        return [
            (each["status"], each["result"])
            for each in stack.execution(turn["execution_id"])["completed_tool_calls"]
        ]

    until(lambda: calls() == [("completed", "passed a"), ("cancelled", "")])
    assert stack.invoke("again", session_id=turn["session_id"])["response"] == "Fresh."
    assert stack.requests[-1].body["input"] == [{"role": "user", "content": "again"}]


def test_a_suspended_turn_can_be_cancelled_and_an_ended_one_cannot(stack):
    stack.script(Call("pay", {"amount": 5}), "Hi.")
    turn = stack.invoke()

    assert stack.cancel(turn["execution_id"])["cancelled"] is True
    assert [each["status"] for each in stack.activities(turn["execution_id"])] == [
        "completed",
        "skipped",
        "skipped",
    ]
    done = stack.invoke(session_id=turn["session_id"])
    assert stack.cancel(done["execution_id"]) == {
        "execution_id": done["execution_id"],
        "cancelled": False,
        "status": "completed",
    }
    assert stack.effects() == []


def test_every_request_that_names_another_user_is_denied(stack):
    stack.script(Call("pay", {"amount": 5}))
    turn = stack.invoke(user_id="ann")
    execution, session = (
        f"/api/v1/executions/{turn['execution_id']}",
        f"/api/v1/sessions/{turn['session_id']}",
    )
    wait = f"{execution}/interrupts/{turn['interrupts'][0]['id']}"
    bob = {"user_id": "bob"}
    reads = [execution, f"{execution}/activities", f"{execution}/events", wait, f"{session}/messages"]
    responses = [
        *(stack.http.get(path, params=bob) for path in reads),
        *(
            stack.http.post(path, json=bob)
            for path in (f"{execution}/cancel", f"{execution}/retry", f"{session}/branches")
        ),
        stack.http.get("/api/v1/executions", params=bob | {"session_id": turn["session_id"]}),
        stack.http.post(wait, params=bob, json={"confirmed": True}),
        stack.http.post("/invoke", json=bob | {"session_id": turn["session_id"], "message": "hi"}),
        stack.http.post("/invoke", json=bob | {"session_id": turn["session_id"], "resume_map": {}}),
        stack.http.delete(session, params=bob),
    ]

    assert [refusal(response) for response in responses] == [(403, "PERMISSION_DENIED")] * 13
    assert stack.execution(turn["execution_id"])["status"] == "suspended"


def test_a_request_that_names_nobody_acts_as_the_sessions_user(stack):
    stack.script("Hi.", Call("whoami"), "Done.")
    stack.invoke(session_id=stack.invoke(user_id="ann")["session_id"])

    assert '"user":"ann"' in outputs(stack.requests[-1])[0]


def test_another_apps_session_is_denied(stack):
    stack.script("Hi.")
    session = stack.invoke()["session_id"]
    stack.sql("UPDATE sessions SET app = 'bank' WHERE id = ?", session)

    assert refusal(stack.http.post("/invoke", json={"message": "hi", "session_id": session})) == (
        403,
        "PERMISSION_DENIED",
    )
