"""What the runtime assumes of the Agents SDK's private attributes. An upgrade that breaks one fails here."""

import asyncio
import copy
import dataclasses
import gc
import inspect
import warnings

import agents
import pydantic
import pytest
from agents import Agent, ModelSettings, Runner, agent_tool_state, handoff
from agents.testing import ScriptedModel, function_call

from agent_engine_sdk_openai_agents import _sdk_internals
from tests.apps.graphs import changed


class Question(pydantic.BaseModel):
    text: str


def anything(*_):
    return None


@pytest.fixture
def clerk():
    return Agent(name="clerk")


@pytest.fixture
def ping():
    return agents.function_tool(lambda: "pong", name_override="ping", needs_approval=True)


def test_defaults_that_the_sdk_filled_in_are_told_from_the_same_values_assigned(clerk):
    filled_in = copy.deepcopy(clerk.model_settings)
    assert filled_in.reasoning and filled_in.verbosity
    assert _sdk_internals.own_settings(clerk) == ModelSettings()
    clerk.model_settings.verbosity = filled_in.verbosity
    assert _sdk_internals.own_settings(clerk) == ModelSettings(verbosity=filled_in.verbosity)
    assert _sdk_internals.own_settings(Agent(name="a", model_settings=filled_in)) == filled_in


def test_a_namespace_shows_on_its_tools(ping):
    [grouped] = agents.tool_namespace(name="net", description="Network.", tools=[ping])
    assert (_sdk_internals.has_namespace(grouped), _sdk_internals.has_namespace(ping)) == (True, False)


def test_a_plain_agent_tool_gives_its_agent_and_no_options(clerk):
    options = _sdk_internals.agent_tool_options(clerk.as_tool("ask", "Ask."))
    assert options.agent is clerk
    assert (options.unsupported, any(options.supported.values())) == ([], False)
    assert options.arguments.validate_python({"input": "hi"}).input == "hi"


def test_an_agent_tools_supported_options_are_read_back_from_it_or_a_copy(clerk):
    given = {
        "max_turns": 3,
        "custom_output_extractor": anything,
        "input_builder": anything,
        "parameters": Question,
        "include_input_schema": True,
    }
    tool = clerk.as_tool("ask", "Ask.", failure_error_function=None, **given)
    for each in (tool, copy.copy(tool), dataclasses.replace(tool, name="other")):
        assert _sdk_internals.agent_tool_options(each).supported == given


@pytest.mark.parametrize(
    "option", ["on_stream", "hooks", "session", "previous_response_id", "conversation_id", "run_config"]
)
def test_an_agent_tools_unsupported_options_are_seen(clerk, option):
    tool = clerk.as_tool(
        "ask", "Ask.", **{option: agents.RunConfig() if option == "run_config" else anything}
    )
    assert _sdk_internals.agent_tool_options(tool).unsupported == [option]


def test_other_tools_are_not_taken_for_agent_tools(clerk, ping):
    rewired = changed(clerk.as_tool("ask", "Ask."), on_invoke_tool=anything)
    assert [_sdk_internals.agent_tool_options(tool) for tool in (ping, rewired)] == [None, None]


def test_a_handoff_gives_its_agent_although_nothing_else_holds_it():
    made = dataclasses.replace(handoff(Agent(name="billing")), tool_name="pay")
    gc.collect()
    options = _sdk_internals.handoff_options(made)
    assert (options.agent.name, options.unsupported) == ("billing", [])


def test_a_handoffs_callback_and_input_type_are_seen(clerk):
    with_callback = handoff(clerk, on_handoff=lambda context: None)
    with_input = handoff(clerk, on_handoff=lambda context, question: None, input_type=Question)
    assert _sdk_internals.handoff_options(with_callback).unsupported == ["on_handoff"]
    assert _sdk_internals.handoff_options(with_input).unsupported == ["input_type", "on_handoff"]


def test_a_rewired_handoff_is_not_trusted(clerk):
    assert _sdk_internals.handoff_options(changed(handoff(clerk), on_invoke_handoff=anything)) is None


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
        cleanups.append(_sdk_internals.nested_run_cleanup(context))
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
def test_the_sdk_has_no_option_that_the_graph_check_has_not_weighed(source, known):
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
    assert await warnings_after(_sdk_internals.ignore_abandoned_steps) == set()
