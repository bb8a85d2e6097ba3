"""Keeps sessions with MCP servers open from one call to the next.

Each session has a task of its own, because the mcp client must be closed by the task that opened it. That
also keeps its cancel scopes from the callers, who never wait for a goodbye.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")

# A pod is not told when a turn ends.
_IDLE_SECONDS = 600
_GOODBYE_SECONDS = 2.0

Connect = Callable[[], contextlib.AbstractAsyncContextManager[T]]


class Session(Generic[T]):
    """One connection. Once it is retired it gets no new users, and closes when the last one leaves."""

    def __init__(self, connect: Connect[T]) -> None:
        self.id = secrets.token_hex(4)
        self.users = 0
        self.retired = False
        self.opened: asyncio.Future[T] = asyncio.Future()
        self._closing = asyncio.Event()
        self._idle: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(self._hold(connect))

    @property
    def connection(self) -> T:
        return self.opened.result()

    def retire(self) -> None:
        self.retired = True
        if not self.users and not self._closing.is_set():
            self._closing.set()
            if not self.opened.done():
                self.task.cancel()
            self._cut_off_soon()

    @contextlib.asynccontextmanager
    async def used(self) -> AsyncIterator[None]:
        self.users += 1
        if self._idle:
            self._idle.cancel()
        try:
            await asyncio.shield(self.opened)
            yield
        finally:
            self.users -= 1
            if self.retired or not (self.users or self.opened.done()):
                self.retire()

    def retire_when_idle(self) -> None:
        if not self.users and not self.retired:
            self._idle = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.retire)

    async def _hold(self, connect: Connect[T]) -> None:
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
                # Its users may all have left.
                self.opened.exception()

    def _cut_off_soon(self) -> None:
        """Each step of the goodbye outlasts one cancel, so they go on until the task has ended."""

        def cut_off() -> None:
            if self.task.cancel():
                self._cut_off_soon()

        timer = self.task.get_loop().call_later(_GOODBYE_SECONDS, cut_off)
        self.task.add_done_callback(lambda _: timer.cancel())


class Sessions(Generic[T]):
    """The open sessions of one event loop: those that one turn has to itself, and those that all share."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        # By server and turn. The one that was used last comes last.
        self._open: dict[tuple[Hashable, str], Session[T]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @contextlib.asynccontextmanager
    async def use(
        self, server: Hashable, turn: str, connect: Connect[T], check: Callable[[T], Awaitable[object]] | None
    ) -> AsyncIterator[Session[T]]:
        """The turn's session, or with no `turn` the shared one. One that fails its `check` is replaced.

        That is how a connection that broke while idle is found before a call has been sent on it.
        """
        key = server, turn
        known = self._open.get(key)
        if check and known and known.opened.done() and not known.retired:
            async with known.used():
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
            async with session.used():
                yield session
        finally:
            if turn:
                session.retire_when_idle()

    def _start(self, key: tuple[Hashable, str], connect: Connect[T]) -> Session[T]:
        of_turns = [each for (_, turn), each in self._open.items() if turn and not each.retired]
        idle = [each for each in of_turns if not each.users]
        for oldest in idle[: max(0, len(of_turns) + bool(key[1]) - self._limit)]:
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
            await asyncio.wait(self._tasks, timeout=_GOODBYE_SECONDS)
