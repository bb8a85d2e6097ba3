"""The engine's connections to one app's runtimes and tool pods."""

import asyncio
import contextlib
import logging

import grpc

from agentengine._internal.backoff import Backoff
from agentengine._internal.rpc import channels
from agentengine._internal.rpc.protocol import ANOTHER_VERSION
from agentengine._internal.rpc.service_tokens import Identity, ServiceKey
from agentengine._internal.rpc.tls import Tls
from agentengine._internal.wire.runtime_pb2 import DescribeRequest, DescribeResponse, FromRuntime, ToRuntime
from agentengine._internal.wire.runtime_pb2_grpc import RuntimeServiceStub
from agentengine._internal.wire.toolpod_pb2 import FromPod, ToPod
from agentengine._internal.wire.toolpod_pb2_grpc import ToolPodServiceStub
from engine_svc.carriers import Carriers

log = logging.getLogger(__name__)

_STATE = grpc.ChannelConnectivity
_DESCRIBE_SECONDS = 5.0


class _Replicas:
    """A gRPC channel to the replicas of one service."""

    def __init__(self, target: str, tls: Tls) -> None:
        self.channel = channels.service_channel(target, tls)
        self._was_up = False

    @property
    def is_up(self) -> bool:
        """Whether a replica is up.

        Renewing a connection that has reached its maximum age is not an outage.
        """
        state = self.channel.get_state(try_to_connect=True)
        self._was_up = state == _STATE.READY or (self._was_up and state != _STATE.TRANSIENT_FAILURE)
        return self._was_up


class Backend:
    """Holds the stubs and streams for one app's runtimes and tool pods, and knows whether they are ready."""

    def __init__(
        self, configured_name: str, runtime_target: str, toolpod_target: str, tls: Tls, key: ServiceKey | None
    ) -> None:
        """Without --config, `configured_name` is empty, and a runtime says what the app is called."""
        self.runtime_target, self.toolpod_target = runtime_target, toolpod_target
        self.app = self._configured_name = configured_name
        self.named = asyncio.Event()
        if configured_name:
            self.named.set()
        self._runtimes, self._toolpods = _Replicas(runtime_target, tls), _Replicas(toolpod_target, tls)
        self._fault = ""
        # Why the app does not load, as a runtime has reported since one was last up.
        self.load_error = ""
        # The last description of the app that a runtime gave.
        self.description = DescribeResponse()
        self.described = asyncio.Event()

        def authenticated_channel(role: str, replicas: _Replicas) -> grpc.aio.Channel:
            return channels.with_bearer_token(
                key.server_credential(Identity(role, configured_name)) if key else "", replicas.channel
            )

        self.runtime = RuntimeServiceStub(authenticated_channel("runtime", self._runtimes))
        self.toolpod = ToolPodServiceStub(authenticated_channel("toolpod", self._toolpods))
        self.runtime_streams = Carriers[FromRuntime, ToRuntime](self.runtime.RunAttempts, FromRuntime)
        self.toolpod_streams = Carriers[FromPod, ToPod](self.toolpod.RunCalls, FromPod)

    @property
    def fault(self) -> str:
        """Why the runtime that is up cannot be used, as a suffix for messages, or else empty."""
        return self._fault if self._runtimes.is_up else ""

    @property
    def has_runtime(self) -> bool:
        return self._runtimes.is_up and self.named.is_set() and not self.fault

    @property
    def has_toolpod(self) -> bool:
        return self._toolpods.is_up

    def waiting_for(self) -> str:
        """Return what a turn would have to wait for, or "" if the app is ready."""
        if not self.has_toolpod:
            return f"a tool pod at {self.toolpod_target}"
        return "" if self.has_runtime else f"a runtime at {self.runtime_target}{self.fault}"

    def problem(self) -> str:
        """Return why the app is not ready, for a client to show, or "" if it is ready."""
        if not (awaited := self.waiting_for()):
            return ""
        cause = "" if self.has_runtime else self.load_error
        return f"{cause} The engine waits for {awaited.rstrip('.')}.".lstrip()

    async def run_describe_loop(self) -> None:
        """Refresh the app's description often, and when runtimes come back. A deploy may change it."""
        while True:
            await self.describe_when_up()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_DESCRIBE_SECONDS):
                    await self._runtimes.channel.wait_for_state_change(_STATE.READY)

    async def describe_when_up(self) -> None:
        """Wait until one of this app's runtimes has given a fresh description."""
        backoff = Backoff(0.1, 2.0)
        while True:
            await self._runtimes.channel.channel_ready()
            if await self.describe() and not self._fault:
                return
            await backoff.pause()

    async def describe(self) -> bool:
        """Ask a runtime to describe the app. Return False if none answered."""
        try:
            description = await self.runtime.Describe(DescribeRequest(), timeout=_DESCRIBE_SECONDS)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                self._note_fault(f": {error.details()}")
            elif error.code() == grpc.StatusCode.UNIMPLEMENTED:
                self._note_fault(f": {ANOTHER_VERSION}")
            return False
        name = description.app
        self.app = self._configured_name or name
        if name == self.app:
            self.description, self.load_error = description, ""
            self.described.set()
        self.named.set()
        self._note_fault("" if name == self.app else f": the one there runs {name!r}, not {self.app!r}")
        return True

    def _note_fault(self, fault: str) -> None:
        if fault and fault != self._fault:
            log.warning("Waiting for a runtime at %s%s", self.runtime_target, fault)
        self._fault = fault

    async def aclose(self) -> None:
        for replicas in (self._runtimes, self._toolpods):
            await replicas.channel.close()
