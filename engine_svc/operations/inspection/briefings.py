"""Builds an interrupt's briefing: the last few messages, and the schema of the call's arguments.

A person sees the briefing beside an open interrupt, to help them answer it.
"""

import msgspec

from agentengine._internal import items
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.execution.model_responses import parse_spec
from engine_svc.operations import views
from engine_svc.operations.control import edits
from engine_svc.operations.conversations import messages
from engine_svc.store import interrupts, reads
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution, Session, read_session_blob

MAX_MESSAGES = 6
MAX_MESSAGE_LENGTH = 2000
# Many model calls have no text, so more of them are read than are shown.
_MODEL_CALLS_TO_READ = 4 * MAX_MESSAGES
_CACHE_BYTES = 16 * 1024 * 1024
# What a cache entry counts as, in addition to its value.
_ENTRY_OVERHEAD_BYTES = 512


class Briefings:
    """Reads briefings through an LRU cache.

    A briefing is worth caching because it takes several reads, never changes, and is polled for.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        # Each value is an encoded `Interrupt` with only the briefing's fields. The most recently used comes
        # last.
        self._cache: dict[tuple[str, str, int | None], bytes] = {}
        self._cached_bytes = 0

    async def add_to(self, view: api.Interrupt, wait: Activity, execution: Execution) -> None:
        """Add the wait's briefing to its view."""
        key = (execution.id, wait.path, wait.started_at)
        if key not in self._cache:
            briefing = (await self._read(wait, execution)).SerializeToString()
            if key not in self._cache:
                self._cache[key] = briefing
                self._cached_bytes += len(briefing) + _ENTRY_OVERHEAD_BYTES
        self._cache[key] = self._cache.pop(key)
        view.MergeFromString(self._cache[key])
        while self._cached_bytes > _CACHE_BYTES:
            self._cached_bytes -= len(self._cache.pop(next(iter(self._cache)))) + _ENTRY_OVERHEAD_BYTES

    async def _read(self, wait: Activity, execution: Execution) -> api.Interrupt:
        models = await interrupts.model_calls_before(self._db, wait, _MODEL_CALLS_TO_READ)
        message = await reads.message_prefix(self._db, execution.id, MAX_MESSAGE_LENGTH + 1)
        recent = [
            _message(execution, "", "user", message or execution.message_preview, execution.created_at),
            *(
                _message(execution, each.path, "assistant", _visible_text(each), each.ended_at)
                for each in models[::-1]
            ),
        ]
        recent = await self._with_earlier_turns([each for each in recent if each.content], execution)
        for each in recent:
            if len(each.content) > MAX_MESSAGE_LENGTH:
                each.content = each.content[: MAX_MESSAGE_LENGTH - 1] + "…"
        calling_model = next((each for each in models if each.scope == wait.scope), None)
        schema = (
            await self._args_schema(wait, calling_model, execution)
            if calling_model and wait.kind == "approval"
            else ""
        )
        return api.Interrupt(messages=recent, args_schema_json=schema)

    async def _with_earlier_turns(self, recent: list[api.Message], execution: Execution) -> list[api.Message]:
        """Return at most `MAX_MESSAGES` messages, filled up from earlier turns if this one has too few.

        The turn's own first message is always included, however much the model has said since.
        """
        if len(recent) >= MAX_MESSAGES:
            return [recent[0], *recent[1 - MAX_MESSAGES :]]
        session = await find(self._db, Session, id=execution.session_id)
        for number in range(session.turns if session else 0)[:-MAX_MESSAGES:-1]:
            for turn in await reads.turns(self._db, execution.session_id, range(number, number + 1)):
                texts = (each for each in messages.of_turn(turn) if each.role in ("user", "assistant"))
                recent[:0] = [_text_only(each) for each in texts if each.content]
            if len(recent) >= MAX_MESSAGES:
                break
        return recent[-MAX_MESSAGES:]

    async def _args_schema(self, wait: Activity, model: Activity, execution: Execution) -> str:
        spec = await read_session_blob(self._db, execution.session_id, model.details.spec)
        call = await find(self._db, Activity, execution_id=execution.id, path=wait.parent_path)
        schema = edits.editable_schema(parse_spec(spec), call) if spec and call else None
        return "" if schema is None else msgspec.json.encode(schema).decode()


def _visible_text(model: Activity) -> str:
    """Return a response's text, unless its run is hidden or a guardrail may still reject it."""
    detail = model.details
    is_shown = model.output and not (detail.hidden or detail.guarded or detail.withheld)
    return items.response_text(items.decode(model.output)) if is_shown else ""


def _message(execution: Execution, path: str, role: str, text: str, time: int | None) -> api.Message:
    return api.Message(
        id=views.message_id(execution.id, path),
        execution_id=execution.id,
        role=role,
        content=text,
        timestamp=views.timestamp(time),
    )


def _text_only(message: api.Message) -> api.Message:
    for field in ("tool_calls", "items", "reasoning"):
        message.ClearField(field)
    return message
