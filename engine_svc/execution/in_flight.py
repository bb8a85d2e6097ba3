"""An execution's calls in flight. They belong to the engine, so a new attempt joins them."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, KeysView
from contextlib import AbstractContextManager
from typing import Protocol

from agentengine._internal.errors import FailureCode, TurnError
from engine_svc.store.records import Activity


class TurnIsEnding(Exception):
    """A call was not started, because another has already failed the turn."""


class Withdrawn(Exception):
    """The app's code no longer waits for a call."""


class CallObserver(Protocol):
    def replied(self, activity: Activity) -> None:
        """The runtime is told how an activity stands."""

    def working_on(self, activity: Activity) -> AbstractContextManager[None]:
        """Around the task that takes an activity further, or finds it done."""


class InFlight:
    """The tasks that take activities further, at most one for each, and the failures that they meet."""

    def __init__(self, observer: CallObserver) -> None:
        self.observer = observer
        self._in_flight: dict[str, asyncio.Task[Activity]] = {}
        self._failures: list[tuple[int, TurnError]] = []
        self._crash: BaseException | None = None
        # The paths that the code has cancelled, and the blocks that such a cancel ends.
        self.withdrawn: set[str] = set()
        self._abortable: dict[str, asyncio.Timeout] = {}
        self.on_task_end: Callable[[], None] = lambda: None
        # Done once the turn cannot go on.
        self.stopped: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def join(self, activity: Activity, start: Callable[[], Awaitable[Activity]]) -> asyncio.Task[Activity]:
        if activity.path not in self._in_flight:
            self._in_flight[activity.path] = asyncio.create_task(self._run(activity, start))
            self._in_flight[activity.path].add_done_callback(self._task_ended)
        return self._in_flight[activity.path]

    def _task_ended(self, task: asyncio.Task[Activity]) -> None:
        if not task.cancelled() and not task.exception():
            self.on_task_end()

    @property
    def paths(self) -> KeysView[str]:
        return self._in_flight.keys()

    def withdraw(self, path: str) -> None:
        self.withdrawn.add(path)
        if block := self._abortable.pop(path, None):
            block.reschedule(0)

    @contextlib.asynccontextmanager
    async def until_withdrawn(self, path: str) -> AsyncIterator[None]:
        """End the block with `Withdrawn` as soon as the code cancels this activity."""
        if path in self.withdrawn:
            raise Withdrawn
        try:
            async with asyncio.timeout(None) as block:
                self._abortable[path] = block
                yield
        except TimeoutError:
            if not block.expired():
                raise
            raise Withdrawn from None
        finally:
            self._abortable.pop(path, None)

    async def _run(self, activity: Activity, start: Callable[[], Awaitable[Activity]]) -> Activity:
        try:
            with self.observer.working_on(activity):
                return raise_if_fatal(await start())
        except Exception as error:
            self.stop(error, activity.position)
            raise
        finally:
            del self._in_flight[activity.path]

    def stop(self, error: BaseException, position: int = sys.maxsize) -> None:
        if isinstance(error, TurnError):
            self._failures.append((position, error))
        elif not isinstance(error, TurnIsEnding):
            self._crash = self._crash or error
        if not self.stopped.done():
            self.stopped.set_result(None)

    def check_not_stopped(self) -> None:
        if self.stopped.done():
            raise TurnIsEnding

    async def drain(self) -> TurnError | None:
        """Wait for the calls in flight, and give the failure that is first in call order, not in time."""
        while self._in_flight and not self._crash:
            await asyncio.wait(self._in_flight.values(), return_when=asyncio.FIRST_COMPLETED)
        if self._crash:
            raise self._crash
        return min(self._failures, key=lambda failure: failure[0])[1] if self._failures else None

    def abandon(self) -> None:
        for task in self._in_flight.values():
            task.cancel()


def raise_if_fatal(activity: Activity) -> Activity:
    if activity.error_code:
        reason = activity.error if activity.error_code == FailureCode.POLICY_DENIED else ""
        raise TurnError(FailureCode(activity.error_code), activity.error, reason)
    return activity
