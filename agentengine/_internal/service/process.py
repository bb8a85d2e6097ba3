"""Runs a service as a process: its event loop, its log and its signals."""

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

# What `outside_the_loop` has stopped the loop for.
_between_runs: list[Callable[[], None]] = []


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
            while _between_runs:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                context.run(_between_runs.pop())
        with contextlib.suppress(asyncio.CancelledError):
            service.result()


def allow_open_files() -> None:
    """Raise the limit on open files, which is usually 1,024, as far as the system lets a process."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS refuses its own hard limit, which is infinite.
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (10_240 if most == resource.RLIM_INFINITY else most, most))


async def outside_the_loop(function: Callable[[], T]) -> T:
    """Stop the service's loop, call a function on the main thread as a plain script would, and go on.

    This is how an app is imported, since it may call `asyncio.run`, `get_event_loop` or `signal.signal`.
    The service keeps the context variables that the function sets, and takes SIGINT and SIGTERM back.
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

    _between_runs.append(call)
    loop.stop()
    return await outcome


async def until_terminated() -> None:
    """Returns at SIGTERM, so that the service can finish its work. One more signal cancels that."""
    # What start-up loaded stays for good, so the collector need not walk it again.
    gc.freeze()
    # At the default of 700 it runs several times in each turn, and finds almost nothing.
    gc.set_threshold(10_000)
    loop, service, terminated = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
    assert service
    loop.add_signal_handler(signal.SIGTERM, terminated.set)
    await terminated.wait()
    loop.add_signal_handler(signal.SIGTERM, service.cancel)
