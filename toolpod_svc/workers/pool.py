"""The pod's side of the workers: it chooses one for each call, sends the call, and waits for the result.

`tool_calls` starts a `WorkerCallHandle`, which gets a `WorkerProcess` from the `WorkerPool` and sends it a
`RunCall` message. Next, `main` receives that message in the worker.
"""

import asyncio
import contextlib
import itertools
import logging
import socket
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from agentengine._internal.errors import SetupError
from agentengine._internal.telemetry import tracing
from agentengine._internal.wire.common_pb2 import Progress
from toolpod_svc.call_handle import ProgressQueue
from toolpod_svc.memory import MemoryFailure, MemoryProxy
from toolpod_svc.outcomes import CallInterrupted, CallResult, NoWorker, WorkerDied
from toolpod_svc.workers import messages
from toolpod_svc.workers.template import Template, WorkerSockets

log = logging.getLogger(__name__)

# Each isolated worker holds a copy of the app, so their number is limited, and further calls wait.
_MAX_ISOLATED_WORKERS = 16
# How many workers in a row may end before they begin a call.
_MAX_FAILED_STARTS = 3
_IMPORT_SECONDS = 600
# A worker that has not started a call after this long counts as stuck, as when the GIL is never released.
_STUCK_SECONDS = 60
# The time for a worker to send its last spans and run the app's `atexit` functions.
_EXIT_SECONDS = 4
# The time for a call that has timed out to unwind, and for its `timeout_error_function`.
_TIMEOUT_REPLY_SECONDS = 10


class NeverStarted(Exception):
    """The worker ended before it began the call, so another may run it."""


@dataclass(eq=False)
class SentCall:
    """The pod's record of a call that it has sent to a worker."""

    id: int
    progress: ProgressQueue
    outcome: asyncio.Future[messages.Outcome] = field(default_factory=asyncio.Future)
    started: bool = False
    # Whether a retired worker is ended without waiting for this call.
    abandoned: bool = False


class WorkerProcess:
    """Starts a worker, sends it calls, and learns how each of them and the worker itself end.

    A retired worker gets no new calls, and is ended once only abandoned ones are left.
    """

    def __init__(self, template: Template, load_message: messages.LoadApp, memory: MemoryProxy) -> None:
        self._template, self._load_message, self._memory = template, load_message, memory
        self._ids = itertools.count()
        self._calls: dict[int, SentCall] = {}
        self._timeout_replies: dict[int, asyncio.Future[CallResult | None]] = {}
        self._memory_requests: set[asyncio.Task[None]] = set()
        self._writer: asyncio.StreamWriter | None = None
        # Done once the import has ended. Its result is the error message, or is empty.
        self._loaded: asyncio.Future[str] = asyncio.Future()
        self._import_deadline = time.monotonic() + _IMPORT_SECONDS
        self._closing = asyncio.Event()
        self.retired = False
        self.exited = asyncio.create_task(self._supervise())

    @property
    def import_error(self) -> str:
        """Why the worker could not import the app. It is empty during the import and after a success."""
        return self._loaded.result() if self._loaded.done() else ""

    async def ready(self) -> None:
        """Wait until the worker has imported the app. Raises `SetupError`."""
        if not self._loaded.done():
            await asyncio.wait([self._loaded], timeout=self._import_deadline - time.monotonic())
        slow = f"A tool worker did not import the app within {_IMPORT_SECONDS} s."
        if error := self._loaded.result() if self._loaded.done() else slow:
            self.retire()
            raise SetupError(error)

    def run(self, call: messages.CallSpec, progress: ProgressQueue) -> SentCall:
        sent = SentCall(next(self._ids), progress)
        self._calls[sent.id] = sent
        self._send(messages.RunCall(sent.id, call))
        check = asyncio.get_running_loop().call_later(_STUCK_SECONDS, self._check_started, sent)
        sent.outcome.add_done_callback(lambda _: check.cancel())
        return sent

    def cancel(self, sent: SentCall) -> None:
        self._send(messages.Cancel(sent.id))

    async def time_out(self, sent: SentCall, seconds: float) -> CallResult | None:
        """Tell the worker that the call timed out, and return the call's result for that.

        Return None if the worker gives none in time, as when a tool holds the GIL.
        """
        answer = self._timeout_replies[sent.id] = asyncio.Future()
        self._send(messages.TimeOut(sent.id, seconds))
        either: list[asyncio.Future[Any]] = [answer, self.exited]
        try:
            await asyncio.wait(either, timeout=_TIMEOUT_REPLY_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            return answer.result() if answer.done() else None
        finally:
            del self._timeout_replies[sent.id]

    def abandon(self, sent: SentCall, reason: str) -> None:
        """Give up on a call that hangs, and retire the worker, since only its exit can end that call."""
        if not sent.outcome.done():
            if not self.retired:
                log.warning("%s, so its worker is replaced once its other calls have ended.", reason)
            sent.abandoned = True
            self.retire()

    def retire(self) -> None:
        """Give the worker no new calls, and close it as soon as it has only abandoned ones."""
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
        """Run the worker process until it ends, and then fail each call that it still had."""
        try:
            exit_reason = await self._run_process(self._template.start_worker())
        except OSError as error:
            exit_reason = f"could not be started ({error.strerror})"
        self.close()
        for request in self._memory_requests:
            request.cancel()
        if not self._loaded.done():
            self._loaded.set_result(f"A tool worker {exit_reason} before it had imported the app.")
        while self._calls:
            sent = self._calls.pop(next(iter(self._calls)))
            sent.outcome.set_exception(WorkerDied(exit_reason) if sent.started else NeverStarted())

    async def _run_process(self, sockets: WorkerSockets) -> str:
        """Talk to the process until it has ended and all its messages are read. Return how it ended."""
        _, writer = await asyncio.open_unix_connection(sock=sockets.to_worker)
        reader, unused = await asyncio.open_unix_connection(sock=sockets.from_worker)
        exit_report, lifeline = await asyncio.open_unix_connection(sock=sockets.lifeline)
        self._writer = writer
        self._send(self._load_message)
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
            exit_reason = (await exited).decode() or "was lost"
            # A child of the worker may hold the socket open. This ends the reading after what was sent.
            with contextlib.suppress(OSError):
                sockets.from_worker.shutdown(socket.SHUT_RD)
            await reading
        if not expected:
            log.warning("A tool worker %s, with %d calls running.", exit_reason, len(self._calls))
        return exit_reason

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                [length] = messages.LENGTH.unpack(await reader.readexactly(messages.LENGTH.size))
                self._handle(messages.from_worker.decode(await reader.readexactly(length)))

    def _handle(self, message: messages.FromWorker) -> None:
        match message:
            case messages.AppLoaded():
                self._loaded.set_result(message.error)
            case messages.Started():
                self._calls[message.id].started, self._calls[message.id].abandoned = True, False
            # A thread that the call started may emit after the call has ended.
            case messages.Emitted() if sent := self._calls.get(message.id):
                sent.progress.put(Progress(name=message.name, data=message.data))
            case messages.TimedOut() if answer := self._timeout_replies.get(message.id):
                answer.set_result(message.call_result)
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
            answer = await self._memory.execute(request.execution_id, request.user_id, request.operation)
        except MemoryFailure as failure:
            self._send(messages.MemoryAnswer(request.id, error_code=failure.code, error=str(failure)))
        else:
            self._send(messages.MemoryAnswer(request.id, answer))


class WorkerPool:
    """Starts workers, and provides one for each call.

    One worker serves all calls, so that they share the app's module state, until it has to be replaced. A
    call that runs again after its worker died gets an isolated worker.
    """

    def __init__(self, template: Template, load_message: messages.LoadApp, memory: MemoryProxy) -> None:
        self._template, self._load_message, self._memory = template, load_message, memory
        self._workers: set[WorkerProcess] = set()
        self._shared = self._start_worker()
        self._isolated_workers = asyncio.Semaphore(_MAX_ISOLATED_WORKERS)
        self.closed = False
        # Why the shared worker before this one could not import the app, if it could not.
        self.last_failure = ""

    async def ready(self) -> None:
        """Wait until the shared worker has imported the app. Raises `SetupError`."""
        await self._shared_worker().ready()

    async def aclose(self) -> None:
        self.closed = True
        for worker in self._workers:
            worker.close()
        await asyncio.gather(*(worker.exited for worker in self._workers))

    @contextlib.asynccontextmanager
    async def worker(self, *, isolated: bool) -> AsyncIterator[WorkerProcess]:
        """Yield a worker that has imported the app: the shared one, or a new one if `isolated`."""
        async with self._isolated_workers if isolated else contextlib.nullcontext():
            if self.closed:
                raise asyncio.CancelledError
            worker = self._start_worker() if isolated else self._shared_worker()
            try:
                await worker.ready()
                yield worker
            finally:
                if isolated:
                    worker.retire()

    def _shared_worker(self) -> WorkerProcess:
        if self._shared.retired and not self.closed:
            self.last_failure = self._shared.import_error
            self._shared = self._start_worker()
        return self._shared

    def _start_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self._template, self._load_message, self._memory)
        self._workers.add(worker)
        worker.exited.add_done_callback(lambda _: self._workers.discard(worker))
        return worker


class WorkerCallHandle:
    """The `CallHandle` of a call in a worker. If a worker ends before it starts the call, another gets it."""

    def __init__(self, pool: WorkerPool, call: messages.CallSpec, *, isolated: bool) -> None:
        self._pool, self._call, self._isolated = pool, call, isolated
        self._sent: tuple[WorkerProcess, SentCall] | None = None
        self._cancelling = False
        self.dispatched: asyncio.Future[None] = asyncio.Future()
        self.result: asyncio.Future[CallResult] = asyncio.create_task(self._run())
        self.progress = ProgressQueue()

    def cancel(self) -> None:
        self._cancelling = True
        if self._sent:
            self._sent[0].cancel(self._sent[1])
        else:
            self.result.cancel()

    async def time_out(self, seconds: float) -> CallResult | None:
        self._cancelling = True
        if not self._sent:
            self.result.cancel()
            return None
        worker, sent = self._sent
        call_result = await worker.time_out(sent, seconds)
        if sent.outcome.done():
            await asyncio.wait([self.result])
        return call_result

    def abandon(self) -> None:
        if self._sent:
            self._sent[0].abandon(self._sent[1], f"Tool {self._call.name!r} hangs past its timeout")

    async def _run(self) -> CallResult:
        for _ in range(_MAX_FAILED_STARTS):
            try:
                async with self._pool.worker(isolated=self._isolated) as worker:
                    if not worker.retired:
                        return _unwrap(await self._send_to(worker))
            except SetupError as error:
                raise NoWorker(str(error)) from None
            except WorkerDied:
                if self._pool.closed:
                    raise asyncio.CancelledError from None
                raise
            except NeverStarted:
                self._sent = None
                if self._cancelling:
                    raise asyncio.CancelledError from None
        raise NoWorker(f"{_MAX_FAILED_STARTS} tool workers in a row ended before they began it.")

    def _send_to(self, worker: WorkerProcess) -> asyncio.Future[messages.Outcome]:
        self._sent = worker, worker.run(self._call, self.progress)
        if not self.dispatched.done():
            self.dispatched.set_result(None)
        return asyncio.shield(self._sent[1].outcome)


def _unwrap(outcome: messages.Outcome) -> CallResult:
    match outcome:
        case messages.Finished():
            return outcome.call_result
        case messages.Interrupted():
            raise CallInterrupted
        case messages.Cancelled():
            raise asyncio.CancelledError
