"""The protocol's reference server, in TypeScript, which speaks the revision with sessions."""

import asyncio
import json
from pathlib import Path

import pytest

from tests.support.programs import require_program
from toolpod_svc.outcomes import CallFailed, CallLost

HOW_TO_GET = "Run `npm install --global @modelcontextprotocol/server-everything@2026.8.31`."
SLOW = "trigger-long-running-operation"


@pytest.fixture
def everything(spawn):
    program = require_program("mcp-server-everything", HOW_TO_GET)
    node = require_program("node", "Install Node.js.")
    preload = Path(__file__).with_name("loopback.cjs")
    process, port = spawn(node, "--require", preload, program, "streamableHttp", env={})
    return process, f"http://127.0.0.1:{port}/mcp"


async def test_its_tools_are_listed_and_called(everything, pod):
    lib = pod(everything[1])
    tools = {tool.name: tool for tool in await lib.discover()}
    assert tools["lib__get-sum"].parameters["required"] == ["a", "b"]
    assert tools["lib__get-sum"].rerunnable
    assert not tools["lib__toggle-simulated-logging"].rerunnable

    assert await lib.call("get-sum", b'{"a": 2, "b": 3}') == "The sum of 2 and 3 is 5."
    weather = await lib.call("get-structured-content", b'{"location": "Chicago"}')
    assert list(json.loads(weather)) == ["conditions", "humidity", "temperature"]
    before, image, after = (await lib.call("get-tiny-image", b"{}")).splitlines()
    assert "cannot be shown" in image and before and after
    with pytest.raises(CallFailed, match="'get-sum' failed"):
        await lib.call("get-sum", b'{"a": "two"}')


async def test_a_slow_call_runs_out_of_time(everything, pod):
    with pytest.raises(CallLost) as lost:
        await pod(everything[1], timeout_seconds=3).call(SLOW, b'{"duration": 600}')
    assert lost.value.timed_out


async def test_a_call_is_lost_when_the_server_is_killed_under_it(everything, pod):
    process, url = everything
    call = asyncio.create_task(pod(url).call(SLOW, b'{"duration": 600}'))
    # It logs each request: the probe, two of the handshake, and the call.
    posts = (line for line in process.stdout if "POST request" in line)
    for _ in range(4):
        await asyncio.to_thread(next, posts)
    process.kill()
    with pytest.raises(CallLost, match="lost the connection") as lost:
        await call
    assert not lost.value.timed_out
