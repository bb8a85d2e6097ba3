"""HTTP clients that use little CPU. During a stream they only store its bytes, and when those arrived."""

import asyncio
import time
from array import array
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import httptools
import msgspec


class CapturedResponse(asyncio.Protocol):
    """The bytes of one HTTP response, with the time of each read."""

    def __init__(self) -> None:
        self.data = bytearray()
        # For each read: its time, and how many bytes had arrived by then.
        self._times, self._ends = array("d"), array("q")
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def data_received(self, data: bytes) -> None:
        self.data += data
        self._times.append(time.monotonic())
        self._ends.append(len(self.data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def events(self) -> Iterator[tuple[float, Any]]:
        """Yield the time at which each server-sent event was complete, and its JSON."""
        body = _Body()
        parser, start = httptools.HttpResponseParser(body), 0
        for when, end in zip(self._times, self._ends, strict=True):
            parser.feed_data(self.data[start:end])
            *lines, body.unread = body.unread.split(b"\n")
            start = end
            yield from ((when, msgspec.json.decode(line[5:])) for line in lines if line.startswith(b"data:"))


class _Body:
    unread = b""

    def on_body(self, piece: bytes) -> None:
        self.unread += piece


async def capture(url: str, body: object) -> CapturedResponse:
    """Post the body as JSON, and return the response once the server has closed the connection."""
    address, encoded = urlsplit(url), msgspec.json.encode(body)
    assert address.hostname and address.port
    loop = asyncio.get_running_loop()
    transport, response = await loop.create_connection(CapturedResponse, address.hostname, address.port)
    head = (
        f"POST {address.path} HTTP/1.1\r\nHost: {address.netloc}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(encoded)}\r\n\r\n"
    )
    transport.write(head.encode() + encoded)
    await response.closed
    return response
