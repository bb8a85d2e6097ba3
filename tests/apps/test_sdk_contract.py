"""What the runtime assumes of the Agents SDK's private attributes. An upgrade that breaks one fails here."""

import asyncio
import contextlib
import contextvars
import copy
import dataclasses
import gc
import inspect
import random
import warnings

import agents
import pytest
from agents import Agent, Runner, agent_tool_state, handoff
from agents.run_internal import agent_tool_configuration as tool_checks
from agents.testing import ScriptedModel, function_call
from agents.tool_context import ToolContext

from agentengine_adapter import sdk_internals


def anything(*_):
    return None


@pytest.fixture
def clerk():
    return Agent(name="clerk")


@pytest.fixture
def ping():
    return agents.function_tool(lambda: "pong", name_override="ping", needs_approval=True)


def test_defaults_that_the_sdk_filled_in_are_told_from_the_same_values_assigned(clerk):
    assert not sdk_internals.has_explicit_settings(clerk)
    assert sdk_internals.has_explicit_settings(
        Agent(name="a", model_settings=copy.deepcopy(clerk.model_settings))
    )


def test_a_namespace_shows_on_its_tools(ping):
    [grouped] = agents.tool_namespace(name="net", description="Network.", tools=[ping])
    assert sdk_internals.model_options(grouped) == {"namespace": "net", "namespace_description": "Network."}
    assert sdk_internals.model_options(ping) == {}


def test_an_agent_tool_and_its_copies_give_their_agent_and_config(clerk, ping):
    config = agents.RunConfig()
    tool = clerk.as_tool("ask", "Ask.", run_config=config)
    for each in (tool, copy.copy(tool), dataclasses.replace(tool, name="other")):
        assert sdk_internals.nested_agent(each) is clerk
        assert sdk_internals.nested_run_config(each) is config
    assert sdk_internals.nested_agent(ping) is sdk_internals.nested_run_config(ping) is None


def test_the_copies_of_a_tool_share_an_implementation_that_no_other_tool_has(ping):
    other = agents.function_tool(lambda: "pong", name_override="ping")
    shared = sdk_internals.implementation(ping)
    assert sdk_internals.implementation(dataclasses.replace(ping, name="other")) is shared
    assert sdk_internals.implementation(other) is not shared


async def test_our_copy_of_a_tool_raises_and_the_original_keeps_its_error_function():
    tool = agents.function_tool(
        lambda: 1 / 0, name_override="divide", failure_error_function=lambda *_: "No."
    )
    context = ToolContext(None, tool_name="divide", tool_call_id="a", tool_arguments="{}")
    with pytest.raises(ZeroDivisionError) as raised:
        await sdk_internals.copy_of_tool(tool).on_invoke_tool(context, "{}")
    assert await sdk_internals.error_text(tool, context, raised.value) == "No."
    assert await sdk_internals.default_error_text(tool, context, raised.value) is None


def test_each_kind_of_tool_says_whether_it_runs_in_a_thread_and_has_an_error_function(ping):
    async def pong():
        return "pong"

    tools = [ping, agents.function_tool(pong), agents.FunctionTool("built", "", {}, anything)]
    assert [sdk_internals.runs_in_thread(each) for each in tools] == [True, False, False]
    assert [sdk_internals.has_error_function(each) for each in tools] == [True, True, False]


@pytest.mark.parametrize(
    ("arguments", "expected"), [('{"count": "many"}', True), ("{", True), ('{"count": 1}', False)]
)
async def test_bad_arguments_are_told_from_the_same_error_in_the_function(arguments, expected):
    def order(count: int):
        raise agents.ModelBehaviorError("Invalid JSON input for tool order")

    tool = sdk_internals.copy_of_tool(agents.function_tool(order))
    context = ToolContext(None, tool_name="order", tool_call_id="a", tool_arguments=arguments)
    with pytest.raises(agents.ModelBehaviorError) as raised:
        await tool.on_invoke_tool(context, arguments)
    assert sdk_internals.is_argument_error(tool, raised.value) is expected


def test_a_handoff_gives_its_agent_although_nothing_else_holds_it():
    made = handoff(Agent(name="billing"))
    gc.collect()
    for each in (made, dataclasses.replace(made, tool_name="pay")):
        assert sdk_internals.handoff_agent(each).name == "billing"
    assert sdk_internals.handoff_agent(agents.Handoff("pay", "", {}, anything, "billing")) is None


async def test_cleanup_frees_a_suspended_nested_run(ping):
    def calling(name, tool, arguments):
        return Agent(
            name=name,
            tools=[tool],
            model=ScriptedModel([[function_call(tool.name, arguments, call_id=name)]]),
        )

    ask = calling("clerk", ping, {}).as_tool("ask", "Ask.")
    run_nested, cleanups = ask.on_invoke_tool, []

    async def noting(context, arguments):
        cleanups.append(sdk_internals.nested_run_cleanup(context))
        return await run_nested(context, arguments)

    ask.on_invoke_tool = noting
    held = agent_tool_state._agent_tool_run_results_by_obj
    before = set(held)
    config = agents.RunConfig(tracing_disabled=True)
    result = await Runner.run(calling("desk", ask, {"input": "go"}), "hello", run_config=config)
    assert result.interruptions and set(held) - before
    cleanups[0]()
    assert not set(held) - before


@pytest.mark.parametrize(
    ("source", "known"),
    [
        (
            Agent,
            "name handoff_description tools mcp_servers mcp_config instructions prompt handoffs model "
            "model_settings input_guardrails output_guardrails output_type hooks tool_use_behavior "
            "reset_tool_choice",
        ),
        (
            Agent.as_tool,
            "self tool_name tool_description custom_output_extractor is_enabled on_stream run_config "
            "max_turns hooks previous_response_id conversation_id session failure_error_function "
            "needs_approval parameters input_builder include_input_schema on_stream_max_pending_events",
        ),
        (
            agents.FunctionTool,
            "name description params_json_schema on_invoke_tool strict_json_schema is_enabled "
            "tool_input_guardrails tool_output_guardrails needs_approval timeout_seconds timeout_behavior "
            "timeout_error_function defer_loading custom_data_extractor allowed_callers "
            "output_json_schema",
        ),
        (
            agents.Handoff,
            "tool_name tool_description input_json_schema on_invoke_handoff agent_name input_filter "
            "nest_handoff_history strict_json_schema is_enabled failure_error_function",
        ),
        (
            handoff,
            "agent tool_name_override tool_description_override on_handoff input_type input_filter "
            "nest_handoff_history is_enabled failure_error_function",
        ),
    ],
    ids=["Agent", "as_tool", "FunctionTool", "Handoff", "handoff"],
)
def test_the_sdk_has_no_new_option_whose_code_could_run_unrecorded(source, known):
    assert {name for name in inspect.signature(source).parameters if name[0] != "_"} == set(known.split())


async def test_the_one_warning_of_a_run_that_is_cancelled_between_steps_is_ignored(ping):
    async def warnings_after(prepare):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", RuntimeWarning)
            prepare()
            for ticks in range(20):
                model = ScriptedModel([[function_call("ping", {}, call_id="a")]])
                agent = Agent(name="desk", model=model, tools=[ping])
                config = agents.RunConfig(tracing_disabled=True)
                run = asyncio.create_task(Runner.run(agent, "hello", run_config=config))
                for _ in range(ticks):
                    await asyncio.sleep(0)
                run.cancel()
                await asyncio.wait([run])
            gc.collect()
        return {str(each.message) for each in caught}

    assert await warnings_after(anything) == {"coroutine 'run_single_turn' was never awaited"}
    assert await warnings_after(sdk_internals.ignore_abandoned_steps) == set()


@pytest.mark.parametrize("seed", range(30))
def test_the_short_check_of_an_agents_tools_finds_the_conflicts_that_the_sdks_own_does(
    seed, ping, monkeypatch
):
    def conflicts():
        chance, agent, runs, seen = random.Random(seed), Agent(name="a", tools=[ping]), [], []
        for _ in range(100):
            match chance.choices(["begin", "end", "look", "change", "assign"], [10, 9, 10, 1, 0.5])[0]:
                case "begin":
                    runs.append((contextvars.Context(), tool_checks.agent_tool_configuration_run(agent)))
                    runs[-1][0].run(runs[-1][1].__enter__)
                case "end" if runs:
                    context, run = runs.pop(chance.randrange(len(runs)))
                    context.run(run.__exit__, None, None, None)
                case "look":
                    with contextlib.suppress(agents.UserError):
                        tool_checks.snapshot_agent_tools(agent)
                case "change":
                    agent.tools[:] = [] if agent.tools else [ping]
                case "assign":
                    agent.tools = list(agent.tools)
            seen.append([each.conflicted for each in tool_checks._resolutions.get(id(agent), [])])
        for context, run in runs:
            context.run(run.__exit__, None, None, None)
        return seen

    # Another test may have installed the short check in this process.
    monkeypatch.setattr(tool_checks, "_observe_tools", sdk_internals._OBSERVE_TOOLS)
    expected = conflicts()
    sdk_internals.shorten_tool_checks()

    assert conflicts() == expected
