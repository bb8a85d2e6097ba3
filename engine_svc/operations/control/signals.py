"""Accepts signals for open turns. A signal is stored first, and the turn reads it when it waits for it."""

import re
from dataclasses import dataclass

import msgspec

from agentengine._internal.config.settings import EngineSettings
from agentengine._internal.errors import RequestCode, RequestError, over_limit
from agentengine._internal.executions import OPEN, SIGNAL_NAME_PATTERN
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.execution.owner import Owner
from engine_svc.operations import lookup, schema_validation, views
from engine_svc.store import changes, reads
from engine_svc.store.database import Database
from engine_svc.store.records import Execution, Signal
from engine_svc.validation import check_json, check_label, invalid


@dataclass
class SignalRequest:
    execution_id: str
    name: str
    data: object
    user_id: str
    idempotency_key: str


class Signals:
    """Serves the API's requests to send a signal."""

    def __init__(self, db: Database, owner: Owner, settings: EngineSettings) -> None:
        self._db, self._owner, self._settings = db, owner, settings

    async def send(self, request: SignalRequest, caller: Caller) -> api.Execution:
        """Store the signal, unless its idempotency key was already used, and notify the turn."""
        if not re.fullmatch(SIGNAL_NAME_PATTERN, request.name):
            raise invalid(
                f"The signal's name is {request.name[:140]!r}. "
                "Use 1 to 128 letters, digits or _, with any of . : - after the first."
            )
        check_label("The idempotency key", request.idempotency_key)
        check_json("The signal's data", request.data, self._settings, as_text=True)
        signal = Signal(
            request.execution_id,
            request.name,
            0,
            request.idempotency_key,
            0,
            msgspec.json.encode(request.data),
        )
        while True:
            execution = await lookup.authorized_execution(self._db, request, caller)
            if await self._is_duplicate(signal):
                break
            await self._check_acceptable(execution, request)
            self._check_limits(execution, signal)
            limits = self._settings.max_signals, self._settings.max_conversation_bytes
            if await self._db.try_write(*changes.add_signal(execution, signal, *limits)):
                break
        await self._owner.notify(await lookup.get_execution(self._db, execution.id))
        return await views.execution(self._db, await lookup.get_execution(self._db, execution.id))

    async def _is_duplicate(self, signal: Signal) -> bool:
        """Whether this signal is already stored. Raise if its key was used for a different signal."""
        first = await reads.signal_with_key(self._db, signal.execution_id, signal.key) if signal.key else None
        if first and (first.name, msgspec.json.decode(first.data)) != (
            signal.name,
            msgspec.json.decode(signal.data),
        ):
            raise RequestError(
                RequestCode.IDEMPOTENCY_CONFLICT,
                f"Idempotency key {signal.key!r} was first used for another signal. Give this one a new key.",
            )
        return first is not None

    def _check_limits(self, execution: Execution, signal: Signal) -> None:
        if execution.signals >= (limit := self._settings.max_signals):
            raise RequestError(
                RequestCode.TOO_LARGE,
                f"Execution {execution.id} has been sent {execution.signals:,} signals, and the limit is "
                f"{limit:,}. Go on in a new turn, or raise --max-signals.",
            )
        # Signals have the conversation's limit, because a turn holds each one that it has read in memory too.
        size, limit = execution.signal_bytes + len(signal.data), self._settings.max_conversation_bytes
        if size > limit:
            what = f"With this one, the data of the signals to execution {execution.id}"
            raise RequestError(
                RequestCode.TOO_LARGE, over_limit(what, size, limit, "--max-conversation-bytes")
            )

    async def _check_acceptable(self, execution: Execution, request: SignalRequest) -> None:
        """Check that the turn is open, and that the data fits the wait that will receive it, if known."""
        if execution.status not in OPEN:
            advice = "Retry the turn first." if execution.status == "error" else "Check the id."
            raise invalid(f"Execution {execution.id} is {execution.status}, so it takes no signal. {advice}")
        # No wait is found if an earlier signal of this name is still unread. This signal is then for a later
        # wait, which may ask for another type.
        wait = await reads.wait_for_next_signal(self._db, execution.id, request.name)
        if wait and (
            problem := schema_validation.find_problem(request.data, schema_validation.of_wait(wait))
        ):
            raise invalid(
                f"The data of signal {request.name!r} does not fit the type that the turn waits for: "
                f"{problem}. Correct it, and send it again."
            )
