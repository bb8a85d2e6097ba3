"""The client's operations on a user's stored data: sessions and long-term memories."""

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
        """List sessions, newest first. With `user_id`, list only that user's."""
        request = build_request(api.ListSessionsRequest, user_id=user_id, app=self._transport.app)
        return AsyncListing(self._transport, "ListSessions", request, "sessions", Session._from_proto)

    async def get_session(self, session_id: str, *, user_id: str = "") -> WholeSession:
        """Return one session, with its agent, its run context and its queue of turns."""
        request = build_request(api.GetSessionRequest, session_id=session_id, user_id=user_id)
        return WholeSession._from_proto(await self._transport.call("GetSession", request))

    async def import_session(
        self, items: Iterable[object], *, session_id: str = "", user_id: str = "", idempotency_key: str = ""
    ) -> Session:
        """Create a session from an existing conversation, and return it.

        `items` are items of the Responses API, such as those of `RunResult.to_input_list()`.
        """
        request = build_request(
            api.ImportSessionRequest,
            items_json=_requests.json_text(items, "items"),
            session_id=session_id,
            user_id=user_id,
            app=self._transport.app,
            idempotency_key=idempotency_key or uuid.uuid4().hex,
        )
        return Session._from_proto(await self._transport.call("ImportSession", request))

    def history(
        self, session_id: str, *, all_turns: bool = False, user_id: str = ""
    ) -> AsyncListing[Message]:
        """List the messages of a session's committed turns, oldest first.

        `all_turns` adds the failed, cancelled and open turns, and the state of each turn and each tool call.
        """
        request = build_request(
            api.GetHistoryRequest, session_id=session_id, all_turns=all_turns, user_id=user_id
        )
        return AsyncListing(self._transport, "GetHistory", request, "messages", Message._from_proto)

    async def branch(self, session_id: str, *, execution_id: str = "", user_id: str = "") -> Session:
        """Create a session that continues from the end of a completed turn, and return it.

        `execution_id` names the turn. The default is the session's last completed turn.
        """
        ids = {"session_id": session_id, "execution_id": execution_id, "user_id": user_id}
        request = build_request(api.BranchSessionRequest, **ids, idempotency_key=uuid.uuid4().hex)
        return Session._from_proto(await self._transport.call("BranchSession", request))

    async def delete_session(self, session_id: str, *, user_id: str = "") -> None:
        """Erase a session and its executions. An open turn must be cancelled first."""
        request = build_request(api.DeleteSessionRequest, session_id=session_id, user_id=user_id)
        await self._transport.delete("DeleteSession", request)

    async def delete_user(self, user_id: str) -> Erased:
        """Erase a user's sessions, branches and memories, and return how many were erased."""
        request = build_request(api.DeleteUserRequest, user_id=user_id)
        return Erased._from_fields(await self._transport.call("DeleteUser", request))

    def list_memories(self, *, user_id: str = "") -> AsyncListing[Memory]:
        """List long-term memories, newest first. With `user_id`, list only those that this user owns."""
        request = build_request(memory_api.ListMemoriesRequest, user_id=user_id)
        return AsyncListing(self._transport, "ListMemories", request, "memories", Memory._from_proto)

    async def delete_memory(self, memory_id: str, *, user_id: str = "") -> None:
        """Erase one long-term memory."""
        request = build_request(memory_api.DeleteMemoryRequest, id=memory_id, user_id=user_id)
        await self._transport.delete("DeleteMemory", request)
