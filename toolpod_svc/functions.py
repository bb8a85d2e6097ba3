"""Runs an app's functions off the pod's event loop, which must stay free for heartbeats."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future

import msgspec
import uvloop

from agent_engine_sdk_openai_agents._request import ToolRequest, current_request
from agent_engine_sdk_openai_agents._tools import RegisteredTool, why_unfit
from agentengine._internal.errors import describe
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.toolpod_pb2 import ToolOffer
from toolpod_svc.outcomes import CallFailed, CallInterrupted, CallUnfit
from toolpod_svc.results import result_text

# A loop that has not started a call after this long is taken to be blocked.
_BLOCKED_AFTER_SECONDS = 1.0
_CANCELS = (asyncio.CancelledError, CancelledError)


class AppLoops:
    """Async tools share one loop, so that they can share clients. Spares serve while it is blocked."""

    def __init__(self) -> None:
        self._loops: list[asyncio.AbstractEventLoop] = []

    def get(self, index: int) -> asyncio.AbstractEventLoop:
        if index == len(self._loops):
            self._loops.append(uvloop.new_event_loop())
            threading.Thread(target=self._loops[index].run_forever, daemon=True).start()
        return self._loops[index]


class FunctionCall:
    """One run of a function.

    `result` gives its text, `CallFailed` or `CallInterrupted`, and is cancelled if the run was stopped.
    """

    def __init__(self, tool: RegisteredTool, offer: ToolOffer, loops: AppLoops) -> None:
        self._tool, self._offer, self._loops = tool, offer, loops
        self._pod_loop = asyncio.get_running_loop()
        self._outcome: Future[str] = Future()
        self._started = threading.Lock()
        self._stopping = False
        self._task: asyncio.Task[object] | None = None
        self._context = contextvars.Context()
        self._context.run(current_request.set, _request_of(offer))
        self._context.run(tracing.current().make_current)
        self.result = asyncio.wrap_future(self._outcome)
        if inspect.iscoroutinefunction(tool.function):
            self._offer_to_loop(self._call, 0)
        else:
            # A daemon, because a thread cannot be stopped and must not keep the pod from exiting.
            threading.Thread(target=self._context.copy().run, args=[self._run_sync], daemon=True).start()

    def cancel(self) -> None:
        """Stop an async function. A sync one runs to its end."""
        self._stopping = True
        if self._task:
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def _call(self) -> Awaitable[object]:
        try:
            arguments = self._tool.keyword_arguments(self._offer.arguments)
        except Exception as error:
            raise CallUnfit(why_unfit(error)) from None
        return self._tool.function(**arguments)  # type: ignore[no-any-return]

    def _run_sync(self) -> None:
        with self._failures_recorded():
            result = self._call()
            if inspect.isawaitable(result):  # an async function behind a plain decorator
                self._pod_loop.call_soon_threadsafe(self._offer_to_loop, lambda: result, 0)
            else:
                self._finish(result)

    def _offer_to_loop(self, start: Callable[[], Awaitable[object]], index: int) -> None:
        if self._started.locked():
            return
        self._context.run(asyncio.run_coroutine_threadsafe, self._run_async(start), self._loops.get(index))
        self._pod_loop.call_later(_BLOCKED_AFTER_SECONDS, self._offer_to_loop, start, index + 1)

    async def _run_async(self, start: Callable[[], Awaitable[object]]) -> None:
        if not self._started.acquire(blocking=False):
            return
        self._task = asyncio.current_task()
        with self._failures_recorded():
            if self._stopping:
                raise asyncio.CancelledError
            self._finish(await start())

    def _finish(self, result: object) -> None:
        self._outcome.set_result(
            result_text(result, self._offer.max_json_depth, self._offer.max_result_bytes)
        )

    @contextlib.contextmanager
    def _failures_recorded(self) -> Iterator[None]:
        try:
            yield
        except CallFailed as failure:
            self._outcome.set_exception(failure)
        except BaseException as error:  # a tool's own SystemExit is its failure too
            if self._stopping and isinstance(error, asyncio.CancelledError):
                self._outcome.cancel()
            elif _is_a_cancel(error):
                self._outcome.set_exception(CallInterrupted())
            else:
                self._outcome.set_exception(CallFailed(describe(error), type(error).__name__))


def _is_a_cancel(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(_CANCELS) is not None
    return isinstance(error, _CANCELS)


def _request_of(offer: ToolOffer) -> ToolRequest:
    return ToolRequest(
        user_id=offer.user_id or None,
        session_id=offer.session_id,
        execution_id=offer.tool_try.execution_id,
        context=msgspec.json.decode(offer.context),
        idempotency_key=offer.idempotency_key,
    )
