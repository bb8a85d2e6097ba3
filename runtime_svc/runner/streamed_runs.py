"""A streamed run that continues after its approvals. The SDK's own result ends at the first approval."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Literal

from agents import RunResultStreaming, StreamEvent, ToolApprovalItem

from agentengine_adapter import sdk_internals

# Waits for the answers to a result's interruptions, and returns the result of the resumed run.
Resume = Callable[[RunResultStreaming], Awaitable[RunResultStreaming]]


class StreamedRun(RunResultStreaming):
    """Joins the SDK's results for one run, called its parts, into a single streaming result.

    It shares the attributes of the latest part, and yields the events of the parts one after another.
    """

    __slots__ = ("_driver", "_is_cancelled", "_parts", "_parts_read", "_resumed")

    def __init__(
        self, first: RunResultStreaming, resume: Resume, lifetime: contextlib.AbstractContextManager[object]
    ) -> None:
        """`lifetime` is entered now, and exited when the whole run has ended."""
        self._parts: list[RunResultStreaming] = []
        self._resumed = asyncio.Event()
        # How many of the parts have been read to their end.
        self._parts_read, self._is_cancelled = 0, False
        self._add(first)
        stack = contextlib.ExitStack()
        stack.enter_context(lifetime)
        self._driver = asyncio.create_task(self._drive(resume))

        def end(driver: asyncio.Task[None]) -> None:
            self._resumed.set()
            error = asyncio.CancelledError() if driver.cancelled() else driver.exception()
            error = error or sdk_internals.error_of_stream(self._parts[-1])
            stack.__exit__(type(error) if error else None, error, None)

        self._driver.add_done_callback(end)

    def __del__(self) -> None:
        """Do nothing. The attributes belong to the last part, which releases them itself."""

    def _add(self, part: RunResultStreaming) -> None:
        self._parts.append(part)
        self.__dict__ = vars(part)
        self._resumed.set()

    async def _drive(self, resume: Resume) -> None:
        """Resume the run each time a part ends with interruptions."""
        while True:
            part = self._parts[-1]
            assert part.run_loop_task
            await part.run_loop_task
            if self._is_cancelled or not part.interruptions:
                return
            self._add(await resume(part))

    @property
    def run_loop_task(self) -> asyncio.Task[Any]:  # type: ignore[override]
        return self._driver

    @property
    def is_complete(self) -> bool:  # type: ignore[override]
        last = self._parts[-1]
        return last.is_complete and (self._is_cancelled or self._driver.done() or not last.interruptions)

    @property
    def interruptions(self) -> list[ToolApprovalItem]:  # type: ignore[override]
        return []

    def cancel(self, mode: Literal["immediate", "after_turn"] = "immediate") -> None:
        self._is_cancelled, last = True, self._parts[-1]
        if last.run_loop_task and last.run_loop_task.done():
            # The run is waiting for an approval, and cancelling the driver withdraws that.
            self._driver.cancel()
        last.cancel(mode)

    async def stream_events(self) -> AsyncIterator[StreamEvent]:
        while True:
            async with contextlib.aclosing(self._parts[self._parts_read].stream_events()) as events:  # type: ignore[type-var]
                async for event in events:
                    yield event
            try:
                while self._parts_read + 1 == len(self._parts) and not self._driver.done():
                    self._resumed.clear()
                    await self._resumed.wait()
            except asyncio.CancelledError:
                self.cancel()
                raise
            if self._parts_read + 1 == len(self._parts):
                # A part's own error has been raised above, so this error comes from resuming it.
                if self._parts[-1].interruptions and (error := self.run_loop_exception):
                    raise error
                return
            self._parts_read += 1
