"""gRPC channels that balance and reconnect, for the services and for the client."""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, cast

import grpc

from agentengine._internal.errors import SetupError
from agentengine._internal.settings import MIB
from agentengine._internal.tls import PLAIN_TEXT, Tls

UNLIMITED = -1
PING_EVERY_MS = 10_000
ROUND_ROBIN: dict[str, object] = {"loadBalancingConfig": [{"round_robin": {}}]}


def keepalive(answer_ms: int = PING_EVERY_MS) -> dict[str, int]:
    """Pings find a peer that is frozen, or a network that has gone silent."""
    return {
        "grpc.keepalive_time_ms": PING_EVERY_MS,
        "grpc.keepalive_timeout_ms": answer_ms,
        "grpc.http2.ping_timeout_ms": answer_ms,
        "grpc.http2.max_pings_without_data": 0,
    }


def open_channel(
    api: Any, target: str, credentials: grpc.ChannelCredentials | None, own: Mapping[str, object]
) -> Any:
    """`api` is `grpc` or `grpc.aio`. The caller's `own` options go over the shared ones."""
    options = {
        "grpc.max_receive_message_length": UNLIMITED,
        # A status's message counts as metadata, and past 8 KiB gRPC would replace the whole status.
        "grpc.max_metadata_size": MIB,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.dns_min_time_between_resolutions_ms": 1000,
        # An app's proxy variables are for its own traffic.
        "grpc.enable_http_proxy": 0,
        **own,
    }
    if credentials is None:
        return api.insecure_channel(target, list(options.items()))
    scheme, _, addresses = target.partition(":")
    if scheme in ("ipv4", "ipv6"):
        # gRPC would look for the whole list in a certificate.
        options.setdefault("grpc.ssl_target_name_override", addresses.partition(",")[0].lstrip("/"))
    return api.secure_channel(target, credentials, list(options.items()))


def service_channel(target: str, tls: Tls = PLAIN_TEXT, server_name: str = "") -> grpc.aio.Channel:
    """A channel to every healthy replica of one of our services."""
    if target.startswith(("http://", "https://", "grpc://")):
        # gRPC would take all of it for a host's name, and look that up for ever.
        raise SetupError(f"{target} is no gRPC target. Write host:port, or dns:///name:port.")
    options = {
        **keepalive(),
        "grpc.service_config": json.dumps(ROUND_ROBIN | {"healthCheckConfig": {"serviceName": ""}}),
        # A restarted service is found well within a lease.
        "grpc.max_reconnect_backoff_ms": 250,
        "grpc.enable_retries": 0,
    }
    if server_name:
        options["grpc.ssl_target_name_override"] = server_name
    return cast(grpc.aio.Channel, open_channel(grpc.aio, target, tls.calling, options))


def showing(token: str, channel: grpc.aio.Channel) -> grpc.aio.Channel:
    """What to make a stub from, so that its calls carry the token, if there is one."""
    return cast(grpc.aio.Channel, _Showing(token, channel)) if token else channel


class _Showing:
    """gRPC's call credentials need TLS, and its client interceptors cost a task for each call."""

    def __init__(self, token: str, channel: grpc.aio.Channel) -> None:
        self._metadata = (("authorization", f"Bearer {token}"),)
        self._channel = channel

    def __getattr__(self, kind: str) -> Callable[..., object]:
        method = getattr(self._channel, kind)
        return lambda *args, **kwargs: functools.partial(self._call, method(*args, **kwargs))

    def _call(
        self,
        method: Callable[..., object],
        *args: object,
        metadata: tuple[object, ...] = (),
        **kwargs: object,
    ) -> object:
        return method(*args, metadata=self._metadata + metadata, **kwargs)
