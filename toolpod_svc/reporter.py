"""Carries one tool call's reports to an engine, whatever happens to the one that offered it."""

import asyncio
import logging
import math
import secrets
import time
from typing import TYPE_CHECKING

import grpc

from agentengine._internal.wire.toolpod_pb2 import Claim, ToolOffer, ToolReport
from toolpod_svc.link import Link

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_RESEND_SECONDS = 0.1


class Reporter:
    def __init__(self, offer: ToolOffer, link: Link, engines: "EngineServiceAsyncStub") -> None:
        self._offer, self._link, self._engines = offer, link, engines
        self._claimant = offer.claimant or secrets.token_hex(8)
        # Done once the call no longer uses the link, with whether another call can.
        self.released: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def release(self, *, usable: bool = False) -> None:
        if not self.released.done():
            self.released.set_result(usable)

    async def claim(self, rerunnable: bool) -> bool:
        """Whether the call may start."""
        if rerunnable and self._link.holds_claim(self._offer):
            return True
        return await self.send(ToolReport(claim=Claim(rerunnable=rerunnable)))

    async def send(self, report: ToolReport) -> bool:
        """Send until an engine has made it durable, and say whether it was accepted."""
        report.tool_try.CopyFrom(self._offer.tool_try)
        report.claimant = self._claimant
        patience = self._offer.heartbeat_seconds
        if not self.released.done():
            accepted = await self._link.report(report, patience)
            if not accepted or report.HasField("outcome"):
                self.release(usable=bool(accepted))
            if accepted is not None:
                return accepted
        return await self._send_to_any_engine(report, patience)

    async def _send_to_any_engine(self, report: ToolReport, patience: float) -> bool:
        lease = 4 * patience
        longest, warn_at = math.inf if report.HasField("outcome") else lease, time.monotonic() + lease
        while True:
            # Two calls in a row go to two engines, so that one which is frozen cannot make the claim lapse.
            calls = [asyncio.ensure_future(self._ask(report, patience)) for _ in range(2)]
            try:
                for call in asyncio.as_completed(calls):
                    if isinstance(answer := await call, bool):
                        return answer
                    if answer == grpc.StatusCode.DEADLINE_EXCEEDED:
                        patience = min(1.5 * patience, longest)  # a slow store or a large result needs longer
                    if time.monotonic() > warn_at:
                        log.warning("No engine takes the report on %r yet: %s", self._offer.tool, answer.name)
                        warn_at = math.inf
            finally:
                for each in calls:
                    each.cancel()
            await asyncio.sleep(_RESEND_SECONDS)

    async def _ask(self, report: ToolReport, patience: float) -> bool | grpc.StatusCode:
        try:
            return (await self._engines.ReportTool(report, timeout=patience)).accepted
        except grpc.aio.AioRpcError as error:
            return error.code()
