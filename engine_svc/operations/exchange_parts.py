"""Reads an exchange again. It covers its turn from its own start until the exchange that resumed the turn."""

import contextlib
from dataclasses import dataclass, field

import msgspec

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, views
from engine_svc.operations.session_matching import exchange_for
from engine_svc.operations.subscriptions import Begun, Events, Subscription
from engine_svc.store import exchanges as store
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.records import Activity
from engine_svc.transcript import Transcript, read_transcript

_COUNTS = (
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "total_tokens",
)


class _Options(msgspec.Struct):
    # Only an exchange that resumes its turn and can be read again has these.
    approval_ids: dict[str, str] = {}


@dataclass
class ExchangePart:
    """The part of a turn that one exchange covers."""

    exchange: Exchange
    begun: Begun
    # By call id, the calls that were made before it, and the interrupts of those that asked for approval.
    calls: dict[str, api.ToolCall] = field(default_factory=dict)
    interrupts: dict[str, str] = field(default_factory=dict)
    spent_before: api.Usage = field(default_factory=api.Usage)
    # If a later exchange has resumed the turn: that one's first event, and how the turn stood then.
    until: int | None = None
    ending: api.Execution | None = None


class ExchangeParts:
    def __init__(self, db: Database, following: Subscription) -> None:
        self._db, self._following = db, following

    async def exchange(self, exchange_id: str, user_id: str, caller: Caller) -> Exchange:
        return await exchange_for(self._db, exchange_id, user_id, caller)

    async def of(self, exchange: Exchange, begun: Begun | None = None) -> ExchangePart:
        begun = begun or Begun(
            await lookup.execution_of(self._db, exchange.execution_id), exchange.first_event
        )
        part = ExchangePart(exchange, begun)
        # An exchange that has just set its turn going has none after it.
        after = [] if begun.run else await store.after(self._db, exchange)
        resumed_by = next(filter(_resumes, after), None)
        if not (resumed_by or _resumes(exchange)):
            return part
        transcript = await read_transcript(self._db, exchange.execution_id, to_stream=True)
        if _resumes(exchange):
            activities = transcript.activities.values()
            part.calls = {each.call_id: views.tool_call(each) for each in _open_calls(transcript, exchange)}
            part.interrupts = {
                each.call_id: views.interrupt_id(each) for each in activities if each.kind == "approval"
            }
            part.spent_before = _spent_before(transcript, exchange)
        if resumed_by:
            part.until, part.ending = resumed_by.first_event, _ending(transcript, begun, resumed_by)
        return part

    def events(self, part: ExchangePart, *, wait: bool, until_asked: bool) -> Events:
        """The last one has the usage of this part alone. Without `wait`, its turn may still be running."""
        if wait and not part.ending:
            return _within(part, self._following.events(part.begun, until_asked=until_asked))
        return _within(part, self._following.recorded(part.begun, part.until))


async def _within(part: ExchangePart, events: Events) -> Events:
    async with contextlib.aclosing(events):
        async for event in events:
            if event.HasField("done") or event.HasField("error"):
                if part.ending:
                    event = api.Event(execution_id=event.execution_id, done=part.ending)
                usage = (event.done if event.HasField("done") else event.error.execution).usage
                for name in _COUNTS:
                    setattr(usage, name, max(0, getattr(usage, name) - getattr(part.spent_before, name)))
            yield event


def _resumes(exchange: Exchange) -> bool:
    options = msgspec.json.decode(exchange.options, type=_Options | None)
    return bool(options and options.approval_ids)


def _open_calls(transcript: Transcript, exchange: Exchange) -> list[Activity]:
    """The calls that had been made and had no result yet when the exchange began."""
    paths: dict[str, None] = {}
    for event in transcript.events[: exchange.first_event]:
        if event.kind == "tool_call":
            paths[event.path] = None
        elif event.kind == "tool_result":
            paths.pop(event.path, None)
    return [transcript.activities[path] for path in paths if path in transcript.activities]


def _spent_before(transcript: Transcript, exchange: Exchange) -> api.Usage:
    ended = (
        each
        for each in transcript.activities.values()
        if each.ended_at and each.ended_at <= exchange.created_at
    )
    usages = [usage for each in ended if (usage := views.usage_of_call(each.details))]
    return api.Usage(**{name: sum(getattr(each, name) for each in usages) for name in _COUNTS})


def _ending(transcript: Transcript, begun: Begun, resumed_by: Exchange) -> api.Execution:
    """The turn as it waited for the approvals that were open when it was resumed."""
    open_calls = {each.path for each in _open_calls(transcript, resumed_by)}
    approvals = (
        views.interrupt(each, begun.execution)
        for each in transcript.activities.values()
        if each.kind == "approval" and each.parent_path in open_calls
        if (each.started_at or 0) <= resumed_by.created_at
    )
    return api.Execution(
        execution_id=begun.execution.id,
        status=api.EXECUTION_STATUS_SUSPENDED,
        interrupts=approvals,
        usage=_spent_before(transcript, resumed_by),
    )
