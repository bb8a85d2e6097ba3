"""gRPC channels that balance load and reconnect, for the services and for the client."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

import grpc

from agentengine._internal.config.settings import MIB
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc.tls import PLAIN_TEXT, Tls

UNLIMITED = -1
PING_EVERY_MS = 10_000
ROUND_ROBIN: dict[str, object] = {"loadBalancingConfig": [{"round_robin": {}}]}
# gRPC waits longer and longer, up to two minutes, between look-ups of a name that has no addresses, and
# Python can neither limit nor reset that. A new channel starts over, so a failing one is replaced this often.
REOPEN_SECONDS = 5.0

_STATE = grpc.ChannelConnectivity


def keepalive(answer_ms: int = PING_EVERY_MS) -> dict[str, int]:
    """Return the options for keepalive pings, which detect a frozen peer or a silent network."""
    return {
        "grpc.keepalive_time_ms": PING_EVERY_MS,
        "grpc.keepalive_timeout_ms": answer_ms,
        "grpc.http2.ping_timeout_ms": answer_ms,
        "grpc.http2.max_pings_without_data": 0,
    }


def open_channel(
    api: Any, target: str, credentials: grpc.ChannelCredentials | None, extra_options: Mapping[str, object]
) -> Any:
    """Open a channel with `api`, which is `grpc` or `grpc.aio`. `extra_options` override the defaults."""
    options = {
        "grpc.max_receive_message_length": UNLIMITED,
        # A status's message counts as metadata, and past 8 KiB gRPC would replace the whole status.
        "grpc.max_metadata_size": MIB,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.dns_min_time_between_resolutions_ms": 1000,
        # Ignore the proxy variables, which are meant for the app's own traffic.
        "grpc.enable_http_proxy": 0,
        # Channels share no connection. A new one would inherit an older one's failure, and gRPC can crash
        # when two of them start to check one connection's health.
        "grpc.use_local_subchannel_pool": 1,
        **extra_options,
    }
    if credentials is None:
        return api.insecure_channel(target, list(options.items()))
    scheme, _, addresses = target.partition(":")
    if scheme in ("ipv4", "ipv6"):
        # Expect the first address in the certificate. By default, gRPC would look for the whole list there.
        options.setdefault("grpc.ssl_target_name_override", addresses.partition(",")[0].lstrip("/"))
    return api.secure_channel(target, credentials, list(options.items()))


class ReplaceableChannel:
    """A channel for stubs, which sends each new call to the current one of a series of real channels.

    Calls that have begun stay on their channel. gRPC closes a replaced channel once nothing refers to it.
    """

    def __init__(self, first: Any) -> None:
        self._in_use: dict[object, Any] = {}
        self.replace(first)

    @property
    def current(self) -> Any:
        return self._current[0]

    def replace(self, channel: Any) -> None:
        # The channel and its methods by path are replaced as one value, since threads share a blocking
        # client.
        self._current: tuple[Any, dict[str, Any]] = (channel, {})

    def open_channels(self) -> set[Any]:
        return {self.current, *self._in_use.copy().values()}

    def _method(self, kind: str, path: str, **options: object) -> Callable[..., object]:
        def start(*args: object, **kwargs: object) -> object:
            channel, methods = self._current
            if path not in methods:
                methods[path] = getattr(channel, kind)(path, **options)
            call = methods[path](*args, **kwargs)
            self._hold_until_done(channel, call)
            return call

        return start

    unary_unary = functools.partialmethod(_method, "unary_unary")
    unary_stream = functools.partialmethod(_method, "unary_stream")
    stream_unary = functools.partialmethod(_method, "stream_unary")
    stream_stream = functools.partialmethod(_method, "stream_stream")

    def _hold_until_done(self, channel: Any, call: Any) -> None:
        """Hold a reference to the channel until the call ends. A blocking unary call has already ended."""
        key = object()

        def release(*_: object) -> None:
            del self._in_use[key]

        self._in_use[key] = channel
        if hasattr(call, "add_callback"):
            if not call.add_callback(release):
                release()
        elif hasattr(call, "add_done_callback"):
            call.add_done_callback(release)
        else:
            release()


class ServiceChannel(ReplaceableChannel):
    """A channel to every healthy replica of one of our services.

    It replaces its real channel when the TLS authority changes, or when that channel keeps failing.
    """

    def __init__(self, target: str, tls: Tls = PLAIN_TEXT, server_name: str = "") -> None:
        if target.startswith(("http://", "https://", "grpc://")):
            # gRPC would take the whole URL for a host name, and try to resolve it for ever.
            raise SetupError(f"{target} is no gRPC target. Write host:port, or dns:///name:port.")
        options = {
            **keepalive(),
            "grpc.service_config": json.dumps(ROUND_ROBIN | {"healthCheckConfig": {"serviceName": ""}}),
            # Reconnect quickly, so that a restarted service is found well within a lease.
            "grpc.max_reconnect_backoff_ms": 250,
            "grpc.enable_retries": 0,
        }
        if server_name:
            options["grpc.ssl_target_name_override"] = server_name
        self._open: Callable[[], Any] = lambda: open_channel(
            grpc.aio, target, tls.client_credentials, options
        )
        self._tls, self._credentials = tls, tls.client_credentials
        super().__init__(self._open())
        self._replaced: asyncio.Future[None] = asyncio.Future()
        self._replace_task = asyncio.create_task(self._replace_when_needed())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._replace_task.cancel()
        for channel in self.open_channels():
            await channel.close()

    def get_state(self, try_to_connect: bool = False) -> grpc.ChannelConnectivity:
        return cast(grpc.ChannelConnectivity, self.current.get_state(try_to_connect))

    async def wait_for_state_change(self, state: grpc.ChannelConnectivity) -> None:
        """Wait until the channel leaves this state, or is replaced."""
        changed = asyncio.create_task(self.current.wait_for_state_change(state))
        try:
            await asyncio.wait([changed, self._replaced], return_when=asyncio.FIRST_COMPLETED)
        finally:
            changed.cancel()

    async def channel_ready(self) -> None:
        while (state := self.get_state(try_to_connect=True)) != _STATE.READY:
            await self.wait_for_state_change(state)

    async def _replace_when_needed(self) -> None:
        while True:
            await asyncio.sleep(1)
            if (
                self._credentials is not self._tls.client_credentials
                or self.get_state() == _STATE.TRANSIENT_FAILURE
            ):
                await self._try_new_channel()

    async def _try_new_channel(self) -> None:
        """Open a new channel, and switch to it if it connects or if the TLS authority has changed.

        The old channel stays in use while the new one connects, so that calls still work, or still fail at
        once.
        """
        credentials, candidate = self._tls.client_credentials, self._open()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(REOPEN_SECONDS):
                    await candidate.channel_ready()
            if credentials is not self._credentials or candidate.get_state() == _STATE.READY:
                self._credentials = credentials
                self.replace(candidate)
                self._replaced.set_result(None)
                self._replaced = asyncio.Future()
        finally:
            if candidate is not self.current:
                await candidate.close()


def service_channel(target: str, tls: Tls = PLAIN_TEXT, server_name: str = "") -> grpc.aio.Channel:
    """Return a `ServiceChannel`, typed as the gRPC channel that stubs expect."""
    return cast(grpc.aio.Channel, ServiceChannel(target, tls, server_name))


def with_bearer_token(token: str, channel: grpc.aio.Channel) -> grpc.aio.Channel:
    """Wrap a channel so that every call carries the bearer token. With no token, return it unchanged."""
    return cast(grpc.aio.Channel, _BearerChannel(token, channel)) if token else channel


class _BearerChannel:
    """A channel for stubs, which adds a bearer token to each call's metadata.

    gRPC's own ways do not fit: call credentials need TLS, and client interceptors cost a task for each call.
    """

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
