"""Tracks the tasks that advance an execution's activities.

The tasks belong to the executor, so a new attempt joins the calls that a lost attempt began.
"""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, KeysView
from contextlib import AbstractContextManager
from typing import Protocol

from agentengine._internal.errors import FailureCode, TurnError
from engine_svc.store.records import Activity


class TurnIsEnding(Exception):
    """A call was not started, because the turn is already failing."""


class Withdrawn(Exception):
    """The app's code has cancelled its wait for a call."""


class CallObserver(Protocol):
    """The hooks through which telemetry, or a replayer, follows the activities."""

    def on_reply(self, activity: Activity) -> None:
        """Note that the runtime has been sent an activity's outcome, or that a call's status has changed."""

    def observe_activity(self, activity: Activity) -> AbstractContextManager[None]:
        """Return a context that surrounds the task that advances an activity, or finds it already done."""


class InFlight:
    """Runs at most one task for each activity, and collects the errors that fail the turn."""

    def __init__(self, observer: CallObserver) -> None:
        self.observer = observer
        self._tasks: dict[str, asyncio.Task[Activity]] = {}
        # Each failure of the turn, with the position of the activity that caused it.
        self._failures: list[tuple[int, TurnError]] = []
        # The first error that is not a failure of the turn, such as lost ownership or a bug.
        self._crash: BaseException | None = None
        # The paths that the code has cancelled, and by path the `until_withdrawn` blocks that a cancel ends.
        self.withdrawn: set[str] = set()
        self._cancel_scopes: dict[str, asyncio.Timeout] = {}
        self.on_task_end: Callable[[], None] = lambda: None
        # This future is done once the turn cannot go on.
        self.failed: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def start_or_join(
        self, activity: Activity, start: Callable[[], Awaitable[Activity]]
    ) -> asyncio.Task[Activity]:
        """Return the activity's task. If it has none, start one that calls `start`."""
        if activity.path not in self._tasks:
            self._tasks[activity.path] = asyncio.create_task(self._run(activity, start))
            self._tasks[activity.path].add_done_callback(self._task_ended)
        return self._tasks[activity.path]

    def _task_ended(self, task: asyncio.Task[Activity]) -> None:
        if not task.cancelled() and not task.exception():
            self.on_task_end()

    @property
    def paths(self) -> KeysView[str]:
        return self._tasks.keys()

    def withdraw(self, path: str) -> None:
        """Note that the code has cancelled the activity at `path`."""
        self.withdrawn.add(path)
        if block := self._cancel_scopes.pop(path, None):
            block.reschedule(0)

    @contextlib.asynccontextmanager
    async def until_withdrawn(self, path: str) -> AsyncIterator[None]:
        """End the block with `Withdrawn` as soon as the code cancels this activity."""
        if path in self.withdrawn:
            raise Withdrawn
        try:
            async with asyncio.timeout(None) as block:
                self._cancel_scopes[path] = block
                yield
        except TimeoutError:
            if not block.expired():
                raise
            raise Withdrawn from None
        finally:
            self._cancel_scopes.pop(path, None)

    async def _run(self, activity: Activity, start: Callable[[], Awaitable[Activity]]) -> Activity:
        try:
            with self.observer.observe_activity(activity):
                return raise_if_fatal(await start())
        except Exception as error:
            self.fail(error, activity.position)
            raise
        finally:
            del self._tasks[activity.path]

    def fail(self, error: BaseException, position: int = sys.maxsize) -> None:
        """Note an error that ends the turn. No new call starts after this, but those in flight go on."""
        if isinstance(error, TurnError):
            self._failures.append((position, error))
        elif not isinstance(error, TurnIsEnding):
            self._crash = self._crash or error
        if not self.failed.done():
            self.failed.set_result(None)

    def raise_if_failed(self) -> None:
        if self.failed.done():
            raise TurnIsEnding

    async def drain(self) -> TurnError | None:
        """Wait for the calls in flight, and return the failure that is first by position, not by time."""
        while self._tasks and not self._crash:
            await asyncio.wait(self._tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        if self._crash:
            raise self._crash
        return min(self._failures, key=lambda failure: failure[0])[1] if self._failures else None

    def cancel_all(self) -> None:
        for task in self._tasks.values():
            task.cancel()


def raise_if_fatal(activity: Activity) -> Activity:
    """Return the activity, or raise `TurnError` if its outcome fails the whole turn."""
    if activity.error_code:
        reason = activity.error if activity.error_code == FailureCode.POLICY_DENIED else ""
        raise TurnError(FailureCode(activity.error_code), activity.error, reason)
    return activity
