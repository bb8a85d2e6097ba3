"""Spreads streams over the replicas of one service, with one shared carrier for each replica.

gRPC picks each new carrier's replica round robin, among the healthy ones. The engine uses that to discover
the replicas: once a second, new streams get new carriers, until a replica answers for the second time.
"""

import asyncio
import contextvars
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, Generic

import grpc

from agentengine._internal import optimizations
from agentengine._internal.rpc.multiplexing import (
    CANCELLED,
    REPLICA_KEY,
    Carrier,
    MuxStream,
    Received,
    Sent,
    StreamStatus,
)
from agentengine._internal.wire.common_pb2 import Frames

CarrierRpc = Callable[[], grpc.aio.StreamStreamCall[Frames, Frames]]

_DISCOVER_EVERY_SECONDS = 1.0
# A carrier takes new streams for no longer than a connection takes new calls, so certificates are renewed.
_SHARE_SECONDS = 10.0
# An unused carrier stays open this long, so that its streams' last messages arrive.
_LINGER_SECONDS = 1.0
# How many new carriers may await an answer. A busy service takes only about 20 new gRPC calls a second, and
# its health checks wait behind them.
_MAX_UNANSWERED = 8
# The least time between two resends to busy replicas, because declining work costs them time too.
_BUSY_PAUSE_SECONDS = 0.005


class Carriers(Generic[Received, Sent]):
    """Opens streams to one app's runtimes, or to its tool pods."""

    def __init__(self, method: CarrierRpc, message_type: type[Received]) -> None:
        self._method, self._message_type = method, message_type
        # By replica, the carrier that takes new streams.
        self._shared: dict[str, Carrier] = {}
        self._picks = itertools.count()
        # The replicas that the current discovery has found, and its carriers that await an answer.
        self._found: set[str] = set()
        self._unanswered: list[Carrier] = []
        self._is_discovering, self._next_discovery = True, -math.inf
        self._heard_at = -math.inf
        self._busy_lock = asyncio.Lock()
        self._tasks: dict[Carrier, asyncio.Task[None]] = {}

    def open(self) -> MuxStream[Received, Sent]:
        if (now := time.monotonic()) >= self._next_discovery or not (self._shared or self._unanswered):
            self._found, self._unanswered = set(), []
            self._is_discovering, self._next_discovery = True, now + _DISCOVER_EVERY_SECONDS
        if self._is_discovering and len(self._unanswered) < _MAX_UNANSWERED:
            return self._new_carrier().open(self._message_type)
        carriers = list(self._shared.values()) or self._unanswered
        return carriers[next(self._picks) % len(carriers)].open(self._message_type)

    def has_heard_within(self, seconds: float) -> bool:
        """Whether any replica has sent anything in the last `seconds`."""
        return time.monotonic() - self._heard_at < seconds

    async def pause_for_busy_replicas(self) -> None:
        """Wait behind the other callers that busy replicas declined, to space out their resends."""
        async with self._busy_lock:
            await asyncio.sleep(_BUSY_PAUSE_SECONDS)

    def _new_carrier(self) -> Carrier:
        carrier = Carrier()
        carrier.on_frames, carrier.on_idle = self._note_heard, lambda: self._close_if_unused(carrier)
        self._unanswered.append(carrier)
        # The task gets an empty context. It serves many turns, so its logs must not name the one that opened
        # it.
        task = self._tasks[carrier] = asyncio.create_task(self._run(carrier), context=contextvars.Context())
        task.add_done_callback(lambda _: self._end(carrier, CANCELLED))
        return carrier

    async def _run(self, carrier: Carrier) -> None:
        call: Any = self._method()
        try:
            # Send nothing before the replica answers, so that work given up until then has not begun.
            # A call that has failed gives no headers.
            if headers := await call.initial_metadata():
                self._note_answer(carrier, str(dict(tuple(headers)).get(REPLICA_KEY)))
                await carrier.run(call)
            self._end(carrier, StreamStatus(await call.code(), await call.details()))
        except grpc.aio.AioRpcError as error:
            self._end(carrier, StreamStatus(error.code(), error.details() or ""))
        finally:
            call.cancel()

    def _note_heard(self) -> None:
        self._heard_at = time.monotonic()

    def _note_answer(self, carrier: Carrier, replica: str) -> None:
        """Share the carrier if its replica has none yet, and end the discovery if the replica is a repeat."""
        self._note_heard()
        if replica not in self._shared and optimizations.ARE_ON:
            self._shared[replica] = carrier
            asyncio.get_running_loop().call_later(_SHARE_SECONDS, self._stop_sharing, carrier)
        # A busy replica may answer only after the next discovery has begun.
        if carrier not in self._unanswered:
            return
        self._unanswered.remove(carrier)
        if replica in self._found and self._is_discovering:
            self._is_discovering = False
            for gone in [each for name, each in self._shared.items() if name not in self._found]:
                self._stop_sharing(gone)
        self._found.add(replica)

    def _stop_sharing(self, carrier: Carrier) -> None:
        self._shared = {name: each for name, each in self._shared.items() if each is not carrier}
        self._close_if_unused(carrier)

    def _close_if_unused(self, carrier: Carrier) -> None:
        if not carrier.streams and carrier not in self._shared.values() and carrier in self._tasks:
            if carrier.is_running:
                asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._end, carrier, CANCELLED)
            else:
                self._end(carrier, CANCELLED)

    def _end(self, carrier: Carrier, status: StreamStatus) -> None:
        if task := self._tasks.pop(carrier, None):
            task.cancel()
            self._unanswered = [each for each in self._unanswered if each is not carrier]
            self._stop_sharing(carrier)
            carrier.end_streams(status)
