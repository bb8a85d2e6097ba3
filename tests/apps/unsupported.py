"""Graphs that are refused. Each case lists the object, the cause and the fix that its message names."""

import copy
import dataclasses
import functools

import agents
import pydantic
from agents import Agent, ModelSettings, handoff

from agent_engine_sdk_openai_agents import App, UnsupportedDurableOpenAIAgentsError
from tests.apps.graphs import agent, changed, nested

REVIEW = "agent_engine_guardrail_review"
DESK, PING, ASK = "Agent 'desk'", "Agent 'desk', tool 'ping'", "Agent 'desk', tool 'ask'"
TRANSFER, REGISTRATION = "Agent 'desk', handoff 'transfer_to_billing'", "app.llm(llm_id='extra')"


def desk(**options):
    return lambda kit: agent(kit, **options)


def settings(**fields):
    return desk(model_settings=ModelSettings(**fields))


def registration(**fields):
    return lambda kit: agent(kit, model=kit.app.llm("m", settings=ModelSettings(**fields), llm_id="extra"))


def issued(**attributes):
    return lambda kit: agent(kit, tools=[changed(*kit.tools("ping"), **attributes)])


def transfer(rewire=lambda made: made, **options):
    return lambda kit: agent(kit, handoffs=[rewire(handoff(agent(kit, "billing"), **options))])


def ask(clerk=None, attributes=None, **options):
    def graph(kit):
        tool = kit.as_tool(agent(kit, "clerk", **clerk or {}), "ask", **options)
        return agent(kit, tools=[changed(tool, **attributes or {})])

    return graph


def ping() -> str:
    return "pong"


def another_apps_tool(kit):
    other = App("other")
    other.tool()(ping)
    return agent(kit, tools=other.tools())


def passes(context, checked, value=None):
    return agents.GuardrailFunctionOutput(None, False)


class Check:
    __call__ = staticmethod(passes)


class Prompted(Agent):
    async def get_system_prompt(self, context):
        return "Changes each time."


class Reason(pydantic.BaseModel):
    text: str


def asks_itself(kit):
    first = agent(kit)
    first.tools = [kit.as_tool(agent(kit, "clerk", handoffs=[first]), "ask")]
    return first


def guarded_behind_a_handoff(kit):
    billing = agent(kit, "billing", output_guardrails=[agents.OutputGuardrail(passes)])
    return ask({"handoffs": [billing]})(kit)


def runs_an_agent_itself(kit):
    agents.Runner.run_sync(agent(kit), "hello")


def refuses_itself(kit):
    raise UnsupportedDurableOpenAIAgentsError("Agent 'desk': it is closed. Come back later.")


def always(*_):
    return True


def hand_built(kit):
    return agent(kit, handoffs=[agents.Handoff("transfer_to_billing", "", {}, always, "billing")])


OWN_MODEL = "did not come from app.llm"
CASES = [
    # Where models and tools come from.
    (desk(model="gpt-4.1"), DESK, OWN_MODEL, "model=app.llm('gpt-4.1')"),
    (desk(model=None), DESK, OWN_MODEL, "model=app.llm(...)"),
    (lambda kit: agent(kit, model=kit.chat_model.model), DESK, OWN_MODEL, "model=app.llm(...)"),
    (lambda kit: agent(kit, model=copy.copy(kit.model)), DESK, OWN_MODEL, "model=app.llm(...)"),
    (lambda kit: agent(kit, tools=[agents.function_tool(ping)]), PING, "unrecorded", "@app.tool()"),
    (desk(tools=[ping]), PING, "a plain function", "in app.tools() if tool.name == 'ping'"),
    (desk(tools=[agents.WebSearchTool()]), f"{DESK}, tool 'web_search'", "WebSearchTool", "@app.tool()"),
    (another_apps_tool, PING, "another App", "this app's @app.tool()"),
    (issued(on_invoke_tool=always), PING, "did not come from app.tools()", "@app.tool()"),
    (lambda kit: "desk", "The entrypoint of 'shop'", "returned str", "Return an agents.Agent"),
    (runs_an_agent_itself, DESK, "the app ran it itself", "Agent.as_tool()"),
    (refuses_itself, DESK, "it is closed", "Come back later"),
    # Agents and their tools.
    (desk(hooks=agents.AgentHooks()), DESK, "hooks", "Move effects into a tool"),
    (desk(prompt={"id": "pmpt_1"}), DESK, "prompt", "Put its text in instructions"),
    (desk(instructions=always), DESK, "dynamic instructions", "Give a string"),
    (desk(tool_use_behavior="stop_on_first_tool"), DESK, "tool_use_behavior", "'run_llm_again'"),
    (desk(tool_use_behavior={"stop_at_tool_names": ["ping"]}), DESK, "tool_use_behavior", "'run_llm_again'"),
    (desk(mcp_servers=[object()]), DESK, "mcp_servers", "mcp.servers in agent.yaml"),
    (desk(name=" "), "Agent ' '", "name is empty", "Give it one"),
    (lambda kit: agent(kit, handoffs=[agent(kit)]), DESK, "two agents have this name", "Rename one"),
    (lambda kit: Prompted(name="desk", model=kit.model), DESK, "Prompted changes", "plain agents.Agent"),
    (desk(output_type=dict[str, int]), DESK, "output_type", "strict_json_schema=False"),
    (issued(needs_approval=always), PING, "a callable needs_approval", "True or False"),
    (issued(is_enabled=always), PING, "a callable is_enabled", "True or False"),
    (issued(tool_input_guardrails=[always]), PING, "tool_input_guardrails", "inside the tool's function"),
    (issued(tool_output_guardrails=[always]), PING, "tool_output_guardrails", "inside the tool's function"),
    (issued(timeout_seconds=5), PING, "timeout_seconds", "@app.tool(timeout=...)"),
    (issued(defer_loading=True), PING, "defer_loading", "Remove it"),
    (issued(custom_data_extractor=always), PING, "custom_data_extractor", "Return the data"),
    (issued(allowed_callers=["programmatic"]), PING, "allowed_callers", "Remove it"),
    (issued(output_json_schema={"type": "object"}), PING, "output_json_schema", "Remove it"),
    (issued(_tool_namespace="shop"), PING, "tool_namespace", "Remove it"),
    (lambda kit: agent(kit, tools=kit.tools("ping") * 2), DESK, "are called 'ping'", "its own name"),
    # Model settings.
    *[
        (settings(**{name: value}), DESK, f"model_settings.{name}", "app.llm(..., settings=")
        for name, value in {
            "temperature": 0,
            "store": False,
            "metadata": {"team": "a"},
            "truncation": "auto",
            "extra_body": {"stop": ["END"]},
            "extra_headers": {"X-Team": "a"},
        }.items()
    ],
    (settings(retry=agents.ModelRetrySettings(max_retries=1)), DESK, "retry", "Remove it"),
    (settings(reasoning={"effort": "low", "summary": "auto"}), DESK, "reasoning.summary", "Set only effort"),
    (
        settings(tool_choice=agents.model_settings.MCPToolChoice("docs", "search")),
        DESK,
        "names a hosted tool",
        "a tool's name",
    ),
    (registration(retry=agents.ModelRetrySettings(max_retries=1)), REGISTRATION, "retry", "Remove it"),
    (registration(reasoning={"summary": "auto"}), REGISTRATION, "reasoning.summary", "Set only effort"),
    (registration(tool_choice="auto"), REGISTRATION, "tool_choice", "the agent's model_settings"),
    (registration(timeout=5), REGISTRATION, "timeout", "the agent's model_settings"),
    (registration(extra_args={"extra_body": {"input": []}}), REGISTRATION, "sets input", "Remove it"),
    *[
        (registration(**{where: {name: "x"}}), REGISTRATION, f" {name}", fix)
        for fix, names in {
            "pass a session id": "previous_response_id conversation conversation_id",
            "Put its text in instructions": "prompt",
            "Remove it": "stop model input messages instructions tools tool_choice parallel_tool_calls "
            "stream text response_format include background",
            "ModelSettings' own": "reasoning reasoning_effort verbosity",
        }.items()
        for name in names.split()
        for where in ("extra_body", "extra_args")
    ],
    # Handoffs.
    (transfer(input_filter=always), TRANSFER, "input_filter", "Agent.as_tool()"),
    (transfer(nest_handoff_history=True), TRANSFER, "nest_handoff_history", "Agent.as_tool()"),
    (transfer(on_handoff=lambda context: None), TRANSFER, "on_handoff", "call a tool"),
    (
        transfer(on_handoff=lambda context, why: None, input_type=Reason),
        TRANSFER,
        "input_type",
        "call a tool",
    ),
    (transfer(is_enabled=always), TRANSFER, "a callable is_enabled", "True or False"),
    (desk(handoffs=["billing"]), DESK, "handoffs holds", "agents.handoff(agent)"),
    (hand_built, TRANSFER, "hand-built", "agents.handoff(agent)"),
    (
        transfer(lambda made: dataclasses.replace(made, on_invoke_handoff=always)),
        TRANSFER,
        "hand-built",
        "Use",
    ),
    (
        lambda kit: agent(kit, handoffs=[agent(kit, "a b"), agent(kit, "a_b")]),
        DESK,
        "transfer_to_a_b",
        "own name",
    ),
    (
        lambda kit: changed(transfer(tool_name_override="ping")(kit), tools=kit.tools()),
        DESK,
        "'ping'",
        "own name",
    ),
    (lambda kit: agent(kit, handoffs=[Agent(name="billing")]), "Agent 'billing'", OWN_MODEL, "app.llm(...)"),
    # Agents as tools.
    (ask(on_stream=always), ASK, "on_stream", "read the stream"),
    (ask(hooks=agents.RunHooks()), ASK, "hooks", "Move effects into a tool"),
    (lambda kit: ask(run_config=agents.RunConfig())(kit), ASK, "run_config", "app.llm(...)"),
    (ask(session=object()), ASK, "session", "pass a session id"),
    (ask(previous_response_id="resp_1"), ASK, "previous_response_id", "pass a session id"),
    (ask(conversation_id="conv_1"), ASK, "conversation_id", "pass a session id"),
    (ask(needs_approval=always), ASK, "a callable needs_approval", "True or False"),
    (ask(is_enabled=always), ASK, "a callable is_enabled", "True or False"),
    (ask(attributes={"tool_input_guardrails": [always]}), ASK, "tool_input_guardrails", "Check inside"),
    (ask(attributes={"timeout_seconds": 5}), ASK, "timeout_seconds", "@app.tool(timeout=...)"),
    (
        ask({"input_guardrails": [agents.InputGuardrail(passes)]}),
        "Agent 'clerk'",
        "guardrails",
        "calling agent",
    ),
    (ask({"output_guardrails": [agents.OutputGuardrail(passes)]}), "Agent 'clerk'", "guardrails", "calling"),
    (guarded_behind_a_handoff, "Agent 'billing'", "guardrails", "calling agent"),
    (ask({"hooks": agents.AgentHooks()}), "Agent 'clerk'", "hooks", "Move effects into a tool"),
    (asks_itself, DESK, "can reach itself", "Remove the handoff or agent tool that leads back"),
    (lambda kit: nested(kit, 600), "Agent 'level0'", "600 levels deep", "Flatten them"),
    # Guardrails, and the reserved name.
    (desk(input_guardrails=[agents.InputGuardrail(functools.partial(passes))]), DESK, "partial", "name=..."),
    (desk(output_guardrails=[agents.OutputGuardrail(Check())]), DESK, "a Check has no name", "name=..."),
    (desk(input_guardrails=[Check]), DESK, "is not a guardrail", "@input_guardrail"),
    (issued(name=REVIEW), DESK, f"{REVIEW} is reserved", "Rename"),
    (transfer(tool_name_override=REVIEW), DESK, f"{REVIEW} is reserved", "Rename"),
]
