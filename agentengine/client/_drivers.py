"""The drivers, which do the client's I/O. They are the only code that differs between the two clients.

The rest is written once, as coroutines. With a `BlockingDriver` those never suspend, so `run_blocking` can
run one with no event loop and no thread.
"""

import asyncio
import json
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

import grpc

from agentengine._internal.rpc.channels import ROUND_ROBIN, keepalive, open_channel
from agentengine.v1 import agent_service_pb2 as api

T = TypeVar("T")

_OPTIONS = {
    **keepalive(answer_ms=5_000),
    "grpc.service_config": json.dumps(ROUND_ROBIN),
    "grpc.max_reconnect_backoff_ms": 500,
}


class AsyncDriver:
    """Opens channels, waits for calls and sleeps, with `grpc.aio` and asyncio."""

    _grpc: Any = grpc.aio

    def open(self, target: str, credentials: grpc.ChannelCredentials | None) -> Any:
        return open_channel(self._grpc, target, credentials, _OPTIONS)

    async def result(self, started: Any) -> Any:
        """Return the result of a gRPC operation that has been started."""
        return await started

    async def next_event(self, call: Any) -> api.Event | None:
        """Return the next event of a streaming call, or None at its end."""
        event = await call.read()
        return None if event is grpc.aio.EOF else event

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class BlockingDriver(AsyncDriver):
    """Does the same with blocking gRPC, so its coroutines never suspend."""

    _grpc = grpc

    async def result(self, started: Any) -> Any:
        return started

    async def next_event(self, call: Any) -> api.Event | None:
        return next(call, None)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that never suspends, and return its result."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    raise AssertionError("A blocking call was suspended.")
