"""The client's operations that start, watch, control and read turns."""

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

_FIRST_POLL_SECONDS, _MAX_POLL_SECONDS = 0.02, 1.0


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
        """Run a turn, and return it once it has ended or suspended.

        Args:
            message: The user's message.
            content: In place of `message`, a list of text, a `Path` for each file, and Responses parts as
                dicts.
            input: A workflow's input, which is any JSON value or a Pydantic model. Omit it if the workflow
                takes none.
            session_id: The session to continue. By default, a new one is started.
            user_id: The user whom the turn is for.
            context: Fields to set in the run context.
            resume_map: The answers that resume the session's suspended turn, by interrupt id.
            on_busy: What to do if the session has an open turn: `reject` this one with `SessionBusy`, `queue`
                it behind that turn, or `interrupt` (cancel) that turn.
            idempotency_key: A repeated request with the same key joins the first one's turn. By default, each
                call gets a new key.
            wait: If False, return as soon as the engine has stored the request.

        Raises:
            TurnFailed: If the turn failed.
        """
        fields = {"message": message, "session_id": session_id, "user_id": user_id, "on_busy": on_busy}
        request = _requests.invoke_request(
            content, input, resume_map, context, idempotency_key, app=self._transport.app, **fields
        )
        if wait:
            return await AsyncStream(self._transport, request).result()
        request.wait = False
        return raise_if_failed(Execution._from_proto(await self._transport.call("Invoke", request)))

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
        """Run a turn as `invoke` does, and return a stream of its events.

        The turn begins when the stream is first read.
        """
        fields = {"message": message, "session_id": session_id, "user_id": user_id, "on_busy": on_busy}
        return AsyncStream(
            self._transport,
            _requests.invoke_request(
                content, input, resume_map, context, idempotency_key, app=self._transport.app, **fields
            ),
        )

    def watch(self, execution_id: str, *, cursor: str = "", user_id: str = "") -> AsyncStream:
        """Return a stream of a turn's events, from its start or after the event that has this `cursor`.

        This works during the turn and after it has ended.
        """
        request = build_request(
            api.WatchExecutionRequest, execution_id=execution_id, cursor=cursor, user_id=user_id
        )
        return AsyncStream(self._transport, request)

    async def wait(self, execution_id: str, *, user_id: str = "", through_sleep: bool = False) -> Execution:
        """Wait until a turn has ended or suspended, and return it.

        With `through_sleep`, also wait through its timers and signals, until it has ended or needs a person.

        Raises:
            TurnFailed: If the turn failed.
        """
        turn = await self.get_execution(execution_id, user_id=user_id)
        if through_sleep:
            # Poll, because a stream ends at each suspension and does not report a running turn's waits.
            delays = poll_delays()
            while turn.status in OPEN and not turn.interrupts:
                await self._transport.driver.sleep(next(delays))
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
        """Send a signal to an open turn, and return the turn as soon as the signal is stored.

        `data` is any JSON value or a Pydantic model. The default is `{}`.
        """
        request = build_request(
            api.SendSignalRequest,
            execution_id=execution_id,
            name=name,
            data_json=_requests.json_text(data, "The signal's data"),
            user_id=user_id,
            idempotency_key=idempotency_key or uuid.uuid4().hex,
        )
        return Execution._from_proto(await self._transport.call("SendSignal", request))

    async def skip_timer(self, execution_id: str, *, user_id: str = "", wait: bool = True) -> Execution:
        """Move a suspended turn's clock forward to its next timer or timeout, and return the turn.

        Unless `wait` is False, it first waits until the turn has ended or suspended again.
        """
        ids = {"execution_id": execution_id, "user_id": user_id}
        request = build_request(api.SkipTimerRequest, **ids, wait=wait)
        before = await self.get_execution(**ids)

        async def took_effect() -> bool:
            current = await self.get_execution(**ids)
            changed = (current.status, current.attempts) != (before.status, before.attempts)
            return before.status == "suspended" and changed

        reply = await self._transport.call_non_idempotent("SkipTimer", request, took_effect)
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
        """Continue a failed turn from its journal, and return the turn.

        Args:
            rerun_unknown: Whether a call whose outcome is unknown may run again.
            resolved: The outcomes to record for such calls, without running them. It maps each call's path to
                `{"output": ...}` or `{"error": "..."}`.
            wait: Whether to wait until the turn has ended or suspended.

        Raises:
            TurnFailed: If the turn fails again.
        """
        ids = {"execution_id": execution_id, "user_id": user_id}
        request = build_request(
            api.RetryExecutionRequest,
            **ids,
            rerun_unknown=rerun_unknown,
            resolved=_requests.resolution_messages(resolved),
            wait=wait,
        )

        async def resolved_calls() -> list[Activity]:
            # If the token may not list activities, the engine rejects the retry too, with a better message.
            with contextlib.suppress(errors.PermissionDenied):
                if resolved or rerun_unknown:
                    return [each async for each in self.list_activities(**ids) if each.resolved_by]
            return []

        before = await self.get_execution(**ids)
        resolved_before = {each.path for each in await resolved_calls()}

        async def took_effect() -> bool:
            current = await self.get_execution(**ids)
            changed = (current.status, current.updated_at) != (before.status, before.updated_at)
            if before.status != "error" or not changed:
                return False
            newly_resolved = [each for each in await resolved_calls() if each.path not in resolved_before]
            return _lost_replies.are_own_resolutions(newly_resolved, request, (await self.list_apps()).caller)

        reply = await self._transport.call_non_idempotent("RetryExecution", request, took_effect)
        return await self._outcome(reply, execution_id, user_id, wait)

    async def _outcome(
        self, reply: api.Execution | None, execution_id: str, user_id: str, wait: bool
    ) -> Execution:
        """Return the turn in the reply, or read it if the reply was lost. Raise `TurnFailed` if it failed."""
        if reply is not None:
            return raise_if_failed(Execution._from_proto(reply))
        read = self.wait if wait else self.get_execution
        return raise_if_failed(await read(execution_id, user_id=user_id))

    async def cancel(self, execution_id: str, *, user_id: str = "") -> bool:
        """Cancel an open turn. Return False if it had already completed or failed."""
        request = build_request(api.CancelExecutionRequest, execution_id=execution_id, user_id=user_id)
        return bool((await self._transport.call("CancelExecution", request)).cancelled)

    async def get_execution(self, execution_id: str, *, user_id: str = "") -> Execution:
        """Return a turn's current state. A failed turn is returned too, and raises nothing."""
        request = build_request(api.GetExecutionRequest, execution_id=execution_id, user_id=user_id)
        return Execution._from_proto(await self._transport.call("GetExecution", request))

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
        """List turns, newest first.

        Args:
            has_interrupts: List only the turns that have an interrupt for a person to answer.
            since: The earliest time at which a turn began.
            until: The time before which a turn began.
            q: A search: the start of an execution, session or user id, or words of the message.
        """
        filters = {"session_id": session_id, "user_id": user_id, "app": self._transport.app}
        request = build_request(
            api.ListExecutionsRequest,
            status=_requests.status_value(status),
            has_interrupts=has_interrupts,
            since=_requests.time_text(since),
            until=_requests.time_text(until),
            q=q,
            **filters,
        )
        return AsyncListing(self._transport, "ListExecutions", request, "executions", Execution._from_proto)

    def list_activities(self, execution_id: str, *, user_id: str = "") -> AsyncListing[Activity]:
        """List a turn's model calls, tool calls, steps and waits, in the order of their recording."""
        request = build_request(api.ListActivitiesRequest, execution_id=execution_id, user_id=user_id)
        return AsyncListing(self._transport, "ListActivities", request, "activities", Activity._from_proto)

    async def export_execution(self, execution_id: str, *, user_id: str = "") -> str:
        """Return a turn's full recording, as the JSON text that `agentengine replay` reads from a file."""
        request = build_request(api.ExportExecutionRequest, execution_id=execution_id, user_id=user_id)
        return str((await self._transport.call("ExportExecution", request)).recording_json)


def poll_delays() -> Iterator[float]:
    delay = _FIRST_POLL_SECONDS
    while True:
        yield delay
        delay = min(1.5 * delay, _MAX_POLL_SECONDS)
