"""Each limit lets its own size through, and refuses one more with both figures."""

import json

import pytest

from agentengine_testing import Call
from tests.apps.graphs import nested
from tests.apps.turns import answer, evaluate, failure, run_call


def arguments_of(size):
    return json.dumps({"item": "x" * (size - len('{"item": ""}'))})


def nested_arguments(levels):
    return '{"a":' + "[" * (levels - 1) + "]" * (levels - 1) + "}"


def nested_result(levels):
    return evaluate(f"__import__('functools').reduce(lambda inner, _: [inner], range({levels - 1}), [])")


def test_arguments_past_the_size_limit_fail_the_turn(configured_stack):
    stack = configured_stack
    assert run_call(stack, Call("lookup", arguments_of(2000)))[1]["status"] == "completed"
    stack.script(Call("lookup", arguments_of(2001)))
    error = failure(stack.invoke(), "too_large")
    assert "tool 'lookup' is 2,001 bytes, and the limit is 2,000" in error
    assert "--max-tool-bytes" in error
    assert len(stack.effects()) == 1


def test_the_size_limit_of_a_result_counts_bytes(configured_stack):
    stack = configured_stack
    assert run_call(stack, evaluate("'é' * 1000"))[0] == "é" * 1000
    stack.script(evaluate("'é' * 1000 + 'x'"))
    assert "tool 'evaluate' is 2,001 bytes, and the limit is 2,000" in failure(stack.invoke(), "too_large")


def test_a_result_is_limited_to_16_mib_by_default(stack):
    stack.script(evaluate("'x' * (16 * 2**20 + 1)"))
    assert "16,777,217 bytes, and the limit is 16,777,216" in failure(stack.invoke(), "too_large")


def test_a_turn_that_outgrows_the_conversation_limit_fails_and_a_shorter_one_works(configured_stack):
    stack = configured_stack
    stack.script("x" * 19_000, evaluate("'x' * 1500"), "two")
    session = stack.invoke()["session_id"]
    assert "the limit is 20,000" in failure(stack.invoke(session_id=session), "too_large")
    assert answer(stack.invoke("short", session_id=session)) == "two"


@pytest.fixture(params=[("stack", 100, 16), ("configured_stack", 5, 2)], ids=["default", "set"])
def nesting(request):
    """A stack, and its limits on the nesting of JSON and of agents."""
    name, *limits = request.param
    return request.getfixturevalue(name), *limits


def test_arguments_nested_past_the_limit_fail_the_turn(nesting):
    stack, limit, _ = nesting
    assert run_call(stack, Call("keep", nested_arguments(limit)))[0] == "kept"
    stack.script(Call("keep", nested_arguments(limit + 1)))
    assert f"more than {limit} levels" in failure(stack.invoke(), "too_large")


def test_arguments_too_deep_to_parse_fail_the_turn_as_too_large(stack):
    stack.script(Call("ping", nested_arguments(50_000)))
    assert "more than 100 levels" in failure(stack.invoke(), "too_large")


def test_a_result_nested_past_the_limit_still_completes_its_call(nesting):
    stack, limit, _ = nesting
    assert run_call(stack, nested_result(limit))[0] == "[" * limit + "]" * limit
    for levels, text in [(limit + 1, "[" * (limit + 1) + "]" * (limit + 1)), (5000, "[The tool ran")]:
        told, record = run_call(stack, nested_result(levels))
        assert (told.startswith(text), record["status"]) == (True, "completed")


def test_agents_nested_past_the_limit_are_refused(nesting):
    stack, _, limit = nesting
    stack.deploy(lambda kit: nested(kit, limit))
    stack.script(*[Call("ask", {"input": "deeper"})] * limit, *["back"] * limit, "done")
    assert answer(stack.invoke()) == "done"

    stack.deploy(lambda kit: nested(kit, limit + 1))
    error = failure(stack.invoke(), "unsupported_configuration")
    assert f"nest {limit + 1} levels deep, and the limit is {limit}" in error


def test_a_turn_fails_after_max_turns_model_calls(configured_stack):
    configured_stack.script(*[Call("ping")] * 5)
    assert "durability.max_turns" in failure(configured_stack.invoke(), "max_turns_exceeded")
    assert len(configured_stack.requests) == 3
