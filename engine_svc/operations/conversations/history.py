"""Lists a session's messages: the committed conversation, or every turn and how it ended."""

from collections.abc import AsyncIterator, Iterable

import msgspec

from agentengine._internal.errors import RequestCode, RequestError
from agentengine.v1 import agent_service_pb2 as api
from engine_svc import call_states
from engine_svc.access.callers import Caller
from engine_svc.execution import failed_turns
from engine_svc.operations import lookup, paging, views
from engine_svc.operations.conversations import messages
from engine_svc.store import history, reads
from engine_svc.store.database import Database
from engine_svc.store.history import HistoryEntry
from engine_svc.store.mapping import find
from engine_svc.store.records import CallState, CommittedTurn, Execution, Session, WholeExecution
from engine_svc.transcript import read_transcript

_TURNS_PER_READ = 50

# Messages, each with the page key at which a page that begins with it would start.
_KeyedMessages = AsyncIterator[tuple[object, api.Message]]


class History:
    """Serves GetHistory, one page at a time."""

    def __init__(self, db: Database) -> None:
        self._db = db

    async def list(self, request: api.GetHistoryRequest, caller: Caller) -> api.GetHistoryResponse:
        session = await lookup.authorized_session(self._db, request, caller)
        page = paging.Page[api.Message](paging.page_size(request.limit, default=paging.MAX_PAGE_SIZE))
        read = (
            _AllTurnsReader(self._db, session).messages
            if request.all_turns
            else _CommittedTurnsReader(self._db, session).messages
        )
        async for key, message in read(request.page_token):
            if not page.add(key, message):
                break
        return api.GetHistoryResponse(messages=page.entries, next_page_token=page.token)


async def _read_turns(db: Database, session: Session, first: int) -> list[CommittedTurn]:
    """Read a batch of turns, from number `first` on.

    The session is known to have that turn, so finding none means that the session was deleted.
    """
    if turns := await reads.turns(db, session.id, range(first, first + _TURNS_PER_READ)):
        return turns
    raise RequestError(RequestCode.NOT_FOUND, f"Session {session.id} has just been deleted.")


class _CommittedTurnsReader:
    """Reads the messages of a session's committed turns, for one request."""

    def __init__(self, db: Database, session: Session) -> None:
        self._db, self._session = db, session

    async def messages(self, token: str) -> _KeyedMessages:
        start = paging.decode_token(token, tuple[paging.Count, paging.Count]) if token else (0, 0)
        for first in range(start[0], self._session.turns, _TURNS_PER_READ):
            for turn in await _read_turns(self._db, self._session, first):
                for index, message in enumerate(messages.of_turn(turn)):
                    if (turn.number, index) >= start:
                        yield (turn.number, index), message


class _AllTurnsReader:
    """Reads every turn of a session, including open, failed and cancelled ones, for one request."""

    def __init__(self, db: Database, session: Session) -> None:
        self._db, self._session = db, session
        # The committed turns that were read last, by number, and their executions.
        self._turns: dict[int, CommittedTurn] = {}
        self._executions: dict[str, Execution] = {}

    async def messages(self, token: str) -> _KeyedMessages:
        shape = tuple[paging.Time, paging.Id, paging.Count]
        time, execution_id, skipped = paging.decode_token(token, shape) if token else (0, "", 0)
        entries = await history.all_turns(self._db, self._session.id)
        # The page starts at its turn or, if retention has removed that, at the next.
        same = (position for position, each in enumerate(entries) if each.execution_id == execution_id)
        later = (position for position, each in enumerate(entries) if each.time >= time)
        for position in range(next(same, next(later, len(entries))), len(entries)):
            entry = entries[position]
            if entry.number is None:
                turn_messages = await self._uncommitted_messages(entry.execution_id)
            else:
                turn_messages = await self._committed_messages(
                    entry.number, _failed_before(entries, position)
                )
            for index, message in enumerate(turn_messages):
                if entry.execution_id != execution_id or index >= skipped:
                    yield (entry.time, entry.execution_id, index), message

    async def _uncommitted_messages(self, execution_id: str) -> list[api.Message]:
        """Return the messages of a turn that has not completed, built from its journal."""
        execution = await find(self._db, WholeExecution, id=execution_id)
        if execution is None:
            return []
        turn = messages.UncommittedTurn(
            execution, await read_transcript(self._db, execution_id, to_stream=True)
        )
        turn_messages = turn.messages(await reads.outputs(self._db, execution_id, turn.result_paths))
        turn_messages[0].turn.CopyFrom(
            api.TurnState(
                status=views.status_value(execution.status),
                error=execution.error,
                error_code=execution.error_code,
                queued=bool(execution.queued),
                has_execution=True,
            )
        )
        return turn_messages

    async def _committed_messages(self, number: int, failed_before: Iterable[str]) -> list[api.Message]:
        """Return a committed turn's messages, with the state of each call.

        They follow the messages of any failed turns that are known only because this turn remembered them.
        """
        if number not in self._turns:
            turns = await _read_turns(self._db, self._session, number)
            self._turns = {each.number: each for each in turns}
            self._executions = await reads.execution_outlines(self._db, [each.execution_id for each in turns])
        turn = self._turns[number]
        execution = self._executions.get(turn.execution_id)
        remembered, own = _split_remembered(messages.of_turn(turn), set(turn.call_ids.split()))
        if calls := [call for message in own for call in message.tool_calls]:
            states = await self._call_states(turn, execution)
            for call in calls:
                call.state.CopyFrom(states.get(call.call_id, api.CallState(status="completed")))
        for first in own[:1]:
            first.turn.CopyFrom(
                api.TurnState(status=api.EXECUTION_STATUS_COMPLETED, has_execution=bool(execution))
            )
        return [*await self._remembered_only_messages(remembered, failed_before), *own]

    async def _call_states(
        self, turn: CommittedTurn, execution: Execution | None
    ) -> dict[str, api.CallState]:
        """Return the state of each call, by call id.

        Turns from before schema version 6 store no states, so theirs come from the journal if it still
        exists.
        """
        if turn.calls is None and execution:
            transcript = await read_transcript(self._db, execution.id, to_stream=True)
            states = call_states.of_completed_turn(transcript.activities)
        else:
            states = msgspec.json.decode(turn.calls or b"{}", type=dict[str, CallState])
        return {call_id: messages.state_view(state) for call_id, state in states.items()}

    async def _remembered_only_messages(
        self, remembered: list[list[api.Message]], failed_before: Iterable[str]
    ) -> list[api.Message]:
        """Return the messages of the remembered turns that have no execution in this session.

        That happens in a branch, for example. The other failed turns are shown from their own executions.
        """
        recorded: set[str] = set()
        for execution_id in failed_before if remembered else ():
            paths = await history.started_calls(self._db, execution_id)
            recorded.update(failed_turns.remembered_id(execution_id, path) for path in paths)
        remembered_messages: list[api.Message] = []
        for number, turn in enumerate(remembered):
            if turn[-1].tool_call_id in recorded:
                continue
            turn[0].turn.status = api.EXECUTION_STATUS_ERROR
            for call, result in zip(turn[1::2], turn[2::2], strict=True):
                call.tool_calls[0].state.status = failed_turns.remembered_status(result.content)
            for message in turn:
                message.execution_id += f"-failed{number}"
            remembered_messages += turn
        return remembered_messages


def _failed_before(entries: list[HistoryEntry], position: int) -> Iterable[str]:
    """Yield the ids of the executions between this turn and the committed one before it."""
    while (position := position - 1) >= 0 and entries[position].number is None:
        yield entries[position].execution_id


def _split_remembered(
    turn_messages: list[api.Message], own_call_ids: set[str]
) -> tuple[list[list[api.Message]], list[api.Message]]:
    """Split a committed turn's messages into the failed turns that it remembered, and its own.

    A turn that follows failed ones begins with their tool calls, so that its model knows what has already
    run. Each remembered turn is a user's message, followed by pairs of a call that this turn did not make and
    its result.
    """
    remembered: list[list[api.Message]] = []
    start = 0
    while True:
        end = start + 1
        while end + 2 < len(turn_messages) and _is_remembered(
            turn_messages[end], turn_messages[end + 1], own_call_ids
        ):
            end += 2
        if end == start + 1 or turn_messages[end].role != "user":
            return remembered, turn_messages[start:]
        remembered.append(turn_messages[start:end])
        start = end


def _is_remembered(call: api.Message, result: api.Message, own_call_ids: set[str]) -> bool:
    call_ids = [each.call_id for each in call.tool_calls]
    return call_ids == [result.tool_call_id] and result.tool_call_id not in own_call_ids
