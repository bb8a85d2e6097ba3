"""Carries one tool call's reports to an engine, whatever happens to the one that offered it."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from typing import TYPE_CHECKING

import grpc

from agentengine._internal.wire.toolpod_pb2 import FromPod, ToolOffer, ToolReport, ToPod

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_RESEND_SECONDS = 0.1

# An engine's stream of calls to this pod.
Stream = grpc.aio.ServicerContext[ToPod, FromPod]


class Reporter:
    """Sends reports on the offering engine's stream while that works, and then to any engine."""

    def __init__(self, offer: ToolOffer, stream: Stream, engines: "EngineServiceAsyncStub") -> None:
        self._offer, self._stream, self._engines = offer, stream, engines
        self._claimant = secrets.token_hex(8)
        # Done once the call no longer uses the stream, with whether another call can.
        self.released: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def release(self, *, usable: bool = False) -> None:
        if not self.released.done():
            self.released.set_result(usable)

    async def send(self, report: ToolReport) -> bool:
        """Send until an engine has made it durable, and say whether it was accepted."""
        accepted = await self.send_on_stream(report)
        if accepted is None:
            return await self._send_to_any_engine(report, self._offer.heartbeat_seconds)
        return accepted

    async def send_on_stream(self, report: ToolReport) -> bool | None:
        """Whether the offering engine accepted it, or None if that engine cannot be asked or did not say."""
        report.tool_try.CopyFrom(self._offer.tool_try)
        report.claimant = self._claimant
        if self.released.done():
            return None
        reply = None
        with contextlib.suppress(TimeoutError, grpc.aio.BaseError):
            async with asyncio.timeout(self._offer.heartbeat_seconds):
                await self._stream.write(FromPod(report=report))
                reply = await self._stream.read()
        accepted = reply.ack.accepted if isinstance(reply, ToPod) and reply.HasField("ack") else None
        if not accepted or report.HasField("outcome"):
            self.release(usable=bool(accepted))
        return accepted

    async def _send_to_any_engine(self, report: ToolReport, timeout: float) -> bool:
        lease = 4 * timeout
        longest, warn_at = math.inf if report.HasField("outcome") else lease, time.monotonic() + lease
        while True:
            # Two calls in a row go to two engines, so that one which is frozen cannot make the claim lapse.
            calls = [asyncio.ensure_future(self._ask(report, timeout)) for _ in range(2)]
            try:
                for call in asyncio.as_completed(calls):
                    if isinstance(answer := await call, bool):
                        return answer
                    if answer == grpc.StatusCode.DEADLINE_EXCEEDED:
                        timeout = min(1.5 * timeout, longest)  # a slow store or a large result needs longer
                    if time.monotonic() > warn_at:
                        log.warning("No engine takes the report on %r yet: %s", self._offer.tool, answer.name)
                        warn_at = math.inf
            finally:
                for each in calls:
                    each.cancel()
            await asyncio.sleep(_RESEND_SECONDS)

    async def _ask(self, report: ToolReport, timeout: float) -> bool | grpc.StatusCode:
        try:
            return (await self._engines.ReportTool(report, timeout=timeout)).accepted
        except grpc.aio.AioRpcError as error:
            return error.code()
