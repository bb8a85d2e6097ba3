"""Carries a tool's `app.memory` calls to any engine, and adds the vectors."""

import asyncio
import contextvars
import logging
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import grpc
import msgspec

from agentengine._internal import memory_requests as asked
from agentengine._internal.backoff import Backoff
from agentengine._internal.errors import RequestCode
from agentengine._internal.wire.engine_pb2 import MemoryRequest, MemoryResponse
from toolpod_svc.embeddings import Embedder

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 10.0
_ENGINE_AWAY = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
# How many memories that lack this model's vector get one before each search.
_CATCH_UP = 32
_MAX_EMBEDDINGS_AT_ONCE = 64


class MemoryFailure(Exception):
    """The engine refused a request with this code, or failed with none."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def refusal(code: str, message: str) -> Exception:
    """What a tool gets for a `MemoryFailure`."""
    kind = {"": RuntimeError, RequestCode.PERMISSION_DENIED: PermissionError}.get(code, ValueError)
    return kind(f"app.memory: {message}")


class MemoryLink:
    """Serves the workers' requests, so that they need neither gRPC nor a copy of the embedding model."""

    def __init__(self, engines: "EngineServiceAsyncStub", embedder: Embedder | None) -> None:
        self._engines = engines
        self._embedder = embedder
        self._threads = ThreadPoolExecutor(_MAX_EMBEDDINGS_AT_ONCE)

    async def use(self, execution_id: str, user_id: str, operation: asked.Operation) -> asked.Answer:
        """Raises `MemoryFailure`."""
        if embedder := self._embedder:
            if isinstance(operation, asked.Save):
                [operation.embedding] = await self._embed(embedder, [operation.body.text])
            elif isinstance(operation, asked.Search) and operation.query.strip():
                [operation.embedding] = await self._embed(embedder, [operation.query])
                if operation.embedding:
                    await self._catch_up(execution_id, user_id, operation.among, embedder)
        answer = await self._ask(execution_id, user_id, operation)
        if isinstance(operation, asked.Save) and not answer.acknowledged:
            log.warning("A private memory was not saved, because %s has no user_id.", execution_id)
        return answer

    async def _embed(self, embedder: Embedder, texts: list[str]) -> list[asked.Embedding | None]:
        in_turn = contextvars.copy_context().run
        return await asyncio.wrap_future(self._threads.submit(in_turn, embedder.embed, texts))

    async def _catch_up(
        self, execution_id: str, user_id: str, among: asked.Among, embedder: Embedder
    ) -> None:
        unembedded = asked.Unembedded(among, embedder.name, _CATCH_UP)
        behind = (await self._ask(execution_id, user_id, unembedded)).found
        if not behind:
            return
        made = zip(behind, await self._embed(embedder, [each.body.text for each in behind]), strict=True)
        if entries := [(each.id, each.updated_at, vector) for each, vector in made if vector]:
            await self._ask(execution_id, user_id, asked.SetEmbeddings(entries))

    async def _ask(self, execution_id: str, user_id: str, operation: asked.Operation) -> asked.Answer:
        request = MemoryRequest(
            execution_id=execution_id, user_id=user_id, operation=msgspec.json.encode(operation)
        )
        response = await self._send(request)
        if response.error_code:
            raise MemoryFailure(response.error_code, response.error)
        return msgspec.json.decode(response.answer, type=asked.Answer)

    async def _send(self, request: MemoryRequest) -> MemoryResponse:
        """Until an engine answers. A write has an id, so only one of its copies takes effect."""
        patience, backoff = _PATIENCE_SECONDS, Backoff(0.1, 2)
        while True:
            try:
                return await self._engines.UseMemory(request, timeout=patience)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _ENGINE_AWAY:
                    raise MemoryFailure("", f"the engine failed: {error.details()}") from None
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    patience *= 2
            await backoff.pause()
