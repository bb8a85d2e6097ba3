"""A provider's events are read as OpenAI's client reads them, however they are cut up or held back."""

import asyncio
import itertools
import random

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from openai._streaming import SSEDecoder

from agentengine._internal import optimizations
from toolpod_svc.models import batching
from toolpod_svc.models.event_stream import EventDecoder

LINES = [
    "",
    "",
    "",
    "data: a",
    "data:b",
    "data:  é\x0b\x0c\x1c\u2028",
    "data: ",
    ": hi",
    "event: x",
    "id: 1",
    "database: 2",
]


@pytest.mark.parametrize("seed", range(20))
def test_events_are_those_that_the_client_finds(seed):
    chance = random.Random(seed)
    lines = (chance.choice(LINES) + chance.choice(["\n", "\r", "\r\n"]) for _ in range(300))
    stream = "".join([*lines, "\n\n\n"]).encode()
    cuts = sorted(chance.choices(range(len(stream)), k=chance.choice([0, 50, 3000])))
    chunks = [stream[start:end] for start, end in itertools.pairwise([0, *cuts, len(stream)])]

    found = itertools.chain.from_iterable(map(EventDecoder().feed, chunks))

    expected = [each.data for each in SSEDecoder().iter_bytes(iter([stream])) if each.data]
    assert [each.decode() for each in found if each] == expected


async def test_tokens_come_in_batches_while_many_calls_stream_and_the_connection_is_used_again(monkeypatch):
    monkeypatch.setattr(batching, "_calls", 300)
    ports, tokens = [], [b"%d " % number for number in range(100)]

    async def drip(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        await (response := web.StreamResponse()).prepare(request)
        for token in tokens:
            await response.write(token)
            for _ in range(10):
                await asyncio.sleep(0)
        return response

    app = web.Application()
    app.router.add_get("/", drip)
    async with TestServer(app) as server, aiohttp.ClientSession() as http, asyncio.timeout(60):
        for _ in range(2):
            async with http.get(server.make_url("/")) as response:
                chunks = [chunk async for chunk in batching.BatchedChunks(response)]
            assert b"".join(chunks) == b"".join(tokens)
            assert (len(chunks) < 50) is optimizations.ARE_ON

    assert ports[0] == ports[1]
