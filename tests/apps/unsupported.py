"""Graphs that are refused. Each case lists the object, the cause and the fix that its message names."""

import copy

import agents
import pydantic
from agents import ModelSettings

from agent_engine_sdk_openai_agents import App, UnsupportedDurableOpenAIAgentsError
from tests.apps.graphs import agent, changed, nested

DESK, PING = "Agent 'desk'", "Agent 'desk', tool 'ping'"
REGISTRATION = "app.llm(llm_id='extra')"
COMPUTER = agents.ComputerTool(lambda run_context: None)


def desk(**options):
    return lambda kit: agent(kit, **options)


def settings(**fields):
    return desk(model_settings=ModelSettings(**fields))


def registration(**fields):
    return lambda kit: agent(kit, model=kit.app.llm("m", settings=ModelSettings(**fields), llm_id="extra"))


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


class Reason(pydantic.BaseModel):
    text: str


def runs_an_agent_itself(kit):
    agents.Runner.run_sync(agent(kit), "hello")


def refuses_itself(kit):
    raise UnsupportedDurableOpenAIAgentsError("Agent 'desk': it is closed. Come back later.")


CASES = [
    # Where models and tools come from.
    (lambda kit: agent(kit, model=copy.copy(kit.model)), DESK, "another call of the", "Call app.llm"),
    (desk(tools=[ping]), PING, "a plain function", "in app.tools() if tool.name == 'ping'"),
    (desk(tools=[COMPUTER]), f"{DESK}, tool {COMPUTER.name!r}", "ComputerTool", "a function tool"),
    (another_apps_tool, PING, "another App", "this app's @app.tool()"),
    (lambda kit: "desk", "The entrypoint of 'shop'", "returned str", "Return an agents.Agent"),
    (runs_an_agent_itself, DESK, "the app ran it outside a turn", "Agent.as_tool()"),
    (refuses_itself, DESK, "it is closed", "Come back later"),
    # Agents and their tools.
    (desk(mcp_servers=["files"]), DESK, "mcp_servers", "servers from agents.mcp"),
    (desk(output_type=dict[str, int]), DESK, "output_type", "strict_json_schema=False"),
    (desk(handoffs=["billing"]), DESK, "handoffs holds", "agents.handoff(agent)"),
    (desk(input_guardrails=[Check]), DESK, "is not a guardrail", "@input_guardrail"),
    (ask({"mcp_servers": ["files"]}), "Agent 'clerk'", "mcp_servers", "servers from agents.mcp"),
    (lambda kit: nested(kit, 600), "Agent 'level0'", "600 levels deep", "Flatten them"),
    # Model settings.
    (settings(extra_body={"input": []}), DESK, "sets input", "Remove it"),
    (
        settings(extra_args={"previous_response_id": "r"}),
        DESK,
        "sets previous_response_id",
        "pass a session id",
    ),
    (registration(retry=agents.ModelRetrySettings(max_retries=1)), REGISTRATION, "retry", "the agent's"),
    (registration(tool_choice="auto"), REGISTRATION, "tool_choice", "the agent's model_settings"),
    (registration(timeout=5), REGISTRATION, "timeout", "the agent's model_settings"),
    (registration(extra_args={"extra_body": {"input": []}}), REGISTRATION, "sets input", "Remove it"),
    *[
        (registration(**{where: {name: "x"}}), REGISTRATION, f" {name}", fix)
        for fix, names in {
            "pass a session id": "previous_response_id conversation conversation_id",
            "Remove it": "prompt model input messages instructions tools stream background",
        }.items()
        for name in names.split()
        for where in ("extra_body", "extra_args")
    ],
]
