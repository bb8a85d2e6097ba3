"""What happens to a turn when a service dies, freezes or stays unavailable."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from agents import Agent

from agentengine_testing import Call, Pause, Reply
from tests.support.stack import kinds, outputs, text_of, until


@pytest.fixture
def stack(short_lease_stack):
    return short_lease_stack


@pytest.fixture
def short_wait_stack(shared_stack):
    """The services with an engine that soon stops waiting for a runtime or a tool pod."""
    return shared_stack(runtime_wait_seconds=1, toolpod_wait_seconds=1, lease_seconds=2)


def test_a_new_attempt_joins_the_calls_that_were_in_flight_when_the_runtime_was_killed(stack):
    pause = Pause()
    stack.script(Call("charge", {"gate": "a"}), Reply("Hel", pause, "lo"))
    stream = stack.stream()
    until(stack.effects)
    stack.restart("runtime")
    stack.open_gate("a")
    stream.read_text("Hel")
    stack.restart("runtime")
    pause.release()

    assert kinds(stream.read_all()) == ["tool_call", "tool_result", "text", "done"]
    assert (text_of(stream.seen), len(stack.effects()), len(stack.requests)) == ("Hello", 1, 2)
    assert stack.execution(stream.execution_id)["attempts"] == 3


def test_a_frozen_runtime_counts_as_lost(stack):
    stack.script(Call("hold", {"gate": "a"}), "Done.")
    turn = stack.invoke(wait=False)
    until(stack.effects)
    with stack.frozen("runtime"):
        stack.open_gate("a")
        until(lambda: any("silent" in line for line in stack.logs["engine"]))

    assert stack.settled(turn["execution_id"])["response"] == "Done."
    assert (len(stack.effects()), len(stack.requests)) == (1, 2)


def test_attempts_that_keep_dying_end_the_turn(stack):
    stack.script(Call("hold", {"gate": "a"}))
    turn = stack.invoke(wait=False)
    until(stack.effects)
    stack.deploy(lambda kit: os._exit(1))
    stack.open_gate("a")
    stack.services.kill("runtime")

    def ended():
        stack.services.start()
        return stack.execution(turn["execution_id"])["status"] == "error"

    until(ended, timeout=150)
    execution = stack.execution(turn["execution_id"])
    assert (execution["error_code"], len(stack.effects())) == ("unavailable", 1)
    assert "lost 5 times in a row" in execution["error"]


def test_a_turn_waits_for_a_runtime_and_then_gives_up(short_wait_stack):
    stack = short_wait_stack
    stack.script(Call("pay", {"amount": 5}))
    stack.services.kill("runtime")
    turn = stack.invoke()

    assert (turn["error_code"], turn["attempts"]) == ("unavailable", 0)
    assert stack.services.addresses["runtime"] in turn["error"]
    assert stack.http.get("/readyz").status_code == 503
    assert stack.get("/healthz") == {"status": "ok"}

    stack.services.start()
    stack.services.wait_ready()
    assert stack.retry(turn["execution_id"])["status"] == "suspended"


@pytest.mark.parametrize("payments", [[5], [5, 6]])
def test_a_payment_that_is_approved_while_no_pod_is_up_is_made_once_by_a_retry(short_wait_stack, payments):
    stack = short_wait_stack
    stack.script(Reply(*(Call("pay", {"amount": amount}) for amount in payments)), "Paid.")
    turn = stack.invoke()
    stack.services.kill("toolpod")

    for failed in (stack.resume(turn), stack.retry(turn["execution_id"])):
        assert (failed["error_code"], failed["completed_tool_calls"]) == ("unavailable", [])
        assert "'pay'" in failed["error"] and "It has not run" in failed["error"]
    stored = stack.sql(
        "SELECT status, tries FROM activities WHERE execution_id = ? AND kind = 'tool'", turn["execution_id"]
    )
    assert [tuple(row) for row in stored] == [("pending", 1)] * len(payments)
    stack.services.start()
    stack.services.wait_ready()

    assert stack.retry(turn["execution_id"])["response"] == "Paid."
    assert sorted(effect["amount"] for effect in stack.effects()) == payments
    assert outputs(stack.requests[-1]) == [f"paid {amount}" for amount in payments]


def test_a_frozen_pod_that_wakes_with_an_offer_of_a_failed_turn_starts_nothing(short_wait_stack):
    stack = short_wait_stack
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    turn = stack.invoke()
    with stack.frozen("toolpod"):
        assert stack.resume(turn)["error_code"] == "unavailable"

    assert stack.retry(turn["execution_id"])["response"] == "Paid."
    assert len(stack.effects("pay")) == 1


def test_a_restarted_engine_records_a_tool_that_finished_while_it_was_down(stack):
    stack.script(Reply("Charging. ", Call("charge", {"gate": "a"})), "Done.")
    stream = stack.stream()
    stream.read_until(lambda s: "tool_call" in kinds(s.seen))
    until(stack.effects)
    stack.services.kill("engine")
    stack.open_gate("a")
    stack.services.start()
    stack.services.wait_ready()
    events = stream.seen + stack.watch(stream.execution_id, stream.seen[-1]["cursor"]).read_all()

    assert (kinds(events), text_of(events)) == (
        ["text", "tool_call", "tool_result", "text", "done"],
        "Charging. Done.",
    )
    assert (len(stack.effects()), outputs(stack.requests[-1])) == (1, ["charged"])


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_a_restarted_engine_starts_a_model_call_over_and_says_what_to_drop(stack, stop):
    stack.script(Reply("Hel🙂", Pause()), "Hi")
    stream = stack.stream()
    stream.read_text("Hel🙂")
    getattr(stack.services, stop)("engine")
    stack.services.start()
    stack.services.wait_ready()
    rest = stack.watch(stream.execution_id, stream.seen[-1]["cursor"]).read_all()

    assert (rest[0]["chunk_type"], rest[0]["metadata"]["drop"]) == ("reset", 4)
    assert text_of(stream.seen + rest) == "Hi"
    assert not any("Traceback" in line for line in stack.logs["engine"])


@pytest.mark.parametrize("stop", ["kill", "stop"])
def test_a_model_call_starts_over_when_its_pod_is_killed_or_stopped(stack, stop):
    stack.script(Reply("Hel", Pause()), "Hi")
    stream = stack.stream()
    stream.read_text("Hel")
    getattr(stack.services, stop)("toolpod")
    stack.services.start()

    assert (kinds(stream.read_all()), text_of(stream.seen)) == (["text", "reset", "text", "done"], "Hi")
    assert not any("ERROR" in line for line in stack.logs["toolpod"])


def test_a_tool_is_run_again_with_the_same_key_when_its_pod_is_killed(stack):
    stack.script(Call("hold", {"gate": "a"}), "Done.")
    turn = stack.invoke(wait=False)
    until(stack.effects)
    stack.restart("toolpod")
    stack.open_gate("a")

    assert stack.settled(turn["execution_id"])["response"] == "Done."
    first, second = stack.effects()
    assert first["key"] == second["key"]
    assert outputs(stack.requests[-1]) == ["passed a"]


def test_a_tool_that_keeps_losing_its_pod_runs_at_most_three_times(stack):
    stack.script(Call("hold", {"gate": "never"}))
    turn = stack.invoke(wait=False)
    for runs in (1, 2, 3):
        until(lambda: len(stack.effects()) == runs)  # noqa: B023
        stack.restart("toolpod")

    assert stack.settled(turn["execution_id"])["error_code"] == "outcome_unknown"
    assert (len(stack.effects()), len(stack.requests)) == (3, 1)


def test_a_lost_call_that_must_not_run_twice_runs_again_only_when_an_operator_asks(stack):
    def gated_hold(kit):
        hold, charge = kit.tools("hold", "charge")
        hold.needs_approval = True
        return Agent(name="desk", model=kit.model, tools=[hold, charge])

    stack.deploy(gated_hold)
    stack.script(Call("charge", {"gate": "a"}), when="declared")
    stack.script(Call("hold", {"gate": "a"}), "Done.", when="approved")
    turns = [stack.invoke("declared", wait=False), stack.resume(stack.invoke("approved"), wait=False)]
    until(lambda: len(stack.effects()) == 2)
    stack.restart("toolpod")
    stack.open_gate("a")

    for turn in turns:
        failed = stack.settled(turn["execution_id"])
        assert (failed["error_code"], failed["completed_tool_calls"][0]["status"]) == (
            "outcome_unknown",
            "unknown",
        )
    assert (len(stack.effects()), len(stack.requests)) == (2, 2)
    approved = turns[1]["execution_id"]
    assert "rerun_unknown" in stack.http.post(f"/api/v1/executions/{approved}/retry").json()["error"]
    assert stack.retry(approved, rerun_unknown=True)["response"] == "Done."
    first, second = stack.effects("hold")
    assert first["key"] == second["key"]


def test_a_frozen_pods_late_result_replaces_an_unknown_outcome(stack):
    stack.script(Call("charge", {"gate": "a"}), "Done.")
    turn = stack.invoke(wait=False)
    until(stack.effects)
    with stack.frozen("toolpod"):
        assert stack.settled(turn["execution_id"])["error_code"] == "outcome_unknown"
        stack.open_gate("a")
    until(lambda: stack.execution(turn["execution_id"])["completed_tool_calls"][0]["result"] == "charged")

    assert stack.retry(turn["execution_id"])["response"] == "Done."
    assert len(stack.effects()) == 1


def test_a_call_that_a_woken_pod_stops_halfway_stays_unknown(stack):
    def gated(kit):
        (tool,) = kit.tools("hold_async")
        tool.needs_approval = True
        return Agent(name="desk", model=kit.model, tools=[tool])

    stack.deploy(gated)
    stack.script(Call("hold_async", {"gate": "a"}), "Other.")
    turn = stack.resume(stack.invoke(), wait=False)
    until(stack.effects)
    with stack.frozen("toolpod"):
        assert stack.settled(turn["execution_id"])["error_code"] == "outcome_unknown"
    until(lambda: stack.effects("stopped"))
    # A whole turn later, the pod has reported the stop.
    assert stack.invoke()["response"] == "Other."

    assert stack.execution(turn["execution_id"])["completed_tool_calls"][0]["status"] == "unknown"
    assert stack.http.post(f"/api/v1/executions/{turn['execution_id']}/retry").status_code == 400


def test_a_call_that_is_on_offer_when_the_turn_fails_is_waited_for_or_never_starts(shared_stack):
    def graph(kit):
        async def broken_input(options):
            raise ValueError("no input")

        helper = kit.as_tool(
            Agent(name="helper", model=kit.model), "helper", input_builder=broken_input, needs_approval=True
        )
        (charge,) = kit.tools("charge")
        charge.needs_approval = True
        return Agent(name="desk", model=kit.model, tools=[charge, helper])

    stack = shared_stack()
    stack.deploy(graph)
    stack.script(Reply(Call("charge", {"gate": "a"}), Call("helper", {"input": "x"})))
    stack.open_gate("a")
    turn = stack.invoke()
    with stack.frozen("toolpod"):
        stack.resume(turn, wait=False)
        until(lambda: any("no input" in line for line in stack.logs["runtime"]))
    failed = stack.settled(turn["execution_id"])

    assert failed["error_code"] == "agent_error"
    assert [each["status"] for each in failed["completed_tool_calls"]] == ["completed"] * len(stack.effects())


def test_a_response_that_cannot_be_stored_fails_the_turn_once(stack):
    stack.script(Call("pay", {"amount": 1}), "Paid.")
    turn = stack.invoke()
    # The next response's tokens take this count past what its column can hold.
    stack.sql("UPDATE executions SET input_tokens = ? WHERE id = ?", 2**63 - 1, turn["execution_id"])

    assert (stack.resume(turn)["error_code"], len(stack.requests)) == ("unavailable", 2)


def test_a_tool_that_blocks_for_longer_than_every_lease_runs_once(stack):
    stack.script(
        Reply(Call("charge", {"gate": "a"}), Call("hold_async", {"gate": "a", "blocking": True})), "Done."
    )
    turn = stack.invoke(wait=False)
    # Four renewals make a lease, and this many outlast gRPC's keepalive interval too.
    renewals = "SELECT MIN(renewals) FROM activities WHERE execution_id = ? AND kind = 'tool'"
    until(lambda: (stack.sql(renewals, turn["execution_id"])[0][0] or 0) >= 24)
    stack.open_gate("a")

    execution = stack.settled(turn["execution_id"])
    assert (execution["response"], execution["attempts"], len(stack.effects())) == ("Done.", 1, 2)
    assert not any("too_many_pings" in line for lines in stack.logs.values() for line in lines)


def test_a_stopping_engine_tells_a_waiting_caller_that_the_turn_goes_on(stack):
    stack.script(Call("charge", {"gate": "a"}), "Done.")
    pid = stack.services.pid("engine")
    with ThreadPoolExecutor(1) as pool, httpx2.Client(trust_env=False, timeout=60) as http:
        call = pool.submit(http.post, f"{stack.services.http_url}/invoke", json={"message": "hello"})
        until(stack.effects)
        os.kill(pid, signal.SIGTERM)
        response = call.result()
    stack.services.stop("engine")
    stack.services.start()
    stack.services.wait_ready()
    stack.open_gate("a")

    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert stack.settled(response.json()["execution_id"])["response"] == "Done."
    assert len(stack.effects()) == 1
