"""Forwards a tool's `app.memory` requests to any engine, and adds their embeddings."""

import asyncio
import contextvars
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import grpc
import msgspec

from agentengine._internal import memory_requests
from agentengine._internal.backoff import Backoff
from agentengine._internal.errors import RequestCode
from agentengine._internal.wire.engine_pb2 import MemoryRequest, MemoryResponse
from toolpod_svc.embeddings import Embedder

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_FIRST_TIMEOUT_SECONDS = 10.0
_RETRYABLE_CODES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
# Before each search, up to this many memories that lack this model's embedding get one.
_BACKFILL_BATCH_SIZE = 32
_MAX_EMBEDDINGS_AT_ONCE = 64


class MemoryFailure(Exception):
    """The engine rejected a request with this code. The code is empty if the engine itself failed."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def error_for_tool(code: str, message: str) -> Exception:
    """Return the exception that a tool gets for a `MemoryFailure`."""
    kind = {"": RuntimeError, RequestCode.PERMISSION_DENIED: PermissionError}.get(code, ValueError)
    return kind(f"app.memory: {message}")


class MemoryProxy:
    """Serves the workers' memory requests, so that they need neither gRPC nor their own embedding model."""

    def __init__(self, engines: "EngineServiceAsyncStub", embedder: Embedder | None) -> None:
        self._engines = engines
        self._embedder = embedder
        self._threads = ThreadPoolExecutor(_MAX_EMBEDDINGS_AT_ONCE)

    async def execute(
        self, execution_id: str, user_id: str, operation: memory_requests.Operation
    ) -> memory_requests.MemoryReply:
        """Embed the operation's text, and have an engine run the operation. Raises `MemoryFailure`."""
        if embedder := self._embedder:
            if isinstance(operation, memory_requests.Save):
                [operation.embedding] = await self._embed(embedder, [operation.body.text])
            elif isinstance(operation, memory_requests.Search) and operation.query.strip():
                [operation.embedding] = await self._embed(embedder, [operation.query])
                if operation.embedding:
                    await self._backfill_embeddings(execution_id, user_id, operation.among, embedder)
        answer = await self._request(execution_id, user_id, operation)
        if isinstance(operation, memory_requests.Save) and not answer.acknowledged:
            log.warning("A private memory was not saved, because %s has no user_id.", execution_id)
        return answer

    async def _embed(self, embedder: Embedder, texts: list[str]) -> list[memory_requests.Embedding | None]:
        run_in_context = contextvars.copy_context().run
        return await asyncio.wrap_future(self._threads.submit(run_in_context, embedder.embed, texts))

    async def _backfill_embeddings(
        self, execution_id: str, user_id: str, scope: memory_requests.MemoryFilter, embedder: Embedder
    ) -> None:
        """Embed some memories in this scope that lack this model's vector, so that a search finds them."""
        unembedded = memory_requests.Unembedded(scope, embedder.name, _BACKFILL_BATCH_SIZE)
        memories = (await self._request(execution_id, user_id, unembedded)).found
        if not memories:
            return
        pairs = zip(memories, await self._embed(embedder, [each.body.text for each in memories]), strict=True)
        if entries := [(each.id, each.updated_at, vector) for each, vector in pairs if vector]:
            await self._request(execution_id, user_id, memory_requests.SetEmbeddings(entries))

    async def _request(
        self, execution_id: str, user_id: str, operation: memory_requests.Operation
    ) -> memory_requests.MemoryReply:
        request = MemoryRequest(
            execution_id=execution_id, user_id=user_id, operation=msgspec.json.encode(operation)
        )
        response = await self._send_with_retries(request)
        if response.error_code:
            raise MemoryFailure(response.error_code, response.error)
        return msgspec.json.decode(response.answer, type=memory_requests.MemoryReply)

    async def _send_with_retries(self, request: MemoryRequest) -> MemoryResponse:
        """Send the request until an engine answers. A write has an id, so it takes effect only once."""
        timeout, backoff = _FIRST_TIMEOUT_SECONDS, Backoff(0.1, 2)
        while True:
            try:
                return await self._engines.UseMemory(request, timeout=timeout)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _RETRYABLE_CODES:
                    raise MemoryFailure("", f"the engine failed: {error.details()}") from None
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    timeout *= 2
            await backoff.pause()
