import asyncio
import contextlib
import subprocess

import pytest

from agentengine._internal.manifest import McpServer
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

    def __init__(self, url, max_pages=100, max_tools=10_000, others=(), **config):
        servers = {"lib": {"url": url, **config}, **dict(others)}
        self.servers = McpServers(
            {name: McpServer.model_validate(each) for name, each in servers.items()},
            max_pages=max_pages,
            max_tools=max_tools,
        )
        self.discover = self.servers.discover

    async def call(self, tool="find", arguments=b'{"title": "Emma"}', max_bytes=16 * 2**20):
        return await self.servers.call(
            "lib", tool, arguments, idempotency_key="key-1", max_result_bytes=max_bytes
        )


@pytest.fixture
async def pod(serve, spawn):
    """Makes a `Pod`. Whatever its servers did, every connection must then close by itself."""
    before = asyncio.all_tasks()
    yield Pod
    if left := asyncio.all_tasks() - before - {asyncio.current_task()}:
        _, unfinished = await asyncio.wait(left, timeout=60)
        assert not unfinished
