"""Finds where in the conversation a thread's new turn belongs, and the run context that it starts with."""

from dataclasses import replace
from typing import Any, NamedTuple

import msgspec

from engine_svc.apps import Apps
from engine_svc.execution.failed_turns import remembered_fields
from engine_svc.operations import lookup
from engine_svc.operations.protocols.session_matching import ClientRequest
from engine_svc.operations.threads.requests import LastExchange, StoredThread, ThreadRequest
from engine_svc.store import sessions
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Session, WholeExecution

_FAILED = ("error", "cancelled")


class TurnPosition(NamedTuple):
    """Where in the conversation a new turn belongs."""

    client_request: ClientRequest
    # The context of the request that the turn replaces, or None if its session starts with no context.
    replaced_context: dict[str, Any] | None
    # The id of the message that begins the turn's conversation.
    first_message: str
    # Whether the turn's conversation leaves out turns that the session has completed.
    rewinds: bool = False


class TurnLocator:
    """Compares a client's messages with its stored thread, to find where the new turn goes."""

    def __init__(self, db: Database, apps: Apps) -> None:
        self._db, self._apps = db, apps

    async def locate(
        self,
        request: ThreadRequest,
        stored: StoredThread,
        client_request: ClientRequest,
        message_ids: list[str],
        after: Exchange | None,
    ) -> TurnPosition:
        """Return whether the new turn continues the thread, replaces a turn, or starts from a history.

        `message_ids` are the ids of its messages. `after` is the exchange that gave the client's last answer,
        if it is one of this thread's.
        """
        last, first = stored.last, stored.client.first_message
        if last and message_ids and not (after and after.execution_id == last.execution.id):
            if message_ids[-1] in stored.client.messages:
                history = [] if last.exchange.turns else request.history
                client_request = replace(client_request, replaces=last.exchange.id, history=history)
                return TurnPosition(client_request, await self._context_of(last.execution.id), first)
            # The client has no message from the last turn, which may have failed before it said anything.
            if len(message_ids) < len(request.messages):
                return TurnPosition(replace(client_request, previous=last.exchange.id), {}, first)
        if after:
            status = (await lookup.get_execution(self._db, after.execution_id)).status
            number = after.turns + (status == "completed")
            next_execution = await sessions.execution_of_turn(self._db, after.session_id, number)
            rewinds = bool(next_execution) or after.session_id != stored.session_id
            return TurnPosition(
                replace(client_request, previous=after.id),
                await self._context_of(next_execution) or {},
                first,
                rewinds,
            )
        if not stored.thread:
            is_first = request.after is None and not await find(self._db, Session, id=stored.session_id)
            client_request = replace(client_request, session_id=stored.session_id, history=request.history)
            return TurnPosition(client_request, None, message_ids[0] if message_ids and is_first else "")
        if request.after is None and first in message_ids:
            # System messages were imported as a turn of their own.
            number = 1 if request.history else 0
            replaced = await sessions.execution_of_turn(self._db, stored.session_id, number)
            client_request = replace(client_request, history=request.history)
            return TurnPosition(client_request, await self._context_of(replaced), first, rewinds=True)
        if request.after in (None, stored.thread.exchange_id):
            return TurnPosition(replace(client_request, session_id=stored.session_id), {}, first)
        return TurnPosition(replace(client_request, history=request.history), None, "", rewinds=True)

    async def context_for(
        self, request: ThreadRequest, stored: StoredThread, position: TurnPosition
    ) -> dict[str, Any]:
        """Return the fields of the run context that the new turn sets.

        A turn that replaces another starts from that turn's request, because the client's state is from after
        it.
        """
        shared, last = stored.client.state, stored.last
        if position.replaced_context is None:
            return without_redacted(request.state, request, stored)
        changes = shared.changes(request.state, was_delivered=not last or last.was_delivered)
        context = position.replaced_context
        # Set the last turn's fields again if they were not committed: that turn failed, or the app does not
        # store its context.
        if last and (last.execution.status in _FAILED or not last.execution.keeps_context):
            context = without_redacted(shared.set_in_last_turn(request.state), request, stored) | context
            if last.execution.status in _FAILED and not position.rewinds:
                remembered = await self._remembered_fields(request.app, last)
                context = {name: remembered.get(name, value) for name, value in context.items()}
        return context | without_redacted(changes, request, stored)

    async def _remembered_fields(self, app: str, last: LastExchange) -> dict[str, Any]:
        """Return the context's fields as failed turns' tools left them, if the app remembers such turns."""
        description, exchange = (await self._apps.backend_for_request(app)).description, last.exchange
        if not (last.execution.keeps_context and description.remembers_failed_turns):
            return {}
        committed = await sessions.execution_of_turn(self._db, exchange.session_id, exchange.turns - 1)
        return await remembered_fields(self._db, committed, exchange.execution_id)

    async def _context_of(self, execution_id: str) -> dict[str, Any] | None:
        """Return the context of the execution's request, or None if there is no such execution."""
        execution = await find(self._db, WholeExecution, id=execution_id) if execution_id else None
        return msgspec.json.decode(execution.context) if execution else None


def without_redacted(fields: dict[str, Any], request: ThreadRequest, stored: StoredThread) -> dict[str, Any]:
    """Return the fields that hold no redacted text, and add warnings for the others.

    Setting such a field would overwrite the real value with its placeholder.
    """
    redacted = stored.client.state.redacted_in(fields)
    request.warnings.extend(
        f"The field {name[:64]!r} of state holds redacted text, and was not set."
        for name in sorted(redacted)[:10]
    )
    return {name: value for name, value in fields.items() if name not in redacted}
