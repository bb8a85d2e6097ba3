"""The protocol's reference server, in TypeScript, which speaks the revision with sessions."""

import asyncio
import json

import pytest

from tests.mcp_tools import servers
from toolpod_svc.outcomes import CallFailed, CallLost

SLOW = "trigger-long-running-operation"


@pytest.fixture
def everything(spawn):
    process, port = spawn(*servers.everything("streamableHttp"), env={})
    return process, f"http://127.0.0.1:{port}/mcp"


@pytest.mark.parametrize("transport", ["streamableHttp", "sse", "stdio"])
async def test_the_reference_servers_tools_are_listed_and_called(transport, spawn, pod):
    command, *args = servers.everything(transport)
    if transport == "stdio":
        lib = pod(command=command, args=args)
    else:
        port = spawn(command, *args, env={})[1]
        lib = pod(f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}", type=transport)
    tools = {tool.name: tool for tool in await lib.discover()}
    assert tools["lib__get-sum"].parameters["required"] == ["a", "b"]
    assert tools["lib__get-sum"].rerunnable
    assert not tools["lib__toggle-simulated-logging"].rerunnable

    assert await lib.call("get-sum", b'{"a": 2, "b": 3}') == "The sum of 2 and 3 is 5."
    weather = await lib.call("get-structured-content", b'{"location": "Chicago"}')
    assert list(json.loads(weather)) == ["conditions", "humidity", "temperature"]
    parts = json.loads((await lib.result("get-tiny-image", b"{}")).result.value)
    assert [part["type"] for part in parts] == ["text", "image", "text"]
    with pytest.raises(CallFailed, match="'get-sum' failed"):
        await lib.call("get-sum", b'{"a": "two"}')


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
