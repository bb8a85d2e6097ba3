"""One run of an AG-UI thread: where its stream begins, and the state and usage that it ends with."""

import asyncio
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.execution.executor import with_late_changes
from engine_svc.operations import lookup
from engine_svc.operations.protocols.exchanges import Exchanges, OpenExchange, delivery_of
from engine_svc.operations.threads.shared_state import SharedState
from engine_svc.policies.run_context import screened_context
from engine_svc.store import reads, sessions
from engine_svc.store import threads as store
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Session, read_session_blob

_POLL_SECONDS = 0.25


class ModelUsage(NamedTuple):
    """The tokens that the calls to one model have used."""

    provider: str
    model: str
    # Input, cached, output and reasoning tokens, and those written to a cache.
    tokens: tuple[int, ...]


class ResumePoint(msgspec.Struct):
    """The point at which a run ended with interrupts.

    A client that names those interrupts has seen everything up to this point, so its next run begins here.
    """

    interrupts: list[str]
    cursor: str
    usage: list[ModelUsage]


class ClientState(msgspec.Struct, omit_defaults=True):
    """What a thread's client has sent and been sent. It is stored as JSON, with digests and no text."""

    # The id of the message that begins the conversation, and the content of the last turn's messages, by
    # their ids.
    first_message: str = ""
    messages: dict[str, str] = {}
    background: str = ""
    state: SharedState = SharedState()
    ending: ResumePoint | None = None
    # The key of the last run that reached the last turn's end. It is needed because a lost connection can
    # count as being served for a while.
    ended_by: str = ""

    def resume_point_for(self, interrupt_ids: Collection[str]) -> ResumePoint | None:
        """Return where the last run ended, if these ids include all of its interrupts.

        One is not enough, because a workflow's interrupt can stay open over several runs.
        """
        is_named = self.ending and all(each in interrupt_ids for each in self.ending.interrupts)
        return self.ending if is_named else None


class RunOptions(msgspec.Struct):
    """The options that are stored with a run's exchange."""

    # The digest of the run's request.
    asked: str
    # The tokens that the turn's earlier runs have used.
    usage: list[ModelUsage]

    @staticmethod
    def of(exchange: Exchange) -> "RunOptions":
        return msgspec.json.decode(exchange.options, type=RunOptions)


class RunResult(NamedTuple):
    """What a run reports at its end: the state snapshot, and its own usage."""

    # The run context as the client may see it, if the turn has completed or waits.
    state: dict[str, Any] | None
    usage: list[ModelUsage]


class ThreadRun:
    """A run that is being served. The AG-UI adapter streams its events, and then calls `finish`."""

    def __init__(
        self,
        db: Database,
        settings: EngineSettings,
        exchanges: Exchanges,
        opened: OpenExchange,
        client: ClientState,
        resume_point: ResumePoint | None,
        key: str,
    ) -> None:
        """The run begins at `resume_point`, or else where its exchange does. `key` is its id's digest."""
        self._db, self._settings, self._exchanges, self._client = db, settings, exchanges, client
        self.opened, self._key = opened, key
        self.cursor = resume_point.cursor if resume_point else ""
        self._usage_before = resume_point.usage if resume_point else RunOptions.of(opened.exchange).usage

    async def caller_of(self, call_id: str) -> str:
        """Return the id of the nested run that made this tool call, or "" if there is none."""
        return await store.caller_of(self._db, self.opened.exchange.execution_id, call_id)

    async def wakes_within(self, turn: api.Execution, seconds: float) -> bool:
        """Wait up to `seconds` for a suspended turn to change, and return whether it did."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            execution = await lookup.get_execution(self._db, turn.execution_id)
            if execution.updated_at != turn.updated_at.ToMicroseconds():
                return True
        return False

    async def finish(self, turn: api.Execution, text: str, interrupts: list[str], cursor: str) -> RunResult:
        """Record what the client has been sent, and return the run's state snapshot and usage.

        Call this before the run's end is sent, since the client's next request may come at once.
        """
        exchange = self.opened.exchange
        client = msgspec.structs.replace(self._client, ended_by="" if interrupts else self._key)
        used = await self._usage()
        snapshot = None
        if context := await self._context(turn):
            screened = msgspec.json.decode(
                await screened_context(self._db, self._settings, turn.app, context)
            )
            # A context that a policy withholds as a whole has no field to show, so the snapshot is empty. But
            # none is sent while the turn may still fail: the client needs its copy, since its fields would
            # then have to be set again.
            snapshot = screened if isinstance(screened, dict) else None if interrupts else {}
            if snapshot is not None:
                client.state = client.state.after_snapshot(snapshot, msgspec.json.decode(context))
        if interrupts:
            client.ending = ResumePoint(interrupts, cursor, used)
        if client != self._client:
            await self._db.try_write(
                store.set_client(exchange.session_id, exchange.id, msgspec.json.encode(client))
            )
        await self._exchanges.record_answer(self.opened, text, delivery_of(turn, waits=bool(interrupts)))
        return RunResult(snapshot, _subtract(used, self._usage_before))

    async def _context(self, turn: api.Execution) -> bytes | None:
        """Return the run context as this run's turn left it. The session may have had later turns."""
        exchange = self.opened.exchange
        if turn.status == api.EXECUTION_STATUS_SUSPENDED:
            return await self._suspended_context()
        session = await find(self._db, Session, id=exchange.session_id)
        if not session or turn.status != api.EXECUTION_STATUS_COMPLETED:
            return None
        last = await sessions.last_turn(self._db, msgspec.structs.replace(session, turns=exchange.turns + 1))
        return last.context if last else None

    async def _suspended_context(self) -> bytes | None:
        """Return a suspended turn's run context, or None if it may hold what a guardrail has yet to pass."""
        execution = await lookup.get_execution(self._db, self.opened.exchange.execution_id)
        activities = await reads.activities(self._db, execution.id) if execution.keeps_context else []
        details = [(each.scope, each.details) for each in activities]
        # Skip the runs of workflows and guardrails, which may have contexts of their own.
        copies = [each for scope, each in details if each.context and not (each.hidden or "run:" in scope)]
        if not copies or any(each.guarded or each.withheld for _, each in details):
            return None
        latest = max(copies, key=lambda each: each.after or 0)
        context = await read_session_blob(self._db, execution.session_id, latest.context)
        return context and with_late_changes(context, latest.after or 0, activities)

    async def _usage(self) -> list[ModelUsage]:
        calls: dict[tuple[str, str], list[tuple[int, ...]]] = {}
        for model, detail in await store.model_tries(self._db, self.opened.exchange.execution_id):
            if detail.usage:
                calls.setdefault((detail.provider, model), []).append(
                    (*detail.usage, detail.cache_write_tokens)
                )
        return [ModelUsage(*key, tuple(map(sum, zip(*each, strict=True)))) for key, each in calls.items()]


def _subtract(total: list[ModelUsage], earlier: list[ModelUsage]) -> list[ModelUsage]:
    """Return the usage since `earlier`, without the models that have used nothing since."""
    before = {each[:2]: each.tokens for each in earlier}
    rest = []
    for each in total:
        pairs = zip(each.tokens, before.get(each[:2], [0] * len(each.tokens)), strict=True)
        if any(tokens := tuple(max(0, now - then) for now, then in pairs)):
            rest.append(each._replace(tokens=tokens))
    return rest
