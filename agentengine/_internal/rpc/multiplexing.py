"""Many streams on one long-lived gRPC call, the carrier. What they send at one time travels as one message.

The engine opens each stream, and either end may close it. As in HTTP/2, a stream has a window, so one with a
large message or a slow reader holds up no other.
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

# The header with which a service answers a carrier. It tells this process from the other replicas.
REPLICA_KEY = "replica"
_THIS_REPLICA = secrets.token_hex(8)

WINDOW_BYTES = 1024 * 1024
_PIECE_BYTES = WINDOW_BYTES // 2
# So many streams begin in one round of the loop. The service's lag then shows whether it has room for more.
_OPENS_AT_ONCE = 8
_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Status(NamedTuple):
    """How a stream has ended."""

    code: grpc.StatusCode
    details: str = ""


OK, CANCELLED = Status(grpc.StatusCode.OK), Status(grpc.StatusCode.CANCELLED, "it ended the call")
_BROKEN = Status(grpc.StatusCode.INTERNAL, "it broke the protocol")


class Abort(Exception):
    """Raised by a stream's handler, to end the stream with this status."""

    def __init__(self, code: grpc.StatusCode, details: str) -> None:
        super().__init__(details)
        self.status = Status(code, details)


class Call(Protocol):
    """Either end of a gRPC call."""

    async def read(self) -> object: ...

    async def write(self, message: Frames, /) -> None: ...


class Stream(Generic[Received, Sent]):
    """One end of a stream. What is sent after its end is dropped."""

    def __init__(self, carrier: "Carrier", number: int, kind: type[Received], *, is_new: bool) -> None:
        self.carrier, self._number, self._kind = carrier, number, kind
        # Whether the other end has yet to hear of it.
        self.is_new = is_new
        self.status: Status | None = None
        self.on_end: Callable[[], object] = lambda: None
        self._inbox: deque[bytes] = deque()
        self._pieces: list[bytes] = []
        self._arrived: asyncio.Future[None] | None = None
        # The bytes that have come since the other end was last given credit.
        self._received_bytes = 0
        # What waits for credit, and how much of the first message has gone.
        self._backlog: deque[bytes | Status] = deque()
        self._sent_bytes, self._credit = 0, WINDOW_BYTES

    async def read(self, timeout: float | None = None) -> Received | None:
        """The next message, or None once the stream has ended. Raises `TimeoutError`."""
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
                self._break()
        if self.status:
            return None
        raise TimeoutError

    def send(self, message: Sent) -> None:
        if not self.status:
            self._backlog.append(message.SerializeToString())
            self._send_backlog()

    def close(self, status: Status) -> None:
        """End the stream once all that it has sent has gone."""
        if not self.status:
            self._backlog.append(status)
            self._send_backlog()

    def cancel(self) -> None:
        """End the stream now."""
        self._end(CANCELLED, tell=not self.is_new)

    def _break(self) -> None:
        """End the stream and drop what is unread. A runtime runs app code, so it may send anything."""
        self._inbox.clear()
        self._end(_BROKEN, tell=True)

    def _end(self, status: Status, *, tell: bool = False) -> None:
        if self.status:
            return
        self.status = status
        self._backlog.clear()
        self._pieces.clear()
        if tell:
            self.carrier._add(self._number).end.CopyFrom(
                End(code=status.code.value[0], details=status.details)
            )
        self.carrier._forget(self._number)
        self._wake_reader()
        self.on_end()

    def _wake_reader(self) -> None:
        if self._arrived and not self._arrived.done():
            self._arrived.set_result(None)

    def _send_backlog(self) -> None:
        while self._backlog and self._credit > 0 and self.carrier.is_running:
            first = self._backlog[0]
            if isinstance(first, Status):
                self._end(first, tell=True)
                return
            frame = self.carrier._add(self._number)
            frame.data = piece = first[self._sent_bytes : self._sent_bytes + _PIECE_BYTES]
            if self.is_new:
                frame.opens, self.is_new = True, False
            # An empty message counts too, so that the window bounds their number.
            self._credit -= len(piece) or 1
            self._sent_bytes += len(piece)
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
            self._end(Status(_CODES.get(frame.end.code, grpc.StatusCode.UNKNOWN), frame.end.details))
        elif self._received_bytes >= WINDOW_BYTES:
            # The other end had no credit for this frame.
            self._break()
        else:
            self._pieces.append(piece := frame.data)
            self._received_bytes += len(piece) or 1
            if frame.has_more:
                self._give_credit()
            else:
                self._inbox.append(b"".join(self._pieces))
                self._pieces.clear()
                self._wake_reader()

    def _give_credit(self) -> None:
        """Only a reader that has caught up is sent more."""
        if self._received_bytes >= _PIECE_BYTES and not self._inbox and not self.status:
            self.carrier._add(self._number).credit = self._received_bytes
            self._received_bytes = 0


class Carrier:
    """The streams of one gRPC call. Nothing that they send leaves before `run`."""

    def __init__(self) -> None:
        self.streams: dict[int, Stream[Any, Any]] = {}
        self.is_running = False
        self.on_frames: Callable[[], object] = lambda: None
        self.on_idle: Callable[[], object] = lambda: None
        self._numbers = itertools.count()
        self._unsent, self._has_unsent = Frames(), asyncio.Event()
        # Set once what is unsent now has been written.
        self._written: asyncio.Event | None = None

    def open(self, kind: type[Received]) -> Stream[Received, Any]:
        """A new stream, whose answers are of this kind."""
        number = next(self._numbers)
        stream = self.streams[number] = Stream(self, number, kind, is_new=True)
        return stream

    async def flush(self) -> None:
        """Wait until what the streams have sent within their windows has left this process."""
        if self.is_running:
            self._written = self._written or asyncio.Event()
            self._has_unsent.set()
            await self._written.wait()

    async def run(self, call: Call, accept: Callable[[int], None] | None = None) -> None:
        """Carry frames both ways until the call ends. `accept` makes each stream that the other end opens."""
        self.is_running = True
        for stream in list(self.streams.values()):
            stream._send_backlog()
        writer = asyncio.create_task(self._write(call))
        try:
            while isinstance(frames := await call.read(), Frames):
                self.on_frames()
                opened = 0
                for frame in frames.frames:
                    if accept and frame.opens:
                        if (opened := opened + 1) % _OPENS_AT_ONCE == 0:
                            await asyncio.sleep(0)
                        accept(frame.stream)
                    if receiver := self.streams.get(frame.stream):
                        receiver._receive(frame)
        finally:
            self.is_running = False
            writer.cancel()
            if self._written:
                self._written.set()

    def end_streams(self, status: Status) -> None:
        for stream in list(self.streams.values()):
            stream._end(status)

    async def _write(self, call: Call) -> None:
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

    def _add(self, number: int) -> Frame:
        self._has_unsent.set()
        return self._unsent.frames.add(stream=number)

    def _forget(self, number: int) -> None:
        del self.streams[number]
        if not self.streams:
            self.on_idle()


Handler = Callable[[Stream[Received, Any]], Awaitable[None]]


async def serve(call: Call, kind: type[Received], handler: Handler[Received]) -> None:
    """Run the handler for each stream of a carrier. It is cancelled if the engine ends that stream."""
    carrier = Carrier()

    async def handle(stream: Stream[Received, Any]) -> None:
        status = Status(grpc.StatusCode.UNKNOWN, "it met a fault; see its log")
        try:
            await handler(stream)
            status = OK
        except Abort as abort:
            status = abort.status
        except Exception:
            log.exception("A call from the engine met a fault")
        finally:
            stream.on_end = lambda: None
            stream.close(status)

    def accept(number: int) -> None:
        stream = carrier.streams[number] = Stream(carrier, number, kind, is_new=False)
        stream.on_end = asyncio.create_task(handle(stream)).cancel

    try:
        await carrier.run(call, accept)
    finally:
        carrier.end_streams(CANCELLED)


async def answer(context: grpc.aio.ServicerContext[Frames, Frames]) -> None:
    """Tell the engine that this replica has its carrier. It sends nothing before that."""
    await context.send_initial_metadata(((REPLICA_KEY, _THIS_REPLICA),))
