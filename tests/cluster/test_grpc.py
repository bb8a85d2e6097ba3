"""The gRPC servers and channels of the services: bursts, long messages, kinds of key and targets."""

import asyncio
import subprocess
from collections import Counter

import grpc
import pytest

from agentengine._internal.config.settings import ServiceSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc import channels
from agentengine._internal.rpc import server as rpc_server
from agentengine._internal.rpc.tls import load_tls
from tests.support.postgres import reserved_port
from tests.support.programs import require_program

CHECK = "/grpc.health.v1.Health/Check"
CURVE = "ec -pkeyopt ec_paramgen_curve:"


@pytest.fixture
def address():
    with reserved_port() as port:
        yield f"127.0.0.1:{port}"


async def test_a_burst_of_calls_waits_for_a_busy_event_loop(address):
    async with rpc_server.Server(address, "--listen") as server:
        await server.start(ready=True)
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            # None of this lets the loop run, so the server takes no call until all have been sent.
            grpc.channel_ready_future(channel).result(30)
            calls = [channel.unary_unary(CHECK).future(b"") for _ in range(2000)]
            codes = await asyncio.to_thread(lambda: Counter(call.code() for call in calls))

    assert codes == {grpc.StatusCode.OK: 2000}


async def test_a_long_reason_arrives_with_its_status(address):
    reason = "The server offers " + ", ".join(f"tööl_{number}" for number in range(5000))

    async def refuse(request, context):
        await context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)

    async with rpc_server.Server(address, "--listen") as server, channels.service_channel(address) as channel:
        handlers = {"List": grpc.unary_unary_rpc_method_handler(refuse)}
        server.grpc.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Tools", handlers)])
        await server.start(ready=True)
        call = channel.unary_unary("/Tools/List")(b"", wait_for_ready=True)

        assert (await call.code(), await call.details()) == (grpc.StatusCode.FAILED_PRECONDITION, reason)


def with_a_key(kind, folder):
    cert, key = f"{folder}/tls.crt", f"{folder}/tls.key"
    request = f"req -x509 -nodes -subj /CN=engine -addext subjectAltName=IP:127.0.0.1 -newkey {kind}"
    command = [require_program("openssl", "Install OpenSSL."), *request.split(), "-keyout", key, "-out", cert]
    subprocess.run(command, check=True, capture_output=True)
    return ServiceSettings(tls_cert=cert, tls_key=key, tls_ca=cert)


@pytest.mark.parametrize("kind", ["rsa:2048", f"{CURVE}P-256", f"{CURVE}P-384"])
async def test_each_kind_of_key_that_the_manual_names_serves(kind, address, tmp_path):
    tls = load_tls(with_a_key(kind, tmp_path))
    async with rpc_server.Server(address, "--listen", tls=tls) as server:
        await server.start(ready=True)
        async with channels.service_channel(address, tls) as channel:
            assert await channel.unary_unary(CHECK)(b"").code() == grpc.StatusCode.OK


@pytest.mark.parametrize("kind", ["ed25519", f"{CURVE}P-521"])
def test_a_key_that_grpc_cannot_use_is_refused_at_the_start(kind, tmp_path):
    with pytest.raises(SetupError, match="Give a certificate with an RSA, P-256 or P-384 key"):
        load_tls(with_a_key(kind, tmp_path))


async def test_a_url_is_refused_as_a_services_target(address):
    with pytest.raises(SetupError, match=r"no gRPC target\. Write host:port"):
        channels.service_channel(f"http://{address}")
