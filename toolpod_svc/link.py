"""An engine's stream of calls to this pod."""

import asyncio
import math
import secrets
import time

import grpc

from agentengine._internal.wire.toolpod_pb2 import FromPod, RunModelResponse, ToolOffer, ToolReport, ToPod

Stream = grpc.aio.ServicerContext[ToPod, FromPod]


class Link:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._read_ahead: ToPod | None = None
        # The claim that went with the latest model response, and when.
        self._claimant, self._claimed_at = "", -math.inf

    async def next_call(self) -> ToPod | None:
        message, self._read_ahead = self._read_ahead or await self.stream.read(), None
        return message if isinstance(message, ToPod) else None

    async def respond(self, response: RunModelResponse, *, may_claim: bool = False) -> None:
        if may_claim and len(response.output.calls) == 1:
            self._claimant, self._claimed_at = secrets.token_hex(8), time.monotonic()
            response.claimant = self._claimant
        await self.stream.write(FromPod(model=response))

    def holds_claim(self, offer: ToolOffer) -> bool:
        """Whether it is too soon for the claim to have lapsed, even if the engine was frozen meanwhile."""
        age = time.monotonic() - self._claimed_at
        return offer.claimant == self._claimant and age < offer.heartbeat_seconds

    async def report(self, report: ToolReport, patience: float) -> bool | None:
        """Whether the engine accepted it. None if it did not say, and then the stream is of no more use."""
        try:
            async with asyncio.timeout(patience):
                await self.stream.write(FromPod(report=report))
                reply = await self.stream.read()
        except (TimeoutError, grpc.aio.BaseError):
            return None
        if not isinstance(reply, ToPod):
            return None
        if reply.HasField("ack"):
            return reply.ack.accepted
        self._read_ahead = reply
        return True
