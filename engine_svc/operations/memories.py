"""Lists and erases memories, for an operator."""

import msgspec

from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import memory_service_pb2 as api
from engine_svc.operations import paging, views
from engine_svc.store import listing, memories
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.memories import Memory
from engine_svc.validation import check_id, check_label


class Memories:
    """Serves ListMemories and DeleteMemory. Tools reach memory through `engine_svc.memory` instead."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.ListMemoriesRequest) -> api.ListMemoriesResponse:
        check_label("user_id", request.user_id)
        size = paging.page_size(request.limit)
        start = [paging.decode_token(request.page_token, paging.Id)] if request.page_token else None
        records = await listing.newest(self._db, Memory, {"user_id": request.user_id}, start, size + 1)
        page, token = paging.page(((each.id, _view(each)) for each in records), size)
        return api.ListMemoriesResponse(memories=page, next_page_token=token)

    async def delete(self, request: api.DeleteMemoryRequest) -> api.DeleteMemoryResponse:
        check_id("id", request.id)
        while memory := await find(self._db, Memory, id=request.id):
            if request.user_id and request.user_id != memory.user_id:
                raise RequestError(
                    RequestCode.PERMISSION_DENIED,
                    f"Memory {memory.id} belongs to another user. Give its own user_id.",
                )
            if await self._db.try_write(*memories.erase(self._db, memory), when_full="use reserve"):
                await self._db.scrub()
                return api.DeleteMemoryResponse()
        raise RequestError(RequestCode.NOT_FOUND, f"There is no memory {request.id}. Check the id.")


def _view(memory: Memory) -> api.Memory:
    saved = memory.decoded_body
    return api.Memory(
        id=memory.id,
        kind=memory.kind,
        user_id=memory.user_id,
        visibility=memory.visibility,
        content=saved.content,
        details_json=msgspec.json.encode(saved.details).decode(),
        metadata_json=msgspec.json.encode(saved.metadata).decode(),
        embedding_model=memory.model,
        created_at=views.timestamp(memory.created_at),
        updated_at=views.timestamp(memory.updated_at),
    )
