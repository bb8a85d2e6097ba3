"""Reads from a stream to a runtime or a pod, with one error for every way of losing it."""

from typing import Any

import grpc

from agentengine._internal.rpc.multiplexing import Received, Status, Stream
from agentengine._internal.rpc.protocol import ANOTHER_VERSION

# None of these can come once the work has begun.
_DECLINES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.ABORTED)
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


class StreamTimeout(StreamLost):
    """Nothing came in time."""


class Unanswered(StreamTimeout, Declined):
    """No replica took the stream in time, so the work was never sent."""


class Busy(Declined):
    """The other end is up, and has no room for the work yet. That is no reason to give up on it."""


class Unreachable(Declined):
    """No replica is both up and ready."""


async def receive(stream: Stream[Received, Any], timeout: float) -> Received:
    for seconds in (timeout, _LAST_LOOK_SECONDS):
        try:
            message = await stream.read(seconds)
        except TimeoutError:
            continue
        if message is None:
            assert stream.status
            raise _loss(stream.status, was_sent=not stream.is_new)
        return message
    lost = Unanswered if stream.is_new else StreamTimeout
    stream.cancel()
    raise lost(f"it was silent for {timeout:g} s")


def _loss(status: Status, *, was_sent: bool) -> StreamLost:
    code, details = status
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return Busy(details)
    if code == grpc.StatusCode.UNAVAILABLE:
        reason = "it is not ready" if "backend unhealthy" in details else "it could not be reached"
        return (StreamLost if was_sent else Unreachable)(reason)
    if code == grpc.StatusCode.UNIMPLEMENTED:
        details = ANOTHER_VERSION
    elif details in ("", _WRITE_FAILED):
        details = "it ended the call"
    return (StreamLost if was_sent and code not in _DECLINES else Declined)(details)
