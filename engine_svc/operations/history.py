"""Lists a session's messages: the committed conversation, or every turn with what became of it."""

from collections.abc import AsyncIterator, Iterable

import msgspec

from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc import call_states
from engine_svc.access.callers import Caller
from engine_svc.execution import failed_turns
from engine_svc.operations import lookup, messages, paging, views
from engine_svc.store import history, reads
from engine_svc.store.database import Database
from engine_svc.store.history import HistoryEntry
from engine_svc.store.mapping import find
from engine_svc.store.records import CallState, CommittedTurn, Execution, Session, WholeExecution
from engine_svc.transcript import read_transcript

_TURNS_AT_ONCE = 50

# Each message comes with the key that a page would start at.
_Keyed = AsyncIterator[tuple[object, api.Message]]


class History:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.GetHistoryRequest, caller: Caller) -> api.GetHistoryResponse:
        session = await lookup.session_for(self._db, request, caller)
        page = paging.Page[api.Message](paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE))
        read = (
            _AllTurns(self._db, session).messages
            if request.all_turns
            else _Committed(self._db, session).messages
        )
        async for key, message in read(request.page_token):
            if not page.add(key, message):
                break
        return api.GetHistoryResponse(messages=page.entries, next_page_token=page.token)


async def _read_turns(db: Database, session: Session, first: int) -> list[CommittedTurn]:
    """Some turns from this one on, which the session is known to have."""
    if turns := await reads.turns(db, session.id, range(first, first + _TURNS_AT_ONCE)):
        return turns
    raise RequestError(RequestCode.NOT_FOUND, f"Session {session.id} has just been deleted.")


class _Committed:
    def __init__(self, db: Database, session: Session) -> None:
        self._db, self._session = db, session

    async def messages(self, token: str) -> _Keyed:
        start = paging.decode_token(token, tuple[paging.Count, paging.Count]) if token else (0, 0)
        for first in range(start[0], self._session.turns, _TURNS_AT_ONCE):
            for turn in await _read_turns(self._db, self._session, first):
                for index, message in enumerate(messages.of_turn(turn)):
                    if (turn.number, index) >= start:
                        yield (turn.number, index), message


class _AllTurns:
    """One request's walk through every turn of a session."""

    def __init__(self, db: Database, session: Session) -> None:
        self._db, self._session = db, session
        # The committed turns that were read last, by number, and their executions.
        self._turns: dict[int, CommittedTurn] = {}
        self._executions: dict[str, Execution] = {}

    async def messages(self, token: str) -> _Keyed:
        shape = tuple[paging.Time, paging.Id, paging.Count]
        time, execution_id, skipped = paging.decode_token(token, shape) if token else (0, "", 0)
        entries = await history.all_turns(self._db, self._session.id)
        # The page starts at its turn or, if retention has removed that, at the next.
        same = (place for place, each in enumerate(entries) if each.execution_id == execution_id)
        later = (place for place, each in enumerate(entries) if each.time >= time)
        for place in range(next(same, next(later, len(entries))), len(entries)):
            entry = entries[place]
            if entry.number is None:
                shown = await self._uncommitted(entry.execution_id)
            else:
                shown = await self._committed(entry.number, _failed_before(entries, place))
            for index, message in enumerate(shown):
                if entry.execution_id != execution_id or index >= skipped:
                    yield (entry.time, entry.execution_id, index), message

    async def _uncommitted(self, execution_id: str) -> list[api.Message]:
        execution = await find(self._db, WholeExecution, id=execution_id)
        if execution is None:
            return []
        turn = messages.UncommittedTurn(
            execution, await read_transcript(self._db, execution_id, to_stream=True)
        )
        shown = turn.messages(await reads.outputs(self._db, execution_id, turn.shown_results))
        shown[0].turn.CopyFrom(
            api.TurnState(
                status=views.status_value(execution.status),
                error=execution.error,
                error_code=execution.error_code,
                queued=bool(execution.queued),
                has_execution=True,
            )
        )
        return shown

    async def _committed(self, number: int, failed_before: Iterable[str]) -> list[api.Message]:
        if number not in self._turns:
            turns = await _read_turns(self._db, self._session, number)
            self._turns = {each.number: each for each in turns}
            self._executions = await reads.outlines(self._db, [each.execution_id for each in turns])
        turn = self._turns[number]
        execution = self._executions.get(turn.execution_id)
        remembered, own = _split(messages.of_turn(turn), set(turn.call_ids.split()))
        if calls := [call for message in own for call in message.tool_calls]:
            states = await self._call_states(turn, execution)
            for call in calls:
                call.state.CopyFrom(states.get(call.call_id, api.CallState(status="completed")))
        for first in own[:1]:
            first.turn.CopyFrom(
                api.TurnState(status=api.EXECUTION_STATUS_COMPLETED, has_execution=bool(execution))
            )
        return [*await self._without_a_record(remembered, failed_before), *own]

    async def _call_states(
        self, turn: CommittedTurn, execution: Execution | None
    ) -> dict[str, api.CallState]:
        if turn.calls is None and execution:
            transcript = await read_transcript(self._db, execution.id, to_stream=True)
            states = call_states.of_completed_turn(transcript.activities)
        else:
            states = msgspec.json.decode(turn.calls or b"{}", type=dict[str, CallState])
        return {call_id: messages.state_view(state) for call_id, state in states.items()}

    async def _without_a_record(
        self, remembered: list[list[api.Message]], failed_before: Iterable[str]
    ) -> list[api.Message]:
        """The remembered turns that are not shown from their own executions, as in a branch."""
        recorded: set[str] = set()
        for execution_id in failed_before if remembered else ():
            paths = await history.started_calls(self._db, execution_id)
            recorded.update(failed_turns.remembered_id(execution_id, path) for path in paths)
        shown: list[api.Message] = []
        for number, turn in enumerate(remembered):
            if turn[-1].tool_call_id in recorded:
                continue
            turn[0].turn.status = api.EXECUTION_STATUS_ERROR
            for call, result in zip(turn[1::2], turn[2::2], strict=True):
                call.tool_calls[0].state.status = failed_turns.remembered_status(result.content)
            for message in turn:
                message.execution_id += f"-failed{number}"
            shown += turn
        return shown


def _failed_before(entries: list[HistoryEntry], place: int) -> Iterable[str]:
    """The ids of the executions between this turn and the committed one before it."""
    while (place := place - 1) >= 0 and entries[place].number is None:
        yield entries[place].execution_id


def _split(
    shown: list[api.Message], own_call_ids: set[str]
) -> tuple[list[list[api.Message]], list[api.Message]]:
    """The failed turns that a turn remembered, and its own messages.

    Each of those is a user's message, and then pairs of a call that this turn did not make and its result.
    """
    remembered: list[list[api.Message]] = []
    start = 0
    while True:
        end = start + 1
        while end + 2 < len(shown) and _is_remembered(shown[end], shown[end + 1], own_call_ids):
            end += 2
        if end == start + 1 or shown[end].role != "user":
            return remembered, shown[start:]
        remembered.append(shown[start:end])
        start = end


def _is_remembered(call: api.Message, result: api.Message, own_call_ids: set[str]) -> bool:
    call_ids = [each.call_id for each in call.tool_calls]
    return call_ids == [result.tool_call_id] and result.tool_call_id not in own_call_ids
