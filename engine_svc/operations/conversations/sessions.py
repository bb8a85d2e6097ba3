"""Reads, lists, branches and deletes sessions, and erases users."""

import asyncio

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.policies.run_context import screened_context
from engine_svc.store import (
    answer_log,
    backfill,
    changes,
    listing,
    memories,
    reads,
    removal,
    session_queue,
    sessions,
    usage_totals,
)
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import CommittedTurn, Execution, Session, digest, new_id, now
from engine_svc.store.remover import Remover
from engine_svc.validation import check_id, check_label, invalid

# The most sessions that one write deletes. The last write of a user's erasure locks the whole store, and has
# to fit on a full disk.
_SESSIONS_PER_WRITE = 100


class Sessions:
    """Serves the API's requests for sessions, and DeleteUser."""

    def __init__(self, db: Database, settings: EngineSettings) -> None:
        self._db, self._settings = db, settings

    async def get(self, request: api.GetSessionRequest, caller: Caller) -> api.Session:
        session = await lookup.authorized_session(self._db, request, caller)
        view = views.session(session, (await sessions.previews(self._db, [session.id])).get(session.id, ""))
        view.last_execution_id = session.last_execution
        if session.busy:
            view.queued_execution_ids.extend(await session_queue.ids(self._db, session.id))
        if last := await sessions.last_turn(self._db, session):
            view.agent = last.agent
            if last.context:
                view.context_json = await screened_context(
                    self._db, self._settings, session.app, last.context
                )
        return view

    async def list(self, request: api.ListSessionsRequest, caller: Caller) -> api.ListSessionsResponse:
        check_label("user_id", request.user_id)
        size = paging.page_size(request.limit)
        shape = tuple[paging.Time, paging.Id]
        start = paging.decode_token(request.page_token, shape) if request.page_token else None
        apps = lookup.apps_to_list(request.app, caller)
        records = await listing.newest(self._db, Session, {"user_id": request.user_id}, start, size + 1, apps)
        previews = await sessions.previews(self._db, [each.id for each in records])
        page, token = paging.page(
            (
                ((each.created_at, each.id), views.session(each, previews.get(each.id, "")))
                for each in records
            ),
            size,
        )
        return api.ListSessionsResponse(sessions=page, next_page_token=token)

    async def branch(self, request: api.BranchSessionRequest, caller: Caller) -> api.Session:
        """Copy a session's turns, up to a completed one, into a new session.

        With an idempotency key, the new session's id is derived from the request, so a repeat finds the same
        one.
        """
        check_label("The idempotency key", request.idempotency_key)
        key_parts = (request.session_id, request.execution_id, request.idempotency_key)
        branch_id = f"sess_{digest(*map(str.encode, key_parts))[:32]}" if key_parts[-1] else new_id("sess")
        while True:
            source = await lookup.authorized_session(self._db, request, caller)
            if existing := await find(self._db, Session, id=branch_id):
                if (existing.app, existing.user_id) != (source.app, source.user_id):
                    raise RequestError(
                        RequestCode.IDEMPOTENCY_CONFLICT, "This idempotency key is taken. Give a new one."
                    )
                return views.session(existing)
            turn = await self._branch_point(source, request.execution_id)
            size, digests = await reads.branch_contents(self._db, source.id, turn.number + 1)
            branch = Session(branch_id, source.app, source.user_id, now(), turns=turn.number + 1, size=size)
            branch.state = changes.session_state(branch.app, branch.id, turn.agent)
            if await self._db.try_write(branch.insert(), *changes.copy_turns(source, branch, digests)):
                return views.session(branch)
            await Remover(self._db).finish(session_id=branch_id)

    async def _branch_point(self, source: Session, execution_id: str) -> CommittedTurn:
        """Return the last turn to copy: that of this execution, or else the session's last."""
        if not execution_id:
            if turn := await find(self._db, CommittedTurn, session_id=source.id, number=source.turns - 1):
                return turn
            raise invalid(f"Session {source.id} has no completed turn to branch from. Complete one first.")
        check_id("execution_id", execution_id)
        if turn := await find(self._db, CommittedTurn, session_id=source.id, execution_id=execution_id):
            return turn
        if execution := await find(self._db, Execution, id=execution_id, session_id=source.id):
            raise invalid(f"Execution {execution.id} is {execution.status}. Branch from a completed turn.")
        raise RequestError(
            RequestCode.NOT_FOUND, f"Session {source.id} has no execution {execution_id}. Check the id."
        )

    async def delete(self, request: api.DeleteSessionRequest, caller: Caller) -> api.DeleteSessionResponse:
        while True:
            session = await lookup.authorized_session(self._db, request, caller)
            _check_not_busy(session)
            await backfill.finish(self._db, session_id=session.id)
            if await self._db.try_write(*removal.delete_session(session), when_full="use reserve"):
                break
        await Remover(self._db).finish(session_id=session.id)
        await self._db.scrub()
        return api.DeleteSessionResponse()

    async def delete_user(self, request: api.DeleteUserRequest) -> api.DeleteUserResponse:
        """Erase a user's sessions, memories and answers, and make their usage anonymous."""
        if not (user_id := request.user_id):
            raise invalid("user_id is empty. Name the user to erase.")
        check_label("user_id", user_id)
        # The erasure is shielded, since a client that disconnects must not leave traces of a user who looks
        # deleted.
        return await asyncio.shield(self._erase_user(user_id))

    async def _erase_user(self, user_id: str) -> api.DeleteUserResponse:
        await backfill.finish(self._db, user_id=user_id)
        already_deleted = 0
        while True:
            _check_not_busy(await sessions.find_busy_for_user(self._db, user_id))
            count = await sessions.count_for_user(self._db, user_id)
            if count > _SESSIONS_PER_WRITE:
                already_deleted += await self._erase_session_batch(user_id)
                continue
            memory_count = await memories.count_owned(self._db, user_id)
            if await self._db.try_write(
                *removal.delete_sessions_of(user_id, count),
                *memories.erase_owned(self._db, user_id),
                answer_log.erase_user(user_id),
                *usage_totals.anonymize(user_id),
                when_full="use reserve",
            ):
                break
        await Remover(self._db).finish(user_id=user_id)
        # Scrub first, because the rewrite needs free disk space and may fail.
        await self._db.scrub()
        await self._db.rewrite()
        return api.DeleteUserResponse(deleted_sessions=already_deleted + count, deleted_memories=memory_count)

    async def _erase_session_batch(self, user_id: str) -> int:
        """Delete one batch of the user's sessions, and return how many were deleted."""
        batch = await listing.newest(self._db, Session, {"user_id": user_id}, None, _SESSIONS_PER_WRITE)
        write = [each for session in batch for each in removal.delete_session(session)]
        erased = await self._db.try_write(*write, when_full="use reserve")
        await Remover(self._db).finish(user_id=user_id)
        return len(batch) if erased else 0


def _check_not_busy(session: Session | None) -> None:
    if session and session.busy:
        raise lookup.busy_error(session, "Cancel it first; nothing was deleted.")
