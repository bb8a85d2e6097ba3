"""Carries one tool call's reports to an engine, whatever happens to the one that offered it."""

import asyncio
import contextlib
import logging
import math
import secrets
import time
from typing import TYPE_CHECKING, Any

import grpc

from agentengine._internal.backoff import Backoff
from agentengine._internal.rpc import multiplexing
from agentengine._internal.rpc.protocol import REPORT_TIMEOUT_KEY
from agentengine._internal.wire.common_pb2 import Heartbeat, Progress
from agentengine._internal.wire.toolpod_pb2 import FromPod, ToolOffer, ToolReport, ToPod

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.1

# An engine's stream of calls to this pod.
Stream = multiplexing.Stream[ToPod, FromPod]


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
        return await self._send_either(report, report)

    async def emit(self, progress: Progress) -> None:
        """Only the offering engine takes an event. If it does not answer, any engine renews the claim."""
        if not self.released.done():
            await self._send_either(ToolReport(progress=progress), ToolReport(renewal=Heartbeat()))

    async def _send_either(self, report: ToolReport, fallback: ToolReport) -> bool:
        """A slow stream is kept until the fallback is answered first, since it may be the only way left."""
        for each in (report, fallback):
            each.tool_try.CopyFrom(self._offer.tool_try)
            each.claimant = self._claimant
        interval = self._offer.heartbeat_seconds
        if not self.released.done():
            self._stream.send(FromPod(report=report))
        with contextlib.suppress(TimeoutError):
            if (accepted := await self._answer_to(report, interval)) is not None:
                return accepted
        on_stream = asyncio.create_task(self._answer_to(report))
        to_any = asyncio.create_task(self._send_to_any_engine(fallback, interval))
        tasks: list[asyncio.Task[Any]] = [on_stream, to_any]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            # Only a yes from the stream settles it now, because another engine may have accepted the report.
            if on_stream.done() and on_stream.result():
                return True
            self.release()
            return await to_any
        finally:
            for task in tasks:
                task.cancel()

    async def _answer_to(self, report: ToolReport, timeout: float | None = None) -> bool | None:
        """Whether the offering engine accepted it, or None if that engine cannot be asked or did not say."""
        if self.released.done():
            return None
        reply = await self._stream.read(timeout)
        accepted = reply.ack.accepted if reply is not None and reply.HasField("ack") else None
        if not accepted or report.HasField("outcome"):
            self.release(usable=bool(accepted))
        return accepted

    async def _send_to_any_engine(self, report: ToolReport, timeout: float) -> bool:
        # An engine that comes back waits a whole lease for the report, so no pause may come near that.
        lease, backoff = 4 * timeout, Backoff(_FIRST_PAUSE_SECONDS, timeout)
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
            await backoff.pause()

    async def _ask(self, report: ToolReport, timeout: float) -> bool | grpc.StatusCode:
        metadata = ((REPORT_TIMEOUT_KEY, str(timeout)),)
        try:
            return (await self._engines.ReportTool(report, timeout=timeout, metadata=metadata)).accepted
        except grpc.aio.AioRpcError as error:
            return error.code()
