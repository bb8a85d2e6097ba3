"""Sessions: branches, retries, deletion, and how much a turn stores."""

import pytest
from agents import Agent, GuardrailFunctionOutput, InputGuardrail

from agentengine.client import Client
from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Pause, Reply
from tests.support.manual import manual_page
from tests.support.stack import outputs


def said(request):
    return [item["content"] for item in request.body["input"] if item.get("role") == "user"]


def two_agents(kit):
    payer = Agent(name="payer", instructions="Pay.", model=kit.model, tools=kit.tools("pay"))
    return Agent(name="desk", instructions="Greet.", model=kit.model, handoffs=[payer])


def test_a_branch_continues_from_any_completed_turn_with_its_agent_and_user(stack):
    stack.deploy(two_agents)
    stack.script(
        "Hi.", Call("transfer_to_payer"), "Payer here.", "Early.", Call("pay", {"amount": 5}), "Paid.", "On."
    )
    first = stack.invoke("one", user_id="ann")
    source = first["session_id"]
    stack.invoke("two", session_id=source)

    stack.invoke("early", session_id=stack.branch(source, execution_id=first["execution_id"]))
    assert (said(stack.requests[-1]), stack.requests[-1].body["instructions"]) == (["one", "early"], "Greet.")

    paid = stack.resume(stack.invoke("late", session_id=stack.branch(source)))
    assert (said(stack.requests[-1]), paid["response"], paid["user_id"]) == (
        ["one", "two", "late"],
        "Paid.",
        "ann",
    )

    stack.invoke("three", session_id=source)
    assert said(stack.requests[-1]) == ["one", "two", "three"]


def test_only_a_completed_turn_is_a_branch_point(stack):
    stack.script(Call("pay", {"amount": 5}))
    turn = stack.invoke()
    path = f"/api/v1/sessions/{turn['session_id']}/branches"

    assert (
        "is suspended" in stack.http.post(path, json={"execution_id": turn["execution_id"]}).json()["error"]
    )
    assert "no completed turn" in stack.http.post(path).json()["error"]
    assert stack.http.post(path, json={"execution_id": "exec_0"}).status_code == 404


def test_a_branch_of_a_busy_session_leaves_its_running_turn_out(stack):
    pause = Pause()
    stack.script("Hi.", Reply(pause, "Later."), "Branched.")
    source = stack.invoke("one")["session_id"]
    running = stack.invoke("two", session_id=source, wait=False)["execution_id"]
    pause.wait_reached()

    refused = stack.http.post(f"/api/v1/sessions/{source}/branches", json={"execution_id": running})
    assert (refused.status_code, "is running" in refused.json()["error"]) == (400, True)
    assert stack.invoke("three", session_id=stack.branch(source))["response"] == "Branched."
    assert said(stack.requests[-1]) == ["one", "three"]
    pause.release()
    assert stack.settled(running)["response"] == "Later."


def test_storage_grows_with_what_a_turn_adds_and_a_branch_outlives_its_source(stack):
    def stored():
        if stack.postgres_url:
            return len(stack.stored_bytes())
        pages, free, size = (
            stack.sql(f"PRAGMA {name}")[0][0] for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * size

    stack.script(*["a" * 1000] * 201)
    sizes, turns = [stored()], []
    for _ in range(4):
        turns += [stack.invoke("q" * 1000, session_id="long") for _ in range(50)]
        sizes.append(stored())
    assert sizes[4] - sizes[3] < 1.2 * (sizes[1] - sizes[0])

    branch = stack.branch("long", execution_id=turns[49]["execution_id"])
    assert stack.http.delete("/api/v1/sessions/long").json() == {"success": True}
    assert stack.invoke(session_id=branch)["status"] == "completed"
    assert len(stack.requests[-1].body["input"]) == 101


def test_a_retry_continues_from_the_journal_with_the_answers_it_was_given(stack):
    stack.script(Reply(Call("ping"), Call("pay", {"amount": 5})), Fail(400, "Outage."), "Paid.")
    failed = stack.resume(stack.invoke())

    assert failed["completed_tool_calls"] == [
        {"name": "ping", "args": {}, "call_id": "call_1", "status": "completed", "result": "pong"},
        {
            "name": "pay",
            "args": {"amount": 5},
            "call_id": "call_2",
            "status": "completed",
            "result": "paid 5",
        },
    ]
    retried = stack.grpc.RetryExecution(api.RetryExecutionRequest(execution_id=failed["execution_id"]))
    assert (retried.response, retried.error, retried.execution_id) == ("Paid.", "", failed["execution_id"])
    assert (len(stack.effects()), len(stack.requests)) == (2, 3)
    assert outputs(stack.requests[-1]) == ["pong", "paid 5"]


def test_only_a_sessions_last_turn_can_be_retried_and_only_if_it_failed(stack):
    stack.script(Fail(400), "Hi.")
    failed = stack.invoke()
    later = stack.invoke(session_id=failed["session_id"])

    for turn, cause in ((failed, "no longer its session's last"), (later, "is completed")):
        response = stack.http.post(f"/api/v1/executions/{turn['execution_id']}/retry")
        assert (response.status_code, cause in response.json()["error"]) == (400, True)


def test_a_denial_cannot_be_retried(stack):
    def guarded(kit):
        trip = InputGuardrail(lambda *_: GuardrailFunctionOutput(None, tripwire_triggered=True), name="no")
        return Agent(name="desk", model=kit.model, input_guardrails=[trip])

    stack.deploy(guarded)
    response = stack.http.post(f"/api/v1/executions/{stack.invoke()['execution_id']}/retry")

    assert (response.status_code, "a denial stands" in response.json()["error"]) == (400, True)


@pytest.mark.parametrize("path", ["sessions/{session_id}", "users/{user_id}"])
def test_deleting_erases_everything_once_the_open_turn_is_cancelled(stack, path):
    stack.script(Call("lookup", {"item": "private-7731"}), "About private-7731.", Call("pay", {"amount": 1}))
    turn = stack.invoke("private-7731", user_id=f"team/{path[:4]}", context={"note": "private-7731"})
    waiting = stack.invoke("private-7731", session_id=turn["session_id"])
    url = "/api/v1/" + path.format(**turn)

    assert stack.http.delete(url).json()["blocking_execution_id"] == waiting["execution_id"]
    assert b"private-7731" in stack.stored_bytes()
    stack.cancel(waiting["execution_id"])
    assert stack.http.delete(url).status_code == 200
    assert stack.http.get(f"/api/v1/executions/{turn['execution_id']}").status_code == 404
    assert stack.http.get(f"/api/v1/sessions/{turn['session_id']}/messages").status_code == 404
    assert "private-7731" not in repr([stack.sql(f"SELECT * FROM {table}") for table in stack.tables()])
    if path.startswith("users"):
        assert b"private-7731" not in stack.stored_bytes()


def test_deleting_a_user_takes_their_branches_and_nobody_elses_sessions(stack):
    stack.script("Hi.", "Hi.")
    source = stack.invoke(user_id="leaver")["session_id"]
    branch = stack.grpc.BranchSession(api.BranchSessionRequest(session_id=source))
    other = stack.invoke(user_id="stayer")

    listed = stack.grpc.ListSessions(api.ListSessionsRequest(user_id="leaver")).sessions
    assert [each.session_id for each in listed] == [branch.session_id, source]
    assert stack.grpc.DeleteUser(api.DeleteUserRequest(user_id="leaver")).deleted_sessions == 2
    assert stack.get("/api/v1/sessions", user_id="leaver")["sessions"] == []
    assert len(stack.history(other["session_id"])) == 2
    stack.grpc.DeleteSession(api.DeleteSessionRequest(session_id=other["session_id"]))
    assert stack.get("/api/v1/sessions", user_id="stayer")["sessions"] == []


def test_the_manuals_example_retries_branches_and_deletes(stack):
    page, example = manual_page("sessions.md"), {}
    exec(page.split("```python")[1].split("```")[0], example)
    stack.script(Fail(400), "Rome.", "Naples.")

    with Client(stack.services.address) as client:
        assert example["tour"](client) == ["Plan a trip.", "Rome.", "Make it cheaper.", "Naples."]


def test_a_long_message_and_a_long_answer_are_stored_once_and_read_whole(stack):
    message, answer = ('Say "grüß"\n' * 20_000, "It is C:\\new 😀\n" * 20_000)
    stack.script(Call("pay", {"amount": 7}), answer)
    waiting = stack.invoke(message)
    turn = stack.resume(waiting)

    assert turn["response"] == stack.execution(turn["execution_id"])["response"] == answer
    listed = stack.http.get("/api/v1/executions", params={"session_id": turn["session_id"]}).json()
    assert [each["response"] for each in listed["executions"]] == [answer]
    assert [request.body["input"][0]["content"] for request in stack.requests] == [message, message]
    blobs = stack.sql("SELECT LENGTH(body) FROM session_blobs WHERE session_id = ?", turn["session_id"])
    assert sorted(size for (size,) in blobs if size > 10_000) == [len(message.encode()), len(answer.encode())]
    row = "SELECT LENGTH(message), LENGTH(response) FROM executions WHERE id = ?"
    assert stack.sql(row, turn["execution_id"]) == [(10_000, 10_000)]
