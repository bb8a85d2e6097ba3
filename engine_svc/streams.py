"""Reads and writes on a stream to a runtime or a pod, with one error for every way of losing it."""

import asyncio
from typing import Any, TypeVar

import grpc

Received = TypeVar("Received")
Sent = TypeVar("Sent")

_DECLINES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.ABORTED, grpc.StatusCode.RESOURCE_EXHAUSTED)


class StreamLost(Exception):
    pass


class HandedOver(StreamLost):
    """The other end is stopping, through no fault of the turn's."""


class Declined(StreamLost):
    """The other end said that it does not take the work, so none of it has begun."""


async def receive(call: grpc.aio.StreamStreamCall[Any, Received], patience: float) -> Received:
    try:
        async with asyncio.timeout(patience):
            message = await call.read()
    except TimeoutError:
        raise StreamLost(f"it was silent for {patience:g} s") from None
    except grpc.aio.AioRpcError as error:
        if error.code() in _DECLINES:
            raise Declined(error.details()) from None
        unreachable = error.code() == grpc.StatusCode.UNAVAILABLE
        raise StreamLost("it could not be reached" if unreachable else error.details()) from None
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
