"""Reads from a stream to a runtime or a pod, with one error for every way of losing it."""

import time
from typing import Any

import grpc

from agentengine._internal.backoff import Backoff
from agentengine._internal.rpc.multiplexing import Received, Status, Stream
from agentengine._internal.rpc.protocol import ANOTHER_VERSION
from engine_svc.carriers import Carriers

# None of these can come once the work has begun.
_DECLINES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.ABORTED)
# When a write fails because the call has ended, grpc.aio may put this in place of the call's status.
_WRITE_FAILED = "Internal error from Core"
# After a stall of our own, timers fire before the messages that came meanwhile are read.
_LAST_LOOK_SECONDS = 0.25
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.5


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


class ResendBudget:
    """A bound on offering again. A try counts for at most `longest_try`: any more was our own stall.

    A busy replica shows that the service is up, so it starts the bound anew. Silence counts as busy while
    the service answers other streams.
    """

    def __init__(self, seconds: float, longest_try: float, carriers: Carriers[Any, Any]) -> None:
        self._seconds = self._left = seconds
        self._longest_try, self._carriers = longest_try, carriers
        self._since = time.monotonic()
        self._backoff = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)

    def has_run_out(self) -> bool:
        now = time.monotonic()
        self._left -= min(now - self._since, self._longest_try)
        self._since = now
        return self._left <= 0

    async def pause_after(self, lost: StreamLost) -> None:
        await self._backoff.pause()
        if isinstance(lost, Busy) or (
            isinstance(lost, StreamTimeout) and self._carriers.has_heard_within(self._longest_try)
        ):
            await self._carriers.pause_for_busy_replicas()
            self._left, self._since = self._seconds, time.monotonic()
