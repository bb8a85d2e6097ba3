"""The baseline: the SDK's Runner with nothing durable, behind a small HTTP server."""

import asyncio
import sys
from typing import Any, NoReturn

import agents
from aiohttp import web
from openai import AsyncOpenAI
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage

from benchmarks.harness.workload import (
    INSTRUCTIONS,
    MODEL,
    confirm,
    fetch,
    lookup,
    next_item,
    plan_and_summarize,
    runner_input,
)


class InMemoryModel(agents.Model):
    async def get_response(self, *args: Any, **call: Any) -> agents.ModelResponse:
        item = next_item(call["input"])
        output = ResponseOutputMessage(**item) if "content" in item else ResponseFunctionToolCall(**item)
        return agents.ModelResponse(output=[output], usage=agents.Usage(), response_id=None)

    def stream_response(self, *args: Any, **call: Any) -> NoReturn:
        raise AssertionError("The benchmark never streams from memory.")


_LOOKUP = agents.function_tool(lookup)
_OVER_HTTP = agents.Agent(name="bench", instructions=INSTRUCTIONS, model=MODEL, tools=[_LOOKUP])
_FETCHING = _OVER_HTTP.clone(tools=[agents.function_tool(fetch)])
_IN_MEMORY = agents.Agent(
    name="bench", model=InMemoryModel(), tools=[_LOOKUP, agents.function_tool(confirm, needs_approval=True)]
)


async def _invoke(request: web.Request) -> web.Response:
    result = await agents.Runner.run(_OVER_HTTP, runner_input(await request.json()))
    return web.json_response({"response": result.final_output})


async def _research(request: web.Request) -> web.Response:
    async def run(message: str) -> Any:
        return (await agents.Runner.run(_OVER_HTTP, message)).final_output

    summary = await plan_and_summarize(run, lambda messages: asyncio.gather(*map(run, messages)))
    return web.json_response({"response": summary})


async def _fetch(request: web.Request) -> web.Response:
    result = await agents.Runner.run(_FETCHING, (await request.json())["message"], max_turns=None)
    return web.json_response({"response": result.final_output})


async def _count_deltas(request: web.Request) -> web.Response:
    """Run a streamed turn and count its deltas. None is forwarded, so all of the cost is the Runner's."""
    count = 0
    async for event in agents.Runner.run_streamed(_OVER_HTTP, "stream").stream_events():
        count += event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    return web.json_response(count)


async def _approved_in_memory(request: web.Request) -> web.Response:
    result = await agents.Runner.run(_IN_MEMORY, (await request.json())["message"], max_turns=100)
    state = result.to_state()
    state.approve(result.interruptions[0])
    return web.json_response({"response": (await agents.Runner.run(_IN_MEMORY, state)).final_output})


if __name__ == "__main__":
    agents.set_trace_processors([])
    agents.set_default_openai_client(AsyncOpenAI(max_retries=0), use_for_tracing=False)
    server = web.Application()
    for name, handler in {
        "invoke": _invoke,
        "research": _research,
        "fetch": _fetch,
        "deltas": _count_deltas,
        "in-memory": _approved_in_memory,
    }.items():
        server.router.add_post(f"/{name}", handler)
    web.run_app(server, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
