"""Runs one call in a worker: a blocking function in a thread, and any other on the app's loop."""

import asyncio
import contextlib
import contextvars
import inspect
import random
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from typing import cast

from toolpod_svc.outcomes import CallResult
from toolpod_svc.workers import messages
from toolpod_svc.workers.invocations import Invocation, is_a_cancel
from toolpod_svc.workers.loops import AppLoops, start_thread

_FIRST_RETRY_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 5.0
# How long a call that has timed out gets for its `finally` blocks, before its changes are taken.
_UNWIND_SECONDS = 1.0


class FunctionCall:
    """One run of an invocation, with the variables of `context`. It calls `end` once, from any thread."""

    def __init__(
        self,
        invocation: Invocation,
        context: contextvars.Context,
        loops: AppLoops,
        end: Callable[[messages.Outcome], None],
    ) -> None:
        self._invocation, self._context, self._loops, self._on_end = invocation, context, loops, end
        self._retries = 0
        self._stopping = False
        self._task: asyncio.Task[object] | None = None
        self._ended: Future[None] = Future()

    def start(self) -> None:
        if self._retries and self._stopping:
            self._end(messages.Cancelled())
        elif self._invocation.blocks:
            start_thread(self._context.copy().run, self._run_sync)
        else:
            self._start_async(lambda: cast(Awaitable[object], self._invocation.invoke()))

    def cancel(self) -> None:
        """Stop an async function. A sync one runs to its end."""
        self._stopping = True
        if self._task and self._invocation.is_cancellable:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def time_out(self, seconds: float, answer: Callable[[CallResult], None]) -> None:
        """Cancel the call, and answer with what it gives for its timeout and what it has changed so far."""

        async def expire() -> None:
            if self._task and self._invocation.is_cancellable:
                await asyncio.wait([asyncio.wrap_future(self._ended)], timeout=_UNWIND_SECONDS)
            ended = self._invocation.with_changes(await self._invocation.timed_out(seconds))
            if self._invocation.has_context and not self._ended.done():
                ended.result.notes.append("It ran on. Any later change to the run context was not kept.")
            answer(ended)

        self.cancel()
        self._loops.run(expire, self._context)

    def _run_sync(self) -> None:
        with self._failures_reported():
            value = self._invocation.invoke()
            if inspect.isawaitable(value):  # an async function behind a plain decorator
                self._start_async(lambda: value)
            else:
                self._finish(value)

    def _start_async(self, invoke: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            self._task = asyncio.current_task()
            with self._failures_reported():
                if self._stopping:
                    raise asyncio.CancelledError
                value = invoke()
                self._finish(value if isinstance(value, CallResult) else await value)

        self._loops.run(run, self._context)

    def _finish(self, value: object) -> None:
        self._report(value if isinstance(value, CallResult) else self._invocation.returned(value))

    def _report(self, ended: CallResult) -> None:
        self._end(messages.Finished(self._invocation.with_changes(ended)))

    def _end(self, outcome: messages.Outcome) -> None:
        self._on_end(outcome)
        self._ended.set_result(None)

    @contextlib.contextmanager
    def _failures_reported(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # a tool's own SystemExit is its failure too
            if self._stopping and isinstance(error, asyncio.CancelledError):
                self._end(messages.Cancelled())
            elif is_a_cancel(error):
                self._end(messages.Interrupted())
            else:
                self._retry_or_report(self._invocation.raised(error))

    def _retry_or_report(self, failure: CallResult) -> None:
        if self._retries >= self._invocation.retries or self._stopping:
            self._report(failure)
            return
        pause = min(_FIRST_RETRY_SECONDS * 2 ** min(self._retries, 10), _LONGEST_RETRY_SECONDS)
        self._retries += 1
        self._loops.later(pause * random.SystemRandom().uniform(0.5, 1), self.start)
