"""The event loops and the threads that a worker's calls run on."""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A loop that has not started a call after this long is taken to be blocked.
_BLOCKED_AFTER_SECONDS = 1.0


def start_thread(target: Callable[..., object], *args: object) -> None:
    # The thread is a daemon, because it cannot be stopped and must not keep the worker from exiting.
    threading.Thread(target=target, args=args, daemon=True).start()


class ThreadPerCall(ThreadPoolExecutor):
    """A loop's default executor, which starts a thread for each call.

    The usual executor has only a few threads, so the SDK's sync tools would queue.
    """

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except StopIteration as error:
                    # An asyncio future cannot hold this exception, and its waiter would never wake.
                    future.set_exception(RuntimeError(f"The function raised {error!r}"))
                except BaseException as error:
                    future.set_exception(error)

        start_thread(run)
        return future


def loop_in_thread() -> asyncio.AbstractEventLoop:
    """Return a new event loop that runs in a thread of its own."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPerCall())
    start_thread(loop.run_forever)
    return loop


class AppLoops:
    """Runs async tools on one shared loop, so that they can share clients.

    While a tool blocks that loop, new calls run on spare loops.
    """

    def __init__(self, first: asyncio.AbstractEventLoop) -> None:
        first.set_default_executor(ThreadPerCall())
        self._loops = [first]
        # No app code runs on this one, so its timers always fire.
        self._timers = loop_in_thread()
        # For each recent piece of work: when to try the next loop, and the function that does so.
        self._fallbacks: list[tuple[float, Callable[[], None]]] = []
        self._lock = threading.Lock()
        # A loop keeps only a weak reference to a task.
        self._tasks: set[asyncio.Task[None]] = set()

    def run(self, work: Callable[[], Coroutine[Any, Any, None]], context: Context) -> None:
        """Submit the work to one loop after another, a second apart. The first that is free runs it."""
        started = threading.Lock()

        def start_once() -> None:
            if started.acquire(blocking=False):
                self._tasks.add(task := asyncio.create_task(work(), context=context.copy()))
                task.add_done_callback(self._tasks.discard)

        def submit(index: int) -> None:
            if not started.locked():
                if index == len(self._loops):
                    self._loops.append(loop_in_thread())
                self._loops[index].call_soon_threadsafe(start_once)
                self._schedule_fallback(lambda: submit(index + 1))

        submit(0)

    def call_later(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.call_soon_threadsafe(self._timers.call_later, seconds, action)

    def _schedule_fallback(self, submit: Callable[[], None]) -> None:
        """Call `submit` after `_BLOCKED_AFTER_SECONDS`.

        All calls share one timer, because waking its thread costs more than a typical short tool call.
        """
        with self._lock:
            self._fallbacks.append((time.monotonic() + _BLOCKED_AFTER_SECONDS, submit))
            if len(self._fallbacks) == 1:
                self.call_later(_BLOCKED_AFTER_SECONDS, self._run_due_fallbacks)

    def _run_due_fallbacks(self) -> None:
        with self._lock:
            now = time.monotonic()
            due = [submit for when, submit in self._fallbacks if when <= now]
            del self._fallbacks[: len(due)]
            if self._fallbacks:
                self._timers.call_later(max(self._fallbacks[0][0] - now, 0.1), self._run_due_fallbacks)
        for submit in due:
            submit()
