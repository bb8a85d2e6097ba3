"""The connection to the engines, and when a call is tried again."""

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
_GREETING_SECONDS = 10
_FIRST_PAUSE, _FIRST_PAUSE_FOR_OVERLOAD, _LONGEST_PAUSE = 0.01, 0.25, 2.0


class Transport:
    def __init__(
        self,
        kind: AsyncDriver,
        address: str | None,
        app: str | None,
        token: str | None,
        tls_ca: str | os.PathLike[str] | None,
        timeout: float,
        retry_seconds: float,
    ) -> None:
        if not (timeout > 0 and retry_seconds >= 0):
            raise errors.InvalidRequest("timeout must be above 0, and retry_seconds 0 or more.")
        self.kind, self.timeout, self.retry_seconds = kind, timeout, retry_seconds
        self.address = _target(_setting(address, "ADDRESS") or EngineSettings.listen)
        self.app = _setting(app, "APP")
        self._metadata = _authorization(_setting(token, "TOKEN"))
        self._credentials = _credentials(_setting(tls_ca, "TLS_CA"))
        self._opening = threading.Lock()
        self._channel: Any = None
        self._opened_at = 0.0
        self._methods: dict[str, Any] = {}
        self._greeted = self._closed = self._knows_new_fields = False

    async def close(self) -> None:
        self._closed = True
        for channel in self._channel.open_channels() if self._channel else ():
            await self.kind.result(channel.close())

    def reopen(self) -> None:
        """After no engine was reached: a new channel looks the name up at once, where the old one may not."""
        with self._opening:
            if not self._closed and time.monotonic() - self._opened_at > REOPEN_SECONDS:
                self._channel.replace(self._open())

    def _open(self) -> Any:
        self._opened_at = time.monotonic()
        return self.kind.open(self.address, self._credentials)

    async def start(self, method: str, request: object) -> Any:
        """Every call has a deadline, since an engine whose event loop is stuck still answers pings."""
        if self._closed:
            raise errors.EngineError("This client is closed. Make a new one.")
        if not self._greeted:
            await self._greet()
        if not self._knows_new_fields and (field := _unsafe_to_ignore(request)):
            await self._require_support(field)
        metadata = (*self._metadata, *_trace_headers().items())
        return self._methods[method](request, timeout=self.timeout, metadata=metadata)

    async def once(self, method: str, request: object) -> Any:
        try:
            return await self.kind.result(await self.start(method, request))
        except grpc.RpcError as error:
            raise error_from_status(error, self.address) from None

    async def call(self, method: str, request: object) -> Any:
        """For a request that is safe to repeat."""
        retries = RetryBudget(self)
        while True:
            try:
                return await self.once(method, request)
            except RETRYABLE as error:
                await retries.after(error)

    async def change(self, method: str, request: object, took_effect: Callable[[], Awaitable[bool]]) -> Any:
        """For one that is not. Gives None when the reply was lost, but the request took effect."""
        retries, in_doubt = RetryBudget(self), False
        while True:
            try:
                return await self.once(method, request)
            except RETRYABLE as error:
                in_doubt = True
                # The reply may only be waiting for a long turn.
                if self._greeted and is_deadline_exceeded(error) and await took_effect():
                    return None
                await retries.after(error)
                if await took_effect():
                    return None
            except errors.EngineError:
                # What stands in the way may be the earlier try, which was slow to arrive.
                if in_doubt and await took_effect():
                    return None
                raise

    async def delete(self, method: str, request: object) -> None:
        """After a lost reply, finding nothing to delete is success."""
        retries, in_doubt = RetryBudget(self), False
        while True:
            try:
                await self.once(method, request)
            except RETRYABLE as error:
                in_doubt = True
                await retries.after(error)
                continue
            except errors.NotFound:
                if not in_doubt:
                    raise
            return

    @property
    def has_met_an_engine(self) -> bool:
        return self._greeted

    async def _greet(self) -> None:
        """Tells a wrong address, which is reported at once, from an engine that is lost later."""
        with self._opening:
            # Not before now, since an async channel belongs to the event loop that it is made in.
            if self._channel is None:
                self._channel = ReplaceableChannel(self._open())
                for stub in _STUBS:
                    self._methods |= vars(stub(self._channel))
        request = HealthCheckRequest(service="agentengine.v1.AgentService")
        seconds = min(self.timeout, _GREETING_SECONDS)
        # The second try goes to another replica.
        for _ in range(2):
            try:
                await self.kind.result(
                    self._methods["Check"](request, timeout=seconds, metadata=self._metadata)
                )
            except grpc.RpcError as error:
                failure = error
                self.reopen()
            else:
                self._greeted = True
                return
        details = {"status": failure.code().name, "cause": failure.details() or ""}
        raise errors.Unreachable(f"No engine answers at {self.address}. {self._advice(failure)}", "", details)

    async def _require_support(self, field: str) -> None:
        """Raise unless the engine knows the field. It came with ListInterrupts, which any token may call."""
        try:
            await self.once("ListInterrupts", api.ListInterruptsRequest(execution_id="none", limit=1))
        except errors.EngineError as error:
            if error.code != grpc.StatusCode.UNIMPLEMENTED.name:
                raise
            raise errors.EngineError(
                f"The engine at {self.address} is of an older release and would ignore {field}, "
                "so the request was not sent. Upgrade the engine.",
                error.code,
            ) from None
        self._knows_new_fields = True

    def _advice(self, failure: grpc.RpcError) -> str:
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
    """Pauses that grow, with jitter, until one outage has lasted `retry_seconds`."""

    def __init__(self, link: Transport) -> None:
        self._link = link
        self.recovered()

    def recovered(self) -> None:
        self._deadline: float | None = None
        self._pause = _FIRST_PAUSE

    async def after(self, error: errors.EngineError) -> None:
        """Wait until the next try is due, or raise the error."""
        if not self._link.has_met_an_engine:
            raise error
        if error.details.get("status") == grpc.StatusCode.UNAVAILABLE.name:
            self._link.reopen()
        if self._deadline is None:
            self._deadline = time.monotonic() + self._link.retry_seconds
            if self._link.retry_seconds:
                log.info("%s Trying again for up to %g s.", error, self._link.retry_seconds)
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise error
        if isinstance(error, errors.Overloaded):
            self._pause = max(self._pause, _FIRST_PAUSE_FOR_OVERLOAD)
        await self._link.kind.sleep(min(left, self._pause * random.uniform(0.5, 1)))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)


def _unsafe_to_ignore(request: object) -> str:
    """The argument without which an older engine would run a call that the caller does not want, if any."""
    match request:
        case api.AnswerInterruptRequest() if request.answer.HasField("args_json"):
            return "args"
        case api.InvokeRequest() if any(each.HasField("args_json") for each in request.resume_map.values()):
            return "args"
        case api.RetryExecutionRequest() if request.resolved:
            return "resolved"
    return ""


def _setting(given: str | os.PathLike[str] | None, name: str) -> str:
    return (os.environ.get(f"AGENTENGINE_{name}", "") if given is None else os.fspath(given)).strip()


def _target(address: str) -> str:
    if re.match("https?://", address) or not re.fullmatch("[!-~]+", address):
        raise errors.InvalidRequest(
            f"The address {address!a} is no gRPC target. Write host:port, as in {EngineSettings.listen}."
        )
    return address


def _trace_headers() -> dict[str, str]:
    """A program that has not imported OpenTelemetry is in no span, and is spared the import."""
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
