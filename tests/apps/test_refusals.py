"""What is refused, in a turn and by `agent validate`."""

import sys

import agents
import pytest
from agents import ModelSettings
from agents.tracing.provider import DefaultTraceProvider

from agentengine._internal.errors import SetupError
from agentengine_adapter import tracing
from agentengine_testing import Call
from tests.apps.graphs import agent, changed
from tests.apps.turns import answer, failure
from tests.apps.unsupported import CASES, Check, Reason, ask


@pytest.fixture
def validate(stack, validate_folder, monkeypatch):
    monkeypatch.setenv("SHOP_FOLDER", str(stack.folder))
    return lambda: validate_folder(stack.folder)


def refusal(stack, validate, graph, code="unsupported_configuration"):
    stack.deploy(graph)
    turn = stack.invoke()
    error = failure(turn, code)
    assert (stack.requests, stack.activities(turn["execution_id"])) == ([], [])
    with pytest.raises(SetupError) as invalid:
        validate()
    assert str(invalid.value) == error
    return error


@pytest.mark.parametrize(("graph", "owner", "cause", "fix"), CASES, ids=[case[2].strip() for case in CASES])
def test_a_refusal_names_the_object_the_cause_and_the_fix(stack, validate, graph, owner, cause, fix):
    error = refusal(stack, validate, graph)
    assert error.startswith(owner)
    assert fix in error.removeprefix(owner).partition(cause)[2]


def test_a_trace_provider_of_the_apps_own_is_refused(stack, validate):
    def replacing(kit):
        agents.set_trace_provider(DefaultTraceProvider())
        return agent(kit)

    try:
        error = refusal(stack, validate, replacing)
        assert error.startswith("The app: set_trace_provider is not supported")
    finally:
        tracing.install()
        stack.deploy(lambda kit: tracing.install() or agent(kit))
        stack.script("done")
        assert answer(stack.invoke()) == "done"


def test_a_trace_provider_that_only_wraps_ours_is_taken(stack):
    def wrapping(kit):
        class Wrapper:
            inner = agents.tracing.get_trace_provider()

            def __getattr__(self, name):
                return getattr(self.inner, name)

        agents.set_trace_provider(Wrapper())
        return agent(kit)

    stack.script("wrapped", "done")
    try:
        stack.deploy(wrapping)
        assert answer(stack.invoke()) == "wrapped"
    finally:
        stack.deploy(lambda kit: tracing.install() or agent(kit))
        assert answer(stack.invoke()) == "done"


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (lambda kit: 1 / 0, "ZeroDivisionError: division by zero. Correct the app's code."),
        (lambda kit: sys.exit("no config"), "SystemExit: no config. Correct the app's code."),
        (
            lambda kit: __import__("os").environ["UNSET"],
            "KeyError: 'UNSET'. Set UNSET in the app's .env file.",
        ),
    ],
)
def test_an_entrypoint_that_raises_fails_only_that_turn(stack, validate, graph, words):
    stack.script("one", "two")
    session = stack.invoke("first")["session_id"]
    stack.deploy(graph)
    error = failure(stack.invoke("second", session_id=session), "agent_error")
    assert error == f"The entrypoint of 'shop' raised {words}"
    with pytest.raises(SetupError) as invalid:
        validate()
    assert str(invalid.value) == error

    stack.deploy(agent)
    assert answer(stack.invoke("third", session_id=session)) == "two"
    assert [message["content"] for message in stack.history(session)] == ["first", "one", "third", "two"]


def refusal_of(option, name):
    if option == "session":
        return f"Runner.run for agent {name!r}, its session, a str: it may keep its data outside the turn"
    return f"Runner.run for agent {name!r}: {option} is not supported."


@pytest.mark.parametrize("option", ["session", "previous_response_id", "conversation_id"])
def test_a_runner_in_a_guardrail_cannot_continue_a_conversation_stored_elsewhere(stack, option):
    def graph(kit):
        async def judged(context, checked, value):
            await agents.Runner.run(agent(kit, "judge"), "Is it fine?", **{option: "elsewhere"})

        return agent(kit, input_guardrails=[agents.InputGuardrail(judged)])

    stack.deploy(graph)
    error = failure(stack.invoke(), "unsupported_configuration")
    assert error.startswith(refusal_of(option, "judge"))
    assert stack.requests == []


@pytest.mark.parametrize("option", ["session", "previous_response_id", "conversation_id"])
def test_an_agent_tool_cannot_continue_a_conversation_stored_elsewhere(stack, option):
    stack.deploy(ask(**{option: "elsewhere"}))
    stack.script(Call("ask", {"input": "Well?"}))
    error = failure(stack.invoke(), "unsupported_configuration")
    assert error.startswith(refusal_of(option, "clerk"))
    assert len(stack.requests) == 1


def test_an_agent_that_calls_itself_is_stopped_at_the_depth_limit(stack):
    def graph(kit):
        first = agent(kit)
        first.tools = [kit.as_tool(first, "ask")]
        return first

    stack.deploy(graph)
    stack.script(*[lambda request: Call("ask", {"input": "Again."})] * 17)
    assert "more than 16 levels deep" in failure(stack.invoke(), "unsupported_configuration")
    assert len(stack.requests) == 17


def test_supported_settings_that_resemble_refused_ones_are_valid(stack, validate):
    def graph(kit):
        tuned = ModelSettings(temperature=0, store=True, extra_body={"top_k": 5}, extra_args={"seed": 1})
        kit.app.llm("m", settings=tuned, llm_id="extra")
        first = ask(max_turns=2, needs_approval=True, parameters=Reason)(kit)
        first.tools.append(changed(*kit.tools("ping"), is_enabled=False))
        first.handoffs = [agent(kit, "billing", handoffs=[first])]
        first.input_guardrails = [agents.InputGuardrail(Check(), name="check")]
        return first

    stack.deploy(graph)
    stack.script("done")
    assert answer(stack.invoke()) == "done"
    assert [tool["name"] for tool in stack.requests[0].body["tools"]] == ["ask", "transfer_to_billing"]
    assert validate() == ["desk", "clerk", "billing"]
