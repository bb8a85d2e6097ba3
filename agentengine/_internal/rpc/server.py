"""gRPC servers with health checks, and the checks on the address that a service listens on."""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.channels import PING_EVERY_MS, UNLIMITED, keepalive
from agentengine._internal.rpc.tls import PLAIN_TEXT, Tls

# How many calls may wait for the event loop to accept them. Past the default of 1,000, gRPC cancels some and
# gives no reason. This limit fits all of a lost engine's watchers, and our own limits then answer OVERLOADED.
_MAX_PENDING_CALLS = 20_000
# How long a new connection may stay silent. A gRPC client speaks at once, and the default is two minutes.
HANDSHAKE_SECONDS = 10

# A guard takes a method and its bearer token. It returns why the call is rejected, or "" to allow it.
Guard = Callable[[str, str], str]


def bearer(metadata: Iterable[tuple[str, str | bytes]] | None) -> str:
    """Return the bearer token in a call's metadata, or "" if it has none."""
    return next((str(value) for key, value in metadata or () if key == "authorization"), "").removeprefix(
        "Bearer "
    )


def split_address(address: str, flag: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise SetupError(
            f"{flag} is {address!r}, which is not an address. Write host:port, as in 127.0.0.1:8000."
        )
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listening_socket(
    address: str, flag: str, *, guarded: bool = False, guard_setting: str = "--tokens"
) -> socket.socket:
    """Return a socket that listens on the address that `flag` gave, or raise `SetupError`.

    Only a `guarded` port, whose callers need a credential, may use an address other than loopback.
    `guard_setting` names the setting that turns credentials on, for the error message.
    """
    host, port = split_address(address, flag)
    if not guarded and not is_loopback(host):
        raise SetupError(
            f"{flag} is {address}, which other machines could reach with no credentials. "
            f"Use a loopback address, such as 127.0.0.1:{port}, or give {guard_setting}."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        # As for gRPC, [::] stands for IPv4's addresses too.
        return socket.create_server(
            (host, port), family=family, dualstack_ipv6=host == "::" and socket.has_dualstack_ipv6()
        )
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {address}: {error.strerror.partition(' (')[0] if error.strerror else error}. "
            f"Stop what is using it, or give another address with {flag}."
        ) from None


class _GuardInterceptor(grpc.aio.ServerInterceptor):
    """Rejects a call that the guard does not allow, before its request is read.

    Health checks are always allowed, because probes carry no token.
    """

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method, token = handler_call_details.method, bearer(handler_call_details.invocation_metadata)
        if method.startswith(f"/{health.SERVICE_NAME}/") or not (rejection := self._guard(method, token)):
            return await continuation(handler_call_details)

        async def reject(requests: object, context: grpc.aio.ServicerContext[Any, Any]) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, rejection)

        return grpc.stream_stream_rpc_method_handler(reject)


class Server:
    """A gRPC server with a health check. It stops when its `async with` block ends."""

    def __init__(
        self,
        address: str,
        flag: str,
        max_request_bytes: int = UNLIMITED,
        *,
        tls: Tls = PLAIN_TEXT,
        guarded: bool = False,
        guard_setting: str = "--tokens",
        interceptors: Sequence[grpc.aio.ServerInterceptor] = (),
        connection_seconds: int = 120,
        more_options: Mapping[str, int] = {},
    ) -> None:
        # gRPC does not say why it could not bind, so try it ourselves first.
        listening_socket(address, flag, guarded=guarded, guard_setting=guard_setting).close()
        options = {
            **keepalive(),
            "grpc.so_reuseport": 0,
            "grpc.server_handshake_timeout_ms": HANDSHAKE_SECONDS * 1000,
            "grpc.max_receive_message_length": max_request_bytes,
            "grpc.server.max_pending_requests": _MAX_PENDING_CALLS,
            "grpc.server.max_pending_requests_hard_limit": _MAX_PENDING_CALLS,
            "grpc.http2.min_ping_interval_without_data_ms": PING_EVERY_MS // 2,
            "grpc.keepalive_permit_without_calls": 1,
            # End each connection after a while, because a client looks for new replicas only then. Its open
            # calls continue.
            "grpc.max_connection_age_ms": connection_seconds * 1000,
            **more_options,
        }
        self.grpc = grpc.aio.server(options=list(options.items()), interceptors=interceptors)
        if tls.has_certificate:
            self.grpc.add_secure_port(address, tls.server_credentials())
        else:
            self.grpc.add_insecure_port(address)
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.grpc.stop(grace=0)

    async def start(self, *, ready: bool) -> None:
        await self.set_ready(ready)
        await self.grpc.start()

    async def set_ready(self, ready: bool, service: str = "") -> None:
        statuses = health_pb2.HealthCheckResponse
        await self._health.set(service, statuses.SERVING if ready else statuses.NOT_SERVING)


def internal_server(
    address: str,
    flag: str,
    tls: Tls,
    guard: Guard | None,
    guard_setting: str,
    *after_guard: grpc.aio.ServerInterceptor,
) -> Server:
    """Return a server for a port that only our own services call. `after_guard` are further interceptors."""
    interceptors = [_GuardInterceptor(guard), *after_guard] if guard else after_guard
    return Server(
        address,
        flag,
        tls=tls,
        guarded=bool(guard),
        guard_setting=guard_setting,
        interceptors=interceptors,
        connection_seconds=10,
    )
