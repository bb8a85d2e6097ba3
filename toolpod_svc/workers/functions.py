"""Runs one of the app's functions in a worker: a sync one in a thread, an async one on the app's loop."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError

from agent_engine_sdk_openai_agents._loader import LoadedApp
from agent_engine_sdk_openai_agents._tools import why_unfit
from toolpod_svc.results import result_text
from toolpod_svc.workers import messages
from toolpod_svc.workers.failures import report_failure

# A loop that has not started a call after this long is taken to be blocked.
_BLOCKED_AFTER_SECONDS = 1.0
_CANCELS = (asyncio.CancelledError, CancelledError)


def loop_in_thread() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class AppLoops:
    """Async tools share one loop, so that they can share clients. Spares serve while it is blocked."""

    def __init__(self, first: asyncio.AbstractEventLoop) -> None:
        self._loops = [first]
        # No app code runs on this one, so its timers always fire.
        self._timers = loop_in_thread()

    def offer(
        self, start: Callable[[asyncio.AbstractEventLoop], None], taken: Callable[[], bool], index: int = 0
    ) -> None:
        """Call `start` with one loop after another, a second apart, until one has taken the work."""
        if taken():
            return
        if index == len(self._loops):
            self._loops.append(loop_in_thread())
        start(self._loops[index])
        self._timers.call_soon_threadsafe(
            self._timers.call_later, _BLOCKED_AFTER_SECONDS, self.offer, start, taken, index + 1
        )


class _UnfitError(Exception):
    pass


class FunctionCall:
    """One run of a function, with the variables of `context`. It calls `end` once, from any thread."""

    def __init__(
        self,
        app: LoadedApp,
        call: messages.Call,
        context: contextvars.Context,
        loops: AppLoops,
        end: Callable[[messages.Outcome], None],
    ) -> None:
        self._tool = app.tools.get(call.tool)
        self._call, self._context, self._loops, self._end = call, context, loops, end
        self._taken = threading.Lock()
        self._stopping = False
        self._task: asyncio.Task[object] | None = None

    def start(self) -> None:
        if self._tool and inspect.iscoroutinefunction(self._tool.function):
            self._start_async(self._invoke)
        else:
            # A daemon, because a thread cannot be stopped and must not keep the worker from exiting.
            threading.Thread(target=self._context.copy().run, args=[self._run_sync], daemon=True).start()

    def cancel(self) -> None:
        """Stop an async function. A sync one runs to its end."""
        self._stopping = True
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _invoke(self) -> Awaitable[object]:
        if self._tool is None:
            raise LookupError("The app's code has changed and has lost this tool. Restart the tool pod.")
        try:
            arguments = self._tool.keyword_arguments(self._call.arguments, exact=self._call.approved)
        except Exception as error:
            raise _UnfitError(why_unfit(error)) from None
        return self._tool.function(**arguments)  # type: ignore[no-any-return]

    def _run_sync(self) -> None:
        with self._failures_reported():
            result = self._invoke()
            if inspect.isawaitable(result):  # an async function behind a plain decorator
                self._start_async(lambda: result)
            else:
                self._finish(result)

    def _start_async(self, invoke: Callable[[], Awaitable[object]]) -> None:
        def start(loop: asyncio.AbstractEventLoop) -> None:
            self._context.copy().run(asyncio.run_coroutine_threadsafe, self._run_async(invoke), loop)

        self._loops.offer(start, self._taken.locked)

    async def _run_async(self, invoke: Callable[[], Awaitable[object]]) -> None:
        if not self._taken.acquire(blocking=False):
            return
        self._task = asyncio.current_task()
        with self._failures_reported():
            if self._stopping:
                raise asyncio.CancelledError
            self._finish(await invoke())

    def _finish(self, result: object) -> None:
        call = self._call
        self._end(messages.Returned(result_text(result, call.max_json_depth, call.max_result_bytes)))

    @contextlib.contextmanager
    def _failures_reported(self) -> Iterator[None]:
        try:
            yield
        except _UnfitError as error:
            self._end(messages.Unfit(str(error).encode(errors="replace").decode()))
        except BaseException as error:  # a tool's own SystemExit is its failure too
            if self._stopping and isinstance(error, asyncio.CancelledError):
                self._end(messages.Cancelled())
            elif _is_a_cancel(error):
                self._end(messages.Interrupted())
            else:
                self._end(report_failure(error, self._call, self._tool.redact_fields if self._tool else []))


def _is_a_cancel(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(_CANCELS) is not None
    return isinstance(error, _CANCELS)
