"""The app's import and its tools find the process as a plain Python program would."""

import decimal
import json
import signal

import pytest

from agentengine_testing import Call
from tests.apps.graphs import agent
from tests.apps.turns import answer, calls, evaluate, run_call
from tests.support.stack import API_KEY, TOOL_FAILURE, outputs, until


@pytest.mark.parametrize("method", [None, "spawn"])
def test_a_tool_may_use_a_multiprocessing_pool(stack, method):
    pod, worker = stack.services.pid("toolpod"), run_call(stack, Call("worker"))[0]
    assert run_call(stack, Call("absolutes", {"method": method}))[0] == "[1,2,3]"
    assert (stack.services.pid("toolpod"), run_call(stack, Call("worker"))[0]) == (pod, worker)


def test_a_tool_may_terminate_its_child(stack):
    assert run_call(stack, Call("terminate_child"))[0] == str(-signal.SIGTERM)
    assert stack.services.is_ready()


def test_a_signal_handler_from_the_import_is_called(stack):
    assert json.loads(run_call(stack, Call("signal_self"))[0]) == [signal.SIGUSR2]


@pytest.mark.parametrize("tool", ["rounded", "rounded_async"])
def test_a_tool_has_the_rounding_mode_and_the_loop_of_the_import(stack, tool):
    assert run_call(stack, Call(tool, {"amount": "2.665"}))[0] == "2.67"


def test_the_runtime_has_the_rounding_mode_of_the_import(stack):
    def priced(kit):
        return agent(kit).clone(instructions=str(round(decimal.Decimal("2.665"), 2)))

    stack.deploy(priced)
    stack.script("done")
    assert answer(stack.invoke()) == "done"
    assert stack.requests[0].body["instructions"] == "2.67"


def test_the_services_take_their_signals_back_from_an_import(own_stack, tmp_path):
    (tmp_path / "stubborn.py").write_text(
        "import asyncio, signal\n"
        "from tests.support.shop import app\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "assert not asyncio.get_event_loop().is_running()\n"
    )
    stack = own_stack(manifest={"entrypoint": "stubborn:app"})
    assert run_call(stack, Call("ping"))[0] == "pong"
    for role in ("runtime", "toolpod"):
        process = stack.services._processes[role].popen
        process.terminate()
        assert process.wait(30) == 0


def test_calls_share_module_state(stack):
    run_call(stack, evaluate("setattr(app, 'seen', 'yes')"))
    assert run_call(stack, evaluate("app.seen"))[0] == "yes"


def test_a_stray_key_is_ignored_in_a_call_that_needs_no_approval(stack):
    assert run_call(stack, Call("lookup", {"item": "a", "reason": "asked"}))[0] == "value of a"


def test_a_stray_key_is_refused_before_anyone_is_asked_to_approve(stack):
    told, record = run_call(stack, Call("pay", {"amount": 1, "currency": "EUR"}))
    assert (told, stack.effects()) == (TOOL_FAILURE, [])
    assert "currency: Extra inputs are not permitted" in record["error"]


def test_a_stray_key_is_refused_where_the_entrypoint_adds_the_approval(stack):
    def guarded(kit):
        [lookup] = kit.tools("lookup")
        lookup.needs_approval = True
        return agent(kit, tools=[lookup])

    stack.deploy(guarded)
    stack.script(Call("lookup", {"item": "a", "reason": "asked"}), "done")
    turn = stack.invoke()
    assert (answer(turn), outputs(stack.requests[-1]), stack.effects()) == ("done", [TOOL_FAILURE], [])
    assert "reason: Extra inputs are not permitted" in calls(stack, turn)[0]["error"]


def test_the_operator_gets_the_chain_and_the_traceback_without_secrets(stack):
    told, record = run_call(stack, Call("query", {"pin": "4711"}))
    cause = "OSError: refused: db:5432 for postgres://shop:[redacted]@db, [redacted] and [redacted]"
    assert (told, record["error"]) == (TOOL_FAILURE, f"RuntimeError: the query failed; caused by {cause}")

    until(lambda: "    RuntimeError: the query failed" in stack.logs["toolpod"])
    log = "\n".join(stack.logs["toolpod"])
    assert cause in log and "[execution_id=exec_" in log
    assert log.count('app.py", line') == 2 and "workers/main.py" not in log
    assert API_KEY not in log and "hunter2hunter2" not in log
