"""The pod's end of one worker process."""

import asyncio
import contextlib
import itertools
import logging
import socket
import time
from dataclasses import dataclass, field
from typing import Any

from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Progress
from toolpod_svc.memory import MemoryFailure, MemoryLink
from toolpod_svc.outcomes import CallResult, WorkerDied
from toolpod_svc.running import ProgressQueue
from toolpod_svc.workers import messages
from toolpod_svc.workers.template import Template, WorkerSockets

log = logging.getLogger(__name__)

_IMPORT_SECONDS = 600
# A worker that has not read a call after this long is taken to be stuck, as under a GIL that is never freed.
_STUCK_SECONDS = 60
# The time for a worker to send its last spans and run the app's `atexit` functions.
_EXIT_SECONDS = 4
# The time for a call that has timed out to unwind, and for its `timeout_error_function`.
_ANSWER_SECONDS = 10


class NeverStarted(Exception):
    """The worker ended before it began the call, so another may run it."""


@dataclass(eq=False)
class SentCall:
    id: int
    progress: ProgressQueue
    outcome: asyncio.Future[messages.Outcome] = field(default_factory=asyncio.Future)
    started: bool = False
    # Whether a retired worker is ended without waiting for this call.
    abandoned: bool = False


class WorkerHandle:
    """Starts a worker, sends it calls, and learns how each of them and the worker itself end.

    A retired worker gets no new calls, and is ended once only abandoned ones are left.
    """

    def __init__(self, template: Template, load: messages.Load, memory: MemoryLink) -> None:
        self._template, self._load, self._memory = template, load, memory
        self._ids = itertools.count()
        self._calls: dict[int, SentCall] = {}
        self._timing_out: dict[int, asyncio.Future[CallResult | None]] = {}
        self._memory_requests: set[asyncio.Task[None]] = set()
        self._writer: asyncio.StreamWriter | None = None
        # Done once the import has ended, with why it failed, if it did.
        self._loaded: asyncio.Future[str] = asyncio.Future()
        self._import_deadline = time.monotonic() + _IMPORT_SECONDS
        self._closing = asyncio.Event()
        self.retired = False
        self.ended = asyncio.create_task(self._supervise())

    @property
    def import_error(self) -> str:
        return self._loaded.result() if self._loaded.done() else ""

    async def ready(self) -> None:
        """Wait until the worker has imported the app. Raises `SetupError`."""
        if not self._loaded.done():
            await asyncio.wait([self._loaded], timeout=self._import_deadline - time.monotonic())
        slow = f"A tool worker did not import the app within {_IMPORT_SECONDS} s."
        if error := self._loaded.result() if self._loaded.done() else slow:
            self.retire()
            raise SetupError(error)

    def run(self, call: messages.Call, progress: ProgressQueue) -> SentCall:
        sent = SentCall(next(self._ids), progress)
        self._calls[sent.id] = sent
        self._send(messages.Run(sent.id, call))
        check = asyncio.get_running_loop().call_later(_STUCK_SECONDS, self._check_started, sent)
        sent.outcome.add_done_callback(lambda _: check.cancel())
        return sent

    def cancel(self, sent: SentCall) -> None:
        self._send(messages.Cancel(sent.id))

    async def time_out(self, sent: SentCall, seconds: float) -> CallResult | None:
        """What the call gives for its timeout. None if the worker does not say, as under a held GIL."""
        answer = self._timing_out[sent.id] = asyncio.Future()
        self._send(messages.TimeOut(sent.id, seconds))
        either: list[asyncio.Future[Any]] = [answer, self.ended]
        try:
            await asyncio.wait(either, timeout=_ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else None
        finally:
            del self._timing_out[sent.id]

    def abandon(self, sent: SentCall, why: str) -> None:
        if not sent.outcome.done():
            if not self.retired:
                log.warning("%s, so its worker is replaced once its other calls have ended.", why)
            sent.abandoned = True
            self.retire()

    def retire(self) -> None:
        self.retired = True
        if all(each.abandoned for each in self._calls.values()):
            self.close()

    def close(self) -> None:
        """Ask the worker to exit now, and kill it if it does not."""
        self.retired = True
        self._closing.set()

    def _check_started(self, sent: SentCall) -> None:
        if not sent.started:
            self.abandon(sent, f"A tool call has waited {_STUCK_SECONDS} s to start")

    def _send(self, message: messages.ToWorker) -> None:
        if self._writer and not self._closing.is_set() and not self._writer.is_closing():
            self._writer.write(messages.encode(message))

    async def _supervise(self) -> None:
        try:
            how = await self._run_process(self._template.start_worker())
        except OSError as error:
            how = f"could not be started ({error.strerror})"
        self.close()
        for request in self._memory_requests:
            request.cancel()
        if not self._loaded.done():
            self._loaded.set_result(f"A tool worker {how} before it had imported the app.")
        while self._calls:
            sent = self._calls.pop(next(iter(self._calls)))
            sent.outcome.set_exception(WorkerDied(how) if sent.started else NeverStarted())

    async def _run_process(self, sockets: WorkerSockets) -> str:
        """Returns how the process ended, once all that it sent has been read."""
        _, writer = await asyncio.open_unix_connection(sock=sockets.to_worker)
        reader, unused = await asyncio.open_unix_connection(sock=sockets.from_worker)
        exit_report, lifeline = await asyncio.open_unix_connection(sock=sockets.lifeline)
        self._writer = writer
        self._send(self._load)
        reading, exited = asyncio.create_task(self._read(reader)), asyncio.create_task(exit_report.read())
        closing = asyncio.create_task(self._closing.wait())
        with contextlib.closing(writer), contextlib.closing(unused), contextlib.closing(lifeline):
            await asyncio.wait([reading, exited, closing], return_when=asyncio.FIRST_COMPLETED)
            expected = self._closing.is_set() or not self._loaded.done() or self.import_error
            self.close()
            if not writer.is_closing():
                writer.write_eof()
            await asyncio.wait([exited], timeout=_EXIT_SECONDS)
            lifeline.write_eof()
            how = (await exited).decode() or "was lost"
            # A child of the worker may hold the socket open. This ends the reading after what was sent.
            with contextlib.suppress(OSError):
                sockets.from_worker.shutdown(socket.SHUT_RD)
            await reading
        if not expected:
            log.warning("A tool worker %s, with %d calls running.", how, len(self._calls))
        return how

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                [length] = messages.LENGTH.unpack(await reader.readexactly(messages.LENGTH.size))
                self._handle(messages.from_worker.decode(await reader.readexactly(length)))

    def _handle(self, message: messages.FromWorker) -> None:
        match message:
            case messages.Loaded():
                self._loaded.set_result(message.error)
            case messages.Started():
                self._calls[message.id].started, self._calls[message.id].abandoned = True, False
            # A thread that the call started may emit after the call has ended.
            case messages.Emitted() if sent := self._calls.get(message.id):
                sent.progress.put(Progress(name=message.name, data=message.data))
            case messages.TimedOut() if answer := self._timing_out.get(message.id):
                answer.set_result(message.ended)
            case messages.Ended():
                self._calls.pop(message.id).outcome.set_result(message.outcome)
                if self.retired:
                    self.retire()
            case messages.UseMemory():
                self._memory_requests.add(task := asyncio.create_task(self._use_memory(message)))
                task.add_done_callback(self._memory_requests.discard)

    async def _use_memory(self, request: messages.UseMemory) -> None:
        # The span is never ended or exported. It names the turn in what is logged here.
        tracing.Span("", request.execution_id, request.trace).make_current()
        try:
            answer = await self._memory.use(request.execution_id, request.user_id, request.operation)
        except MemoryFailure as failure:
            self._send(messages.MemoryAnswer(request.id, error_code=failure.code, error=str(failure)))
        else:
            self._send(messages.MemoryAnswer(request.id, answer))
