"""A service that meets another version of the protocol says so, and never hangs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.protocol import PROTOCOL, UPGRADE_TOGETHER
from agentengine._internal.wire.engine_pb2 import Version
from agentengine._internal.wire.engine_pb2_grpc import (
    EngineServiceServicer,
    EngineServiceStub,
    add_EngineServiceServicer_to_server,
)
from agentengine._internal.wire.toolpod_pb2 import Environment, GetEnvironmentRequest
from tests.apps.turns import failure
from tests.support.stack import Stack, until

SMALL_WINDOW = [("grpc.http2.lookahead_bytes", 65_536), ("grpc.http2.bdp_probe", 0)]


@pytest.fixture
def stack(shared_stack):
    return shared_stack(runtime_wait_seconds=3, toolpod_wait_seconds=3)


class OtherEngine(EngineServiceServicer):
    """An engine that checks no version. The first release states none, which reads as zero."""

    def __init__(self, protocol):
        self._protocol = protocol

    def CheckIn(self, request, context):
        return Version(protocol=self._protocol)

    def GetEnvironment(self, request, context):
        return Environment(protocol=self._protocol)


class FirstEngine(EngineServiceServicer):
    """Answers as an engine of release 0.1.0 does once its tool pod has been upgraded."""

    def CheckIn(self, request, context):
        return request

    def GetEnvironment(self, request, context):
        context.abort(
            grpc.StatusCode.FAILED_PRECONDITION, "The engine's --toolpod is not a tool pod. Correct it."
        )


@contextlib.contextmanager
def serving(address, engine=None):
    """Without an engine, it has no method that a service of this version calls."""
    with ThreadPoolExecutor(2) as threads:
        server = grpc.server(threads, options=SMALL_WINDOW)
        if engine:
            add_EngineServiceServicer_to_server(engine, server)
        server.add_insecure_port(address)
        server.start()
        try:
            yield
        finally:
            server.stop(0).wait()


@pytest.mark.parametrize(
    ("role", "name", "engine", "version"),
    [
        ("runtime", "runtime", FirstEngine(), 1),
        ("runtime", "runtime", OtherEngine(0), 1),
        ("runtime", "runtime", OtherEngine(PROTOCOL + 1), PROTOCOL + 1),
        ("toolpod", "tool pod", FirstEngine(), 1),
        ("toolpod", "tool pod", OtherEngine(PROTOCOL + 1), PROTOCOL + 1),
    ],
)
def test_a_service_stops_when_its_engine_speaks_another_version(tmp_path, role, name, engine, version):
    stack = Stack(tmp_path)
    with contextlib.ExitStack() as running:
        running.push(stack)
        running.enter_context(serving(stack.services.addresses["engine"], engine))
        running.callback(stack.services.close)
        stack.services.start(role)
        with pytest.raises(SetupError) as stopped:
            stack.services.wait_ready()
    words = f"The engine speaks protocol version {version}, and the {name} speaks version {PROTOCOL}."
    assert f"{words} {UPGRADE_TOGETHER}" in str(stopped.value)
    assert "Traceback" not in str(stopped.value)


@pytest.mark.parametrize(
    ("role", "method", "request_type"),
    [("runtime", "GetEnvironment", GetEnvironmentRequest), ("toolpod", "CheckIn", Version)],
)
def test_the_engine_refuses_a_service_of_another_version(stack, role, method, request_type):
    metadata = stack.metadata_of(role)
    with (
        grpc.insecure_channel(stack.services.addresses["engine"]) as channel,
        pytest.raises(grpc.RpcError) as refusal,
    ):
        getattr(EngineServiceStub(channel), method)(request_type(), metadata=metadata)
    assert refusal.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert f"speaks protocol version 1, and the engine speaks version {PROTOCOL}" in refusal.value.details()


# The long message does not fit the window, so the refusal comes during its write, which then fails.
@pytest.mark.parametrize("words", [1, 180_000])
@pytest.mark.parametrize("role", ["runtime", "toolpod"])
def test_a_turn_fails_clearly_when_a_service_is_replaced_by_another_version(stack, role, words):
    stack.services.kill(role)
    with serving(stack.services.addresses[role]):
        error = failure(stack.invoke("word " * words), "unavailable")
    assert f"does not speak protocol version {PROTOCOL}" in error
    # Once that service has stopped, its version is no longer given as the cause.
    waiting = f"a {role.replace('toolpod', 'tool pod')} at {stack.services.addresses[role]}"
    until(lambda: stack.http.get("/readyz").json().get("reason") == waiting)
