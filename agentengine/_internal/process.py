"""Runs a service as a process: its event loop, its log and its signals."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Callable, Coroutine
from typing import Any

import uvloop

from agentengine._internal.telemetry import collector, logs


def run_service(role: str, log_format: str, serve: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Run a service until it ends, or a signal cancels it."""
    logs.configure(role, log_format)

    async def until_signalled() -> None:
        task = asyncio.create_task(serve())
        for signum in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signum, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            await task

    with collector.exporting(role):
        uvloop.run(until_signalled())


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
