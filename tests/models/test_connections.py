"""What lies between the pod and a provider: TLS, proxies, redirects, compression and connections."""

import asyncio
import gzip
import json
import os
import socket
import ssl
from contextlib import AsyncExitStack
from typing import NamedTuple

import httpx2
import pytest
import trustme
from agents import OpenAIChatCompletionsModel
from agents.models import openai_provider
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from openai import AsyncOpenAI

from tests.models.calling import KEY, ask, chunk, failure, outcome, plain_spec, texts
from toolpod_svc.models import batching, direct, retries, sdk_private

ANSWER = f"data: {json.dumps(chunk('stop', content='Hi'))}\n\ndata: [DONE]\n\n".encode()


class Seen(NamedTuple):
    target: str
    headers: dict
    body: dict
    transport: asyncio.Transport


class SubclassedClient(AsyncOpenAI):
    pass


def answer(body=ANSWER, status=200, **headers):
    return web.Response(body=body, status=status, headers={"Content-Type": "text/event-stream"} | headers)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY_SECONDS", 0.01)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def opened():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(opened):
    """Starts a provider that gives `respond(request)`, and keeps what it has `seen`."""

    async def serve(respond=lambda request: answer(), tls=None):
        async def handle(request):
            seen = Seen(request.raw_path, dict(request.headers), await request.json(), request.transport)
            server.seen.append(seen)
            return respond(request)

        server = RawTestServer(handle)
        await server.start_server(ssl=tls)
        opened.push_async_callback(server.close)
        server.seen, server.url = [], str(server.make_url("/v1"))
        return server

    return serve


@pytest.fixture(params=[AsyncOpenAI, SubclassedClient])
def connect(request, opened, register):
    """Makes a caller with a plain client, and with one that every request has to go through."""

    def connect(url, **options):
        client = request.param(base_url=url, api_key=KEY, **options)
        opened.push_async_callback(client.close)
        caller = register(OpenAIChatCompletionsModel("m", client))
        opened.push_async_callback(caller.aclose)
        caller.client = client
        return caller

    return connect


@pytest.fixture
def tls(tmp_path, monkeypatch):
    """A server's context, from the one authority in SSL_CERT_FILE."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


@pytest.fixture
def listen(opened):
    """Starts a TCP server, and gives its address."""

    async def listen(handle):
        async def handle_and_close(reader, writer):
            try:
                await handle(reader, writer)
            finally:
                writer.close()

        server = await opened.enter_async_context(await asyncio.start_server(handle_and_close, "127.0.0.1"))
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    return listen


async def test_the_url_and_headers_are_the_clients_to_the_letter(serve, connect):
    server = await serve()
    caller = connect(
        f"{server.url}/team%2Fa%3Ab",
        default_query={"sig": "a/b+c=d:e@f ü", "v": "1,2"},
        default_headers={"Accept-Encoding": "identity", "X-MiXed": 'a,  "b"', "Host": "models.test"},
    )

    await caller.client.chat.completions.create(model="m", messages=[])
    await ask(caller)

    own, ours = server.seen
    assert ours.target == own.target
    for seen in server.seen:
        del seen.headers["Content-Length"], seen.headers["User-Agent"]
    assert ours.headers == own.headers


async def test_the_authority_in_ssl_cert_file_is_trusted_and_no_other(serve, connect, tls):
    server = await serve(tls=tls)
    assert texts(await ask(connect(server.url))) == ["Hi"]

    trustme.CA().cert_pem.write_to_path(os.environ["SSL_CERT_FILE"])
    assert "certificate verify failed" in await failure(connect(server.url))
    assert len(server.seen) == 1


async def test_a_proxy_in_the_environment_is_used_unless_no_proxy_says_so(serve, connect, monkeypatch):
    server, proxy = await serve(), await serve()
    monkeypatch.setenv("HTTP_PROXY", f"http://ann:word@127.0.0.1:{proxy.port}")

    assert texts(await ask(connect(server.url))) == ["Hi"]
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert texts(await ask(connect(server.url))) == ["Hi"]

    [proxied], [direct] = proxy.seen, server.seen
    assert proxied.target == f"{server.url}/chat/completions"
    assert proxied.headers["Proxy-Authorization"] == "Basic YW5uOndvcmQ="
    assert "Proxy-Authorization" not in direct.headers


async def test_tls_is_tunnelled_through_a_proxy(serve, connect, listen, tls, monkeypatch):
    server, heads = await serve(tls=tls), []

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        back = asyncio.create_task(pipe(from_server, writer))
        try:
            await pipe(reader, to_server)
        finally:
            back.cancel()
            to_server.close()

    monkeypatch.setenv("HTTPS_PROXY", f"http://{await listen(tunnel)}")

    assert texts(await ask(connect(server.url))) == ["Hi"]
    [head] = heads
    assert head.startswith(f"CONNECT 127.0.0.1:{server.port} ")
    assert KEY not in head


@pytest.mark.parametrize("status", [307, 308])
async def test_a_redirect_is_followed_and_the_key_stays_with_its_origin(serve, connect, status):
    elsewhere = await serve()

    def redirect(request):
        return answer(b"", status, Location=elsewhere.url if request.path == "/moved" else "/moved")

    server = await serve(redirect)
    caller = connect(server.url)

    assert texts(await ask(caller)) == ["Hi"]
    server.seen.clear()
    assert texts(await ask(caller)) == ["Hi"]

    assert [seen.headers["Authorization"] for seen in server.seen] == [f"Bearer {KEY}"] * 2
    assert [seen.body for seen in elsewhere.seen] == [server.seen[0].body] * 2
    assert not any("Authorization" in seen.headers for seen in elsewhere.seen)


async def test_a_compressed_answer_and_a_compressed_error_are_read(serve, connect):
    error = json.dumps({"error": {"message": f"Wrong key: {KEY}."}}).encode()
    bodies = iter([(ANSWER, 200), (error, 401)])

    def compressed(request):
        assert "gzip" in request.headers["Accept-Encoding"]
        body, status = next(bodies)
        return answer(gzip.compress(body), status, **{"Content-Encoding": "gzip"})

    caller = connect((await serve(compressed)).url)

    assert texts(await ask(caller)) == ["Hi"]
    assert "401: Wrong key: [redacted]." in await failure(caller, "llm_credential_rejected")


async def test_a_cookie_goes_back_as_it_came_and_a_long_header_is_no_fault(serve, connect):
    server = await serve(lambda request: answer(**{"Set-Cookie": "node=a/b=; Path=/", "Link": "x" * 20_000}))
    caller = connect(server.url)

    await ask(caller)
    await ask(caller)

    assert [seen.headers.get("Cookie") for seen in server.seen] == [None, "node=a/b="]


async def test_a_kept_connection_that_has_gone_costs_no_call(serve, connect):
    def drop_the_second(request):
        if len(server.seen) == 2:
            request.transport.abort()
        return answer()

    server = await serve(drop_the_second)
    caller = connect(server.url)

    assert [texts(await ask(caller)) for _ in range(2)] == [["Hi"]] * 2
    first, dropped, again = (seen.transport for seen in server.seen)
    assert first is dropped is not again

    again.close()
    assert texts(await ask(caller)) == ["Hi"]


async def test_a_pod_with_many_calls_reads_an_answer_to_its_end_and_keeps_the_connection(
    connect, listen, monkeypatch
):
    async def handle(reader, writer):
        connections.append(writer)
        async for line in reader:
            if line == b"\r\n":  # The request's headers have ended.
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
                writer.write(b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n" % (len(ANSWER), ANSWER))

    def end_the_body_then_drain(*arguments):
        connections[-1].write(b"0\r\n\r\n")
        return drain(*arguments)

    connections, drain = [], direct._drain
    monkeypatch.setattr(direct, "_drain", end_the_body_then_drain)
    # A pause between two reads would outlast the wait for the end.
    monkeypatch.setattr(direct, "_DRAIN_SECONDS", 5)
    monkeypatch.setattr(batching, "pause_seconds", lambda: 60)
    caller = connect(f"http://{await listen(handle)}/v1")

    assert [texts(await ask(caller)) for _ in range(2)] == [["Hi"]] * 2
    assert len(connections) == 1


async def test_the_clients_read_timeout_ends_a_try(connect, listen):
    tries = []

    async def never_answer(reader, writer):
        tries.append(writer)
        await reader.read()

    caller = connect(f"http://{await listen(never_answer)}", timeout=httpx2.Timeout(30, read=0.1))

    assert "Timeout" in await failure(caller)
    assert len(tries) == 3


async def test_a_connection_that_times_out_does_not_show_the_query(connect):
    with socket.create_server(("127.0.0.1", 0)) as never_shakes_hands:
        url = f"https://127.0.0.1:{never_shakes_hands.getsockname()[1]}"
        timeout = httpx2.Timeout(30, connect=0.1)
        said = await failure(connect(url, default_query={"sig": "planted"}, timeout=timeout))

    assert "Timeout" in said
    assert "planted" not in said


async def test_models_that_load_at_once_share_the_sdks_http_client(provider, sdk_defaults, pod, monkeypatch):
    """With another, a model would pass for one whose client the app has chosen, and take the slow way."""
    monkeypatch.setattr(openai_provider, "_http_client", None)
    models, specs = pod(is_app=False), [plain_spec(model=name) for name in "abcd"]
    provider.script(*["Hi."] * len(specs))
    await asyncio.gather(*(outcome(models, spec) for spec in specs))

    clients = [sdk_private.client_of(each._model) for each in models._callers.values()]
    assert list(map(sdk_private.default_http_client, clients)) == [openai_provider._http_client] * len(specs)
