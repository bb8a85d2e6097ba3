"""Finds where a thread's new turn belongs, and the run context that it starts with."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from engine_svc.apps import Apps
from engine_svc.execution.failed_turns import remembered_fields
from engine_svc.operations import lookup
from engine_svc.operations.session_matching import ClientRequest
from engine_svc.operations.threads.requests import KnownThread, LastExchange, ThreadRequest
from engine_svc.store import sessions
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Session, WholeExecution

_FAILED = ("error", "cancelled")


class Place(NamedTuple):
    """Where a new turn belongs."""

    asked: ClientRequest
    # The context of the request that it replaces, or None if its session starts with no context.
    replaced: dict[str, Any] | None
    # The id of the message that begins its conversation.
    first_message: str
    # Whether it leaves out turns that the session has completed.
    goes_back: bool = False


class ThreadPlacing:
    def __init__(self, db: Database, apps: Apps) -> None:
        self._db, self._apps = db, apps

    async def place(
        self,
        request: ThreadRequest,
        known: KnownThread,
        asked: ClientRequest,
        ids: list[str],
        after: Exchange | None,
    ) -> Place:
        last, first = known.last, known.client.first_message
        if last and ids and not (after and after.execution_id == last.execution.id):
            if ids[-1] in known.client.messages:
                history = [] if last.exchange.turns else request.history
                asked = replace(asked, replaces=last.exchange.id, history=history)
                return Place(asked, await self._context_of(last.execution.id), first)
            # The client has no message from the last turn, which may have failed before it said anything.
            if len(ids) < len(request.messages):
                return Place(replace(asked, previous=last.exchange.id), {}, first)
        if after:
            status = (await lookup.execution_of(self._db, after.execution_id)).status
            number = after.turns + (status == "completed")
            following = await sessions.execution_of_turn(self._db, after.session_id, number)
            goes_back = bool(following) or after.session_id != known.session_id
            return Place(
                replace(asked, previous=after.id), await self._context_of(following) or {}, first, goes_back
            )
        if not known.thread:
            is_first = request.after is None and not await find(self._db, Session, id=known.session_id)
            asked = replace(asked, session_id=known.session_id, history=request.history)
            return Place(asked, None, ids[0] if ids and is_first else "")
        if request.after is None and first in ids:
            # System messages were imported as a turn of their own.
            number = 1 if request.history else 0
            replaced = await sessions.execution_of_turn(self._db, known.session_id, number)
            asked = replace(asked, history=request.history)
            return Place(asked, await self._context_of(replaced), first, goes_back=True)
        if request.after in (None, known.thread.exchange_id):
            return Place(replace(asked, session_id=known.session_id), {}, first)
        return Place(replace(asked, history=request.history), None, "", goes_back=True)

    async def context_for(self, request: ThreadRequest, known: KnownThread, place: Place) -> dict[str, Any]:
        """The fields that a new turn sets. One that replaces another starts from that one's request, since
        the client's state is later."""
        shared, last = known.client.state, known.last
        if place.replaced is None:
            return without_redacted(request.state, request, known)
        changes = shared.changes(request.state, was_delivered=not last or last.was_delivered)
        context = place.replaced
        # A failed turn commits no context, and nor does any turn of an app that keeps none.
        if last and (last.execution.status in _FAILED or not last.execution.keeps_context):
            context = without_redacted(shared.set_in_last_turn(request.state), request, known) | context
            if last.execution.status in _FAILED and not place.goes_back:
                remembered = await self._remembered_fields(request.app, last)
                context = {name: remembered.get(name, value) for name, value in context.items()}
        return context | without_redacted(changes, request, known)

    async def _remembered_fields(self, app: str, last: LastExchange) -> dict[str, Any]:
        description, exchange = (await self._apps.named(app)).description, last.exchange
        if not (last.execution.keeps_context and description.remembers_failed_turns):
            return {}
        committed = await sessions.execution_of_turn(self._db, exchange.session_id, exchange.turns - 1)
        return await remembered_fields(self._db, committed, exchange.execution_id)

    async def _context_of(self, execution_id: str) -> dict[str, Any] | None:
        execution = await find(self._db, WholeExecution, id=execution_id) if execution_id else None
        return msgspec.json.decode(execution.context) if execution else None


def without_redacted(fields: dict[str, Any], request: ThreadRequest, known: KnownThread) -> dict[str, Any]:
    redacted = known.client.state.redacted_in(fields)
    request.warnings.extend(
        f"The field {name[:64]!r} of state holds redacted text, and was not set."
        for name in sorted(redacted)[:10]
    )
    return {name: value for name, value in fields.items() if name not in redacted}
