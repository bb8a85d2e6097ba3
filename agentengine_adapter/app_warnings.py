"""Finds likely mistakes in a loaded app, which `agent validate` and the runtime report as warnings."""

import contextlib
import difflib
import inspect
import typing
from collections.abc import Iterable, Iterator, Sequence

from agents import Agent, FunctionTool

from agentengine._internal.config.manifest import MANIFEST_FILE
from agentengine._internal.errors import TurnError
from agentengine._internal.specs import McpTool
from agentengine_adapter import mcp_servers, run_context
from agentengine_adapter.loader import LoadedApp
from agentengine_adapter.native_tools import NATIVE_TOOLS, names_of


def app_warnings(app: LoadedApp, mcp_tools: Sequence[McpTool] | None) -> Iterator[str]:
    """Yield each warning. `mcp_tools` is None if the servers of agent.yaml have not listed their tools."""
    yield from _unnamed_context(app)
    yield from _servers_made_in_workflow(app)
    yield from _unmatched_settings(app, mcp_tools)


def _unnamed_context(app: LoadedApp) -> Iterator[str]:
    """Warn if the entrypoint is an agent that declares a class of context, and agent.yaml names none.

    Tools are not checked, since the pod gives each of them the class that it declares.
    """
    agent = app.entrypoint
    if not isinstance(agent, Agent) or app.context_type:
        return
    generics = [getattr(agent, "__orig_class__", None), *getattr(agent.hooks, "__orig_bases__", ())]
    guardrails = (*agent.input_guardrails, *agent.output_guardrails)
    callbacks = [agent.instructions, *(getattr(each, "guardrail_function", None) for each in guardrails)]
    declared = [
        *(kind for each in generics for kind in typing.get_args(each)[:1]),
        *(run_context.declared_class(each) for each in callbacks if callable(each)),
    ]
    if kind := next(filter(run_context.has_fields, declared), None):
        yield (
            f"Agent {agent.name!r} expects a run context of class {kind.__name__}, and its callbacks will "
            f"get a dict. Put `context: {kind.__module__}:{kind.__name__}` in "
            f"{app.directory / MANIFEST_FILE}."
        )


def _servers_made_in_workflow(app: LoadedApp) -> Iterator[str]:
    """Warn if the workflow's own body names a class of MCP server, as in `async with MCPServerStdio(...)`."""
    if not app.workflow or not inspect.isfunction(function := inspect.unwrap(app.workflow.function)):
        return
    for name in function.__code__.co_names:
        kind = function.__globals__.get(name)
        if isinstance(kind, type) and issubclass(kind, mcp_servers.server_classes()):
            yield (
                f"The workflow {app.workflow.name!r} seems to make its own {name}, which the tool pod cannot "
                f"find, so its turns would fail. Write `server = {name}(...)` at module level. The function "
                "can keep `async with server:`."
            )


def _unmatched_settings(app: LoadedApp, mcp_tools: Sequence[McpTool] | None) -> Iterator[str]:
    """Warn of each name in agent.yaml that matches no tool, argument or agent, and so has no effect.

    These are not errors, since an app may create or rename agents and tools while it runs.
    """
    servers = app.manifest.mcp.servers
    if not app.manifest.tools and not any(server.agents for server in servers.values()):
        return
    file = app.directory / MANIFEST_FILE
    # An entrypoint that fails is reported by each turn.
    with contextlib.suppress(TurnError):
        catalog = app.build(mcp_tools or ()).catalog
        agents = catalog.all(Agent)
        for key, server in servers.items():
            for name, advice in _unknown(server.agents or (), {agent.name for agent in agents}):
                yield f"{file}: mcp.servers.{key}.agents has {name!r}, which names no agent. {advice}"
        for tool in catalog.all(FunctionTool):
            if arguments := set(tool.params_json_schema.get("properties", ())):
                for name, advice in _unknown(app.manifest.tool_settings(tool.name).redact_fields, arguments):
                    where = f"{file}: tools.{tool.name}.redact_fields"
                    yield f"{where} has {name!r}, which is not an argument, so it hides nothing. {advice}"
        # While a server's tools are not known, any name could be one of them.
        is_unlisted = servers if mcp_tools is None else any(tool.outage for tool in mcp_tools)
        if is_unlisted or any(agent.mcp_servers for agent in agents):
            return
        names = {*app.tools, *(tool.name for tool in mcp_tools or ())}
        for kind in (FunctionTool, *NATIVE_TOOLS):
            names.update(*map(names_of, catalog.all(kind)))
        for name, advice in _unknown(app.manifest.tools, names):
            yield f"{file}: tools.{name} names no tool, so it has no effect. {advice}"


def _unknown(given: Iterable[str], known: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each name that is not in `known`, with advice on how to correct it."""
    for name in sorted(set(given) - known):
        nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
        yield name, f"The nearest is {nearest[0]}." if nearest else "Remove it."
