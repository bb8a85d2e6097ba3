"""A plain tool that runs in the pod gives the model what it would under the SDK."""

import asyncio

import pytest
from agents import OpenAIResponsesModel, RunConfig, Runner
from openai import AsyncOpenAI

from agentengine_testing import Call, Reply
from tests.apps.turns import answer, calls, failure, run_call
from tests.plain_tools import app
from tests.support.libraries import require_library
from tests.support.stack import API_KEY, TOOL_FAILURE, outputs, until


def told_by_the_plain_runner(stack, call):
    async def run():
        async with AsyncOpenAI(base_url=stack.provider.base_url, api_key="unused") as client:
            config = RunConfig(model=OpenAIResponsesModel("scripted", client), tracing_disabled=True)
            await Runner.run(app.desk, "hello", context=app.Basket(owner="ada"), run_config=config)

    stack.script(call, "done")
    asyncio.run(run())
    return outputs(stack.requests[-1])


@pytest.mark.parametrize(
    ("call", "status"),
    [
        *((Call("give", {"kind": kind}), "completed") for kind in app.VALUES),
        (Call("inspect_call", {"word": "é"}, id="call_1"), "completed"),
        (Call("give", {"kind": "none", "stray": 1}), "completed"),
        (Call("narrow"), "completed"),
        (Call("next_id", {"id": 2**63 + 1}), "completed"),
        (Call("give", {"kind": 7}), "failed"),
        (Call("give", {"kind": "unknown"}), "failed"),
        (Call("fail_politely"), "failed"),
        (Call("dawdle"), "failed"),
    ],
    ids=str,
)
def test_the_model_is_told_what_the_plain_runner_tells_it(stack, call, status):
    expected = told_by_the_plain_runner(stack, call)
    stack.script(call, "done")
    turn = stack.invoke(context={"owner": "ada"})
    assert (answer(turn), outputs(stack.requests[-1])) == ("done", expected)
    assert [each["status"] for each in calls(stack, turn)] == [status]


@pytest.mark.parametrize("kind", ["numpy integer", "data frame", "row"])
def test_a_value_from_a_library_is_printed_as_the_plain_runner_prints_it(stack, kind):
    require_library("pandas", "sqlalchemy")
    call = Call("give_from_library", {"kind": kind})
    [expected] = told_by_the_plain_runner(stack, call)
    told, record = run_call(stack, call)
    assert (told, record["status"]) == (expected, "completed")


def test_a_call_that_one_response_repeats_under_its_id_runs_once(stack):
    stack.script(Reply(*[Call("wire", {"amount": 5}, id="one")] * 2), "done")
    assert answer(stack.resume(stack.invoke())) == "done"
    assert (outputs(stack.requests[-1]), len(stack.effects("wire"))) == (["wired"], 1)


def test_a_tool_sees_the_runs_cache_writes(stack):
    call = Reply(Call("inspect_call", {"word": "a"}, id="call_1"), usage={"cache_write_tokens": 7})
    expected = told_by_the_plain_runner(stack, call)
    stack.script(call, "done")
    stack.invoke(context={"owner": "ada"})
    assert outputs(stack.requests[-1]) == expected and "15), 7, (" in expected[0]


def test_the_operator_gets_the_chain_and_the_traceback(stack):
    told, record = run_call(stack, Call("fail", {"count": 1}))
    assert (told, record["error"]) == (TOOL_FAILURE, "RuntimeError: it broke; caused by OSError: refused")
    assert record["started_at"]
    until(lambda: any('app.py", line' in line for line in stack.logs["toolpod"]))


def test_a_call_whose_arguments_do_not_fit_is_not_shown_as_begun(stack):
    _, record = run_call(stack, Call("fail", {"count": "many"}))
    assert (record["started_at"], stack.effects()) == (None, [])
    assert record["error"].startswith("The arguments do not fit")


def test_an_exception_that_nothing_handles_fails_the_turn_without_its_secrets(stack):
    stack.script(Call("jam"), "never asked")
    assert "raised LookupError: no seat for [redacted]" in failure(stack.invoke(), "agent_error")
    assert API_KEY.encode() not in stack.stored_bytes()


def test_a_cancelled_error_out_of_a_tool_is_an_unknown_outcome(stack):
    stack.script(Call("await_cancelled"), "never asked")
    assert "came out of tool 'await_cancelled'" in failure(stack.invoke(), "outcome_unknown")


def test_sync_tools_do_not_queue_for_threads(stack):
    stack.script(Reply(*(Call("wait_together", {"gate": "g"}) for _ in range(40))), "done")
    turn = stack.invoke(wait=False)
    until(lambda: len(stack.effects()) == 40)
    stack.open_gate("g")
    assert answer(stack.settled(turn["execution_id"])) == "done"


def test_agent_yaml_gives_a_sync_tool_a_timeout_and_its_changes_so_far_are_kept(stack):
    stack.script(Call("slow_read", {"gate": "g"}), Call("show"), "done")
    turn = stack.invoke()
    stack.open_gate("g")
    timed_out = "Tool 'slow_read' timed out after 0.3 seconds."
    assert outputs(stack.requests[-1]) == [timed_out, "{'items': ['bag', 'begun']}"]
    assert calls(stack, turn)[0]["notes"] == ["It ran on. Any later change to the run context was not kept."]


def test_a_tool_that_must_not_run_twice_is_unknown_at_its_timeout_and_reports_late(stack):
    stack.script(Call("slow_charge", {"gate": "g"}), "done")
    turn = stack.invoke()
    assert "'slow_charge' may have had its effect" in failure(turn, "timeout")
    stack.open_gate("g")
    until(lambda: calls(stack, turn)[0]["status"] == "completed")
    assert (answer(stack.retry(turn["execution_id"])), outputs(stack.requests[-1])) == ("done", ["charged"])
