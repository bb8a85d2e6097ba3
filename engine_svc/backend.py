"""The engine's way to one app's runtimes and tool pods."""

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
    def __init__(self, target: str, tls: Tls) -> None:
        self.channel = channels.service_channel(target, tls)
        self._was_up = False

    @property
    def up(self) -> bool:
        """Renewing a connection that has reached its age does not count as being down."""
        state = self.channel.get_state(try_to_connect=True)
        self._was_up = state == _STATE.READY or (self._was_up and state != _STATE.TRANSIENT_FAILURE)
        return self._was_up


class Backend:
    def __init__(
        self, configured_name: str, runtime_target: str, toolpod_target: str, tls: Tls, key: ServiceKey | None
    ) -> None:
        """Without --config there is no `configured_name`, and the runtime says what the app is called."""
        self.runtime_target, self.toolpod_target = runtime_target, toolpod_target
        self.app = self._configured_name = configured_name
        self.named = asyncio.Event()
        if configured_name:
            self.named.set()
        self._runtimes, self._toolpods = _Replicas(runtime_target, tls), _Replicas(toolpod_target, tls)
        self.fault = ""
        # Why the app does not load, as a runtime has reported since one was last up.
        self.load_error = ""
        # What a runtime last said of the app.
        self.description = DescribeResponse()
        self.described = asyncio.Event()

        def calling(role: str, replicas: _Replicas) -> grpc.aio.Channel:
            return channels.showing(
                key.server_credential(Identity(role, configured_name)) if key else "", replicas.channel
            )

        self.runtime = RuntimeServiceStub(calling("runtime", self._runtimes))
        self.toolpod = ToolPodServiceStub(calling("toolpod", self._toolpods))
        self.runtime_streams = Carriers[FromRuntime, ToRuntime](self.runtime.RunAttempts, FromRuntime)
        self.toolpod_streams = Carriers[FromPod, ToPod](self.toolpod.RunCalls, FromPod)

    @property
    def has_runtime(self) -> bool:
        return self._runtimes.up and self.named.is_set() and not self.fault

    @property
    def has_toolpod(self) -> bool:
        return self._toolpods.up

    def waiting_for(self) -> str:
        """What a turn would have to wait for, or nothing."""
        if not self.has_toolpod:
            return f"a tool pod at {self.toolpod_target}"
        return "" if self.has_runtime else f"a runtime at {self.runtime_target}{self.fault}"

    def problem(self) -> str:
        """Why the app is not ready, for a client to show, or nothing."""
        if not (awaited := self.waiting_for()):
            return ""
        cause = "" if self.has_runtime else self.load_error
        return f"{cause} The engine waits for {awaited.rstrip('.')}.".lstrip()

    async def follow_name(self) -> None:
        """Ask what the app is whenever runtimes come back, and often, since a deploy may change that."""
        while True:
            await self.describe_when_up()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_DESCRIBE_SECONDS):
                    await self._runtimes.channel.wait_for_state_change(_STATE.READY)

    async def describe_when_up(self) -> None:
        """Returns once one of this app's runtimes has said what the app is now."""
        backoff = Backoff(0.1, 2.0)
        while True:
            await self._runtimes.channel.channel_ready()
            if await self.describe() and not self.fault:
                return
            await backoff.pause()

    async def describe(self) -> bool:
        """Ask a runtime what the app is now. False if none answered."""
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
        if fault and fault != self.fault:
            log.warning("Waiting for a runtime at %s%s", self.runtime_target, fault)
        self.fault = fault

    async def aclose(self) -> None:
        for replicas in (self._runtimes, self._toolpods):
            await replicas.channel.close()
