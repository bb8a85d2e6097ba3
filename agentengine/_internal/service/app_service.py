"""What the runtime and the tool pod share: their server, their channel to the engines, and load limits."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar

import grpc

from agentengine._internal.backoff import Backoff
from agentengine._internal.config.settings import RuntimeSettings, ToolPodSettings
from agentengine._internal.errors import SetupError
from agentengine._internal.rpc import channels
from agentengine._internal.rpc import server as rpc_server
from agentengine._internal.rpc.multiplexing import EndStream
from agentengine._internal.rpc.service_tokens import ServiceToken
from agentengine._internal.rpc.tls import load_tls
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.service.lag import Lag

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOG_WAITING_AFTER_SECONDS = 10
_WARN_EVERY_SECONDS = 60


@contextlib.asynccontextmanager
async def open_server_and_channel(
    settings: RuntimeSettings | ToolPodSettings, role: str
) -> AsyncIterator[tuple[rpc_server.Server, grpc.aio.Channel]]:
    """Yield the service's gRPC server, which is not yet started, and its channel to the engines."""
    tls = load_tls(settings)
    token = ServiceToken(settings.service_token, role) if settings.service_token else None
    guard = token.rejection_reason if token else None
    async with (
        tls.watching_files(),
        channels.service_channel(settings.engine, tls) as channel,
        rpc_server.internal_server(
            settings.listen, "--listen", tls, guard, "AGENTENGINE_SERVICE_TOKEN"
        ) as server,
    ):
        yield server, channels.with_bearer_token(token.client_credential if token else "", channel)


async def retry_until_engine_answers(
    request: Callable[[], Awaitable[T]], awaited: str = " and its tool pod"
) -> T:
    """Retry `request` until an engine answers, because the services start in any order.

    `awaited` names what else is needed, for the log. An error that a retry cannot fix raises `SetupError`.
    """
    reason, backoff = "no answer", Backoff(0.05, 0.25)
    notice = asyncio.get_running_loop().call_later(
        _LOG_WAITING_AFTER_SECONDS,
        lambda: log.info("Waiting for the engine (--engine)%s: %s", awaited, reason),
    )
    while True:
        try:
            answer = await request()
        except grpc.aio.AioRpcError as error:
            if error.code() in (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.UNAUTHENTICATED):
                raise SetupError(error.details()) from None
            if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                raise SetupError(
                    "--engine is not an engine's internal port. Give its --internal-listen."
                ) from None
            reason = error.details() or reason
            await backoff.pause()
        else:
            notice.cancel()
            return answer


def busy(reason: str) -> EndStream:
    """Return the error that declines work as busy.

    The engine then offers the work again, to this replica or another, for as long as it takes.
    """
    return EndStream(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)


class LoadLimiter:
    """Counts a service's work in progress, and declines new work that would exceed its limits.

    Each piece of work has a holder: the user or the turn that it is for. Declined work stays with the engine.
    """

    def __init__(self, limit: int, flag: str, max_bytes: int) -> None:
        self._count, self._bytes, self._flag = FairShare(limit), FairShare(max_bytes), flag
        self._lag = Lag(with_bulk_work=True)
        # The loop keeps only a weak reference to a task.
        self._tasks = {asyncio.create_task(self._lag.run_measure_loop())}
        self._idle = asyncio.Event()
        self._next_warning = 0.0
        self.draining = False

    def check_capacity(self, holder: str, size: int) -> None:
        """Raise `EndStream` if the service is stopping, is full or is lagging.

        An idle service accepts work of any size, since the size has limits of its own.
        """
        if self.draining:
            raise EndStream(grpc.StatusCode.ABORTED, "it is stopping")
        if not self._count.fits(holder):
            raise self._limit_error(f"its {self._flag} of {self._count.limit}")
        # Count at most half of the limit, since larger work could wait for ever behind smaller work.
        if not self._bytes.fits(holder, min(size, self._bytes.limit // 2)):
            raise self._limit_error(f"its --max-held-bytes of {self._bytes.limit:,}")
        if self._count.total and self._lag.is_behind:
            raise busy("it is behind with its work in progress")

    def _limit_error(self, limit: str) -> EndStream:
        """Return the error for a limit that has been reached, and log a warning at most once a minute."""
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY_SECONDS
            log.warning("Work waits, because this service is at %s. Add replicas, or raise that.", limit)
        return busy(f"it is at {limit}")

    @contextlib.contextmanager
    def holding(self, holder: str, size: int) -> Iterator[None]:
        """Count one piece of work of `size` bytes while the `with` block lasts."""
        self._count.add(holder, 1)
        self._bytes.add(holder, size)
        self._idle.clear()
        try:
            yield
        finally:
            self._count.add(holder, -1)
            self._bytes.add(holder, -size)
            if not self._count.total:
                self._idle.set()

    def hold_for(self, task: asyncio.Task[None], holder: str, size: int) -> None:
        """Count one piece of work of `size` bytes until the task is done."""
        held = contextlib.ExitStack()
        held.enter_context(self.holding(holder, size))
        self._tasks.add(task)
        held.callback(self._tasks.remove, task)
        task.add_done_callback(lambda _: held.close())

    async def drain(self, seconds: float) -> None:
        """Decline all new work, and wait up to `seconds` for the work in progress to end."""
        self.draining = True
        if count := self._count.total:
            log.info("Stopping within %g s, once the work in progress has ended (%d)", seconds, count)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), seconds)
