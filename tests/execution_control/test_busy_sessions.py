"""A message to a session whose turn is open: `on_busy`."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from agentengine.v1 import agent_service_pb2 as api
from agentengine_testing import Call, Fail, Pause, Reply
from tests.apps.turns import answer
from tests.policies.rules import guardrail, policy, put
from tests.support.cluster import Cluster
from tests.support.stack import kinds, outputs, text_of, until
from tests.workflows.stack import echo


def waiting(stack):
    stack.script(Call("pay", {"amount": 5}))
    return stack.invoke("first")


def send(stack, turn, message, on_busy="queue", **body):
    return stack.invoke(message, session_id=turn["session_id"], on_busy=on_busy, **{"wait": False} | body)


def said(stack, turn):
    return [each["content"] for each in stack.history(turn["session_id"]) if each["role"] == "user"]


def test_messages_wait_behind_an_approval_through_a_restart_and_run_in_order(stack):
    turn = waiting(stack)
    queued = [send(stack, turn, message) for message in ("a", "b", "c")]
    assert [(each["status"], each["queued"]) for each in queued] == [("pending", True)] * 3
    stack.restart()
    stack.script("Paid.", echo, echo, echo)

    assert answer(stack.resume(turn)) == "Paid."
    assert [stack.settled(each["execution_id"])["response"] for each in queued] == ["re: a", "re: b", "re: c"]
    assert said(stack, turn) == stack.requests[-1].user_messages == ["first", "a", "b", "c"]
    assert not any("Took over" in line for line in stack.logs["engine"])


def test_a_caller_waits_for_its_own_turn_or_follows_it(stack):
    pause = Pause()
    stack.script(Reply(pause, "One."), echo, echo)
    turn = stack.invoke(wait=False)
    stream = stack.stream("a", session_id=turn["session_id"], on_busy="queue")
    with ThreadPoolExecutor() as pool:
        waited = pool.submit(send, stack, turn, "b", wait=True)
        until(lambda: stack.get("/api/v1/executions", session_id=turn["session_id"])["count"] == 3)
        pause.release()

        assert (answer(waited.result()), text_of(stream.read_all())) == ("re: b", "re: a")


def test_a_free_session_runs_the_message_at_once(stack):
    stack.script("One.", "Two.")
    turn = stack.invoke(on_busy="interrupt")

    assert answer(send(stack, turn, "next", wait=True)) == "Two."


def test_the_queue_goes_on_after_a_failure_and_past_a_cancelled_message(stack):
    turn = waiting(stack)
    dropped, kept = send(stack, turn, "dropped"), send(stack, turn, "kept")
    assert stack.cancel(dropped["execution_id"])["cancelled"]
    assert stack.execution(turn["execution_id"])["status"] == "suspended"
    stack.script(Fail(400), echo, "Free.")

    assert stack.resume(turn)["status"] == "error"
    assert stack.settled(kept["execution_id"])["response"] == "re: kept"
    assert answer(send(stack, turn, "last", "reject", wait=True)) == "Free."
    assert said(stack, turn) == ["kept", "last"]


def test_interrupt_cancels_the_open_turn_once_however_often_it_is_sent(stack):
    first, second = Pause(), Pause()
    stack.script(Reply("Slow", first), Reply(second, "Stopped."))
    stream = stack.stream()
    stream.read_text("Slow")
    body = {"message": "Stop.", "session_id": stream.session_id, "on_busy": "interrupt", "wait": False}

    def interrupt():
        return stack.http.post("/invoke", json=body, headers={"Idempotency-Key": stream.session_id}).json()

    turn = interrupt()
    first.wait_abandoned()
    second.wait_reached()
    assert interrupt()["execution_id"] == turn["execution_id"]
    second.release()

    assert stream.read_all()[-1]["metadata"]["status"] == "cancelled"
    assert stack.settled(turn["execution_id"])["response"] == "Stopped."


def test_interrupt_withdraws_a_wait_and_keeps_the_order_of_the_queue(stack):
    turn = waiting(stack)
    send(stack, turn, "a")
    stack.script(echo, echo)
    request = api.InvokeRequest(message="b", session_id=turn["session_id"], on_busy="interrupt")

    assert stack.grpc.Invoke(request).response == "re: b"
    assert (said(stack, turn), stack.effects()) == (["a", "b"], [])
    assert kinds(stack.watch(turn["execution_id"]).read_all()) == ["tool_call", "done"]


def test_the_turn_that_interrupts_is_told_what_the_cancelled_one_did(desk_stack):
    stack, pause = desk_stack, Pause()
    turn = waiting(stack)
    stack.script(Reply(pause), "Noted.")
    stack.resume(turn, wait=False)
    pause.wait_reached()

    assert answer(send(stack, turn, "Stop.", "interrupt", wait=True)) == "Noted."
    assert outputs(stack.requests[-1]) == ["paid 5"]


def test_a_queued_turn_begins_under_the_policies_and_the_clock_of_its_start(desk_stack):
    stack = desk_stack
    turn = stack.start("napping", message="ask")
    queued = send(stack, turn, "now")
    put(stack, guardrail("modify", "llm_output", pattern="T", to=" "))
    ended = stack.answer(turn, "Yes.")["updated_at"]

    began = stack.ended(queued)["output"]
    assert "T" not in began
    assert datetime.fromisoformat(began) >= datetime.fromisoformat(ended)


def test_the_queue_waits_while_its_app_is_down(own_stack):
    stack = own_stack(runtime_wait_seconds=0.1, lease_seconds=1)
    turn = waiting(stack)
    queued = send(stack, turn, "a")
    put(stack, policy("MAX_EXECUTION_DURATION_MS", 600_000))
    stack.services.kill("runtime")
    until(lambda: not stack.get("/api/v1/apps")["apps"][0]["ready"])
    stack.cancel(turn["execution_id"])
    # A turn of another session has the time to fail.
    assert stack.invoke()["error_code"] == "unavailable"
    beats = stack.sql("SELECT MAX(heartbeats) FROM engines")[0][0]
    until(lambda: stack.sql("SELECT MAX(heartbeats) FROM engines")[0][0] > beats + 3)
    # The outage has lasted an hour, which is no part of the turn's own time.
    stack.sql(
        "UPDATE executions SET created_at = created_at - 3600000000, updated_at = updated_at - 3600000000"
    )
    stack.script(echo)
    stack.services.start()

    assert stack.settled(queued["execution_id"])["response"] == "re: a"


def test_a_full_queue_and_an_unknown_choice_are_refused(stack):
    turn = waiting(stack)
    queued = [send(stack, turn, str(number)) for number in range(100)]

    def refusal(on_busy):
        body = {"message": "more", "session_id": turn["session_id"], "on_busy": on_busy}
        refused = stack.http.post("/invoke", json=body).json()
        return f"{refused['code']}: {refused['error']}"

    assert "SESSION_BUSY" in refusal("interrupt") and "100 more wait behind it" in refusal("queue")
    assert "set on_busy to queue or interrupt" in refusal("reject")
    assert refusal("wait") == "INVALID_REQUEST: on_busy is 'wait'. Use reject, queue or interrupt."
    assert stack.http.delete(f"/api/v1/sessions/{turn['session_id']}").json()["code"] == "SESSION_BUSY"
    assert all(stack.cancel(each["execution_id"])["cancelled"] for each in (*queued, turn))
    assert stack.http.delete(f"/api/v1/sessions/{turn['session_id']}").status_code == 200


def test_two_engines_keep_each_senders_order_and_lose_nothing(tmp_path, postgres):
    senders = 4
    with Cluster(tmp_path, replicas=(2, 1, 1), store=postgres.create_database()) as cluster:
        cluster.script(*[echo] * senders * 5)
        clients = [cluster.via(engine) for engine in cluster.engines]
        session = {"session_id": "shared"}

        def send_five(sender):
            return [send(clients[number % 2], session, f"{sender}.{number}") for number in range(5)]

        with ThreadPoolExecutor(senders) as pool:
            turns = [turn for sent in pool.map(send_five, range(senders)) for turn in sent]

        assert {cluster.settled(turn["execution_id"])["status"] for turn in turns} == {"completed"}
        by_sender = sorted(said(cluster, session), key=lambda message: message.partition(".")[0])
        assert by_sender == [f"{sender}.{number}" for sender in range(senders) for number in range(5)]
