"""A model provider for the Responses API that answers at once, and uses little CPU itself."""

import asyncio
import itertools
import sys
import time
from collections.abc import Iterator

import msgspec
import uvloop
from aiohttp import web

from agentengine._internal.service.process import allow_open_files
from benchmarks.harness.workload import MODEL, TOKENS, TOKENS_A_SECOND, Item, next_item

_USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 10,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 20,
}

_PACED_ITEM = "msg_" + "0" * 32
_DELTA = (
    b'event: response.output_text.delta\ndata: {"type":"response.output_text.delta","sequence_number":%d,'
    b'"output_index":0,"item_id":"'
    + _PACED_ITEM.encode()
    + b'","content_index":0,"delta":"%b","logprobs":[]}\n\n'
)

_calls = 0


def _events(response: Item, *, with_deltas: bool = True) -> Iterator[tuple[str, Item]]:
    """Yield the events that OpenAI would send: 6 for a call, and 27 for the answer."""
    (item,) = response["output"]
    place = {"output_index": 0, "item_id": item["id"]}
    empty: Item = {"content": []} if "content" in item else {"arguments": ""}
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    yield "output_item.added", {"output_index": 0, "item": item | empty | {"status": "in_progress"}}
    if "content" in item:
        (part,) = item["content"]
        place["content_index"] = 0
        yield "content_part.added", place | {"part": part | {"text": ""}}
        for delta in part["text"].replace(" ", "\0 ").split("\0") if with_deltas else ():
            yield "output_text.delta", place | {"delta": delta, "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    else:
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": response}


def _encoded(number: int, name: str, fields: Item) -> bytes:
    data = msgspec.json.encode({"type": f"response.{name}", "sequence_number": number} | fields)
    return b"event: response.%s\ndata: %s\n\n" % (name.encode(), data)


async def _drip(request: web.Request, response: Item) -> web.StreamResponse:
    """Stream a delta every 50 ms. The text of each is the time at which it was sent."""
    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await stream.prepare(request)
    for number, (name, fields) in enumerate(_events(response)):
        if name == "output_text.delta":
            await asyncio.sleep(0.05)
            fields["delta"] = f"{time.monotonic()} "
        await stream.write(_encoded(number, name, fields))
    return stream


class _Ticker:
    """Sends each of its streams a token 50 times a second, by the clock, with one write to the socket.

    A token is the time at which it was sent, in milliseconds. One timer serves all, so that it costs little.
    """

    def __init__(self) -> None:
        # For each connection: the tokens that it has been sent, and a future that is set after the last one.
        self._streams: dict[asyncio.Transport, tuple[list[bytes], asyncio.Future[None]]] = {}
        self._due: float | None = None

    async def send_all(self, transport: asyncio.Transport) -> str:
        tokens, done = self._streams[transport] = [], asyncio.get_running_loop().create_future()
        if self._due is None:
            self._due = time.monotonic()
            self._tick()
        await done
        return b"".join(tokens).decode()

    def _tick(self) -> None:
        assert self._due is not None
        for transport, (tokens, done) in list(self._streams.items()):
            if len(tokens) == TOKENS or transport.is_closing():
                del self._streams[transport]
                done.set_result(None)
                continue
            tokens.append(token := b"%d " % (time.monotonic() * 1000))
            event = _DELTA % (len(tokens) + 2, token)
            transport.write(b"%x\r\n%b\r\n" % (len(event), event))
        self._due = self._due + 1 / TOKENS_A_SECOND if self._streams else None
        if self._due is not None:
            asyncio.get_running_loop().call_later(self._due - time.monotonic(), self._tick)


# There are several tickers, so that the streams do not all send at the same moment.
_tickers = itertools.cycle([_Ticker() for _ in range(8)])


async def _paced(request: web.Request, response: Item) -> web.StreamResponse:
    """Stream a long answer, whose tokens a `_Ticker` sends."""
    stream = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await stream.prepare(request)
    (part,) = response["output"][0]["content"]
    response["output"][0]["id"] = _PACED_ITEM
    await stream.write(
        b"".join(
            _encoded(number, *each) for number, each in enumerate(itertools.islice(_events(response), 3))
        )
    )
    assert request.transport
    text = await next(_tickers).send_all(request.transport)
    part["text"] = text
    last = list(_events(response, with_deltas=False))[3:]
    await stream.write(b"".join(_encoded(number, *each) for number, each in enumerate(last, TOKENS + 3)))
    return stream


async def _count(request: web.Request) -> web.Response:
    return web.Response(text=str(_calls))


async def _respond(request: web.Request) -> web.StreamResponse:
    global _calls
    _calls += 1
    body = msgspec.json.decode(await request.read())
    message = next(item["content"] for item in reversed(body["input"]) if item.get("role") == "user")
    message = message.partition(":")[0] if isinstance(message, str) else ""
    if message == "slow":
        await asyncio.sleep(2)
    response = {
        "id": "resp_0",
        "object": "response",
        "created_at": 0,
        "model": MODEL,
        "status": "completed",
        "output": [next_item(body["input"])],
        "tools": body.get("tools", []),
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": _USAGE,
    }
    if not body.get("stream"):
        return web.Response(body=msgspec.json.encode(response), content_type="application/json")
    if message == "drip":
        return await _drip(request, response)
    if message == "stream":
        return await _paced(request, response)
    stream = b"".join(_encoded(number, *event) for number, event in enumerate(_events(response)))
    return web.Response(body=stream, content_type="text/event-stream")


if __name__ == "__main__":
    allow_open_files()
    server = web.Application(client_max_size=64 * 1024 * 1024)
    server.router.add_post("/v1/responses", _respond)
    server.router.add_get("/calls", _count)
    web.run_app(
        server,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        print=None,
        access_log=None,
        backlog=2048,
        loop=uvloop.new_event_loop(),
    )
