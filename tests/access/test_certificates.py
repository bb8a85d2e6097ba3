"""Certificates and authorities that change under a running service."""

import asyncio
import ssl

import grpc
import pytest
import trustme

from agentengine._internal.config import watched_files
from agentengine._internal.rpc import channels
from agentengine._internal.rpc import server as rpc_server
from agentengine._internal.rpc.tls import Tls
from tests.access.mounted import MountedSecret, pems, served_by
from tests.support.postgres import reserved_port
from tests.support.stack import until

AUTHORITY = trustme.CA()
CHECK = "/grpc.health.v1.Health/Check"


@pytest.fixture
def secret(tmp_path):
    return MountedSecret(tmp_path, pems(AUTHORITY))


@pytest.fixture
async def service(secret, monkeypatch, caplog):
    """A `Tls` with the `addresses` of a gRPC port and of one that serves its HTTP context."""
    caplog.set_level("INFO")
    monkeypatch.setattr(watched_files, "_POLL_SECONDS", 0.02)
    tls = Tls(*map(str, secret.paths.values()))
    with reserved_port() as port:
        async with (
            tls.watching_files(),
            rpc_server.Server(f"127.0.0.1:{port}", "--listen", tls=tls) as server,
            await asyncio.start_server(lambda _, peer: peer.close(), "127.0.0.1", ssl=tls.http) as http,
        ):
            await server.start(ready=True)
            tls.addresses = [f"127.0.0.1:{each}" for each in (port, http.sockets[0].getsockname()[1])]
            yield tls


async def served(service):
    return await asyncio.to_thread(lambda: {served_by(address) for address in service.addresses})


async def logged(caplog, text):
    await asyncio.to_thread(until, lambda: text in caplog.text)
    caplog.clear()


async def test_a_renewal_may_change_the_kind_of_key(service, secret, caplog):
    for kind in (trustme.KeyType.RSA, trustme.KeyType.ECDSA, trustme.KeyType.RSA):
        caplog.clear()
        renewed = pems(AUTHORITY, key_type=kind)
        secret.swap(renewed)
        await logged(caplog, "tls_cert, which expires on")
        assert await served(service) == {renewed["tls_cert"]}


async def test_files_that_cannot_be_used_keep_the_old_certificate_until_they_can(service, secret, caplog):
    old, new = await served(service), pems(AUTHORITY)
    chain = new["tls_cert"] + AUTHORITY.cert_pem.bytes()
    for changes, cause in [
        ({"tls_key": pems(AUTHORITY)["tls_key"]}, "the key belongs to another certificate"),
        ({"tls_key": pems(AUTHORITY, key_type=trustme.KeyType.RSA)["tls_key"]}, "belongs to another"),
        ({"tls_cert": new["tls_cert"][:300]}, "cut short"),
        ({"tls_cert": chain[:-100]}, "cut short"),
        ({"tls_key": b""}, "is empty"),
        ({"tls_key": None}, "No such file"),
    ]:
        caplog.clear()
        secret.swap(new | changes)
        await asyncio.to_thread(until, lambda: "The certificate is unchanged." in caplog.text)
        assert (cause in caplog.text, await served(service)) == (True, old)

    # As a script would: in place, and one file after the other.
    for name in ("tls_cert", "tls_key"):
        secret.paths[name].write_bytes(new[name])
    await logged(caplog, "tls_cert, which expires on")
    assert await served(service) == {new["tls_cert"]}


async def test_a_certificate_that_failed_to_load_is_tried_again(service, secret, caplog, monkeypatch):
    def exhausted(*arguments, **options):
        raise OSError(24, "Too many open files")

    renewed = pems(AUTHORITY)
    monkeypatch.setattr(watched_files, "_RETRY_SECONDS", 0.1)
    with monkeypatch.context() as patch:
        patch.setattr(ssl.SSLContext, "load_cert_chain", exhausted)
        secret.swap(renewed)
        await logged(caplog, "Too many open files")
    await logged(caplog, "tls_cert, which expires on")
    assert await served(service) == {renewed["tls_cert"]}


async def test_a_broken_authority_is_ignored_and_a_removed_one_is_trusted_no_more(
    service, secret, caplog, monkeypatch
):
    monkeypatch.setattr(channels, "REOPEN_SECONDS", 0.5)
    own, trusted = pems(AUTHORITY), service.client_credentials
    async with channels.service_channel(service.addresses[0], service) as channel:
        check = channel.unary_unary(CHECK)
        secret.swap(own | {"tls_ca": (own["tls_ca"] * 2)[:-100]})
        await logged(caplog, "The authority is unchanged.")
        assert (service.client_credentials, await check(b"").code()) == (trusted, grpc.StatusCode.OK)

        secret.swap(own | {"tls_ca": trustme.CA().cert_pem.bytes()})
        with pytest.raises(grpc.aio.AioRpcError, match=r"(?i)handshake"):
            async with asyncio.timeout(60):
                while await check(b""):
                    await asyncio.sleep(0.05)
