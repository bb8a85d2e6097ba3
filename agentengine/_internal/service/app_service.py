"""What a runtime and a tool pod have in common: their port, their way to the engines, and their load."""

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
from agentengine._internal.rpc.multiplexing import Abort
from agentengine._internal.rpc.service_tokens import ServiceToken
from agentengine._internal.rpc.tls import load_tls
from agentengine._internal.service.fair_share import FairShare
from agentengine._internal.service.lag import Lag

log = logging.getLogger(__name__)

T = TypeVar("T")

_SAY_WAITING_AFTER_SECONDS = 10
_WARN_EVERY_SECONDS = 60


@contextlib.asynccontextmanager
async def connected(
    settings: RuntimeSettings | ToolPodSettings, role: str
) -> AsyncIterator[tuple[rpc_server.Server, grpc.aio.Channel]]:
    """The service's server, not yet started, and what to make its stub of the engines from."""
    tls = load_tls(settings)
    token = ServiceToken(settings.service_token, role) if settings.service_token else None
    guard = token.refusal if token else None
    async with (
        tls.following_files(),
        channels.service_channel(settings.engine, tls) as channel,
        rpc_server.internal_server(
            settings.listen, "--listen", tls, guard, "AGENTENGINE_SERVICE_TOKEN"
        ) as server,
    ):
        yield server, channels.showing(token.shown if token else "", channel)


async def from_an_engine(ask: Callable[[], Awaitable[T]], awaited: str = " and its tool pod") -> T:
    """Ask until one answers, since services start in any order."""
    reason, backoff = "no answer", Backoff(0.05, 0.25)
    notice = asyncio.get_running_loop().call_later(
        _SAY_WAITING_AFTER_SECONDS,
        lambda: log.info("Waiting for the engine (--engine)%s: %s", awaited, reason),
    )
    while True:
        try:
            answer = await ask()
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


def busy(reason: str) -> Abort:
    """The engine then offers the work again, here or to another replica, for as long as it takes."""
    return Abort(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)


class Load:
    """The work in hand, by the user or the turn that it is for. What is declined stays with the engine."""

    def __init__(self, limit: int, flag: str, max_bytes: int) -> None:
        self._count, self._bytes, self._flag = FairShare(limit), FairShare(max_bytes), flag
        self._lag = Lag(with_bulk_work=True)
        # The loop keeps only a weak reference to a task.
        self._tasks = {asyncio.create_task(self._lag.keep_measuring())}
        self._emptied = asyncio.Event()
        self._next_warning = 0.0
        self.draining = False

    def check_room(self, holder: str, size: int) -> None:
        """Raises `Abort`. The first to come is let in whatever its size, which has limits of its own."""
        if self.draining:
            raise Abort(grpc.StatusCode.ABORTED, "it is stopping")
        if not self._count.fits(holder):
            raise self._full(f"its {self._flag} of {self._count.limit}")
        # Work that needed more than half of the room could wait for ever behind smaller work.
        if not self._bytes.fits(holder, min(size, self._bytes.limit // 2)):
            raise self._full(f"its --max-held-bytes of {self._bytes.limit:,}")
        if self._count.total and self._lag.is_behind:
            raise busy("it is behind with the work in hand")

    def _full(self, limit: str) -> Abort:
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _WARN_EVERY_SECONDS
            log.warning("Work waits, because this service is at %s. Add replicas, or raise that.", limit)
        return busy(f"it is at {limit}")

    @contextlib.contextmanager
    def holding(self, holder: str, size: int) -> Iterator[None]:
        self._count.add(holder, 1)
        self._bytes.add(holder, size)
        self._emptied.clear()
        try:
            yield
        finally:
            self._count.add(holder, -1)
            self._bytes.add(holder, -size)
            if not self._count.total:
                self._emptied.set()

    def hold_for(self, task: asyncio.Task[None], holder: str, size: int) -> None:
        held = contextlib.ExitStack()
        held.enter_context(self.holding(holder, size))
        self._tasks.add(task)
        held.callback(self._tasks.remove, task)
        task.add_done_callback(lambda _: held.close())

    async def drain(self, seconds: float) -> None:
        self.draining = True
        if count := self._count.total:
            log.info("Stopping within %g s, once the work in hand has ended (%d)", seconds, count)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), seconds)
