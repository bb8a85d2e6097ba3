"""One run of an AG-UI thread: the part of a turn that its client has yet to see, and what it ends with."""

import asyncio
import time
from collections.abc import Collection
from typing import Any, NamedTuple

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.execution.executor import with_late_changes
from engine_svc.operations import lookup
from engine_svc.operations.exchanges import Exchanges, OpenExchange, delivery_of
from engine_svc.operations.threads.shared_state import SharedState
from engine_svc.policies.run_context import shown_context
from engine_svc.store import reads, sessions
from engine_svc.store import threads as store
from engine_svc.store.database import Database
from engine_svc.store.exchanges import Exchange
from engine_svc.store.mapping import find
from engine_svc.store.records import Session, read_session_blob

_POLL_SECONDS = 0.25


class ModelUsage(NamedTuple):
    provider: str
    model: str
    # Input, cached, output and reasoning tokens, and those written to a cache.
    tokens: tuple[int, ...]


class Ending(msgspec.Struct):
    """Where a run ended with interrupts. A client that names one of them has seen all up to there."""

    interrupts: list[str]
    cursor: str
    usage: list[ModelUsage]


class ClientRecord(msgspec.Struct, omit_defaults=True):
    """What a thread's client has sent and been sent. It holds digests, and no text."""

    # The id of the message that begins its conversation, and the content of its last turn's, by their ids.
    first_message: str = ""
    messages: dict[str, str] = {}
    background: str = ""
    state: SharedState = SharedState()
    ending: Ending | None = None
    # The last run that has reached the last turn's end. A lost connection can count as served for a while.
    ended_by: str = ""

    def ending_named(self, interrupt_ids: Collection[str]) -> Ending | None:
        """A workflow's interrupts can outlast a run, so the client has to name them all."""
        is_named = self.ending and all(each in interrupt_ids for each in self.ending.interrupts)
        return self.ending if is_named else None


class RunOptions(msgspec.Struct):
    """What is stored with a run's exchange."""

    asked: str
    # What the turn's earlier runs have used.
    usage: list[ModelUsage]

    @staticmethod
    def of(exchange: Exchange) -> "RunOptions":
        return msgspec.json.decode(exchange.options, type=RunOptions)


class RunResult(NamedTuple):
    # The run context as the client may see it, if the turn has completed or waits.
    state: dict[str, Any] | None
    usage: list[ModelUsage]


class ThreadRun:
    def __init__(
        self,
        db: Database,
        settings: EngineSettings,
        exchanges: Exchanges,
        opened: OpenExchange,
        client: ClientRecord,
        seen: Ending | None,
        key: str,
    ) -> None:
        """The run begins at `seen`, or else where its exchange does. `key` is the digest of its id."""
        self._db, self._settings, self._exchanges, self._client = db, settings, exchanges, client
        self.opened, self._key = opened, key
        self.cursor = seen.cursor if seen else ""
        self._used_before = seen.usage if seen else RunOptions.of(opened.exchange).usage

    async def caller_of(self, call_id: str) -> str:
        return await store.caller_of(self._db, self.opened.exchange.execution_id, call_id)

    async def wakes_within(self, turn: api.Execution, seconds: float) -> bool:
        """Waits for a suspended turn to go on."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            execution = await lookup.execution_of(self._db, turn.execution_id)
            if execution.updated_at != turn.updated_at.ToMicroseconds():
                return True
        return False

    async def finish(self, turn: api.Execution, text: str, interrupts: list[str], cursor: str) -> RunResult:
        """Call this before the run's end is sent, since the client's next request may come at once."""
        exchange = self.opened.exchange
        client = msgspec.structs.replace(self._client, ended_by="" if interrupts else self._key)
        used = await self._usage()
        shown = None
        if context := await self._context(turn):
            screened = msgspec.json.decode(await shown_context(self._db, self._settings, turn.app, context))
            # A context that a policy withholds as a whole has no field to show. While the turn may still
            # fail, the client keeps its copy, since its fields would then have to be set again.
            shown = screened if isinstance(screened, dict) else None if interrupts else {}
            if shown is not None:
                client.state = client.state.after_snapshot(shown, msgspec.json.decode(context))
        if interrupts:
            client.ending = Ending(interrupts, cursor, used)
        if client != self._client:
            await self._db.try_write(
                store.set_client(exchange.session_id, exchange.id, msgspec.json.encode(client))
            )
        await self._exchanges.record_answer(self.opened, text, delivery_of(turn, waits=bool(interrupts)))
        return RunResult(shown, _subtract(used, self._used_before))

    async def _context(self, turn: api.Execution) -> bytes | None:
        """As this run's turn left it. The session may have gone on since."""
        exchange = self.opened.exchange
        if turn.status == api.EXECUTION_STATUS_SUSPENDED:
            return await self._context_so_far()
        session = await find(self._db, Session, id=exchange.session_id)
        if not session or turn.status != api.EXECUTION_STATUS_COMPLETED:
            return None
        last = await sessions.last_turn(self._db, msgspec.structs.replace(session, turns=exchange.turns + 1))
        return last.context if last else None

    async def _context_so_far(self) -> bytes | None:
        """That of a turn that waits. None if it may hold what a guardrail has yet to pass."""
        execution = await lookup.execution_of(self._db, self.opened.exchange.execution_id)
        activities = await reads.activities(self._db, execution.id) if execution.keeps_context else []
        details = [(each.scope, each.details) for each in activities]
        # A workflow's run, or a guardrail's, may have a context of its own.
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
    before = {each[:2]: each.tokens for each in earlier}
    rest = []
    for each in total:
        pairs = zip(each.tokens, before.get(each[:2], [0] * len(each.tokens)), strict=True)
        if any(tokens := tuple(max(0, now - then) for now, then in pairs)):
            rest.append(each._replace(tokens=tokens))
    return rest
