"""Plays a scenario on the SDK's own Runner and Session. It runs in a process of its own."""

import asyncio
import contextlib
import multiprocessing
import os
import pkgutil
from concurrent.futures import ProcessPoolExecutor

import agents
import pydantic_core
from agents import Runner, SQLiteSession

_ERROR_CODES = {
    agents.InputGuardrailTripwireTriggered: "policy_denied",
    agents.OutputGuardrailTripwireTriggered: "policy_denied",
    agents.ToolInputGuardrailTripwireTriggered: "policy_denied",
    agents.ToolOutputGuardrailTripwireTriggered: "policy_denied",
    agents.MaxTurnsExceeded: "max_turns_exceeded",
    agents.ToolTimeoutError: "timeout",
    agents.ModelBehaviorError: "agent_error",
    agents.UserError: "agent_error",
}
# All scenarios share one event loop, since the clients keep their connections.
_RUNNER = asyncio.Runner()


def new_process():
    """Return an executor with one process for the plain Runner, since an app's import sets the SDK's globals.

    The process is forked from one that has imported the SDK and nothing of ours, which saves the import.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["agents", "openai.resources.responses.responses", "httpcore2"])
    return ProcessPoolExecutor(1, context)


def play(environ, entrypoint, turns, answers):
    """Return each turn's answer and error code, and the call ids of each suspension."""
    os.environ.update(environ)
    agents.set_tracing_disabled(True)
    return _RUNNER.run(_connected(pkgutil.resolve_name(entrypoint), turns, answers))


async def _connected(agent, turns, answers):
    """Play it as an app does that has MCP servers: connected to those of its agents."""
    async with contextlib.AsyncExitStack() as stack:
        for each in (agent, *(getattr(tool, "_agent_instance", None) for tool in agent.tools)):
            for server in each.mcp_servers if each else ():
                await stack.enter_async_context(server)
        return await _play(agent, turns, answers)


async def _play(agent, turns, answers):
    context, results, waits = pkgutil.resolve_name("tests.plain.apps.common:Customer")(), [], []
    with contextlib.closing(SQLiteSession("plain")) as session:
        for message, fields in turns:
            vars(context).update(fields)
            message = message if isinstance(message, str) else [{"role": "user", "content": message}]
            try:
                result = await Runner.run(agent, message, context=context, session=session)
                while result.interruptions:
                    waits.append(sorted(each.call_id for each in result.interruptions))
                    result = await Runner.run(agent, _answered(result, answers), session=session)
            except tuple(_ERROR_CODES) as error:
                results.append(("", _ERROR_CODES[type(error)]))
                continue
            agent, answer = result.last_agent, result.final_output
            results.append((answer if type(answer) is str else pydantic_core.to_json(answer).decode(), ""))
    return results, waits


def _answered(result, answers):
    state = result.to_state()
    for interruption in result.interruptions:
        answer = answers.get(interruption.call_id, {"confirmed": True})
        if answer["confirmed"]:
            state.approve(interruption)
        else:
            state.reject(interruption, rejection_message=answer.get("rejection_message"))
    return state
