"""Reads and writes on a stream to a runtime or a pod, with one error for every way of losing it."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

import grpc

from agentengine._internal.protocol import ANOTHER_VERSION

Received = TypeVar("Received")
Sent = TypeVar("Sent")

# None of these can come once the work has begun.
_DECLINES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.ABORTED, grpc.StatusCode.UNIMPLEMENTED)
# When a write fails because the call has ended, grpc.aio may put this in place of the call's status.
_WRITE_FAILED = "Internal error from Core"
# After a stall of our own, timers fire before the messages that came meanwhile are read.
_LAST_LOOK_SECONDS = 0.25


class StreamLost(Exception):
    pass


class HandedOver(StreamLost):
    """The other end is stopping, through no fault of the turn's."""


class Declined(StreamLost):
    """The other end did not take the work, or was never sent it, so none of it has begun."""


class Silent(StreamLost):
    """Nothing came in time."""


class Unanswered(Silent, Declined):
    """No replica took the stream in time, so the work was never sent."""


class Busy(Declined):
    """The other end is up, and has no room for the work yet. That is no reason to give up on it."""


class Unreachable(Declined):
    """No replica is both up and ready."""


class Unexplained(StreamLost):
    """The call ended during a write, and its status is gone. The work may have begun."""

    async def explained_by(self, unary_call: Awaitable[object]) -> StreamLost:
        """A unary call keeps its status, so it shows whether that service refuses us, and why."""
        try:
            await unary_call
        except grpc.aio.AioRpcError as error:
            if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                return StreamLost(_reason(error))
        return self


async def connect(call: grpc.aio.StreamStreamCall[Any, Any], patience: float) -> None:
    """Wait until the other end has the stream. Work that was sent sooner could begin after we gave it up."""
    try:
        async with asyncio.timeout(patience):
            if not await call.initial_metadata():
                await call.code()
            await call.wait_for_connection()
    except TimeoutError:
        raise Unanswered(f"it was silent for {patience:g} s") from None
    except grpc.aio.AioRpcError as error:
        is_down = error.code() == grpc.StatusCode.UNAVAILABLE
        raise (Unreachable if is_down else Declined)(_reason(error)) from None


async def receive(call: grpc.aio.StreamStreamCall[Any, Received], patience: float) -> Received:
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(None) as timeout:
            timer = loop.call_later(patience, lambda: timeout.reschedule(loop.time() + _LAST_LOOK_SECONDS))
            try:
                message = await call.read()
            finally:
                timer.cancel()
    except TimeoutError:
        raise Silent(f"it was silent for {patience:g} s") from None
    except grpc.aio.AioRpcError as error:
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise Busy(error.details()) from None
        if error.details() == _WRITE_FAILED:
            raise Unexplained("it ended the call") from None
        raise (Declined if error.code() in _DECLINES else StreamLost)(_reason(error)) from None
    if message is grpc.aio.EOF:
        raise StreamLost("it ended the call")
    return message  # type: ignore[return-value]


async def send(call: grpc.aio.StreamStreamCall[Sent, Any], message: Sent, patience: float | None) -> None:
    """A write that fails is left for the next read to explain."""
    try:
        async with asyncio.timeout(patience):
            await call.write(message)
    except TimeoutError:
        raise StreamLost(f"it took nothing for {patience:g} s") from None
    except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
        return


def _reason(error: grpc.aio.AioRpcError) -> str | None:
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return ANOTHER_VERSION
    if error.code() != grpc.StatusCode.UNAVAILABLE:
        return error.details()
    return "it is not ready" if "backend unhealthy" in str(error.details()) else "it could not be reached"
