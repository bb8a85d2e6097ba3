"""Serves tools' memory requests. Each one acts as the user of the execution that called the tool."""

import msgspec

from agentengine._internal import json_values, memory_requests
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.memory_requests import MemoryReply
from agentengine._internal.wire.engine_pb2 import MemoryRequest
from engine_svc.memory.search import search
from engine_svc.store import memories, reads
from engine_svc.store import memory_receipts as receipts
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.memories import Memory
from engine_svc.store.memory_reads import VisibleMemories
from engine_svc.store.memory_receipts import ExecutionDeleted, Receipt
from engine_svc.validation import check_label, invalid

_DECODER = msgspec.json.Decoder(memory_requests.Operation)


class ToolMemory:
    """Reads and writes memories for tools.

    A save or a delete stores a receipt in the same write. A repeated request therefore changes nothing, and
    gets the result of the first.
    """

    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db = db
        self._settings = settings

    async def handle(self, request: MemoryRequest) -> MemoryReply:
        """Run the request's operation, and return its result."""
        try:
            return await self._dispatch(request)
        except ExecutionDeleted:
            raise RequestError(
                RequestCode.NOT_FOUND,
                f"Execution {request.execution_id[:140]} is not in the store: "
                "its session or its user has been deleted.",
            ) from None

    async def _dispatch(self, request: MemoryRequest) -> MemoryReply:
        user_id = await self._user_of(request)
        try:
            operation: memory_requests.Operation = _DECODER.decode(request.operation)
        except (msgspec.DecodeError, RecursionError) as error:
            raise invalid(f"An argument cannot be used: {error}. Correct it.") from None
        match operation:
            case memory_requests.Save():
                return await self._save(request.execution_id, user_id, operation)
            case memory_requests.Delete():
                return await self._delete(request.execution_id, user_id, operation)
            case memory_requests.Forget():
                return await self._forget(request.execution_id, user_id, operation)
            case memory_requests.SetEmbeddings():
                await memories.set_embeddings(self._db, user_id, operation.entries)
                return MemoryReply(acknowledged=True)
        check_label("domain", operation.among.domain)
        check_label("session_id", operation.among.session_id)
        visible = VisibleMemories(self._db, user_id, operation.among)
        match operation:
            case memory_requests.Search():
                return MemoryReply(found=await search(visible, operation))
            case memory_requests.Latest():
                return MemoryReply(found=await visible.latest(operation.limit))
            case memory_requests.Get():
                return MemoryReply(found=await visible.named(operation.name))
            case memory_requests.Unembedded():
                return MemoryReply(found=await visible.unembedded(operation.model, operation.limit))
            case memory_requests.Domains():
                return MemoryReply(domains=await visible.domains())

    async def _user_of(self, request: MemoryRequest) -> str:
        """Return the execution's user. Reject a request that names a different one."""
        user_id = await reads.user_of(self._db, request.execution_id)
        if user_id is None:
            raise ExecutionDeleted
        if request.user_id and request.user_id != user_id:
            whose = f"is for {user_id!r}" if user_id else "has no user"
            raise RequestError(
                RequestCode.PERMISSION_DENIED,
                f"user_id is {request.user_id[:256]!r}, but the running request {whose}. Leave user_id out.",
            )
        return user_id

    async def _save(self, execution_id: str, user_id: str, save: memory_requests.Save) -> MemoryReply:
        """Store a memory. A private one is not stored if the execution has no user to own it."""
        self._check_save(save)
        if not user_id and save.visibility == "private":
            return MemoryReply()
        receipt = Receipt(execution_id, save.id)
        record_id = receipt.set_memory_id(memories.upsert_key_of(user_id, save))
        await receipts.write_once(self._db, receipt, *memories.put(self._db, user_id, save), record_id)
        stored = await receipts.read(self._db, receipt)
        return MemoryReply(True, stored.memory_id or save.id, has_embedding=save.embedding is not None)

    def _check_save(self, save: memory_requests.Save) -> None:
        check_label("domain", save.domain)
        check_label("session_id", save.session_id)
        size, limit = len(msgspec.json.encode(save.body)), self._settings.max_memory_bytes
        if size > limit:
            raise RequestError(
                RequestCode.TOO_LARGE, over_limit("The memory", size, limit, "--max-memory-bytes")
            )
        try:
            for part in (save.body.details, save.body.metadata):
                json_values.check(part, self._settings.max_json_depth)
        except ValueError as error:
            raise invalid(f"The memory cannot be saved: {error}.") from None

    async def _delete(self, execution_id: str, user_id: str, delete: memory_requests.Delete) -> MemoryReply:
        receipt = Receipt(execution_id, delete.write_id, deleted=1)
        while memory := await self._find_visible(user_id, delete.id):
            if memory.user_id != user_id:
                raise RequestError(
                    RequestCode.PERMISSION_DENIED,
                    f"Memory {memory.id} is another user's. Only its owner or an operator can delete it.",
                )
            if await receipts.write_once(self._db, receipt, *memories.erase(self._db, memory)):
                break
        return await self._finish_delete(receipt)

    async def _find_visible(self, user_id: str, memory_id: str) -> Memory | None:
        """Return the memory if it is the user's own, or is shared with the organization."""
        memory = await find(self._db, Memory, id=memory_id) if memory_id.isprintable() else None
        return memory if memory and (memory.visibility == "org" or memory.user_id == user_id) else None

    async def _forget(self, execution_id: str, user_id: str, forget: memory_requests.Forget) -> MemoryReply:
        """Delete all of the user's memories."""
        if not user_id:
            return MemoryReply()
        receipt = Receipt(
            execution_id, forget.write_id, deleted=await memories.count_owned(self._db, user_id)
        )
        await receipts.write_once(self._db, receipt, *memories.erase_owned(self._db, user_id))
        return await self._finish_delete(receipt)

    async def _finish_delete(self, receipt: Receipt) -> MemoryReply:
        """Overwrite the traces of the deleted rows, and return the count that the receipt records."""
        await self._db.scrub()
        return MemoryReply(acknowledged=True, deleted=(await receipts.read(self._db, receipt)).deleted)
