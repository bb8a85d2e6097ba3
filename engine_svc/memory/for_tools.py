"""Does what a tool asks of memory, as the user of the execution that the tool serves."""

import msgspec

from agentengine._internal import json_values
from agentengine._internal import memory_requests as asked
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.memory_requests import Answer
from agentengine._internal.wire.engine_pb2 import MemoryRequest
from engine_svc.memory.searching import search
from engine_svc.store import memories, reads
from engine_svc.store import memory_receipts as receipts
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.memories import Memory
from engine_svc.store.memory_reads import VisibleMemories
from engine_svc.store.memory_receipts import ExecutionDeleted, Receipt
from engine_svc.validation import check_label, invalid

_DECODER = msgspec.json.Decoder(asked.Operation)


class ToolMemory:
    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db = db
        self._settings = settings

    async def answer(self, request: MemoryRequest) -> Answer:
        try:
            return await self._answer(request)
        except ExecutionDeleted:
            raise RequestError(
                RequestCode.NOT_FOUND,
                f"Execution {request.execution_id[:140]} is not in the store: "
                "its session or its user has been deleted.",
            ) from None

    async def _answer(self, request: MemoryRequest) -> Answer:
        user_id = await self._user_of(request)
        try:
            operation: asked.Operation = _DECODER.decode(request.operation)
        except (msgspec.DecodeError, RecursionError) as error:
            raise invalid(f"An argument cannot be used: {error}. Correct it.") from None
        match operation:
            case asked.Save():
                return await self._save(request.execution_id, user_id, operation)
            case asked.Delete():
                return await self._delete(request.execution_id, user_id, operation)
            case asked.Forget():
                return await self._forget(request.execution_id, user_id, operation)
            case asked.SetEmbeddings():
                await memories.set_embeddings(self._db, user_id, operation.entries)
                return Answer(acknowledged=True)
        check_label("domain", operation.among.domain)
        check_label("session_id", operation.among.session_id)
        view = VisibleMemories(self._db, user_id, operation.among)
        match operation:
            case asked.Search():
                return Answer(found=await search(view, operation))
            case asked.Latest():
                return Answer(found=await view.latest(operation.limit))
            case asked.Get():
                return Answer(found=await view.named(operation.name))
            case asked.Unembedded():
                return Answer(found=await view.unembedded(operation.model, operation.limit))
            case asked.Domains():
                return Answer(domains=await view.domains())

    async def _user_of(self, request: MemoryRequest) -> str:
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

    async def _save(self, execution_id: str, user_id: str, save: asked.Save) -> Answer:
        self._check(save)
        if not user_id and save.visibility == "private":
            return Answer()
        receipt = Receipt(execution_id, save.id)
        noting = receipt.set_memory_id(memories.slot_of(user_id, save))
        await receipts.write_once(self._db, receipt, *memories.put(self._db, user_id, save), noting)
        kept = await receipts.read(self._db, receipt)
        return Answer(True, kept.memory_id or save.id, has_embedding=save.embedding is not None)

    def _check(self, save: asked.Save) -> None:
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

    async def _delete(self, execution_id: str, user_id: str, delete: asked.Delete) -> Answer:
        receipt = Receipt(execution_id, delete.write_id, deleted=1)
        while memory := await self._visible(user_id, delete.id):
            if memory.user_id != user_id:
                raise RequestError(
                    RequestCode.PERMISSION_DENIED,
                    f"Memory {memory.id} is another user's. Only its owner or an operator can delete it.",
                )
            if await receipts.write_once(self._db, receipt, *memories.erase(self._db, memory)):
                break
        return await self._deleted(receipt)

    async def _visible(self, user_id: str, memory_id: str) -> Memory | None:
        memory = await find(self._db, Memory, id=memory_id) if memory_id.isprintable() else None
        return memory if memory and (memory.visibility == "org" or memory.user_id == user_id) else None

    async def _forget(self, execution_id: str, user_id: str, forget: asked.Forget) -> Answer:
        if not user_id:
            return Answer()
        receipt = Receipt(
            execution_id, forget.write_id, deleted=await memories.count_owned(self._db, user_id)
        )
        await receipts.write_once(self._db, receipt, *memories.erase_owned(self._db, user_id))
        return await self._deleted(receipt)

    async def _deleted(self, receipt: Receipt) -> Answer:
        await self._db.scrub()
        return Answer(acknowledged=True, deleted=(await receipts.read(self._db, receipt)).deleted)
