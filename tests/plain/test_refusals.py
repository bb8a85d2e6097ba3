"""What is still refused, and `agent validate` and `replay` on a plain agent."""

import pytest

from agentengine_testing import Call
from tests.apps.turns import answer, failure
from tests.cli.commands import run, the_error
from tests.plain.scenario import pay

MODULE = "refused"

AT_MODULE_LEVEL, STORED = "Make it at module level", "pass a session id with each message"


@pytest.mark.parametrize(
    ("agent", "cause", "advice"),
    [
        ("with_a_local_tool", "tool 'local'", AT_MODULE_LEVEL),
        ("with_a_local_model", "its model", AT_MODULE_LEVEL),
        ("with_a_response_id", "previous_response_id", STORED),
        ("with_a_session", "a SQLiteSession", "Use durable.session()"),
        ("with_a_conversation", "conversation_id", STORED),
        ("in_a_sandbox", "SandboxAgent", "Use a plain agents.Agent"),
        ("with_a_computer", "ComputerTool", "Do its work in a function tool"),
    ],
)
def test_a_refusal_names_what_to_write_instead(stack, agent, cause, advice):
    stack.use(agent)
    stack.script(Call("ask", {"input": "Help"}))

    error = failure(stack.invoke(), "unsupported_configuration")

    assert cause in error and advice in error
    assert not any("helper" in each.instructions for each in stack.requests)


def command(stack, *arguments):
    return run(*arguments, "--dir", stack.folder, **stack.environ)


def test_validate_refuses_a_realtime_entrypoint(stack):
    error = the_error(command(stack, "agent", "validate", f"{stack.module}:spoken"))

    assert "RealtimeAgent" in error and "Name a plain agents.Agent" in error


def test_validate_and_replay_take_an_agent_with_a_context_and_a_step(stack):
    stack.use("desk")
    stack.script(Call("remember", {"note": "tea"}), pay(), "Done.")
    turn = stack.invoke(context={"name": "Ada"})
    replay = ["replay", "--address", stack.services.address]

    validated, replayed = command(stack, "agent", "validate"), command(stack, *replay)
    stack.use("without_the_tool")
    broken = command(stack, *replay)

    assert (validated.returncode, "desk" in validated.stdout) == (0, True), validated.stderr
    assert (replayed.returncode, replayed.stdout) == (0, "Replayed 1 execution: none would break.\n")
    assert (broken.returncode, "Would break (nondeterministic)" in broken.stdout) == (1, True)
    stack.use("desk")
    assert answer(stack.resume(turn)) == "Done."
    assert stack.ran() == ["note Ada", "remember tea", "note Ada", "pay 5", "note Ada"]


def test_tools_that_an_apps_entrypoint_builds_are_found_even_if_their_names_repeat(shared_stack):
    stack = shared_stack(manifest={"entrypoint": "tests.plain.apps.built:app"})
    stack.script(Call("sign"), Call("transfer_to_back"), Call("sign"), "Done.")

    assert answer(stack.resume(stack.resume(stack.invoke()))) == "Done."

    assert stack.requests[-1].tool_outputs[::2] == ["signed by the front", "signed by the back"]
