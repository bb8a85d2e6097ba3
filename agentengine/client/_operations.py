"""Every operation, written once."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, Self

from msgspec import UNSET

from agentengine._internal.executions import ACTIVE, OPEN, ExecutionStatus, OnBusy
from agentengine._internal.policy_shapes import policies_json
from agentengine.client import _lost_replies, _requests, errors
from agentengine.client._channels import AsyncChannel
from agentengine.client._content import Content
from agentengine.client._failures import unless_failed
from agentengine.client._interrupts import Interrupt
from agentengine.client._link import Link
from agentengine.client._listing import AsyncListing
from agentengine.client._messages import Message
from agentengine.client._records import (
    Access,
    Activity,
    App,
    Erased,
    Memory,
    Session,
    WebhookDelivery,
    WholeSession,
)
from agentengine.client._requests import Json, Time, checked
from agentengine.client._stream import AsyncStream
from agentengine.client._turns import Execution
from agentengine.v1 import agent_service_pb2 as api
from agentengine.v1 import memory_service_pb2 as memory_api
from agentengine.v1 import policy_service_pb2 as policy_api
from agentengine.v1 import webhook_service_pb2 as webhook_api

_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 1.0


class AsyncClient:
    """A client for one event loop. Make one and share it.

    `address` is any gRPC target. `tls_ca` is a PEM file, or `system`, and turns TLS on. The first four
    default to AGENTENGINE_ADDRESS, _APP, _TOKEN and _TLS_CA. `timeout` bounds one try of a request, never a
    turn, and `retry_seconds` bounds the tries through one outage.

    Wherever a method takes `user_id`, naming anyone but the session's user is `PermissionDenied`.
    """

    _channel = AsyncChannel()

    def __init__(
        self,
        address: str | None = None,
        *,
        app: str | None = None,
        token: str | None = None,
        tls_ca: str | os.PathLike[str] | None = None,
        timeout: float = 60,
        retry_seconds: float = 60,
    ) -> None:
        self._link = Link(self._channel, address, app, token, tls_ca, timeout, retry_seconds)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._link.close()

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
        request = _requests.invocation(
            content, input, resume_map, context, idempotency_key, on_busy=on_busy, **named
        )
        if wait:
            return await AsyncStream(self._link, request).result()
        request.wait = False
        return unless_failed(Execution._of(await self._link.call("Invoke", request)))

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
            _requests.invocation(
                content, input, resume_map, context, idempotency_key, on_busy=on_busy, **named
            ),
        )

    def watch(self, execution_id: str, *, cursor: str = "", user_id: str = "") -> AsyncStream:
        """A turn's events from its start, or after an event's `cursor`, during the turn or after it."""
        request = checked(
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
            pauses = _poll_pauses()
            while turn.status in OPEN and not turn.interrupts:
                await self._link.kind.sleep(next(pauses))
                turn = await self.get_execution(execution_id, user_id=user_id)
        elif turn.status in ACTIVE:
            return await self.watch(execution_id, user_id=user_id).result()
        return unless_failed(turn)

    async def approve(
        self,
        waiting: Interrupt | Execution,
        note: str = "",
        *,
        args: object = None,
        on_behalf_of: str = "",
        user_id: str = "",
        wait: bool = True,
    ) -> Execution:
        """Approve one wait, or all of an execution's but its questions. No model reads the note.

        `args`, a dict or a Pydantic model, replaces all of one call's arguments, and the model is told.
        """
        waits = _waits(waiting)
        if args is not None and len(waits) > 1:
            raise errors.ResumeInputInvalid(
                f"Execution {waits[0].execution_id} has {len(waits)} open waits, and args is for one call. "
                "Give approve() one of its interrupts."
            )
        answers = [(each, each.approval(note, args=args, on_behalf_of=on_behalf_of)) for each in waits]
        return await self._answer_each(answers, user_id, wait)

    async def reject(
        self,
        waiting: Interrupt | Execution,
        note: str = "",
        *,
        private_note: str = "",
        on_behalf_of: str = "",
        user_id: str = "",
        wait: bool = True,
    ) -> Execution:
        """Reject one wait, or all. A rejected review raises `PolicyDenied`.

        The model reads a rejected call's `note`. `private_note` is only recorded.
        """
        answers = [
            (each, each.rejection(note, private_note=private_note, on_behalf_of=on_behalf_of))
            for each in _waits(waiting)
        ]
        return await self._answer_each(answers, user_id, wait)

    async def reply(
        self,
        question: Interrupt,
        value: object,
        note: str = "",
        *,
        on_behalf_of: str = "",
        user_id: str = "",
        wait: bool = True,
    ) -> Execution:
        """Answer a question with a JSON value or a Pydantic model. The note is only recorded."""
        if not isinstance(question, Interrupt):
            raise errors.InvalidRequest(
                f"reply() was given a {type(question).__name__}. Give one of the turn's interrupts."
            )
        answer = question.reply(value, note, on_behalf_of=on_behalf_of)
        return await self._answer_each([(question, answer)], user_id, wait)

    async def _answer_each(
        self, answers: list[tuple[Interrupt, dict[str, Any]]], user_id: str, wait: bool
    ) -> Execution:
        for each, answer in answers:
            turn = await self.answer(each.execution_id, each.id, answer, user_id=user_id, wait=wait)
        return turn

    async def answer(
        self, execution_id: str, interrupt_id: str, answer: Json, *, user_id: str = "", wait: bool = True
    ) -> Execution:
        """Answer one wait by its ids, as in `{"confirmed": True}` or `{"answer": 7}`."""
        ids = {"execution_id": execution_id, "interrupt_id": interrupt_id, "user_id": user_id}
        request = checked(api.AnswerInterruptRequest, **ids, answer=_requests.answer(answer), wait=wait)

        async def counted() -> bool:
            try:
                recorded = await self.get_interrupt(**ids)
            except errors.PermissionDenied as denial:
                # Raised as it is, it would say that nothing was changed.
                raise errors.Unreachable(
                    f"No reply came to the answer, which may have counted. This token cannot check: {denial}",
                    details={"execution_id": execution_id},
                ) from None
            return _lost_replies.is_own_answer(recorded, request.answer, (await self.list_apps()).caller)

        reply = await self._link.change("AnswerInterrupt", request, counted)
        try:
            return await self._outcome(reply, execution_id, user_id, wait)
        except errors.PermissionDenied:
            return unless_failed(await self._outcome_for_approver(ids, wait))

    async def _outcome_for_approver(self, ids: dict[str, str], wait: bool) -> Execution:
        """A token that only answers cannot read a turn that has gone on. Its wait tells it the status."""
        request, pauses = checked(api.GetInterruptRequest, **ids), _poll_pauses()
        while True:
            answered = await self._link.call("GetInterrupt", request)
            with contextlib.suppress(errors.PermissionDenied):
                return await self.get_execution(ids["execution_id"])
            known = {
                name: getattr(answered, name) for name in ("execution_id", "session_id", "user_id", "app")
            }
            turn = Execution._of(api.Execution(**known, status=answered.outcome.status))
            if not wait or turn.status not in ACTIVE:
                return turn
            await self._link.kind.sleep(next(pauses))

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
        request = checked(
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
        request = checked(api.SkipTimerRequest, **ids, wait=wait)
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
        request = checked(
            api.RetryExecutionRequest,
            **ids,
            rerun_unknown=rerun_unknown,
            resolved=_requests.resolutions(resolved),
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
            return unless_failed(Execution._of(reply))
        read = self.wait if wait else self.get_execution
        return unless_failed(await read(execution_id, user_id=user_id))

    async def cancel(self, execution_id: str, *, user_id: str = "") -> bool:
        """Stop a running or suspended turn. False when it had already completed or failed."""
        request = checked(api.CancelExecutionRequest, execution_id=execution_id, user_id=user_id)
        return bool((await self._link.call("CancelExecution", request)).cancelled)

    async def get_execution(self, execution_id: str, *, user_id: str = "") -> Execution:
        """A turn as it is now. One that failed is returned like any other."""
        request = checked(api.GetExecutionRequest, execution_id=execution_id, user_id=user_id)
        return Execution._of(await self._link.call("GetExecution", request))

    async def get_interrupt(self, execution_id: str, interrupt_id: str, *, user_id: str = "") -> Interrupt:
        """One wait, open or answered, with what it holds if it is a review."""
        request = checked(
            api.GetInterruptRequest, execution_id=execution_id, interrupt_id=interrupt_id, user_id=user_id
        )
        return Interrupt._of(await self._link.call("GetInterrupt", request), execution_id)

    def list_interrupts(
        self,
        *,
        status: Literal["open", "answered"] = "open",
        kind: Literal["approval", "review", "question"] | None = None,
        execution_id: str = "",
        user_id: str = "",
        since: Time = None,
        until: Time = None,
    ) -> AsyncListing[Interrupt]:
        """The waits that the token may answer or audit. Open ones come oldest first, and answered ones
        newest first.
        """
        request = checked(
            api.ListInterruptsRequest,
            status=status,
            kind=kind,
            execution_id=execution_id,
            user_id=user_id,
            app=self._link.app,
            since=_requests.time_text(since),
            until=_requests.time_text(until),
        )
        return AsyncListing(self._link, "ListInterrupts", request, "interrupts", Interrupt._of)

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
        request = checked(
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
        request = checked(api.ListActivitiesRequest, execution_id=execution_id, user_id=user_id)
        return AsyncListing(self._link, "ListActivities", request, "activities", Activity._of)

    async def export_execution(self, execution_id: str, *, user_id: str = "") -> str:
        """A turn's whole record, as the JSON that `agentengine replay` reads from a file."""
        request = checked(api.ExportExecutionRequest, execution_id=execution_id, user_id=user_id)
        return str((await self._link.call("ExportExecution", request)).recording_json)

    def list_sessions(self, *, user_id: str = "") -> AsyncListing[Session]:
        """Newest first."""
        request = checked(api.ListSessionsRequest, user_id=user_id, app=self._link.app)
        return AsyncListing(self._link, "ListSessions", request, "sessions", Session._of)

    async def get_session(self, session_id: str, *, user_id: str = "") -> WholeSession:
        """One session, with its agent, its run context and its queue."""
        request = checked(api.GetSessionRequest, session_id=session_id, user_id=user_id)
        return WholeSession._of(await self._link.call("GetSession", request))

    async def import_session(
        self, items: Iterable[object], *, session_id: str = "", user_id: str = "", idempotency_key: str = ""
    ) -> Session:
        """Start a session with a conversation from elsewhere, as `RunResult.to_input_list()` gives one."""
        request = checked(
            api.ImportSessionRequest,
            items_json=_requests.json_text(items, "items"),
            session_id=session_id,
            user_id=user_id,
            app=self._link.app,
            idempotency_key=idempotency_key or uuid.uuid4().hex,
        )
        return Session._of(await self._link.call("ImportSession", request))

    def history(
        self, session_id: str, *, all_turns: bool = False, user_id: str = ""
    ) -> AsyncListing[Message]:
        """The committed conversation, oldest first.

        `all_turns` adds the failed, cancelled and open turns, and what became of each turn and each call.
        """
        request = checked(api.GetHistoryRequest, session_id=session_id, all_turns=all_turns, user_id=user_id)
        return AsyncListing(self._link, "GetHistory", request, "messages", Message._of)

    async def branch(self, session_id: str, *, execution_id: str = "", user_id: str = "") -> Session:
        """Start a new session from the end of a completed turn, by default the last."""
        ids = {"session_id": session_id, "execution_id": execution_id, "user_id": user_id}
        request = checked(api.BranchSessionRequest, **ids, idempotency_key=uuid.uuid4().hex)
        return Session._of(await self._link.call("BranchSession", request))

    async def delete_session(self, session_id: str, *, user_id: str = "") -> None:
        """Erase a session and its executions. An open turn must be cancelled first."""
        request = checked(api.DeleteSessionRequest, session_id=session_id, user_id=user_id)
        await self._link.delete("DeleteSession", request)

    async def delete_user(self, user_id: str) -> Erased:
        """Erase a user's sessions, branches and memories."""
        request = checked(api.DeleteUserRequest, user_id=user_id)
        return Erased._from(await self._link.call("DeleteUser", request))

    def list_memories(self, *, user_id: str = "") -> AsyncListing[Memory]:
        """Newest first."""
        request = checked(memory_api.ListMemoriesRequest, user_id=user_id)
        return AsyncListing(self._link, "ListMemories", request, "memories", Memory._of)

    async def delete_memory(self, memory_id: str, *, user_id: str = "") -> None:
        request = checked(memory_api.DeleteMemoryRequest, id=memory_id, user_id=user_id)
        await self._link.delete("DeleteMemory", request)

    def list_webhook_deliveries(
        self, *, status: Literal["pending", "failed"] | None = None, execution_id: str = ""
    ) -> AsyncListing[WebhookDelivery]:
        """The events that have not reached their webhook, newest first."""
        filters = {"status": status or "", "execution_id": execution_id, "app": self._link.app}
        request = checked(webhook_api.ListWebhookDeliveriesRequest, **filters)
        return AsyncListing(self._link, "ListWebhookDeliveries", request, "deliveries", WebhookDelivery._of)

    async def resend_webhook_delivery(self, delivery_id: str) -> WebhookDelivery:
        """Start a delivery's tries again. It does not wait for the receiver."""
        request = checked(webhook_api.ResendWebhookDeliveryRequest, id=delivery_id)
        return WebhookDelivery._of(await self._link.call("ResendWebhookDelivery", request))

    async def get_policies(self) -> dict[str, Any]:
        """The policies in force, in the shape of a policy file."""
        return policies_json(await self._link.call("GetPolicies", policy_api.GetPoliciesRequest()))

    async def apply_policies(self, policies: Json) -> dict[str, Any]:
        """Replace the whole set with one in the shape of a policy file."""
        request = _requests.from_json(policy_api.PolicySet, policies, "The policies", errors.InvalidRequest)
        return policies_json(await self._link.call("ApplyPolicies", request))

    async def list_apps(self) -> Access:
        """The apps that this client's token may use, and what it may do."""
        reply = await self._link.call("ListApps", api.ListAppsRequest())
        apps = tuple(map(App._of, reply.apps))
        return Access._from(reply, apps=apps, permissions=tuple(reply.permissions))


def _poll_pauses() -> Iterator[float]:
    pause = _FIRST_POLL_SECONDS
    while True:
        yield pause
        pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)


def _waits(waiting: Interrupt | Execution) -> tuple[Interrupt, ...]:
    if isinstance(waiting, Interrupt):
        return (waiting,)
    if not isinstance(waiting, Execution):
        raise errors.InvalidRequest(
            f"{waiting!r} is no Execution or Interrupt. Read the turn with get_execution(), and give that."
        )
    if not waiting.interrupts:
        state = "waits for a timer or a signal" if waiting.waiting_for else f"is {waiting.status}"
        raise errors.ResumeInputInvalid(
            f"Execution {waiting.execution_id} {state}, so it has no wait to answer."
        )
    # Questions are left open. If there is nothing else, the first one raises the error that says why.
    return tuple(each for each in waiting.interrupts if each.kind != "question") or waiting.interrupts
