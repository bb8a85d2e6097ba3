"""Sends one tool call's reports to an engine: its claim, renewals, progress events and outcome.

This is a call's last step in the pod. If the engine that offered the call is lost, the reports go to any
other. The engine then records the outcome in the journal.
"""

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
EngineStream = multiplexing.MuxStream[ToPod, FromPod]


class Reporter:
    """Sends reports on the offering engine's stream while that works, and then to any engine."""

    def __init__(self, offer: ToolOffer, stream: EngineStream, engines: "EngineServiceAsyncStub") -> None:
        self._offer, self._stream, self._engines = offer, stream, engines
        self._claimant = secrets.token_hex(8)
        # Done once the call has finished with the stream. Its result says whether another call can reuse it.
        self.released: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def release(self, *, reusable: bool = False) -> None:
        if not self.released.done():
            self.released.set_result(reusable)

    async def send(self, report: ToolReport) -> bool:
        """Send the report until an engine has stored or rejected it, and return whether it was accepted."""
        return await self._send_with_fallback(report, report)

    async def send_progress(self, progress: Progress) -> None:
        """Send a progress event to the offering engine, which alone can take one.

        If that engine does not answer in time, a renewal goes to any engine, so that the claim does not
        expire.
        """
        if not self.released.done():
            await self._send_with_fallback(ToolReport(progress=progress), ToolReport(renewal=Heartbeat()))

    async def _send_with_fallback(self, report: ToolReport, fallback: ToolReport) -> bool:
        """Send `report` on the stream and, if no answer comes in time, `fallback` to any engine.

        A slow stream is given up only if the fallback is answered first, since it may be the only way left.
        """
        for each in (report, fallback):
            each.tool_try.CopyFrom(self._offer.tool_try)
            each.claimant = self._claimant
        interval = self._offer.heartbeat_seconds
        if not self.released.done():
            self._stream.send(FromPod(report=report))
        with contextlib.suppress(TimeoutError):
            if (accepted := await self._read_ack(report, interval)) is not None:
                return accepted
        on_stream = asyncio.create_task(self._read_ack(report))
        to_any = asyncio.create_task(self._send_to_any_engine(fallback, interval))
        tasks: list[asyncio.Task[Any]] = [on_stream, to_any]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            # A rejection on the stream is not final, because another engine may have accepted the report.
            if on_stream.done() and on_stream.result():
                return True
            self.release()
            return await to_any
        finally:
            for task in tasks:
                task.cancel()

    async def _read_ack(self, report: ToolReport, timeout: float | None = None) -> bool | None:
        """Return whether the offering engine accepted the report, or None if the stream gives no answer."""
        if self.released.done():
            return None
        reply = await self._stream.read(timeout)
        accepted = reply.ack.accepted if reply is not None and reply.HasField("ack") else None
        if not accepted or report.HasField("outcome"):
            self.release(reusable=bool(accepted))
        return accepted

    async def _send_to_any_engine(self, report: ToolReport, timeout: float) -> bool:
        """Call `ReportTool` until an engine answers, and return whether it accepted the report."""
        # An engine that comes back waits one lease for the report, so each pause must be far shorter than
        # that.
        lease, backoff = 4 * timeout, Backoff(_FIRST_PAUSE_SECONDS, timeout)
        max_timeout, warn_at = math.inf if report.HasField("outcome") else lease, time.monotonic() + lease
        while True:
            # Two calls in a row go to two engines, so that one frozen engine cannot make the claim expire.
            calls = [asyncio.ensure_future(self._call_engine(report, timeout)) for _ in range(2)]
            try:
                for call in asyncio.as_completed(calls):
                    if isinstance(answer := await call, bool):
                        return answer
                    if answer == grpc.StatusCode.DEADLINE_EXCEEDED:
                        timeout = min(
                            1.5 * timeout, max_timeout
                        )  # a slow store or a large result needs longer
                    if time.monotonic() > warn_at:
                        log.warning("No engine takes the report on %r yet: %s", self._offer.tool, answer.name)
                        warn_at = math.inf
            finally:
                for each in calls:
                    each.cancel()
            await backoff.pause()

    async def _call_engine(self, report: ToolReport, timeout: float) -> bool | grpc.StatusCode:
        metadata = ((REPORT_TIMEOUT_KEY, str(timeout)),)
        try:
            return (await self._engines.ReportTool(report, timeout=timeout, metadata=metadata)).accepted
        except grpc.aio.AioRpcError as error:
            return error.code()
