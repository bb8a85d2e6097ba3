"""Fixtures that serve MCP servers on loopback, and call them with the pod's client."""

import asyncio
import contextlib
import subprocess
from pathlib import Path

import pytest

from agentengine._internal.config.manifest import McpServer
from tests.mcp_tools.library import library
from tests.mcp_tools.servers import Served
from toolpod_svc.mcp_tools import McpServers


@pytest.fixture
def serve():
    """Serves the library, or another server, until the test ends."""
    with contextlib.ExitStack() as stack:

        def start(server=None, **options):
            served = Served(server or library(), **options)
            stack.callback(served.stop)
            return served

        yield start


@pytest.fixture
def spawn():
    """Starts a server that prints its port first, and gives its process and port."""
    with contextlib.ExitStack() as stack:

        def start(*command, **options):
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
            )
            stack.callback(process.kill)
            port = next(line for line in process.stdout if line.startswith("port ")).split()[1]
            return process, port

        yield start


class Pod:
    """`McpServers` as the pod uses it, with one server called `lib`."""

    def __init__(self, url=None, max_pages=100, max_tools=10_000, max_sessions=10, others=(), **config):
        servers = {"lib": {"url": url, **config} if url else config, **dict(others)}
        self.servers = McpServers(
            {name: McpServer.model_validate(each) for name, each in servers.items()},
            Path(__file__).parent,
            max_sessions=max_sessions,
            max_pages=max_pages,
            max_tools=max_tools,
        )
        self.discover = self.servers.discover

    async def result(self, tool="find", arguments=b'{"title": "Emma"}', max_bytes=16 * 2**20, turn="turn-1"):
        return await self.servers.call(
            "lib", tool, arguments, turn=turn, idempotency_key="key-1", max_result_bytes=max_bytes
        )

    async def call(self, *args, **options):
        return (await self.result(*args, **options)).output

    async def outage(self):
        [stand_in] = await self.discover(["lib"])
        return stand_in.outage


@pytest.fixture
async def pod(serve, spawn):
    """Makes a `Pod`. Whatever its servers did, every connection must then close."""
    before, pods = asyncio.all_tasks(), []

    def make(*args, **options):
        pods.append(Pod(*args, **options))
        return pods[-1]

    yield make
    for each in pods:
        await each.servers.aclose()
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        _, unfinished = await asyncio.wait(left, timeout=60)
        assert not unfinished
