"""Tracks the work that an attempt's code runs in threads, such as a sync workflow."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import ctypes
import itertools
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

# A thread that has run for this long may be waiting for another thread, so the others stop waiting for it.
_ORDERING_TIMEOUT_SECONDS = 1.0

# How long the code of an ended attempt may keep running, for example in its `finally` blocks.
_INTERRUPT_AFTER_SECONDS = 5.0
_INTERRUPT_AGAIN_SECONDS = 0.5

_this_thread = threading.local()


class AttemptEnded(BaseException):
    """Raised in code that goes on after its attempt has ended."""


def interrupt_later(main: threading.Thread, others: set[threading.Thread]) -> None:
    """Raise `AttemptEnded` in an ended attempt's threads if they are still alive after a few seconds.

    Code that loops forever would otherwise slow down all later turns.
    """
    loop = asyncio.get_running_loop()

    def interrupt() -> None:
        if running := [each for each in (main, *others) if each.is_alive()]:
            for thread in running:
                _interrupt_if_safe(thread.ident or 0)
            # Try again, since the code may catch the exception, or be in a call that Python cannot interrupt.
            loop.call_later(_INTERRUPT_AGAIN_SECONDS, interrupt)

    loop.call_later(_INTERRUPT_AFTER_SECONDS, interrupt)


def _interrupt_if_safe(ident: int) -> None:
    """Raise `AttemptEnded` in a thread, unless it is running the standard library's code.

    There, for example in `logging`, an exception could leave a lock held that all turns share.
    """
    frame = sys._current_frames().get(ident)
    if frame and str(frame.f_globals.get("__name__")).partition(".")[0] not in sys.stdlib_module_names:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(AttemptEnded))


class ThreadJobs:
    """The jobs of one attempt. A job is one call that the code runs in a thread.

    A job pauses when it has finished, or when it needs the loop to run a coroutine. The object is truthy
    while the code has a job, unless that job's thread is waiting for such a coroutine. The code is then not
    idle.

    Threads finish in any order. To make a replay repeatable, the loop handles the jobs of workflow code only
    once they have all paused, and then in the order in which they began.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._numbers = loop, itertools.count()
        self._unfinished: set[int] = set()
        # `_running` has the time since which each job has been running. `_paused` has each paused job, with
        # the callback that the loop must run for it.
        self._running: dict[int, float] = {}
        self._paused: list[tuple[int, Callable[[], None]]] = []
        self._blocked_on: set[concurrent.futures.Future[Any]] = set()
        self._untracked = 0
        # The threads that are running workflow code.
        self.threads: set[threading.Thread] = set()

    def __bool__(self) -> bool:
        return bool(self._running or self._paused or self._untracked)

    def begin(self) -> int:
        job = next(self._numbers)
        self._unfinished.add(job)
        self._running[job] = time.monotonic()
        return job

    def end(self, job: int) -> None:
        self._unfinished.discard(job)
        self._running.pop(job, None)

    def pause(self, job: int, then: Callable[[], None]) -> None:
        """Note that the job waits for the loop to call `then`, which `resume_next` does."""
        self._running.pop(job, None)
        self._paused.append((job, then))

    def _seconds_until_timeout(self) -> float:
        return max(self._running.values(), default=0) + _ORDERING_TIMEOUT_SECONDS - time.monotonic()

    def resume_next(self) -> float | None:
        """Run the callback of the oldest paused job, and return zero.

        If other jobs are still running, return how long to wait for them. If no job is paused, return None.
        """
        if not self._paused:
            return None
        if self._running and (seconds := self._seconds_until_timeout()) > 0:
            return seconds
        self._paused.sort(key=lambda each: each[0])
        self._paused.pop(0)[1]()
        return 0

    def seconds_to_hold_outcome(self) -> float | None:
        """Return how much longer running threads may delay an outcome, or None for no limit.

        There is a limit only while another thread is blocked on the loop, and so may need that outcome.
        """
        return max(0, self._seconds_until_timeout()) if self._blocked_on else None

    @contextlib.contextmanager
    def untracked_thread(self) -> Iterator[None]:
        """Count the code as busy during a block that waits for a thread which is not a job."""
        self._untracked += 1
        try:
            yield
        finally:
            self._untracked -= 1

    def run_as(self, job: int, function: Callable[..., T], *args: object) -> T:
        """Call `function` as this job. This must be called in the job's thread."""
        _this_thread.job = self, job
        self.threads.add(threading.current_thread())
        try:
            return function(*args)
        finally:
            self.threads.discard(threading.current_thread())
            _this_thread.job = None

    def wait_for(self, job: int, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the attempt's loop, and block the job's thread until it has ended."""
        result: concurrent.futures.Future[T] = concurrent.futures.Future()
        context = contextvars.copy_context()

        def start() -> None:
            context.run(self._loop.create_task, work).add_done_callback(finish)

        def finish(task: asyncio.Task[T]) -> None:
            if job in self._unfinished:
                self._running[job] = time.monotonic()
            if error := asyncio.CancelledError() if task.cancelled() else task.exception():
                result.set_exception(error)
            else:
                result.set_result(task.result())

        self._blocked_on.add(result)
        try:
            try:
                self._loop.call_soon_threadsafe(self.pause, job, start)
            except RuntimeError:
                # The loop has closed because the attempt has ended, so the coroutine must not start.
                work.close()
                raise asyncio.CancelledError from None
            return result.result()
        finally:
            self._blocked_on.discard(result)

    def release_threads(self) -> None:
        """Cancel the waits of the threads that are blocked on the loop. Call this once it has closed."""
        for result in list(self._blocked_on):
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                result.set_exception(asyncio.CancelledError())


def can_run_on_loop() -> bool:
    """Return whether this thread runs a job of workflow code, and has no running loop of its own."""
    return bool(getattr(_this_thread, "job", None)) and asyncio._get_running_loop() is None


def run_on_loop(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the attempt's loop from a job's thread, and return its result."""
    jobs: ThreadJobs = _this_thread.job[0]
    return jobs.wait_for(_this_thread.job[1], work)
