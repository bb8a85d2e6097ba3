"""Runs a service as a process: sets up its event loop, its log and its signal handlers."""

import asyncio
import contextlib
import contextvars
import gc
import resource
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from agentengine._internal.service.event_loop import ServiceLoop
from agentengine._internal.telemetry import collector, logs

T = TypeVar("T")

# The functions that `outside_the_loop` has queued. `run_service` calls them while the loop is stopped.
_calls_outside_loop: list[Callable[[], None]] = []


def run_service(role: str, log_format: str, serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run a service until it ends, or a signal cancels it."""
    logs.configure(role, log_format)
    with collector.exporting(role), asyncio.Runner(loop_factory=ServiceLoop) as runner:
        loop, context = runner.get_loop(), contextvars.copy_context()
        service = loop.create_task(serve(), context=context)
        service.add_done_callback(lambda _: loop.stop())
        while not service.done():
            for signum in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(signum, service.cancel)
            loop.run_forever()
            while _calls_outside_loop:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                context.run(_calls_outside_loop.pop())
        with contextlib.suppress(asyncio.CancelledError):
            service.result()


def allow_open_files() -> None:
    """Raise the limit on open files, which is usually 1,024, to the most that the system allows."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS rejects its own hard limit, which is infinite.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE,
            (10_240 if hard_limit == resource.RLIM_INFINITY else hard_limit, hard_limit),
        )


async def outside_the_loop(function: Callable[[], T]) -> T:
    """Stop the service's loop, call a function on the main thread as a script would, and restart the loop.

    An app is imported this way, because it may call `asyncio.run`, `get_event_loop` or `signal.signal`. The
    service keeps the context variables that the function sets, and reinstalls its own handlers of SIGINT and
    SIGTERM.
    """
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def call() -> None:
        if outcome.cancelled():
            return
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    _calls_outside_loop.append(call)
    loop.stop()
    return await outcome


async def until_terminated() -> None:
    """Tune the garbage collector for serving, and wait for SIGTERM, so that the service can then drain.

    A second signal cancels the service.
    """
    # The objects that start-up loaded are never freed, so the collector need not walk them again.
    gc.freeze()
    # At the default of 700, the collector runs several times in each turn, and finds almost nothing.
    gc.set_threshold(10_000)
    loop, service, terminated = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
    assert service
    loop.add_signal_handler(signal.SIGTERM, terminated.set)
    await terminated.wait()
    loop.add_signal_handler(signal.SIGTERM, service.cancel)
