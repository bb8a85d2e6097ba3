"""Services and clients whose DNS name has no addresses for a while, like a headless Service with no pods."""

import asyncio
import contextlib
import itertools
import time

import grpc
import pytest

from agentengine._internal.rpc import channels
from agentengine._internal.rpc import server as rpc_server
from agentengine.client import AsyncClient, Client, _transport, errors
from agentengine.v1 import agent_service_pb2 as api
from tests.support.name_server import NameServer
from tests.support.postgres import reserved_port

SERVICE = "agentengine.v1.AgentService"
# gRPC alone takes about 110 s to make this many look-ups and one more.
MISSES = 9
WAIT_SECONDS = 45
SHORT_REOPEN_SECONDS = 0.2
# How much longer a real service waits between two look-ups than one does in these tests.
SKIPPED_SECONDS = channels.REOPEN_SECONDS - SHORT_REOPEN_SECONDS


@pytest.fixture(autouse=True)
def _reopening_sooner(monkeypatch):
    for module in (channels, _transport):
        monkeypatch.setattr(module, "REOPEN_SECONDS", SHORT_REOPEN_SECONDS)


@pytest.fixture
def names():
    with NameServer() as server:
        yield server


@pytest.fixture
def port():
    with reserved_port() as port:
        yield port


@contextlib.asynccontextmanager
async def pod(names, host, port):
    """It answers `ListApps` with its address, and `WatchExecution` once its `go_on` is set."""

    async def list_apps(request, context):
        return api.ListAppsResponse(caller=host).SerializeToString()

    async def watch(request, context):
        yield b"first"
        await server.go_on.wait()
        yield b"last"

    handlers = {
        "ListApps": grpc.unary_unary_rpc_method_handler(list_apps),
        "WatchExecution": grpc.unary_stream_rpc_method_handler(watch),
    }
    async with rpc_server.Server(f"{host}:{port}", "--listen") as server:
        server.go_on = asyncio.Event()
        server.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        await server.set_ready(True, SERVICE)
        await server.start(ready=True)
        names.hosts = [host]
        yield server
        names.misses = MISSES


async def test_a_service_finds_pods_soon_after_a_long_time_with_none(names, port):
    names.misses = MISSES
    async with pod(names, "127.0.0.2", port), channels.service_channel(names.target(port)) as channel:
        list_apps = channel.unary_unary(f"/{SERVICE}/ListApps")
        assert await list_apps(b"").code() == grpc.StatusCode.UNAVAILABLE
        await asyncio.wait_for(channel.channel_ready(), WAIT_SECONDS)

        assert (api.ListAppsResponse.FromString(await list_apps(b"")).caller, names.misses) == (
            "127.0.0.2",
            0,
        )
        gaps = [
            later - earlier for earlier, later in itertools.pairwise([*names.missed_at, time.monotonic()])
        ]
        assert max(gaps) + SKIPPED_SECONDS < 15


@pytest.mark.parametrize("kind", [Client, AsyncClient])
async def test_a_client_finds_engines_soon_after_a_long_time_with_none(names, port, kind, monkeypatch):
    monkeypatch.setattr(_transport, "_MAX_DELAY", 0.1)

    async def run(method):
        return await (method() if kind is AsyncClient else asyncio.to_thread(method))

    client = kind(names.target(port), retry_seconds=WAIT_SECONDS)
    async with pod(names, "127.0.0.2", port):
        assert (await run(client.list_apps)).caller == "127.0.0.2"
    async with pod(names, "127.0.0.3", port):
        assert ((await run(client.list_apps)).caller, names.misses) == ("127.0.0.3", 0)
    await run(client.close)


async def test_a_client_that_has_never_met_an_engine_looks_again_when_it_is_called_again(names, port):
    names.misses = MISSES
    async with pod(names, "127.0.0.2", port), AsyncClient(names.target(port)) as client:
        with pytest.raises(errors.Unreachable, match="That name does not resolve"):
            await client.list_apps()
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                with contextlib.suppress(errors.Unreachable):
                    assert (await client.list_apps()).caller == "127.0.0.2"
                    break
                await asyncio.sleep(0.05)


async def test_a_replaced_channel_carries_its_calls_to_their_end_and_is_then_let_go(names, port):
    async with pod(names, "127.0.0.2", port) as old, channels.service_channel(names.target(port)) as channel:
        watch = channel.unary_stream(f"/{SERVICE}/WatchExecution")(b"")
        assert await watch.read() == b"first"
        # As a pod that drains, and whose successor is not yet in DNS.
        await old.set_ready(False)
        await channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
        async with pod(names, "127.0.0.3", port):
            await asyncio.wait_for(channel.channel_ready(), WAIT_SECONDS)
            assert len(channel.open_channels()) == 2
            old.go_on.set()

            assert (await watch.read(), await watch.code()) == (b"last", grpc.StatusCode.OK)
            assert channel.open_channels() == {channel.current}
