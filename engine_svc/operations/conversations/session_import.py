"""Starts a session with a conversation that took place elsewhere."""

import asyncio
from dataclasses import dataclass

import msgspec

from agentengine._internal import items, json_values
from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.items import Item
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.apps import Apps
from engine_svc.operations import lookup
from engine_svc.operations.control.invoke import PREVIEW_LENGTH
from engine_svc.operations.conversations import imported_items
from engine_svc.operations.conversations.sessions import Sessions
from engine_svc.store import changes, sessions
from engine_svc.store.database import Database, Statement
from engine_svc.store.mapping import find
from engine_svc.store.records import CommittedTurn, Session, digest, new_id, now
from engine_svc.store.remover import Remover
from engine_svc.validation import check_id, check_label, check_portable, invalid

MAX_ITEMS = 10_000
_ADVICE = "Send only the latest part of the conversation"


@dataclass(frozen=True)
class ImportRequest:
    """A request to start a session with these Responses items as its conversation."""

    session_id: str
    user_id: str
    app: str
    items: list[Item]
    idempotency_key: str


def check_count(count: int, what: str = "The history") -> None:
    if count > MAX_ITEMS:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"{what} has {count:,} items, and the limit is {MAX_ITEMS:,}. {_ADVICE}.",
        )


def check_items_text(text: json_values.Text, settings: EngineSettings, what: str = "items") -> None:
    """Reject, before it is parsed, the JSON of items that is too large or would be costly to parse."""
    if len(text) > settings.max_content_bytes:
        message = over_limit(what, len(text), settings.max_content_bytes, "--max-content-bytes")
        raise RequestError(RequestCode.TOO_LARGE, message)
    limit = settings.max_message_bytes
    if len(text) > limit and json_values.punctuation(text, limit) > limit:
        raise RequestError(
            RequestCode.TOO_LARGE,
            f"{what} has more than {limit:,} bytes of JSON's punctuation. "
            f"{_ADVICE}, or raise --max-message-bytes.",
        )


class SessionImporter:
    """Stores an imported conversation as the committed turns of a new session."""

    def __init__(
        self, db: Database, apps: Apps, session_operations: Sessions, settings: EngineSettings
    ) -> None:
        self._db, self._apps, self._sessions, self._settings = db, apps, session_operations, settings

    async def import_session(self, request: ImportRequest, caller: Caller) -> api.Session:
        """Create the session in one write. A repeat with the same idempotency key returns the same one."""
        if request.session_id:
            check_id("session_id", request.session_id)
        check_label("user_id", request.user_id)
        check_label("The idempotency key", request.idempotency_key)
        check_count(len(request.items), "items")
        if request.app:
            lookup.check_app(request.app, caller)
        app = await lookup.resolve_app(self._apps, request.app, caller)
        key = digest(*map(str.encode, (app, request.user_id, request.idempotency_key)))
        session_id = request.session_id or (f"sess_{key}" if request.idempotency_key else new_id("sess"))
        session = Session(session_id, app, request.user_id, now())
        fingerprint, write = await asyncio.to_thread(self._build_write, request, session, key)
        while not (existing := await find(self._db, Session, id=session_id)):
            if await self._db.try_write(*write):
                break
            await Remover(self._db).finish(session_id=session_id)
        if existing:
            await self._check_is_repeat(request, existing, fingerprint, caller)
        return await self._sessions.get(api.GetSessionRequest(session_id=session_id), caller)

    def _build_write(self, request: ImportRequest, session: Session, key: str) -> tuple[str, list[Statement]]:
        """Return the request's fingerprint, and the write that stores the session.

        The fingerprint ends each turn's execution id, so that a repeat of the request can recognize its own
        import.
        """
        check_portable("items", request.items, self._settings, as_text=True)
        unique_key = key if request.idempotency_key else new_id("")
        fingerprint = digest(unique_key.encode(), msgspec.json.encode(request.items, order="sorted"))[:16]
        items_by_turn = imported_items.as_turns(request.items, self._settings.max_json_depth)
        times = range(session.created_at - len(items_by_turn), session.created_at)
        # Imported turns have no executions. Their ids still begin with a time, because retention compares
        # them with the ids of later executions.
        turns = [
            CommittedTurn(
                session_id=session.id,
                number=number,
                execution_id=f"exec_{time:013x}{fingerprint}",
                agent="",
                started_at=time,
                committed_at=time,
                call_ids=" ".join(sorted({item["call_id"] for item in turn_items if items.is_result(item)})),
                items=msgspec.json.encode(turn_items),
                calls=b"{}",
            )
            for number, (time, turn_items) in enumerate(zip(times, items_by_turn, strict=True))
        ]
        session.turns, session.size = len(turns), sum(len(turn.items) for turn in turns)
        if session.size > (limit := self._settings.max_conversation_bytes):
            message = over_limit("The conversation", session.size, limit, "--max-conversation-bytes")
            raise RequestError(RequestCode.TOO_LARGE, message)
        session.state = changes.session_state(session.app, session.id, "")
        last_message = next(
            (items.text(item) for item in items_by_turn[-1] if item.get("role") == "user"), ""
        )
        preview = sessions.set_preview(session.id, last_message[:PREVIEW_LENGTH])
        return fingerprint, [session.insert(), preview, *(turn.insert() for turn in turns)]

    async def _check_is_repeat(
        self, request: ImportRequest, existing: Session, fingerprint: str, caller: Caller
    ) -> None:
        """Raise an error unless the existing session was made by this same request."""
        lookup.check_access(existing, request.user_id, caller)
        first = await find(self._db, CommittedTurn, session_id=existing.id, number=0)
        if first and first.execution_id.endswith(fingerprint):
            return
        if request.session_id:
            raise invalid(
                f"Session {existing.id} exists, and an import starts a new one. Give another id, or none."
            )
        raise RequestError(
            RequestCode.IDEMPOTENCY_CONFLICT,
            f"Idempotency key {request.idempotency_key!r} was first used with other items. "
            "Give a new request a new key.",
        )
