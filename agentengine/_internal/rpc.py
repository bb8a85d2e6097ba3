"""gRPC plumbing: channels that balance and reconnect, and servers with health checks."""

import ipaddress
import json
import socket
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from agentengine._internal.errors import SetupError

UNLIMITED = -1

_BALANCED = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": ""}}
_KEEPALIVE_MS = 10_000


def service_channel(target: str) -> grpc.aio.Channel:
    """A channel to every healthy replica of one of our services."""
    options = {
        "grpc.service_config": json.dumps(_BALANCED),
        "grpc.max_receive_message_length": UNLIMITED,
        "grpc.keepalive_time_ms": _KEEPALIVE_MS,
        "grpc.http2.max_pings_without_data": 0,
        # A restarted service is found well within a lease.
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 250,
        "grpc.enable_retries": 0,
        # An app's proxy variables are for its own traffic.
        "grpc.enable_http_proxy": 0,
    }
    return grpc.aio.insecure_channel(target, list(options.items()))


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


def listening_socket(address: str, flag: str) -> socket.socket:
    host, port = split_address(address, flag)
    if not is_loopback(host):
        raise SetupError(
            f"{flag} is {address}, which other machines could reach with no credentials. "
            f"Use a loopback address, such as 127.0.0.1:{port}."
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(
            f"Cannot listen on {address}: {error.strerror.partition(' (')[0] if error.strerror else error}. "
            f"Stop what is using it, or give another address with {flag}."
        ) from None


class Server:
    """A gRPC server with a health check. It stops when its `async with` block ends."""

    def __init__(self, address: str, flag: str, max_request_bytes: int = UNLIMITED) -> None:
        # gRPC does not say why it could not bind, so try it ourselves first.
        listening_socket(address, flag).close()
        options = {
            "grpc.so_reuseport": 0,
            "grpc.max_receive_message_length": max_request_bytes,
            "grpc.http2.min_ping_interval_without_data_ms": _KEEPALIVE_MS // 2,
            "grpc.keepalive_permit_without_calls": 1,
        }
        self.grpc = grpc.aio.server(options=list(options.items()))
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
