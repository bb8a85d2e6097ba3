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
    # A daemon, because a thread cannot be stopped and must not keep the worker from exiting.
    threading.Thread(target=target, args=args, daemon=True).start()


class ThreadPerCall(ThreadPoolExecutor):
    """A loop's default executor. The usual one has a few threads, and the SDK's sync tools would queue."""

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
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPerCall())
    start_thread(loop.run_forever)
    return loop


class AppLoops:
    """Async tools share one loop, so that they can share clients. Spares serve while it is blocked."""

    def __init__(self, first: asyncio.AbstractEventLoop) -> None:
        first.set_default_executor(ThreadPerCall())
        self._loops = [first]
        # No app code runs on this one, so its timers always fire.
        self._timers = loop_in_thread()
        # What is offered to the next loop unless it has been taken, each with the time for that.
        self._offers: list[tuple[float, Callable[[], None]]] = []
        self._lock = threading.Lock()
        # A loop keeps only a weak reference to a task.
        self._tasks: set[asyncio.Task[None]] = set()

    def run(self, work: Callable[[], Coroutine[Any, Any, None]], context: Context) -> None:
        """Offer the work to one loop after another, a second apart. The first that is free runs it."""
        taken = threading.Lock()

        def take() -> None:
            if taken.acquire(blocking=False):
                self._tasks.add(task := asyncio.create_task(work(), context=context.copy()))
                task.add_done_callback(self._tasks.discard)

        def offer(index: int) -> None:
            if not taken.locked():
                if index == len(self._loops):
                    self._loops.append(loop_in_thread())
                self._loops[index].call_soon_threadsafe(take)
                self._offer_again_later(lambda: offer(index + 1))

        offer(0)

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        self._timers.call_soon_threadsafe(self._timers.call_later, seconds, action)

    def _offer_again_later(self, offer: Callable[[], None]) -> None:
        """All offers share one timer, since waking its thread costs more than many a tool does."""
        with self._lock:
            self._offers.append((time.monotonic() + _BLOCKED_AFTER_SECONDS, offer))
            if len(self._offers) == 1:
                self.later(_BLOCKED_AFTER_SECONDS, self._repeat_due_offers)

    def _repeat_due_offers(self) -> None:
        with self._lock:
            now = time.monotonic()
            due = [offer for when, offer in self._offers if when <= now]
            del self._offers[: len(due)]
            if self._offers:
                self._timers.call_later(max(self._offers[0][0] - now, 0.1), self._repeat_due_offers)
        for offer in due:
            offer()
