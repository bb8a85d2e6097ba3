"""The operations that start, follow, steer and read turns."""

import contextlib
import uuid
from collections.abc import Iterator, Mapping

from msgspec import UNSET

from agentengine._internal.executions import ACTIVE, OPEN, ExecutionStatus, OnBusy
from agentengine.client import _lost_replies, _requests, errors
from agentengine.client._content import Content
from agentengine.client._error_mapping import raise_if_failed
from agentengine.client._listing import AsyncListing
from agentengine.client._operations.base import BaseOperations
from agentengine.client._requests import Json, Time, build_request
from agentengine.client._results.executions import Execution
from agentengine.client._results.records import Activity
from agentengine.client._stream import AsyncStream
from agentengine.v1 import agent_service_pb2 as api

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 1.0


class ExecutionOperations(BaseOperations):
    async def invoke(
        self,
        message: str = "",
        *,
        content: Content | None = None,
        input: object = UNSET,
        session_id: str = "",
        user_id: str = "",
        context: Json | None = None,
        resume_map: Mapping[str, Json] | None = None,
        on_busy: OnBusy = "reject",
        idempotency_key: str = "",
        wait: bool = True,
    ) -> Execution:
        """Run a turn until it ends or suspends. One that fails raises a `TurnFailed`.

        `content`, in place of `message`, lists text, a `Path` for each file, and Responses parts as dicts.
        A workflow takes `input`, which is any JSON value or a Pydantic model, or nothing at all.
        If the session has an open turn, `on_busy` can `queue` this one behind it, or `interrupt` it.
        """
        named = {"message": message, "session_id": session_id, "user_id": user_id, "app": self._link.app}
        request = _requests.invoke_request(
            content, input, resume_map, context, idempotency_key, on_busy=on_busy, **named
        )
        if wait:
            return await AsyncStream(self._link, request).result()
        request.wait = False
        return raise_if_failed(Execution._of(await self._link.call("Invoke", request)))

    def stream(
        self,
        message: str = "",
        *,
        content: Content | None = None,
        input: object = UNSET,
        session_id: str = "",
        user_id: str = "",
        context: Json | None = None,
        resume_map: Mapping[str, Json] | None = None,
        on_busy: OnBusy = "reject",
        idempotency_key: str = "",
    ) -> AsyncStream:
        """The same turn as `invoke` runs, as events. It begins when the stream is first read."""
        named = {"message": message, "session_id": session_id, "user_id": user_id, "app": self._link.app}
        return AsyncStream(
            self._link,
            _requests.invoke_request(
                content, input, resume_map, context, idempotency_key, on_busy=on_busy, **named
            ),
        )

    def watch(self, execution_id: str, *, cursor: str = "", user_id: str = "") -> AsyncStream:
        """A turn's events from its start, or after an event's `cursor`, during the turn or after it."""
        request = build_request(
            api.WatchExecutionRequest, execution_id=execution_id, cursor=cursor, user_id=user_id
        )
        return AsyncStream(self._link, request)

    async def wait(self, execution_id: str, *, user_id: str = "", through_sleep: bool = False) -> Execution:
        """Wait until a turn has ended or suspended.

        With `through_sleep`, wait past its timers and signals too, until it has ended or needs a person.
        """
        turn = await self.get_execution(execution_id, user_id=user_id)
        if through_sleep:
            # Poll, because a stream ends at each suspension and does not tell of a running turn's waits.
            pauses = poll_delays()
            while turn.status in OPEN and not turn.interrupts:
                await self._link.kind.sleep(next(pauses))
                turn = await self.get_execution(execution_id, user_id=user_id)
        elif turn.status in ACTIVE:
            return await self.watch(execution_id, user_id=user_id).result()
        return raise_if_failed(turn)

    async def signal(
        self,
        execution_id: str,
        name: str,
        data: object = UNSET,
        *,
        user_id: str = "",
        idempotency_key: str = "",
    ) -> Execution:
        """Send an open turn a signal, whose data is `{}` unless given. It returns once that is stored."""
        request = build_request(
            api.SendSignalRequest,
            execution_id=execution_id,
            name=name,
            data_json=_requests.json_text(data, "The signal's data"),
            user_id=user_id,
            idempotency_key=idempotency_key or uuid.uuid4().hex,
        )
        return Execution._of(await self._link.call("SendSignal", request))

    async def skip_timer(self, execution_id: str, *, user_id: str = "", wait: bool = True) -> Execution:
        """Move a suspended turn's clock forward to its next timer or timeout."""
        ids = {"execution_id": execution_id, "user_id": user_id}
        request = build_request(api.SkipTimerRequest, **ids, wait=wait)
        before = await self.get_execution(**ids)

        async def woken() -> bool:
            now = await self.get_execution(**ids)
            changed = (now.status, now.attempts) != (before.status, before.attempts)
            return before.status == "suspended" and changed

        reply = await self._link.change("SkipTimer", request, woken)
        return await self._outcome(reply, execution_id, user_id, wait)

    async def retry(
        self,
        execution_id: str,
        *,
        rerun_unknown: bool = False,
        resolved: Mapping[str, Json] | None = None,
        user_id: str = "",
        wait: bool = True,
    ) -> Execution:
        """Continue a failed turn from its journal.

        `rerun_unknown` lets a call whose outcome is unknown run again. `resolved` settles such calls without
        running them: it maps each one's path to `{"output": ...}` or `{"error": "..."}`.
        """
        ids = {"execution_id": execution_id, "user_id": user_id}
        request = build_request(
            api.RetryExecutionRequest,
            **ids,
            rerun_unknown=rerun_unknown,
            resolved=_requests.resolution_messages(resolved),
            wait=wait,
        )

        async def settled_by_hand() -> list[Activity]:
            # The engine refuses the retry too, with a better message, if the token may not read these.
            with contextlib.suppress(errors.PermissionDenied):
                if resolved or rerun_unknown:
                    return [each async for each in self.list_activities(**ids) if each.resolved_by]
            return []

        before, settled_before = (
            await self.get_execution(**ids),
            {each.path for each in await settled_by_hand()},
        )

        async def begun() -> bool:
            now = await self.get_execution(**ids)
            changed = (now.status, now.updated_at) != (before.status, before.updated_at)
            if before.status != "error" or not changed:
                return False
            settled = [each for each in await settled_by_hand() if each.path not in settled_before]
            return _lost_replies.are_own_resolutions(settled, request, (await self.list_apps()).caller)

        reply = await self._link.change("RetryExecution", request, begun)
        return await self._outcome(reply, execution_id, user_id, wait)

    async def _outcome(
        self, reply: api.Execution | None, execution_id: str, user_id: str, wait: bool
    ) -> Execution:
        if reply is not None:
            return raise_if_failed(Execution._of(reply))
        read = self.wait if wait else self.get_execution
        return raise_if_failed(await read(execution_id, user_id=user_id))

    async def cancel(self, execution_id: str, *, user_id: str = "") -> bool:
        """Stop a running or suspended turn. False when it had already completed or failed."""
        request = build_request(api.CancelExecutionRequest, execution_id=execution_id, user_id=user_id)
        return bool((await self._link.call("CancelExecution", request)).cancelled)

    async def get_execution(self, execution_id: str, *, user_id: str = "") -> Execution:
        """A turn as it is now. One that failed is returned like any other."""
        request = build_request(api.GetExecutionRequest, execution_id=execution_id, user_id=user_id)
        return Execution._of(await self._link.call("GetExecution", request))

    def list_executions(
        self,
        *,
        status: ExecutionStatus | None = None,
        session_id: str = "",
        user_id: str = "",
        has_interrupts: bool = False,
        since: Time = None,
        until: Time = None,
        q: str = "",
    ) -> AsyncListing[Execution]:
        """Newest first. `has_interrupts` keeps only those with a wait that a person can answer.

        `since` and `until` bound when a turn began. `q` is the start of an execution's, a session's or a
        user's id, or words of the message.
        """
        filters = {"session_id": session_id, "user_id": user_id, "app": self._link.app}
        request = build_request(
            api.ListExecutionsRequest,
            status=_requests.status_value(status),
            has_interrupts=has_interrupts,
            since=_requests.time_text(since),
            until=_requests.time_text(until),
            q=q,
            **filters,
        )
        return AsyncListing(self._link, "ListExecutions", request, "executions", Execution._of)

    def list_activities(self, execution_id: str, *, user_id: str = "") -> AsyncListing[Activity]:
        """A turn's model calls, tool calls and waits, in the order of their recording."""
        request = build_request(api.ListActivitiesRequest, execution_id=execution_id, user_id=user_id)
        return AsyncListing(self._link, "ListActivities", request, "activities", Activity._of)

    async def export_execution(self, execution_id: str, *, user_id: str = "") -> str:
        """A turn's whole record, as the JSON that `agentengine replay` reads from a file."""
        request = build_request(api.ExportExecutionRequest, execution_id=execution_id, user_id=user_id)
        return str((await self._link.call("ExportExecution", request)).recording_json)


def poll_delays() -> Iterator[float]:
    pause = _FIRST_POLL_SECONDS
    while True:
        yield pause
        pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
