"""One try, as the tool pod makes it."""

import asyncio
import contextlib
import email.utils
import ssl
import time

import pytest
import trustme
from standardwebhooks import Webhook as Verifier

from agentengine._internal.config.webhooks import Webhook
from agentengine._internal.wire.toolpod_pb2 import SendWebhookRequest
from tests.support.postgres import reserved_port
from tests.webhooks.receiver import OTHER_SECRET, SECRET, URL_TOKEN, Receiver
from toolpod_svc import webhooks


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)


@pytest.fixture
def receiver():
    with reserved_port() as port:
        yield (receiver := Receiver(port, SECRET))
        receiver.stop()


async def send(port, scheme="http", app="shop"):
    webhook = Webhook(url=f"{scheme}://127.0.0.1:{port}/{URL_TOKEN}", secret_env="HOOK_SECRET", name="hook")
    async with contextlib.aclosing(webhooks.Webhooks("shop", [webhook], None)) as pod:
        return await pod.send(SendWebhookRequest(app=app, webhook="hook", id="msg_1", body=b"{}"))


async def answered_with(reply, tls=None):
    """The outcome of a try at a server that writes these bytes, and then keeps the connection open."""

    async def answer(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await reader.readuntil(b"{}")
            writer.write(reply)
            await reader.read()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=tls) as server:
        return await send(server.sockets[0].getsockname()[1], "https" if tls else "http")


async def test_a_post_is_signed_with_both_secrets_while_one_is_changed(receiver, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", f"{OTHER_SECRET} {SECRET}\n")

    assert (await send(receiver.port)).error == ""
    [post] = receiver.posts
    assert [Verifier(each).verify(post.body, post.headers) for each in (SECRET, OTHER_SECRET)] == [{}, {}]


@pytest.mark.parametrize(
    ("secret", "app", "error"),
    [
        ("", "shop", "needs HOOK_SECRET, which is not set"),
        ("not-base64!", "shop", "cannot sign with HOOK_SECRET"),
        (SECRET, "bank", "has no webhook hook for app 'bank'"),
    ],
)
async def test_nothing_is_sent_unsigned_or_for_another_app(receiver, monkeypatch, secret, app, error):
    monkeypatch.setenv("HOOK_SECRET", secret)

    assert error in (await send(receiver.port, app=app)).error
    assert receiver.posts == []


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\nendless", ""),
        (b"HTTP/1.1 500 %b\r\n\r\n" % URL_TOKEN.encode(), "The receiver answered 500."),
        (b"%b\r\n\r\n" % URL_TOKEN.encode(), "The receiver gave no HTTP answer (ClientResponseError)."),
        (
            b"HTTP/1.1 200 OK\r\nX: " + b"x" * 100_000,
            "The receiver gave no HTTP answer (ClientResponseError).",
        ),
    ],
    ids=["endless body", "error", "not HTTP", "endless header"],
)
async def test_little_of_a_reply_is_read_and_none_is_quoted(reply, error):
    assert (await answered_with(reply)).error == error


async def test_a_try_ends_at_its_timeout(monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 0.1)

    assert (await answered_with(b"HTTP/1.1 200")).error == "The receiver did not answer within 0.1 s."


async def test_retry_after_is_seconds_or_a_date(receiver):
    async def asked(header):
        receiver.status, receiver.headers = 429, {"Retry-After": header}
        return (await send(receiver.port)).retry_after_seconds

    assert [await asked(each) for each in ("7", "-1", "soon", "9" * 30)] == [7, 0, 0, 2**32 - 1]
    assert 3000 < await asked(email.utils.formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert 3000 < await asked(time.asctime(time.gmtime(time.time() + 3600))) <= 3600


async def test_a_certificate_is_checked(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    reply = b"HTTP/1.1 204 No Content\r\n\r\n"

    assert "certificate is not trusted" in (await answered_with(reply, tls)).error
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert (await answered_with(reply, tls)).error == ""
