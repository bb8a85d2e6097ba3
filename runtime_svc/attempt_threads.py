"""Lets code in one of an attempt's threads, such as a sync workflow, wait for work on the attempt's loop."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_this_thread = threading.local()


class Jobs:
    """The work that an attempt's code has going outside its loop. The code is not idle while there is any."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        # A job that waits for the loop is open, and not running.
        self._open: set[object] = set()
        self._running: set[object] = set()
        self._awaited: set[concurrent.futures.Future[Any]] = set()

    def __bool__(self) -> bool:
        return bool(self._running)

    def begin(self) -> object:
        job = object()
        self._open.add(job)
        self._running.add(job)
        return job

    def end(self, job: object) -> None:
        self._open.discard(job)
        self._running.discard(job)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        job = self.begin()
        try:
            yield
        finally:
            self.end(job)

    def run_as(self, job: object, function: Callable[..., T], *args: object) -> T:
        """Call this in the job's thread."""
        _this_thread.job = self, job
        try:
            return function(*args)
        finally:
            _this_thread.job = None

    def wait_for(self, job: object, work: Coroutine[Any, Any, T]) -> T:
        result: concurrent.futures.Future[T] = concurrent.futures.Future()

        def start() -> None:
            self._running.discard(job)
            self._loop.create_task(work).add_done_callback(finish)

        def finish(task: asyncio.Task[T]) -> None:
            self._running |= self._open & {job}
            if error := asyncio.CancelledError() if task.cancelled() else task.exception():
                result.set_exception(error)
            else:
                result.set_result(task.result())

        self._awaited.add(result)
        try:
            try:
                self._loop.call_soon_threadsafe(start)
            except RuntimeError:
                # The attempt has ended, and whatever the code does now starts nothing.
                work.close()
                raise asyncio.CancelledError from None
            return result.result()
        finally:
            self._awaited.discard(result)

    def release_threads(self) -> None:
        """Call this once the loop has closed."""
        for result in list(self._awaited):
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                result.set_exception(asyncio.CancelledError())


def can_wait_for_the_loop() -> bool:
    """Whether this thread is one that `asyncio.to_thread` has given an attempt, and runs no loop itself."""
    return bool(getattr(_this_thread, "job", None)) and asyncio._get_running_loop() is None


def wait_for_the_loop(work: Coroutine[Any, Any, T]) -> T:
    jobs: Jobs = _this_thread.job[0]
    return jobs.wait_for(_this_thread.job[1], work)
