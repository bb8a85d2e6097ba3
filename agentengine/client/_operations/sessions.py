"""The operations on what is kept of a user: sessions and memories."""

import uuid
from collections.abc import Iterable

from agentengine.client import _requests
from agentengine.client._listing import AsyncListing
from agentengine.client._operations.base import BaseOperations
from agentengine.client._requests import build_request
from agentengine.client._results.messages import Message
from agentengine.client._results.records import Erased, Memory, Session, WholeSession
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import memory_service_pb2 as memory_api


class SessionOperations(BaseOperations):
    def list_sessions(self, *, user_id: str = "") -> AsyncListing[Session]:
        """Newest first."""
        request = build_request(api.ListSessionsRequest, user_id=user_id, app=self._link.app)
        return AsyncListing(self._link, "ListSessions", request, "sessions", Session._of)

    async def get_session(self, session_id: str, *, user_id: str = "") -> WholeSession:
        """One session, with its agent, its run context and its queue."""
        request = build_request(api.GetSessionRequest, session_id=session_id, user_id=user_id)
        return WholeSession._of(await self._link.call("GetSession", request))

    async def import_session(
        self, items: Iterable[object], *, session_id: str = "", user_id: str = "", idempotency_key: str = ""
    ) -> Session:
        """Start a session with a conversation from elsewhere, as `RunResult.to_input_list()` gives one."""
        request = build_request(
            api.ImportSessionRequest,
            items_json=_requests.json_text(items, "items"),
            session_id=session_id,
            user_id=user_id,
            app=self._link.app,
            idempotency_key=idempotency_key or uuid.uuid4().hex,
        )
        return Session._of(await self._link.call("ImportSession", request))

    def history(
        self, session_id: str, *, all_turns: bool = False, user_id: str = ""
    ) -> AsyncListing[Message]:
        """The committed conversation, oldest first.

        `all_turns` adds the failed, cancelled and open turns, and what became of each turn and each call.
        """
        request = build_request(
            api.GetHistoryRequest, session_id=session_id, all_turns=all_turns, user_id=user_id
        )
        return AsyncListing(self._link, "GetHistory", request, "messages", Message._of)

    async def branch(self, session_id: str, *, execution_id: str = "", user_id: str = "") -> Session:
        """Start a new session from the end of a completed turn, by default the last."""
        ids = {"session_id": session_id, "execution_id": execution_id, "user_id": user_id}
        request = build_request(api.BranchSessionRequest, **ids, idempotency_key=uuid.uuid4().hex)
        return Session._of(await self._link.call("BranchSession", request))

    async def delete_session(self, session_id: str, *, user_id: str = "") -> None:
        """Erase a session and its executions. An open turn must be cancelled first."""
        request = build_request(api.DeleteSessionRequest, session_id=session_id, user_id=user_id)
        await self._link.delete("DeleteSession", request)

    async def delete_user(self, user_id: str) -> Erased:
        """Erase a user's sessions, branches and memories."""
        request = build_request(api.DeleteUserRequest, user_id=user_id)
        return Erased._from(await self._link.call("DeleteUser", request))

    def list_memories(self, *, user_id: str = "") -> AsyncListing[Memory]:
        """Newest first."""
        request = build_request(memory_api.ListMemoriesRequest, user_id=user_id)
        return AsyncListing(self._link, "ListMemories", request, "memories", Memory._of)

    async def delete_memory(self, memory_id: str, *, user_id: str = "") -> None:
        request = build_request(memory_api.DeleteMemoryRequest, id=memory_id, user_id=user_id)
        await self._link.delete("DeleteMemory", request)
