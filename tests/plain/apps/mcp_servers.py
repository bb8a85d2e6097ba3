"""Agents with the SDK's own MCP server objects."""

import json
import os
import sys
from pathlib import Path

from agents import (
    Agent,
    AgentHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServerSse, MCPServerStdio, MCPServerStreamableHttp, create_static_tool_filter

from tests.plain.apps.common import folder, lookup, make, see

_NOTEBOOK = Path(__file__).parents[2] / "mcp_tools" / "notebook.py"
_URLS = json.loads((folder() / "urls").read_text()) if (folder() / "urls").exists() else {}


def program(ledger="ledger", **options):
    params = {"command": sys.executable, "args": [str(_NOTEBOOK), str(folder() / ledger)]}
    return MCPServerStdio(params, **{"name": "notes", "client_session_timeout_seconds": 60} | options)


def remote(key, kind=MCPServerStreamableHttp, **options):
    params = {"url": _URLS.get(key, "http://127.0.0.1:1/mcp"), "headers": {"X-Card": "card-1"}}
    return kind(params, **{"client_session_timeout_seconds": 60} | options)


def only(*names):
    return create_static_tool_filter(allowed_tool_names=list(names))


desk = make("desk", lookup)
front = make("front", handoffs=[desk])

notes = program()
writer = make("writer", lookup, mcp_servers=[notes])
on_http = make("writer", mcp_servers=[remote("sessions")])
on_sse = make("writer", mcp_servers=[remote("sse", MCPServerSse)])
librarian = make("librarian", mcp_servers=[remote("library", use_structured_content=True)])

careful_notes = remote("sessions", require_approval={"erase": "always"}, tool_filter=only("open", "erase"))
careful = make("careful", mcp_servers=[careful_notes])


def after_opening(filtering, tool):
    see("tool_filter", filtering.run_context, filtering.agent, tool=tool.name)
    return tool.name == "open" or (tool.name == "read" and filtering.run_context.usage.requests > 0)


def asks_to_erase(context, agent, tool):
    return tool.name == "erase"


filtered = make("filtered", mcp_servers=[remote("sessions", tool_filter=after_opening)])
asking = make("asking", mcp_servers=[remote("sessions", require_approval=asks_to_erase)])
asking_itself = make(
    "asking",
    mcp_servers=[remote("sessions")],
    mcp_config={"tool_needs_approval": lambda context, server, tool: tool.name == "erase"},
)

two_servers = make(
    "both",
    mcp_servers=[remote("sessions", name="first"), remote("sse", MCPServerSse, name="second")],
    mcp_config={"include_server_in_tool_names": True, "convert_schemas_to_strict": True},
)


@tool_input_guardrail
def no_diary(data):
    if "diary" in data.context.tool_arguments:
        return ToolGuardrailFunctionOutput.reject_content("The diary is private.")
    return ToolGuardrailFunctionOutput.allow()


@tool_output_guardrail
def sees_output(data):
    see("tool_output", output=data.output)
    return ToolGuardrailFunctionOutput.allow()


guarded_notes = remote(
    "sessions",
    tool_input_guardrails=[no_diary],
    tool_output_guardrails=[sees_output],
    tool_meta_resolver=lambda resolving: {"tenant": resolving.run_context.context.name},
    cache_tools_list=True,
)
guarded = make("guarded", mcp_servers=[guarded_notes])

apologetic = make(
    "apologetic",
    mcp_servers=[remote("sessions")],
    mcp_config={"failure_error_function": lambda context, error: f"Sorry: {type(error).__name__}"},
)


async def with_custom_data(result):
    return json.dumps([getattr(item, "custom_data", None) for item in result.new_items])


clerk_notes = remote("sessions", custom_data_extractor=lambda given: {"tool": given.tool_name})
clerk = Agent("clerk", instructions="You are the clerk.", model="scripted", mcp_servers=[clerk_notes])
manager = make("manager", clerk.as_tool("clerk", "Ask.", custom_output_extractor=with_custom_data))


class ByAgent(MCPServerStreamableHttp):
    """Its list depends on the agent, and its `call_tool` takes no metadata."""

    async def list_tools(self, run_context=None, agent=None):
        wanted = "erase" if agent.name == "admin" else "open"
        return [tool for tool in await super().list_tools(run_context, agent) if tool.name == wanted]

    async def call_tool(self, tool_name, arguments):
        return await super().call_tool(tool_name, arguments)


by_agent = remote("sessions", ByAgent)
admin = make("admin", mcp_servers=[by_agent])
usher = make("usher", mcp_servers=[by_agent], handoffs=[admin])

# A deploy changes which of these the agent has, and their order.
_ORDER = (folder() / "order").read_text().split() if (folder() / "order").exists() else []
reordered = make(
    "reordered",
    mcp_servers=[
        program(ledger, name=None, tool_filter=only(tool), require_approval="always")
        for ledger, tool in (each.split(":") for each in _ORDER)
    ],
)
retrying = make(
    "retrying",
    mcp_servers=[
        remote("sessions", client_session_timeout_seconds=2, max_retry_attempts=2, require_approval="always")
    ],
)
keyed = make("keyed", mcp_servers=[MCPServerStreamableHttp({"url": os.environ.get("NOTES_URL", "")})])
hasty = make("hasty", mcp_servers=[remote("sessions", client_session_timeout_seconds=2)])
cut_off = make("cut off", mcp_servers=[remote("late", name="late")])
everything_on_http = make("tester", mcp_servers=[remote("everything")])
everything_on_stdio = make(
    "tester",
    mcp_servers=[
        MCPServerStdio(
            _URLS.get("everything_program", {"command": "node"}), client_session_timeout_seconds=60
        )
    ],
)


class Connecting(AgentHooks):
    async def on_start(self, context, agent):
        await notes.connect()


class Prompting(AgentHooks):
    async def on_start(self, context, agent):
        await notes.get_prompt("greeting")


class Improvising(AgentHooks):
    async def on_start(self, context, agent):
        await Runner.run(Agent("aide", model="scripted", mcp_servers=[program()]), "Hello")


connecting = make("connecting", mcp_servers=[notes], hooks=Connecting())
prompting = make("prompting", hooks=Prompting())
improvising = make("improvising", hooks=Improvising())
