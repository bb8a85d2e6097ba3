"""The list of activities tells what really happened, also while it happens."""

from datetime import datetime, timedelta

from agentengine_testing import Call, Fail, Pause, Reply
from tests.apps.turns import answer, calls, failure
from tests.support import kitchen
from tests.support.stack import until

AT_ONCE = {"retry-after-ms": "1"}


def models(stack, execution_id):
    return [each for each in stack.activities(execution_id) if each["kind"] == "model"]


def in_order(tries):
    times = [
        time for each in tries for time in (each.get("last_try_at", each["started_at"]), each["ended_at"])
    ]
    return times == sorted(times, key=datetime.fromisoformat)


def test_a_model_call_has_a_row_while_it_runs_and_keeps_its_text_when_it_is_cancelled(stack):
    pause = Pause()
    stack.script(Reply("Half a", pause, " thought."))
    stream = stack.stream()
    stream.read_text("Half a")

    [running] = until(lambda: models(stack, stream.execution_id))
    assert (running["status"], running["ended_at"], running["instructions"]) == ("running", None, "Help.")
    assert running["input"] == [{"role": "user", "content": "hello"}]

    stack.cancel(stream.execution_id)
    [cancelled] = models(stack, stream.execution_id)
    assert (cancelled["status"], bool(cancelled["ended_at"])) == ("cancelled", True)
    [message] = until(lambda: models(stack, stream.execution_id)[0]["output"])
    assert message["content"][0]["text"] == "Half a"


def test_a_failed_call_keeps_the_text_that_callers_had(stack):
    pause = Pause()
    stack.script(Reply("Half a", pause, cut=True))
    stream = stack.stream()
    stream.read_text("Half a")
    pause.release()
    stream.read_all()

    [failed] = models(stack, stream.execution_id)
    assert (failed["status"], failed["output"][0]["content"][0]["text"]) == ("failed", "Half a")


def test_each_try_stays_through_retries_of_the_turn(stack):
    stack.script(*(Fail(503, f"Outage {number}.", AT_ONCE) for number in range(3)))
    stack.script(Reply("Too long", finish="length", usage={"input_tokens": 7}), "Done.")
    turn = stack.invoke()
    failure(turn, "llm_invocation_failed")
    [failed] = models(stack, turn["execution_id"])
    assert (failed["tries"], len(failed["earlier_tries"]), "Outage 2." in failed["error"]) == (3, 2, True)
    assert in_order([*failed["earlier_tries"], failed])

    assert stack.retry(turn["execution_id"])["status"] == "error"
    assert answer(stack.retry(turn["execution_id"])) == "Done."

    [model] = models(stack, turn["execution_id"])
    tries = model["earlier_tries"]
    assert (model["status"], model["tries"], in_order([*tries, model])) == ("completed", 5, True)
    assert [f"Outage {number}." in each["error"] for number, each in enumerate(tries[:3])] == [True] * 3
    assert [each["usage"] and each["usage"]["input_tokens"] for each in tries] == [None, None, None, 7]


def test_the_last_try_begins_after_the_wait_before_it(stack):
    stack.script(Fail(429, headers={"retry-after-ms": "200"}), "Hi.")

    [model] = models(stack, stack.invoke()["execution_id"])

    times = model["earlier_tries"][0]["ended_at"], model["last_try_at"], model["ended_at"]
    refused, sent, ended = map(datetime.fromisoformat, times)
    assert min(refused + timedelta(milliseconds=199), ended) <= sent <= ended
    assert model["started_at"] == model["earlier_tries"][0]["started_at"]


def test_a_try_that_is_lost_with_its_engine_or_its_pod_stays(short_lease_stack):
    stack, pause = short_lease_stack, Pause()
    stack.script(Reply(pause), Call("hold", {"gate": "a"}), "Done.")
    turn = stack.invoke(wait=False)
    pause.wait_reached()
    until(lambda: models(stack, turn["execution_id"]))
    stack.restart("engine")
    until(stack.effects)
    stack.services.kill("toolpod")
    stack.open_gate("a")
    stack.services.start()

    assert stack.settled(turn["execution_id"])["response"] == "Done."
    model, [call] = models(stack, turn["execution_id"])[0], calls(stack, turn)
    assert [each["error"] for each in model["earlier_tries"]] == ["The engine was lost or stopped."]
    assert [each["error"] for each in call["earlier_tries"]] == [
        "The tool pod was lost while it ran the call."
    ]
    assert in_order([*model["earlier_tries"], model]) and in_order(call["earlier_tries"])
    assert {each["key"] for each in stack.effects()} == {call["idempotency_key"]}


def test_each_call_has_the_instructions_and_the_context_of_its_moment(shared_stack):
    stack = shared_stack(manifest=kitchen.MANIFEST)
    stack.script(Call("choose", {"dish": "soup"}), "Served.")
    turn = stack.invoke(context={"guests": 3})

    first, second = models(stack, turn["execution_id"])
    assert first["instructions"] == "Lay 6 plates."
    assert [each["context"]["dish"] for each in (first, *calls(stack, turn), second)] == ["", "", "soup"]


def test_the_fields_to_redact_are_hidden_also_in_the_calls_of_a_remembered_turn(desk_stack):
    stack = desk_stack
    stack.script(Call("transfer", {"to": "secret-iban", "amount": 5}), Fail(400), "Done.")
    failed = stack.resume(stack.invoke())
    turn = stack.invoke(session_id=failed["session_id"])

    [model] = stack.activities(turn["execution_id"])
    assert [each["arguments"] for each in model["input"] if "arguments" in each] == [
        '{"to":"[REDACTED]","amount":5}'
    ]
