"""Multiplexes many streams over one long-lived gRPC call, which is called the carrier.

Whatever the streams send at one time travels as one gRPC message. The engine opens each stream, and either
end may close it. As in HTTP/2, each stream has a flow-control window, so a large message or a slow reader
delays no other stream.
"""

import asyncio
import contextlib
import itertools
import logging
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

from agentengine._internal.wire.common_pb2 import End, Frame, Frames

log = logging.getLogger(__name__)

Received = TypeVar("Received", bound=Message)
Sent = TypeVar("Sent", bound=Message)

# The header with which a service acknowledges a carrier. Its value distinguishes this process from the other
# replicas.
REPLICA_KEY = "replica"
_THIS_REPLICA = secrets.token_hex(8)

WINDOW_BYTES = 1024 * 1024
_CHUNK_BYTES = WINDOW_BYTES // 2
# At most this many streams are accepted in one iteration of the event loop. The service's lag then shows
# whether it has capacity for more.
_ACCEPT_BATCH = 8
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


class StreamStatus(NamedTuple):
    """The status with which a stream has ended."""

    code: grpc.StatusCode
    details: str = ""


OK, CANCELLED = StreamStatus(grpc.StatusCode.OK), StreamStatus(grpc.StatusCode.CANCELLED, "it ended the call")
_PROTOCOL_ERROR = StreamStatus(grpc.StatusCode.INTERNAL, "it broke the protocol")


class EndStream(Exception):
    """Raised by a stream's handler, to end the stream with this status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.status = StreamStatus(code, details)


class GrpcCall(Protocol):
    """Either end of the bidirectional gRPC call that a carrier runs on."""

    async def read(self) -> object: ...

    async def write(self, message: Frames, /) -> None: ...


class MuxStream(Generic[Received, Sent]):
    """One end of a multiplexed stream. A message that is sent after the stream has ended is dropped."""

    def __init__(self, carrier: "Carrier", number: int, kind: type[Received], *, is_new: bool) -> None:
        self.carrier, self._number, self._kind = carrier, number, kind
        # Whether the stream has sent no frame yet, so that the other end does not know of it.
        self.is_new = is_new
        self.status: StreamStatus | None = None
        self.on_end: Callable[[], object] = lambda: None
        self._inbox: deque[bytes] = deque()
        self._chunks: list[bytes] = []
        self._arrived: asyncio.Future[None] | None = None
        # How many bytes have arrived since the other end was last given credit.
        self._received_bytes = 0
        # The messages that wait for credit, and how many bytes of the first one have been sent.
        self._backlog: deque[bytes | StreamStatus] = deque()
        self._sent_bytes, self._credit = 0, WINDOW_BYTES

    async def read(self, timeout: float | None = None) -> Received | None:
        """Return the next message, or None once the stream has ended. Raise `TimeoutError` on timeout."""
        if not self._inbox and not self.status:
            loop = asyncio.get_running_loop()
            self._arrived = loop.create_future()
            timer = None if timeout is None else loop.call_later(timeout, self._wake_reader)
            try:
                await self._arrived
            finally:
                if timer:
                    timer.cancel()
        if self._inbox:
            data = self._inbox.popleft()
            self._give_credit()
            try:
                return self._kind.FromString(data)
            except DecodeError:
                self._end_with_protocol_error()
        if self.status:
            return None
        raise TimeoutError

    def send(self, message: Sent) -> None:
        if not self.status:
            self._backlog.append(message.SerializeToString())
            self._send_backlog()

    def close(self, status: StreamStatus) -> None:
        """End the stream after all of its queued messages have been sent."""
        if not self.status:
            self._backlog.append(status)
            self._send_backlog()

    def cancel(self) -> None:
        """End the stream at once, and drop its queued messages."""
        self._end(CANCELLED, notify_peer=not self.is_new)

    def _end_with_protocol_error(self) -> None:
        """End the stream because the other end broke the protocol, and drop the unread messages.

        A runtime runs app code, so it may send anything.
        """
        self._inbox.clear()
        self._end(_PROTOCOL_ERROR, notify_peer=True)

    def _end(self, status: StreamStatus, *, notify_peer: bool = False) -> None:
        if self.status:
            return
        self.status = status
        self._backlog.clear()
        self._chunks.clear()
        if notify_peer:
            self.carrier._add_frame(self._number).end.CopyFrom(
                End(code=status.code.value[0], details=status.details)
            )
        self.carrier._remove_stream(self._number)
        self._wake_reader()
        self.on_end()

    def _wake_reader(self) -> None:
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    def _send_backlog(self) -> None:
        while self._backlog and self._credit > 0 and self.carrier.is_running:
            first = self._backlog[0]
            if isinstance(first, StreamStatus):
                self._end(first, notify_peer=True)
                return
            frame = self.carrier._add_frame(self._number)
            frame.data = chunk = first[self._sent_bytes : self._sent_bytes + _CHUNK_BYTES]
            if self.is_new:
                frame.opens, self.is_new = True, False
            # An empty message counts too, so that the window bounds their number.
            self._credit -= len(chunk) or 1
            self._sent_bytes += len(chunk)
            if self._sent_bytes < len(first):
                frame.has_more = True
            else:
                self._backlog.popleft()
                self._sent_bytes = 0

    def _receive(self, frame: Frame) -> None:
        if frame.credit:
            self._credit += frame.credit
            self._send_backlog()
        elif frame.HasField("end"):
            self._end(
                StreamStatus(_STATUS_CODES.get(frame.end.code, grpc.StatusCode.UNKNOWN), frame.end.details)
            )
        elif self._received_bytes >= WINDOW_BYTES:
            # The other end had no credit for this frame.
            self._end_with_protocol_error()
        else:
            self._chunks.append(chunk := frame.data)
            self._received_bytes += len(chunk) or 1
            if frame.has_more:
                self._give_credit()
            else:
                self._inbox.append(b"".join(self._chunks))
                self._chunks.clear()
                self._wake_reader()

    def _give_credit(self) -> None:
        """Give the other end more credit, but only if the reader has read every whole message."""
        if self._received_bytes >= _CHUNK_BYTES and not self._inbox and not self.status:
            self.carrier._add_frame(self._number).credit = self._received_bytes
            self._received_bytes = 0


class Carrier:
    """The streams that share one gRPC call. Their messages are queued until `run` is called."""

    def __init__(self) -> None:
        self.streams: dict[int, MuxStream[Any, Any]] = {}
        self.is_running = False
        self.on_frames: Callable[[], object] = lambda: None
        self.on_idle: Callable[[], object] = lambda: None
        self._numbers = itertools.count()
        self._unsent, self._has_unsent = Frames(), asyncio.Event()
        # The event that `flush` waits for. It is set once the frames in `_unsent` have been written.
        self._written: asyncio.Event | None = None

    def open(self, kind: type[Received]) -> MuxStream[Received, Any]:
        """Open a new stream, which receives messages of the class `kind`."""
        number = next(self._numbers)
        stream = self.streams[number] = MuxStream(self, number, kind, is_new=True)
        return stream

    async def flush(self) -> None:
        """Wait until what the streams have sent within their windows has left this process."""
        if self.is_running:
            self._written = self._written or asyncio.Event()
            self._has_unsent.set()
            await self._written.wait()

    async def run(self, call: GrpcCall, accept: Callable[[int], None] | None = None) -> None:
        """Send and receive frames until the call ends. `accept` creates each stream that the peer opens."""
        self.is_running = True
        for stream in list(self.streams.values()):
            stream._send_backlog()
        writer = asyncio.create_task(self._write_frames(call))
        try:
            while isinstance(frames := await call.read(), Frames):
                self.on_frames()
                opened = 0
                for frame in frames.frames:
                    if accept and frame.opens:
                        if (opened := opened + 1) % _ACCEPT_BATCH == 0:
                            await asyncio.sleep(0)
                        accept(frame.stream)
                    if receiver := self.streams.get(frame.stream):
                        receiver._receive(frame)
        finally:
            self.is_running = False
            writer.cancel()
            if self._written:
                self._written.set()

    def end_streams(self, status: StreamStatus) -> None:
        for stream in list(self.streams.values()):
            stream._end(status)

    async def _write_frames(self, call: GrpcCall) -> None:
        while await self._has_unsent.wait():
            self._has_unsent.clear()
            frames, self._unsent = self._unsent, Frames()
            written, self._written = self._written, None
            try:
                # A write fails only when the call is over, which the reader sees too.
                with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
                    await call.write(frames)
            finally:
                del frames
                if written:
                    written.set()

    def _add_frame(self, number: int) -> Frame:
        self._has_unsent.set()
        return self._unsent.frames.add(stream=number)

    def _remove_stream(self, number: int) -> None:
        del self.streams[number]
        if not self.streams:
            self.on_idle()


Handler = Callable[[MuxStream[Received, Any]], Awaitable[None]]


async def serve(call: GrpcCall, kind: type[Received], handler: Handler[Received]) -> None:
    """Run `handler` in a task for each stream of a carrier, and cancel it if the engine ends the stream."""
    carrier = Carrier()

    async def handle(stream: MuxStream[Received, Any]) -> None:
        status = StreamStatus(grpc.StatusCode.UNKNOWN, "it had an internal error; see its log")
        try:
            await handler(stream)
            status = OK
        except EndStream as end:
            status = end.status
        except Exception:
            log.exception("A call from the engine failed with an internal error")
        finally:
            stream.on_end = lambda: None
            stream.close(status)

    def accept(number: int) -> None:
        stream = carrier.streams[number] = MuxStream(carrier, number, kind, is_new=False)
        stream.on_end = asyncio.create_task(handle(stream)).cancel

    try:
        await carrier.run(call, accept)
    finally:
        carrier.end_streams(CANCELLED)


async def acknowledge_carrier(context: grpc.aio.ServicerContext[Frames, Frames]) -> None:
    """Tell the engine that this replica has received its carrier. The engine sends nothing before that."""
    await context.send_initial_metadata(((REPLICA_KEY, _THIS_REPLICA),))
