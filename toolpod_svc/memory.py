"""Carries a tool's `app.memory` calls to any engine, and adds the vectors."""

import asyncio
import logging
from typing import TYPE_CHECKING

import grpc
import msgspec

from agentengine._internal import memory_requests as asked
from agentengine._internal.errors import RequestCode
from agentengine._internal.wire.engine_pb2 import MemoryRequest, MemoryResponse
from toolpod_svc.embeddings import Embedder

if TYPE_CHECKING:
    from agentengine._internal.wire.engine_pb2_grpc import EngineServiceAsyncStub

log = logging.getLogger(__name__)

_RESEND_SECONDS = 0.1
_PATIENCE_SECONDS = 10.0
_ENGINE_AWAY = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)
# How many memories that lack this model's vector get one before each search.
_CATCH_UP = 32


def refusal(code: str, message: str) -> Exception:
    """What a tool gets when the engine turns its request away."""
    kind = PermissionError if code == RequestCode.PERMISSION_DENIED else ValueError
    return kind(f"app.memory: {message}")


class MemoryLink:
    """Made on the pod's event loop, and called from the threads that tools run in."""

    def __init__(self, engines: "EngineServiceAsyncStub", embedder: Embedder | None) -> None:
        self._engines = engines
        self._embedder = embedder
        self._pod_loop = asyncio.get_running_loop()

    def __call__(self, execution_id: str, user_id: str, operation: asked.Operation) -> asked.Answer:
        if embedder := self._embedder:
            if isinstance(operation, asked.Save):
                [operation.embedding] = embedder.embed([operation.body.text])
            elif isinstance(operation, asked.Search) and operation.query.strip():
                [operation.embedding] = embedder.embed([operation.query])
                if operation.embedding:
                    self._catch_up(execution_id, user_id, operation.among, embedder)
        answer = self._ask(execution_id, user_id, operation)
        if isinstance(operation, asked.Save) and not answer.acknowledged:
            log.warning("A private memory was not saved, because %s has no user_id.", execution_id)
        return answer

    def _catch_up(self, execution_id: str, user_id: str, among: asked.Among, embedder: Embedder) -> None:
        behind = self._ask(execution_id, user_id, asked.Unembedded(among, embedder.name, _CATCH_UP)).found
        if not behind:
            return
        made = zip(behind, embedder.embed([each.body.text for each in behind]), strict=True)
        if entries := [(each.id, each.updated_at, vector) for each, vector in made if vector]:
            self._ask(execution_id, user_id, asked.SetEmbeddings(entries))

    def _ask(self, execution_id: str, user_id: str, operation: asked.Operation) -> asked.Answer:
        request = MemoryRequest(
            execution_id=execution_id, user_id=user_id, operation=msgspec.json.encode(operation)
        )
        response = asyncio.run_coroutine_threadsafe(self._send(request), self._pod_loop).result()
        if response.error_code:
            raise refusal(response.error_code, response.error)
        return msgspec.json.decode(response.answer, type=asked.Answer)

    async def _send(self, request: MemoryRequest) -> MemoryResponse:
        """Until an engine answers. A write has an id, so only one of its copies takes effect."""
        patience = _PATIENCE_SECONDS
        while True:
            try:
                return await self._engines.UseMemory(request, timeout=patience)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _ENGINE_AWAY:
                    raise RuntimeError(f"app.memory: the engine failed: {error.details()}") from None
                if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    patience *= 2
            await asyncio.sleep(_RESEND_SECONDS)
