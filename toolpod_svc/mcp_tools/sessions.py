"""Holds sessions with MCP servers open from one call to the next.

Each session has a task of its own, because the mcp client must be closed by the task that opened it. That
also isolates the callers from the client's cancel scopes, and they never wait for a session to close.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

# A turn's session is closed after this long without use, because a pod is not told when a turn ends.
_IDLE_SECONDS = 600
_CLOSE_SECONDS = 2.0

Connect = Callable[[], contextlib.AbstractAsyncContextManager[T]]


class Session(Generic[T]):
    """One connection. Once it is retired it gets no new users, and closes when the last one leaves."""

    def __init__(self, connect: Connect[T]) -> None:
        self.id = secrets.token_hex(4)
        self.users = 0
        self.retired = False
        self.opened: asyncio.Future[T] = asyncio.Future()
        self._closing = asyncio.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._hold_open(connect))

    @property
    def connection(self) -> T:
        return self.opened.result()

    def retire(self) -> None:
        self.retired = True
        if not self.users and not self._closing.is_set():
            self._closing.set()
            if not self.opened.done():
                self.task.cancel()
            self._schedule_cancel()

    @contextlib.asynccontextmanager
    async def in_use(self) -> AsyncIterator[None]:
        """Count the block as a user of the session, and enter it once the connection is open."""
        self.users += 1
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            await asyncio.shield(self.opened)
            yield
        finally:
            self.users -= 1
            if self.retired or not (self.users or self.opened.done()):
                self.retire()

    def retire_when_idle(self) -> None:
        if not self.users and not self.retired:
            self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.retire)

    async def _hold_open(self, connect: Connect[T]) -> None:
        failure: Exception = ConnectionError("the connection closed as it was being opened")
        try:
            async with connect() as connection:
                self.opened.set_result(connection)
                await self._closing.wait()
        except Exception as error:
            # Once it is open, each request learns of a failure by itself.
            failure = error
        finally:
            self.retired = True
            if not self.opened.done():
                self.opened.set_exception(failure)
                # Mark the exception as retrieved, since the session's users may all have left.
                self.opened.exception()

    def _schedule_cancel(self) -> None:
        """Cancel the task at intervals until it has ended, since each step of closing survives one cancel."""

        def cancel_again() -> None:
            if self.task.cancel():
                self._schedule_cancel()

        timer = self.task.get_loop().call_later(_CLOSE_SECONDS, cancel_again)
        self.task.add_done_callback(lambda _: timer.cancel())


class SessionPool(Generic[T]):
    """The open sessions of one event loop. Each belongs to one turn, or is shared by all."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # The sessions by server and turn, with the most recently used last.
        self._open: dict[tuple[Hashable, str], Session[T]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def use(
        self, server: Hashable, turn: str, connect: Connect[T], check: Callable[[T], Awaitable[object]] | None
    ) -> AsyncIterator[Session[T]]:
        """Yield the turn's session, or the shared one if `turn` is empty.

        A session that fails its `check` is replaced. That finds a connection that broke while idle, before a
        call is sent on it.
        """
        key = server, turn
        known = self._open.get(key)
        if check and known and known.opened.done() and not known.retired:
            async with known.in_use():
                try:
                    await check(known.connection)
                except Exception as error:
                    # A server that answers one request at a time may only be busy with another's.
                    if not (isinstance(error, TimeoutError) and known.users > 1):
                        known.retire()
        session = self._open.pop(key, None)
        if session is None or session.retired:
            session = self._start(key, connect)
        self._open[key] = session
        try:
            async with session.in_use():
                yield session
        finally:
            if turn:
                session.retire_when_idle()

    def _start(self, key: tuple[Hashable, str], connect: Connect[T]) -> Session[T]:
        """Open a session. If turns hold too many, the least recently used idle ones are retired first."""
        turn_sessions = [each for (_, turn), each in self._open.items() if turn and not each.retired]
        idle = [each for each in turn_sessions if not each.users]
        for oldest in idle[: max(0, len(turn_sessions) + bool(key[1]) - self._limit)]:
            oldest.retire()
        session = Session(connect)

        def forget(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if self._open.get(key) is session:
                del self._open[key]

        self._tasks.add(session.task)
        session.task.add_done_callback(forget)
        return session

    async def aclose(self) -> None:
        for session in self._open.values():
            session.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_CLOSE_SECONDS)
