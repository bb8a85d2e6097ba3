"""Chooses the worker for each call."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from agentengine._internal.errors import SetupError
from toolpod_svc.memory import MemoryLink
from toolpod_svc.outcomes import CallInterrupted, CallResult, NoWorker, WorkerDied
from toolpod_svc.running import ProgressQueue
from toolpod_svc.workers import messages
from toolpod_svc.workers.handle import NeverStarted, SentCall, WorkerHandle
from toolpod_svc.workers.template import Template

# Each holds a copy of the app, so further calls that need a worker of their own wait their turn.
_MAX_SINGLE_CALL_WORKERS = 16
# How many workers in a row may end before they begin a call.
_MAX_FALSE_STARTS = 3


class WorkerPool:
    """One worker serves all calls, so that they share the app's module state, until it has to be replaced."""

    def __init__(self, template: Template, load: messages.Load, memory: MemoryLink) -> None:
        self._template, self._load, self._memory = template, load, memory
        self._workers: set[WorkerHandle] = set()
        self._shared = self._start_worker()
        self._single_call_workers = asyncio.Semaphore(_MAX_SINGLE_CALL_WORKERS)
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
        await asyncio.gather(*(worker.ended for worker in self._workers))

    @contextlib.asynccontextmanager
    async def worker(self, *, alone: bool) -> AsyncIterator[WorkerHandle]:
        """A worker that has imported the app: the shared one, or a new one for a single call."""
        async with self._single_call_workers if alone else contextlib.nullcontext():
            if self.closed:
                raise asyncio.CancelledError
            worker = self._start_worker() if alone else self._shared_worker()
            try:
                await worker.ready()
                yield worker
            finally:
                if alone:
                    worker.retire()

    def _shared_worker(self) -> WorkerHandle:
        if self._shared.retired and not self.closed:
            self.last_failure = self._shared.import_error
            self._shared = self._start_worker()
        return self._shared

    def _start_worker(self) -> WorkerHandle:
        worker = WorkerHandle(self._template, self._load, self._memory)
        self._workers.add(worker)
        worker.ended.add_done_callback(lambda _: self._workers.discard(worker))
        return worker


class WorkerCall:
    """One run of a call in a worker. It is a `Running`."""

    def __init__(self, pool: WorkerPool, call: messages.Call, *, alone: bool) -> None:
        self._pool, self._call, self._alone = pool, call, alone
        self._sent: tuple[WorkerHandle, SentCall] | None = None
        self._stopping = False
        self.begun: asyncio.Future[None] = asyncio.Future()
        self.result: asyncio.Future[CallResult] = asyncio.create_task(self._run())
        self.progress = ProgressQueue()

    def stop(self) -> None:
        self._stopping = True
        if self._sent:
            self._sent[0].cancel(self._sent[1])
        else:
            self.result.cancel()

    async def time_out(self, seconds: float) -> CallResult | None:
        self._stopping = True
        if not self._sent:
            self.result.cancel()
            return None
        worker, sent = self._sent
        ended = await worker.time_out(sent, seconds)
        if sent.outcome.done():
            await asyncio.wait([self.result])
        return ended

    def abandon(self) -> None:
        if self._sent:
            self._sent[0].abandon(self._sent[1], f"Tool {self._call.name!r} hangs past its timeout")

    async def _run(self) -> CallResult:
        for _ in range(_MAX_FALSE_STARTS):
            try:
                async with self._pool.worker(alone=self._alone) as worker:
                    if not worker.retired:
                        return _result_of(await self._run_in(worker))
            except SetupError as error:
                raise NoWorker(str(error)) from None
            except WorkerDied:
                if self._pool.closed:
                    raise asyncio.CancelledError from None
                raise
            except NeverStarted:
                self._sent = None
                if self._stopping:
                    raise asyncio.CancelledError from None
        raise NoWorker(f"{_MAX_FALSE_STARTS} tool workers in a row ended before they began it.")

    def _run_in(self, worker: WorkerHandle) -> asyncio.Future[messages.Outcome]:
        self._sent = worker, worker.run(self._call, self.progress)
        if not self.begun.done():
            self.begun.set_result(None)
        return asyncio.shield(self._sent[1].outcome)


def _result_of(outcome: messages.Outcome) -> CallResult:
    match outcome:
        case messages.Finished():
            return outcome.ended
        case messages.Interrupted():
            raise CallInterrupted
        case messages.Cancelled():
            raise asyncio.CancelledError
