"""How tools run: where, for how long, side by side, and for whom."""

import json
import os
import signal

import pytest

from agent_engine_sdk_openai_agents import App
from agentengine_adapter.tools import invalid_reason
from agentengine_testing import Call, Pause, Reply
from tests.apps.graphs import agent, consulting
from tests.apps.turns import answer, calls, evaluate, failure, run_call
from tests.support.stack import TOOL_FAILURE, outputs, until


def statuses(stack, turn):
    return [call["status"] for call in calls(stack, turn)]


@pytest.mark.parametrize("tool", ["hold", "hold_async"])
def test_sync_and_async_tools_run_in_the_pod(stack, tool):
    stack.open_gate("a")
    assert run_call(stack, Call(tool, {"gate": "a"}))[0] == "passed a"
    assert [effect["pid"] for effect in stack.effects()] == [stack.services.pid("toolpod")]


def test_blocking_tools_hold_up_nothing_else(stack):
    stuck = Reply(Call("hold", {"gate": "shut"}), Call("hold_async", {"gate": "shut", "blocking": True}))
    stack.script(stuck, "at last", when="block")
    blocked = stack.invoke("block", wait=False)
    until(lambda: len(stack.effects()) == 2)

    stack.open_gate("open")
    stack.script(Reply(Call("ping"), Call("hold_async", {"gate": "open"})), "meanwhile")
    assert answer(stack.invoke()) == "meanwhile"
    assert outputs(stack.requests[-1]) == ["pong", "passed open"]

    stack.open_gate("shut")
    assert answer(stack.settled(blocked["execution_id"])) == "at last"
    assert len(stack.effects()) == 4


def test_models_dataclasses_enums_and_dates_are_rebuilt_from_json(stack):
    order = {"colour": "red", "size": {"width": 2}, "due": "2030-01-02"}
    told, _ = run_call(stack, Call("place", {"order": order, "at": "2030-01-01T09:30:00"}))
    assert told == (
        "(Order(colour=<Colour.RED: 'red'>, size=Size(width=2.0), due=datetime.date(2030, 1, 2)), "
        "datetime.datetime(2030, 1, 1, 9, 30))"
    )


def test_a_call_that_runs_out_of_time_fails_and_the_turn_goes_on(stack):
    told, record = run_call(stack, Call("hurry", {"gate": "late"}))
    stack.open_gate("late")
    assert (told, record["status"]) == (TOOL_FAILURE, "failed")
    assert "timeout of 0.3 s" in record["error"]


def test_a_call_that_must_not_run_twice_fails_the_turn_when_out_of_time(stack):
    stack.script(Call("hurried_charge", {"gate": "late"}), "never asked")
    error = failure(stack.invoke(), "timeout")
    stack.open_gate("late")
    assert "'hurried_charge' may have had its effect" in error
    assert len(stack.requests) == 1


def test_an_approved_call_may_run_twice_if_its_tool_says_so(stack):
    stack.script(Call("hurried_refund", {"gate": "late"}), "done")
    turn = stack.resume(stack.invoke())
    stack.open_gate("late")

    assert (answer(turn), outputs(stack.requests[-1])) == ("done", [TOOL_FAILURE])


def test_the_default_timeout_is_ten_minutes(stack):
    assert run_call(stack, evaluate("app._tools['ping'].timeout"))[0] == "600"


def test_a_tool_that_raises_fails_the_call_and_a_replay_says_the_same(stack):
    stack.script(Call("explode"), Call("pay", {"amount": 1}), "done")
    turn = stack.resume(stack.invoke())
    assert (answer(turn), turn["attempts"]) == ("done", 2)
    assert [outputs(request) for request in stack.requests[1:]] == [[TOOL_FAILURE], [TOOL_FAILURE, "paid 1"]]
    assert calls(stack, turn)[0]["error"] == "RuntimeError: the disk is on fire"
    assert len(stack.effects("explode")) == 1


@pytest.mark.parametrize("error", ["SystemExit", "KeyboardInterrupt"])
def test_whatever_a_tool_raises_is_only_its_own_failure(stack, error):
    told, record = run_call(stack, evaluate(f"exec('raise {error}')"))
    assert told == TOOL_FAILURE
    assert record["error"].startswith(error)


@pytest.mark.parametrize("way", ["task", "group", "future"])
def test_a_tool_that_awaits_something_cancelled_has_an_unknown_outcome(stack, way):
    stack.script(Call("pay_then_await_cancelled", {"way": way}), "never asked")

    turn = stack.resume(stack.invoke())

    assert "A CancelledError came out of tool 'pay_then_await_cancelled'" in failure(turn, "outcome_unknown")
    assert (statuses(stack, turn), len(stack.effects()), len(stack.requests)) == (["unknown"], 1, 1)


@pytest.mark.parametrize(("tool", "runs"), [("evaluate", 1), ("evaluate_again", 3)])
def test_only_a_tool_that_asks_for_reruns_then_runs_again_with_the_same_key(stack, tool, runs):
    stack.script(Call(tool, {"expression": "(note('it'), exec('raise asyncio.CancelledError'))"}))

    assert "A CancelledError came out of" in failure(stack.invoke(), "outcome_unknown")

    keys = [effect["key"] for effect in stack.effects()]
    assert (keys, len(stack.requests)) == ([keys[0]] * runs, 1)


def test_a_cancel_is_not_shown_to_the_model_as_a_failure(stack):
    stack.script(Call("hold_async", {"gate": "never"}), "never asked")
    turn = stack.invoke(wait=False)
    until(stack.effects)
    stack.cancel(turn["execution_id"])
    until(lambda: stack.effects("stopped"))
    assert (stack.settled(turn["execution_id"])["status"], len(stack.requests)) == ("cancelled", 1)


def test_a_lost_pod_is_not_shown_to_the_model_and_a_rerun_has_the_same_key(short_lease_stack):
    stack = short_lease_stack
    stack.script(Call("charge", {"gate": "g"}), "never asked", when="once")
    stack.script(Call("hold", {"gate": "g"}), "done", when="again")
    once, again = stack.invoke("once", wait=False), stack.invoke("again", wait=False)
    until(lambda: len(stack.effects()) == 2)
    os.kill(stack.services.pid("toolpod"), signal.SIGSTOP)
    try:
        assert "'charge'" in failure(stack.settled(once["execution_id"]), "outcome_unknown")
        until(lambda: calls(stack, again)[0]["tries"] == 2)
    finally:
        os.kill(stack.services.pid("toolpod"), signal.SIGCONT)
        stack.open_gate("g")

    assert answer(stack.settled(again["execution_id"])) == "done"
    assert [outputs(request) for request in stack.requests] == [[], [], ["passed g"]]
    [charged], [first, second] = stack.effects("charge"), stack.effects("hold")
    assert first["key"] == second["key"] != charged["key"]


def test_a_call_that_every_pod_declines_fails_the_turn_and_the_model_is_not_told(configured_stack):
    def with_a_tool_that_the_pod_lacks(kit):
        kit.app.tool(name_override="novel")(lambda: "unreachable")
        tools = kit.tools("novel")
        del kit.app._tools["novel"]
        return agent(kit, tools=tools)

    configured_stack.deploy(with_a_tool_that_the_pod_lacks)
    configured_stack.script(Call("novel"), "never asked")
    assert "within 2 s: its app has no tool 'novel'" in failure(configured_stack.invoke(), "unavailable")
    assert len(configured_stack.requests) == 1


def test_calls_run_together_and_their_outputs_keep_call_order(stack):
    stack.script(Reply(*(Call("hold", {"gate": gate}) for gate in "abc")), "done")
    turn = stack.invoke(wait=False)
    until(lambda: len(stack.effects()) == 3)
    for ended, gate in enumerate("cba", 1):
        stack.open_gate(gate)
        until(lambda ended=ended: statuses(stack, turn).count("completed") == ended)
    assert answer(stack.settled(turn["execution_id"])) == "done"
    assert outputs(stack.requests[-1]) == ["passed a", "passed b", "passed c"]
    assert [call["path"] for call in calls(stack, turn)] == [f"model:0/call:{index}" for index in range(3)]


def test_outputs_from_before_a_wait_stay_ahead_of_approved_ones(stack):
    stack.script(Reply(Call("pay", {"amount": 1}), Call("ping"), Call("pay", {"amount": 2})), "done")
    assert answer(stack.resume(stack.invoke())) == "done"
    assert outputs(stack.requests[-1]) == ["pong", "paid 1", "paid 2"]


def test_a_failing_turn_waits_for_the_calls_beside_it_and_starts_no_more(stack):
    stack.deploy(consulting)
    thinking = Pause()
    beside = Call("hold", {"gate": "slow"}), Call("ask", {"input": "go"})
    stack.script(Reply(Call("hurried_charge", {"gate": "late"}), *beside))
    stack.script(Reply(thinking, Call("ping")), when="You are clerk")
    turn = stack.invoke(wait=False)
    thinking.wait_reached()
    until(lambda: statuses(stack, turn) == ["unknown", "running"])

    thinking.release()
    until(lambda: len(calls(stack, turn)) == 3)
    assert stack.execution(turn["execution_id"])["status"] == "running"

    stack.open_gate("slow")
    failure(stack.settled(turn["execution_id"]), "timeout")
    assert statuses(stack, turn) == ["unknown", "completed", "skipped"]
    assert (stack.effects("ping"), len(stack.requests)) == ([], 2)
    stack.open_gate("late")


def test_a_tool_reads_the_request_that_it_serves(stack):
    stack.script(Reply(Call("whoami"), Call("whoami")), "done", Call("whoami"), "done")
    turn = stack.invoke(user_id="ada", context={"plan": {"seats": 3}})
    first, second = map(json.loads, outputs(stack.requests[-1]))
    assert first.pop("key") != second.pop("key")
    assert first == second
    assert first == {
        "user": "ada",
        "session": turn["session_id"],
        "execution": turn["execution_id"],
        "context": {"plan": {"seats": 3}},
    }
    stack.invoke()
    anonymous = json.loads(outputs(stack.requests[-1])[0])
    assert (anonymous["user"], anonymous["context"]) == (None, {})


def test_the_app_has_its_name_version_and_manifest(configured_stack):
    stack = configured_stack
    stack.script(evaluate("[app.name, app.agent_config['runtime_env']]"), "done")
    turn = stack.invoke()
    assert (turn["app"], turn["app_version"]) == ("corner-shop", "2.3.4")
    assert outputs(stack.requests[-1]) == ['["shop",["REGION"]]']


def test_redacted_arguments_reach_the_tool_but_no_activity_view_or_log(stack):
    bad, good = {"name": "ada", "password": ["hunter2"]}, {"name": "ada", "password": "hunter2"}
    stack.script(Call("log_in", bad), Call("log_in", good), "done")
    turn = stack.invoke()
    assert [effect["password"] for effect in stack.effects()] == ["hunter2"]
    assert calls(stack, turn)[1]["input"] == {"name": "ada", "password": "[REDACTED]"}
    assert "hunter2" not in json.dumps([stack.activities(turn["execution_id"]), stack.logs])


@pytest.mark.parametrize("strict", [True, False])
def test_a_key_that_the_tool_lacks_does_not_fit_where_arguments_must_be_exact(strict):
    app = App("keys")

    @app.tool()
    def send(amount_usd: float = 100.0, extra: (int if strict else dict) | None = None) -> str:
        """Send."""

    (tool,) = [each.on_invoke_tool.source for each in app.tools()]
    assert tool.schema.strict_json_schema == strict
    assert tool.keyword_arguments('{"amount_usd": 5.5}') == {"amount_usd": 5.5, "extra": None}
    with pytest.raises(ValueError) as invalid:
        tool.keyword_arguments('{"amount": 5.5}', exact=True)
    assert invalid_reason(invalid.value) == "amount: Extra inputs are not permitted"
