"""The turn as a Restate handler, in which each model and tool call is journaled."""

import asyncio
import sys
from typing import Any

import agents
import restate
from hypercorn.asyncio import serve
from hypercorn.config import Config
from openai import AsyncOpenAI
from restate.ext.openai import DurableRunner, durable_function_tool, restate_context

from benchmarks.harness import workload


@durable_function_tool
async def lookup(key: str) -> Any:
    """Return the value of a key."""
    return await restate_context().run_typed("lookup", workload.lookup, key=key)


_AGENT = agents.Agent(name="bench", instructions=workload.INSTRUCTIONS, model=workload.MODEL, tools=[lookup])
_SERVICE = restate.Service("bench")


@_SERVICE.handler()
async def invoke(context: Any, request: dict[str, Any]) -> dict[str, Any]:
    return {"response": (await DurableRunner.run(_AGENT, workload.runner_input(request))).final_output}


@_SERVICE.handler()
async def research(context: Any, request: dict[str, Any]) -> dict[str, Any]:
    """The benchmark's workflow. Parallel runs call another handler, as a journal needs a fixed order."""

    async def run(message: str) -> Any:
        return (await DurableRunner.run(_AGENT, message)).final_output

    async def run_all(messages: list[str]) -> list[Any]:
        calls = [context.service_call(invoke, {"message": each}) for each in messages]
        return [(await each)["response"] for each in calls]

    return {"response": await workload.plan_and_summarize(run, run_all)}


if __name__ == "__main__":
    agents.set_trace_processors([])
    agents.set_default_openai_client(AsyncOpenAI(max_retries=0), use_for_tracing=False)
    # With its default limits, Hypercorn would delay turns, and close the connection while they run.
    limits = {"h2_max_concurrent_streams": 1000, "keep_alive_max_requests": 10**9}
    config = Config.from_mapping(bind=[f"127.0.0.1:{sys.argv[1]}"], loglevel="ERROR", **limits)
    asyncio.run(serve(restate.app([_SERVICE]), config))
