"""The turn as a DBOS workflow, in which each model and tool call is a step."""

import sys
from typing import Any

import agents
from aiohttp import web
from dbos import DBOS
from dbos_openai_agents import DBOSRunner
from openai import AsyncOpenAI

from benchmarks.harness.workload import INSTRUCTIONS, MODEL, lookup, plan_and_summarize, runner_input

_TOOL = agents.function_tool(DBOS.step()(lookup))
_AGENT = agents.Agent(name="bench", instructions=INSTRUCTIONS, model=MODEL, tools=[_TOOL])


@DBOS.workflow()
async def turn(items: list[Any]) -> Any:
    return (await DBOSRunner.run(_AGENT, items)).final_output


@DBOS.workflow()
async def research() -> Any:
    """The benchmark's workflow. Parallel runs are child workflows, as steps must begin in a fixed order."""

    async def run(message: str) -> Any:
        return (await DBOSRunner.run(_AGENT, message)).final_output

    async def run_all(messages: list[str]) -> list[Any]:
        children = [
            await DBOS.start_workflow_async(turn, runner_input({"message": each})) for each in messages
        ]
        return [await each.get_result() for each in children]

    return await plan_and_summarize(run, run_all)


async def _research(request: web.Request) -> web.Response:
    return web.json_response({"response": await research()})


async def _invoke(request: web.Request) -> web.Response:
    return web.json_response({"response": await turn(runner_input(await request.json()))})


async def _server(database: str) -> web.Application:
    settings = {"enable_otlp": False, "run_admin_server": False, "log_level": "ERROR"}
    DBOS(config={"name": "bench", "system_database_url": database, **settings})
    DBOS.launch()
    server = web.Application()
    server.router.add_post("/invoke", _invoke)
    server.router.add_post("/research", _research)
    return server


if __name__ == "__main__":
    agents.set_trace_processors([])
    agents.set_default_openai_client(AsyncOpenAI(max_retries=0), use_for_tracing=False)
    web.run_app(_server(sys.argv[2]), host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
