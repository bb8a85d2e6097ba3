"""A provider may end its connection in any way while a busy pod has paused reading from it."""

import asyncio
import contextlib
import socket
import ssl
import threading

import aiohttp
import pytest
import trustme

from agentengine._internal.service.event_loop import ServiceLoop
from toolpod_svc.models import batching

TOKENS = [b"data: %d\n\n" % number for number in range(50)]


def provide(listener, tls, framing, ending, has_paused):
    """Sends one token, and the rest once the reader has that one."""

    def framed(data):
        return data if framing == "none" else b"%x\r\n%s\r\n" % (len(data), data)

    connection, _ = listener.accept()
    with tls.wrap_socket(connection, server_side=True) if tls else connection as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.recv(65536)
        header = b"Connection: close" if framing == "none" else b"Transfer-Encoding: chunked"
        connection.sendall(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (header, framed(TOKENS[0])))
        has_paused.wait(30)
        # The rest goes in one write, since a reset drops what the sender's kernel still holds.
        connection.sendall(b"".join(map(framed, TOKENS[1:] + [b""] * (framing == "chunks"))))
        if ending == "reset":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
        elif ending == "close_notify":
            connection.setblocking(False)
            with contextlib.suppress(ssl.SSLError):
                connection.unwrap()


async def read_all(url, trust, has_paused):
    body = b""
    async with (
        asyncio.timeout(10),
        aiohttp.ClientSession() as session,
        session.get(url, ssl=trust) as response,
    ):
        assert batching._below_tls(response.connection.transport), "no transport to pause was found"
        async for chunk in batching.BatchedChunks(response):
            asyncio.get_running_loop().call_soon(has_paused.set)
            # As a model call does, this stops at the last event.
            if (body := body + chunk).endswith(TOKENS[-1]):
                break
    return body


@pytest.mark.parametrize("framing", ["chunks", "chunks_with_no_end", "none"])
@pytest.mark.parametrize(
    ("scheme", "ending"),
    [("http", "close"), ("http", "reset"), ("https", "close"), ("https", "reset"), ("https", "close_notify")],
)
def test_all_that_was_sent_is_read_when_a_connection_ends_during_a_pause(
    monkeypatch, scheme, ending, framing
):
    monkeypatch.setattr(batching, "_calls", 300)
    authority, tls, trust = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.configure_trust(trust)
    has_paused = threading.Event()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        asyncio.Runner(loop_factory=ServiceLoop) as runner,
    ):
        arguments = listener, tls if scheme == "https" else None, framing, ending, has_paused
        threading.Thread(target=provide, args=arguments, daemon=True).start()
        body = runner.run(read_all(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", trust, has_paused))

    assert body == b"".join(TOKENS)
