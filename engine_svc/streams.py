"""Reads from a stream to a runtime or a pod, says how it was lost, and limits the resends after that."""

import time
from typing import Any

import grpc

from agentengine._internal.backoff import Backoff
from agentengine._internal.rpc.multiplexing import MuxStream, Received, StreamStatus
from agentengine._internal.rpc.protocol import ANOTHER_VERSION
from engine_svc.carriers import Carriers

# The status codes with which a replica declines work. Neither can come once the work has begun.
_DECLINE_CODES = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.ABORTED)
# When a write fails because the call has ended, grpc.aio may put this in place of the call's status.
_WRITE_FAILED = "Internal error from Core"
# A read that times out is tried again for this long. After a stall of this process, timers fire before the
# messages that arrived meanwhile are read.
_GRACE_SECONDS = 0.25
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.5


class StreamLost(Exception):
    """A stream ended or went silent before its work was done. The subclasses say more about how."""


class HandedOver(StreamLost):
    """The other end is stopping, and the turn is not the cause."""


class Declined(StreamLost):
    """The other end did not take the work, or was never sent it, so none of it has begun."""


class StreamTimeout(StreamLost):
    """No message came in time."""


class Unanswered(StreamTimeout, Declined):
    """No replica took the stream in time, so the work was never sent."""


class Busy(Declined):
    """The other end is up, but has no room for the work yet. The engine resends it without a time limit."""


class Unreachable(Declined):
    """No replica is both up and ready."""


async def receive(stream: MuxStream[Received, Any], timeout: float) -> Received:
    """Return the stream's next message.

    Raises `StreamLost` if it ends, or is silent for `timeout` seconds.
    """
    for seconds in (timeout, _GRACE_SECONDS):
        try:
            message = await stream.read(seconds)
        except TimeoutError:
            continue
        if message is None:
            assert stream.status
            raise _error_for(stream.status, was_sent=not stream.is_new)
        return message
    lost = Unanswered if stream.is_new else StreamTimeout
    stream.cancel()
    raise lost(f"it was silent for {timeout:g} s")


def _error_for(status: StreamStatus, *, was_sent: bool) -> StreamLost:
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
    return (StreamLost if was_sent and code not in _DECLINE_CODES else Declined)(details)


class ResendBudget:
    """Limits how long work is sent again to runtimes or pods that have not taken it.

    One try counts for at most `max_try_seconds`, because any more was a stall of this process. A busy replica
    shows that the service is up, so it resets the budget. Silence counts as busy while the service answers
    other streams.
    """

    def __init__(self, seconds: float, max_try_seconds: float, carriers: Carriers[Any, Any]) -> None:
        self._seconds = self._seconds_left = seconds
        self._max_try_seconds, self._carriers = max_try_seconds, carriers
        self._since = time.monotonic()
        self._backoff = Backoff(_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)

    def has_run_out(self) -> bool:
        """Charge the time since the last check to the budget, and return whether none is left."""
        now = time.monotonic()
        self._seconds_left -= min(now - self._since, self._max_try_seconds)
        self._since = now
        return self._seconds_left <= 0

    async def pause_after(self, lost: StreamLost) -> None:
        """Back off before the next try, and reset the budget if the service is only busy."""
        await self._backoff.pause()
        if isinstance(lost, Busy) or (
            isinstance(lost, StreamTimeout) and self._carriers.has_heard_within(self._max_try_seconds)
        ):
            await self._carriers.pause_for_busy_replicas()
            self._seconds_left, self._since = self._seconds, time.monotonic()
