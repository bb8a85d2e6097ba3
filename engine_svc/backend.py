"""The engine's way to an app's runtimes and tool pods."""

import asyncio

import grpc

from agentengine._internal import rpc
from agentengine._internal.wire.runtime_pb2 import DescribeRequest
from agentengine._internal.wire.runtime_pb2_grpc import RuntimeServiceStub
from agentengine._internal.wire.toolpod_pb2_grpc import ToolPodServiceStub

_READY = grpc.ChannelConnectivity.READY
_DESCRIBE_SECONDS = 5.0


class Backend:
    def __init__(self, runtime_target: str, toolpod_target: str) -> None:
        self.runtime_target, self.toolpod_target = runtime_target, toolpod_target
        self._runtimes = rpc.service_channel(runtime_target)
        self._toolpods = rpc.service_channel(toolpod_target)
        self.runtime = RuntimeServiceStub(self._runtimes)
        self.toolpod = ToolPodServiceStub(self._toolpods)
        # The app's name, which only its runtime knows.
        self.app = ""
        self.named = asyncio.Event()

    @property
    def has_runtime(self) -> bool:
        return self.named.is_set() and self._runtimes.get_state(try_to_connect=True) == _READY

    def waiting_for(self) -> str:
        """What a turn would have to wait for, or nothing."""
        if self._toolpods.get_state(try_to_connect=True) != _READY:
            return f"a tool pod at {self.toolpod_target}"
        return "" if self.has_runtime else f"a runtime at {self.runtime_target}"

    async def follow_name(self) -> None:
        """Ask for the name whenever runtimes come back, since a reload may have changed it."""
        while True:
            await self._runtimes.channel_ready()
            try:
                self.app = (await self.runtime.Describe(DescribeRequest(), timeout=_DESCRIBE_SECONDS)).app
            except grpc.aio.AioRpcError:
                await asyncio.sleep(0.1)
                continue
            self.named.set()
            await self._runtimes.wait_for_state_change(_READY)

    async def aclose(self) -> None:
        for channel in (self._runtimes, self._toolpods):
            await channel.close()
