"""The client's operations that read and answer interrupts: approvals, reviews and questions."""

import contextlib
from typing import Any, Literal

from agentengine._internal.executions import ACTIVE
from agentengine.client import _lost_replies, _requests, errors
from agentengine.client._error_mapping import raise_if_failed
from agentengine.client._listing import AsyncListing
from agentengine.client._operations.executions import ExecutionOperations, poll_delays
from agentengine.client._requests import Json, Time, build_request
from agentengine.client._results.executions import Execution
from agentengine.client._results.interrupts import Interrupt
from agentengine.v1 import agent_service_pb2 as api


class InterruptOperations(ExecutionOperations):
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
        """Approve one interrupt, or all of an execution's approvals and reviews, and return the turn.

        Args:
            waiting: The interrupt, or the execution. An execution's questions stay open.
            note: A note to record. No model reads it.
            args: A dict or a Pydantic model that replaces all of one call's arguments. The model is told of
                the change.
            on_behalf_of: The person for whom a shared token answers.
            wait: Whether to wait until the turn has ended or suspended again.
        """
        interrupts = _interrupts_to_answer(waiting)
        if args is not None and len(interrupts) > 1:
            raise errors.ResumeInputInvalid(
                f"Execution {interrupts[0].execution_id} has {len(interrupts)} open waits, "
                "and args is for one call. Give approve() one of its interrupts."
            )
        answers = [(each, each.approval(note, args=args, on_behalf_of=on_behalf_of)) for each in interrupts]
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
        """Reject one interrupt, or all of an execution's approvals and reviews, and return the turn.

        Args:
            waiting: The interrupt, or the execution. An execution's questions stay open.
            note: The reason. For a rejected tool call, the model reads it.
            private_note: A note to record. No model reads it.
            on_behalf_of: The person for whom a shared token answers.
            wait: Whether to wait until the turn has ended or suspended again.

        Raises:
            PolicyDenied: If a review was rejected, which fails the turn.
        """
        answers = [
            (each, each.rejection(note, private_note=private_note, on_behalf_of=on_behalf_of))
            for each in _interrupts_to_answer(waiting)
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
        """Answer a question with a JSON value or a Pydantic model, and return the turn.

        The note is recorded, and no model reads it. Unless `wait` is False, this waits until the turn has
        ended or suspended again.
        """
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
        """Answer the interrupt with these ids, and return the turn.

        `answer` is a dict such as `{"confirmed": True}` or `{"answer": 7}`. Unless `wait` is False, this
        waits until the turn has ended or suspended again.
        """
        ids = {"execution_id": execution_id, "interrupt_id": interrupt_id, "user_id": user_id}
        request = build_request(
            api.AnswerInterruptRequest, **ids, answer=_requests.answer_message(answer), wait=wait
        )

        async def took_effect() -> bool:
            try:
                recorded = await self.get_interrupt(**ids)
            except errors.PermissionDenied as denial:
                # `PermissionDenied` would tell the caller that nothing was changed, which may be false.
                raise errors.Unreachable(
                    f"No reply came to the answer, which may have counted. This token cannot check: {denial}",
                    details={"execution_id": execution_id},
                ) from None
            return _lost_replies.is_own_answer(recorded, request.answer, (await self.list_apps()).caller)

        reply = await self._transport.call_non_idempotent("AnswerInterrupt", request, took_effect)
        try:
            return await self._outcome(reply, execution_id, user_id, wait)
        except errors.PermissionDenied:
            return raise_if_failed(await self._outcome_for_approver(ids, wait))

    async def _outcome_for_approver(self, ids: dict[str, str], wait: bool) -> Execution:
        """Return the turn for a token that may only answer interrupts.

        Such a token cannot read a turn that has resumed, so the ids and the status come from the interrupt.
        """
        request, delays = build_request(api.GetInterruptRequest, **ids), poll_delays()
        while True:
            answered = await self._transport.call("GetInterrupt", request)
            with contextlib.suppress(errors.PermissionDenied):
                return await self.get_execution(ids["execution_id"])
            known = {
                name: getattr(answered, name) for name in ("execution_id", "session_id", "user_id", "app")
            }
            turn = Execution._from_proto(api.Execution(**known, status=answered.outcome.status))
            if not wait or turn.status not in ACTIVE:
                return turn
            await self._transport.driver.sleep(next(delays))

    async def get_interrupt(self, execution_id: str, interrupt_id: str, *, user_id: str = "") -> Interrupt:
        """Return one interrupt, open or answered. For a review, it includes the held response."""
        request = build_request(
            api.GetInterruptRequest, execution_id=execution_id, interrupt_id=interrupt_id, user_id=user_id
        )
        return Interrupt._from_proto(await self._transport.call("GetInterrupt", request), execution_id)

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
        """List the interrupts that the token may answer or audit.

        Open ones come oldest first, and answered ones newest first.
        """
        request = build_request(
            api.ListInterruptsRequest,
            status=status,
            kind=kind,
            execution_id=execution_id,
            user_id=user_id,
            app=self._transport.app,
            since=_requests.time_text(since),
            until=_requests.time_text(until),
        )
        return AsyncListing(self._transport, "ListInterrupts", request, "interrupts", Interrupt._from_proto)


def _interrupts_to_answer(waiting: Interrupt | Execution) -> tuple[Interrupt, ...]:
    """Return the interrupts that `approve` or `reject` should answer."""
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
