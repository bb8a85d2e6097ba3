"""The client's connection to the engines, and its rules for retrying a request."""

import logging
import os
import random
import re
import ssl
import sys
import threading
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.rpc.channels import REOPEN_SECONDS, ReplaceableChannel
from agentengine.client import errors
from agentengine.client._drivers import AsyncDriver
from agentengine.client._error_mapping import error_from_status, is_deadline_exceeded
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1.agent_service_pb2_grpc import AgentServiceStub
from agentengine.v1.memory_service_pb2_grpc import MemoryServiceStub
from agentengine.v1.policy_service_pb2_grpc import PolicyServiceStub
from agentengine.v1.usage_service_pb2_grpc import UsageServiceStub
from agentengine.v1.webhook_service_pb2_grpc import WebhookServiceStub

log = logging.getLogger("agentengine.client")

RETRYABLE = (errors.Unreachable, errors.Overloaded)

_STUBS = (
    AgentServiceStub,
    MemoryServiceStub,
    PolicyServiceStub,
    UsageServiceStub,
    WebhookServiceStub,
    HealthStub,
)
_HEALTH_CHECK_SECONDS = 10
_FIRST_DELAY, _FIRST_OVERLOAD_DELAY, _MAX_DELAY = 0.01, 0.25, 2.0


class Transport:
    """Sends a client's requests over one gRPC channel, and retries them during an outage."""

    def __init__(
        self,
        driver: AsyncDriver,
        address: str | None,
        app: str | None,
        token: str | None,
        tls_ca: str | os.PathLike[str] | None,
        timeout: float,
        retry_seconds: float,
    ) -> None:
        if not (timeout > 0 and retry_seconds >= 0):
            raise errors.InvalidRequest("timeout must be above 0, and retry_seconds 0 or more.")
        self.driver, self.timeout, self.retry_seconds = driver, timeout, retry_seconds
        self.address = _checked_target(_setting(address, "ADDRESS") or EngineSettings.listen)
        self.app = _setting(app, "APP")
        self._metadata = _authorization(_setting(token, "TOKEN"))
        self._credentials = _credentials(_setting(tls_ca, "TLS_CA"))
        self._channel_lock = threading.Lock()
        self._channel: Any = None
        self._opened_at = 0.0
        self._methods: dict[str, Any] = {}
        self.has_connected = self._closed = self._supports_new_fields = False

    async def close(self) -> None:
        self._closed = True
        for channel in self._channel.open_channels() if self._channel else ():
            await self.driver.result(channel.close())

    def reopen(self) -> None:
        """Replace the channel after no engine was reached, unless it was opened recently.

        A new channel resolves the engine's name at once, while the old one may wait for minutes.
        """
        with self._channel_lock:
            if not self._closed and time.monotonic() - self._opened_at > REOPEN_SECONDS:
                self._channel.replace(self._open())

    def _open(self) -> Any:
        self._opened_at = time.monotonic()
        return self.driver.open(self.address, self._credentials)

    async def start(self, method: str, request: object) -> Any:
        """Start a gRPC call, and return what the stub returns.

        Every call has a deadline, because an engine whose event loop is stuck still answers pings.
        """
        if self._closed:
            raise errors.EngineError("This client is closed. Make a new one.")
        if not self.has_connected:
            await self._connect()
        if not self._supports_new_fields and (field := _unsafe_to_ignore(request)):
            await self._require_support(field)
        metadata = (*self._metadata, *_trace_headers().items())
        return self._methods[method](request, timeout=self.timeout, metadata=metadata)

    async def call_once(self, method: str, request: object) -> Any:
        """Send a request once and return its reply, or raise the client's exception for its status."""
        try:
            return await self.driver.result(await self.start(method, request))
        except grpc.RpcError as error:
            raise error_from_status(error, self.address) from None

    async def call(self, method: str, request: object) -> Any:
        """Send a request that is safe to repeat, with retries, and return its reply."""
        retries = RetryBudget(self)
        while True:
            try:
                return await self.call_once(method, request)
            except RETRYABLE as error:
                await retries.wait_or_raise(error)

    async def call_non_idempotent(
        self, method: str, request: object, took_effect: Callable[[], Awaitable[bool]]
    ) -> Any:
        """Send a request that is not safe to repeat. Before each retry, ask whether it `took_effect`.

        Return the reply, or None if the reply was lost but the request took effect.
        """
        retries, in_doubt = RetryBudget(self), False
        while True:
            try:
                return await self.call_once(method, request)
            except RETRYABLE as error:
                in_doubt = True
                # The deadline may have passed only because the reply waits for a long turn.
                if self.has_connected and is_deadline_exceeded(error) and await took_effect():
                    return None
                await retries.wait_or_raise(error)
                if await took_effect():
                    return None
            except errors.EngineError:
                # The rejection may be caused by an earlier try that arrived late.
                if in_doubt and await took_effect():
                    return None
                raise

    async def delete(self, method: str, request: object) -> None:
        """Send a delete, with retries. After a lost reply, `NotFound` counts as success."""
        retries, in_doubt = RetryBudget(self), False
        while True:
            try:
                await self.call_once(method, request)
            except RETRYABLE as error:
                in_doubt = True
                await retries.wait_or_raise(error)
                continue
            except errors.NotFound:
                if not in_doubt:
                    raise
            return

    async def _connect(self) -> None:
        """Open the channel and check that an engine answers, or raise `Unreachable` with the likely cause.

        This separates a wrong address, which is reported at once, from a later outage, which is retried.
        """
        with self._channel_lock:
            # The channel is opened at first use, because an async channel belongs to the event loop that
            # makes it.
            if self._channel is None:
                self._channel = ReplaceableChannel(self._open())
                for stub in _STUBS:
                    self._methods |= vars(stub(self._channel))
        request = HealthCheckRequest(service="agentengine.v1.AgentService")
        seconds = min(self.timeout, _HEALTH_CHECK_SECONDS)
        # The second try goes to another replica.
        for _ in range(2):
            try:
                await self.driver.result(
                    self._methods["Check"](request, timeout=seconds, metadata=self._metadata)
                )
            except grpc.RpcError as error:
                failure = error
                self.reopen()
            else:
                self.has_connected = True
                return
        details = {"status": failure.code().name, "cause": failure.details() or ""}
        raise errors.Unreachable(
            f"No engine answers at {self.address}. {self._connection_advice(failure)}", "", details
        )

    async def _require_support(self, field: str) -> None:
        """Raise `EngineError` if the engine is too old to know the field.

        The field was added in the same release as ListInterrupts, which any token may call, so that is the
        test.
        """
        try:
            await self.call_once("ListInterrupts", api.ListInterruptsRequest(execution_id="none", limit=1))
        except errors.EngineError as error:
            if error.code != grpc.StatusCode.UNIMPLEMENTED.name:
                raise
            raise errors.EngineError(
                f"The engine at {self.address} is of an older release and would ignore {field}, "
                "so the request was not sent. Upgrade the engine.",
                error.code,
            ) from None
        self._supports_new_fields = True

    def _connection_advice(self, failure: grpc.RpcError) -> str:
        """Return the likely cause of a failed health check, and its fix."""
        cause = failure.details() or ""
        if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            return "It took too long. Check the address, and that the engine is not frozen."
        if failure.code() != grpc.StatusCode.UNAVAILABLE:
            return "Another gRPC service does. Give the engine's --listen address."
        if "resolv" in cause or "DNS" in cause:
            return "That name does not resolve. Check the address."
        if re.search("refused|unreachable|No route|No such file", cause):
            return "Start one with `agentengine dev up` in the app's folder, or give its gRPC address."
        if self._credentials:
            return f"Check that it serves TLS for that name, under the authority in --tls-ca: {cause}"
        return (
            "Something there closed the connection. Give the gRPC port, not the HTTP one, "
            "and --tls-ca if the engine serves TLS."
        )


class RetryBudget:
    """Waits between tries, with backoff and jitter, until an outage has lasted `retry_seconds`."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._delay = _FIRST_DELAY

    async def wait_or_raise(self, error: errors.EngineError) -> None:
        """Wait until the next try is due. Raise the error if time is up, or no engine was ever reached."""
        if not self._transport.has_connected:
            raise error
        if error.details.get("status") == grpc.StatusCode.UNAVAILABLE.name:
            self._transport.reopen()
        if self._deadline is None:
            self._deadline = time.monotonic() + self._transport.retry_seconds
            if self._transport.retry_seconds:
                log.info("%s Trying again for up to %g s.", error, self._transport.retry_seconds)
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise error
        if isinstance(error, errors.Overloaded):
            self._delay = max(self._delay, _FIRST_OVERLOAD_DELAY)
        await self._transport.driver.sleep(min(seconds_left, self._delay * random.uniform(0.5, 1)))
        self._delay = min(2 * self._delay, _MAX_DELAY)


def _unsafe_to_ignore(request: object) -> str:
    """Return the name of an argument that an older engine must not ignore, or "" if the request has none.

    An engine that ignored it would run a call that the caller does not want.
    """
    match request:
        case api.AnswerInterruptRequest() if request.answer.HasField("args_json"):
            return "args"
        case api.InvokeRequest() if any(each.HasField("args_json") for each in request.resume_map.values()):
            return "args"
        case api.RetryExecutionRequest() if request.resolved:
            return "resolved"
    return ""


def _setting(argument: str | os.PathLike[str] | None, name: str) -> str:
    """Return the argument, or the variable `AGENTENGINE_<name>` if the argument is None."""
    return (os.environ.get(f"AGENTENGINE_{name}", "") if argument is None else os.fspath(argument)).strip()


def _checked_target(address: str) -> str:
    if re.match("https?://", address) or not re.fullmatch("[!-~]+", address):
        raise errors.InvalidRequest(
            f"The address {address!a} is no gRPC target. Write host:port, as in {EngineSettings.listen}."
        )
    return address


def _trace_headers() -> dict[str, str]:
    """Return the W3C trace headers of the caller's current span.

    A program that has not imported OpenTelemetry has no span, so this does not import it either.
    """
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        TraceContextTextMapPropagator().inject(headers)
    return headers


def _authorization(token: str) -> tuple[tuple[str, str], ...]:
    if not re.fullmatch("[!-~]*", token):
        raise errors.InvalidRequest(
            "The token holds a space or a character that no token has. "
            "Give only what `agentengine tokens create` printed."
        )
    return (("authorization", f"Bearer {token}"),) if token else ()


def _credentials(tls_ca: str) -> grpc.ChannelCredentials | None:
    if not tls_ca:
        return None
    if tls_ca == "system":
        return grpc.ssl_channel_credentials()
    try:
        # gRPC would take any bytes, and fail later without saying why.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(tls_ca)
        return grpc.ssl_channel_credentials(Path(tls_ca).read_bytes())
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise errors.InvalidRequest(
            f"Cannot use {tls_ca} as the TLS authority: {cause}. Give its PEM file, or `system`."
        ) from None
