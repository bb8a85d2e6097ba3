"""Reads the part of a turn that one exchange covers.

The part runs from the exchange's first event until a later exchange resumes the turn.
"""

import contextlib
from dataclasses import dataclass, field

import msgspec

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup, views
from engine_svc.operations.streaming.subscriptions import Events, StartedTurn, Subscription
from engine_svc.store import exchanges as store
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.records import Activity
from engine_svc.transcript import Transcript, read_transcript

_USAGE_FIELDS = (
    "input_tokens",
    "cached_tokens",
    "cache_write_tokens",
    "output_tokens",
    "reasoning_tokens",
    "total_tokens",
)


class _Options(msgspec.Struct):
    """The field of an exchange's stored options that this module needs."""

    # This is non-empty only for an exchange that resumes its turn and can be read again.
    approval_ids: dict[str, str] = {}


@dataclass
class ExchangePart:
    """The part of a turn that one exchange covers."""

    exchange: Exchange
    started: StartedTurn
    # By call id: the calls that had no result when the exchange began, and the interrupt id of each call that
    # asked for approval.
    calls: dict[str, api.ToolCall] = field(default_factory=dict)
    interrupts: dict[str, str] = field(default_factory=dict)
    # The tokens that the turn had used before the exchange began.
    usage_before: api.Usage = field(default_factory=api.Usage)
    # These are set if a later exchange has resumed the turn: the number of its first event, and the turn's
    # state at that time.
    until: int | None = None
    ending: api.Execution | None = None


class ExchangeParts:
    """Rebuilds an exchange's events and usage from the journal, since no response is stored."""

    def __init__(self, db: Database, subscription: Subscription) -> None:
        self._db, self._subscription = db, subscription

    async def authorized_exchange(self, exchange_id: str, user_id: str, caller: Caller) -> Exchange:
        """Return the exchange with this id, if the caller and the user may read it."""
        return await lookup.authorized_exchange(self._db, exchange_id, user_id, caller)

    async def of(self, exchange: Exchange, started: StartedTurn | None = None) -> ExchangePart:
        """Return the exchange's part of its turn. Pass `started` if this request has just begun it."""
        started = started or StartedTurn(
            await lookup.get_execution(self._db, exchange.execution_id), exchange.first_event
        )
        part = ExchangePart(exchange, started)
        # An exchange that has just started or resumed its turn has no later exchange.
        later = [] if started.executor else await store.later_exchanges(self._db, exchange)
        resumed_by = next(filter(_resumes, later), None)
        if not (resumed_by or _resumes(exchange)):
            return part
        transcript = await read_transcript(self._db, exchange.execution_id, to_stream=True)
        if _resumes(exchange):
            activities = transcript.activities.values()
            part.calls = {each.call_id: views.tool_call(each) for each in _open_calls(transcript, exchange)}
            part.interrupts = {
                each.call_id: views.interrupt_id(each) for each in activities if each.kind == "approval"
            }
            part.usage_before = _usage_before(transcript, exchange)
        if resumed_by:
            part.until, part.ending = (
                resumed_by.first_event,
                _state_before_resume(transcript, started, resumed_by),
            )
        return part

    def events(self, part: ExchangePart, *, wait: bool, until_asked: bool) -> Events:
        """Return the part's events. The last one has the usage of this part alone.

        Without `wait`, only the stored events are returned, and the turn may still be running.
        """
        if wait and not part.ending:
            return _with_part_ending(part, self._subscription.events(part.started, until_asked=until_asked))
        return _with_part_ending(part, self._subscription.recorded(part.started, part.until))


async def _with_part_ending(part: ExchangePart, events: Events) -> Events:
    """Pass the events on, but give the last one the part's own end state and usage."""
    async with contextlib.aclosing(events):
        async for event in events:
            if event.HasField("done") or event.HasField("error"):
                if part.ending:
                    event = api.Event(execution_id=event.execution_id, done=part.ending)
                usage = (event.done if event.HasField("done") else event.error.execution).usage
                for name in _USAGE_FIELDS:
                    setattr(usage, name, max(0, getattr(usage, name) - getattr(part.usage_before, name)))
            yield event


def _resumes(exchange: Exchange) -> bool:
    """Whether the exchange resumed its turn by answering approvals."""
    options = msgspec.json.decode(exchange.options, type=_Options | None)
    return bool(options and options.approval_ids)


def _open_calls(transcript: Transcript, exchange: Exchange) -> list[Activity]:
    """Return the calls that had been made, and had no result yet, when the exchange began."""
    paths: dict[str, None] = {}
    for event in transcript.events[: exchange.first_event]:
        if event.kind == "tool_call":
            paths[event.path] = None
        elif event.kind == "tool_result":
            paths.pop(event.path, None)
    return [transcript.activities[path] for path in paths if path in transcript.activities]


def _usage_before(transcript: Transcript, exchange: Exchange) -> api.Usage:
    ended = (
        each
        for each in transcript.activities.values()
        if each.ended_at and each.ended_at <= exchange.created_at
    )
    usages = [usage for each in ended if (usage := views.usage_of_call(each.details))]
    return api.Usage(**{name: sum(getattr(each, name) for each in usages) for name in _USAGE_FIELDS})


def _state_before_resume(transcript: Transcript, started: StartedTurn, resumed_by: Exchange) -> api.Execution:
    """Return the turn's state just before `resumed_by` resumed it: suspended on its open approvals."""
    open_calls = {each.path for each in _open_calls(transcript, resumed_by)}
    approvals = (
        views.interrupt(each, started.execution)
        for each in transcript.activities.values()
        if each.kind == "approval" and each.parent_path in open_calls
        if (each.started_at or 0) <= resumed_by.created_at
    )
    return api.Execution(
        execution_id=started.execution.id,
        status=api.EXECUTION_STATUS_SUSPENDED,
        interrupts=approvals,
        usage=_usage_before(transcript, resumed_by),
    )
