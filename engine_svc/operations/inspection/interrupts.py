"""Lists and reads interrupts: open ones for the people who answer them, and answered ones for audit."""

import msgspec

from agentengine._internal.errors import RequestCode, RequestError
from agentengine._internal.executions import INTERRUPT_KINDS
from agentengine._internal.http_api.answers import answer_message
from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import ANSWER_PERMISSIONS, Caller
from engine_svc.operations import lookup, paging, views
from engine_svc.operations.inspection.briefings import Briefings
from engine_svc.policies import reviews
from engine_svc.store import interrupts, reads
from engine_svc.store.answer_log import LoggedAnswer, decision_of
from engine_svc.store.database import Database
from engine_svc.store.mapping import find
from engine_svc.store.records import Activity, Execution
from engine_svc.validation import check_id, check_label, invalid, is_id, time_range


class Interrupts:
    """Serves ListInterrupts and GetInterrupt.

    An open interrupt is read from its execution's journal. Answered ones are listed from the answer log,
    which outlasts executions.
    """

    def __init__(self, db: Database) -> None:
        self._db = db
        self._briefings = Briefings(db)

    async def list(self, request: api.ListInterruptsRequest, caller: Caller) -> api.ListInterruptsResponse:
        if request.status not in ("", "open", "answered"):
            raise invalid(f"status is {request.status[:40]!r}. Use open or answered.")
        interrupt_filter, size = _filter(request, caller), paging.page_size(request.limit)
        read_page = self._answered_page if request.status == "answered" else self._open_page
        return await read_page(interrupt_filter, request.page_token, size)

    async def _open_page(
        self, interrupt_filter: interrupts.InterruptFilter, token: str, size: int
    ) -> api.ListInterruptsResponse:
        shape = tuple[paging.Time, paging.Id, paging.Count]
        start = paging.decode_token(token, shape) if token else (0, "", 0)
        waits = await interrupts.pending(self._db, interrupt_filter, start, size + 1)
        total = await interrupts.count_pending(self._db, interrupt_filter)
        # The store's count includes the pending waits of turns that are running or due to wake. Only those
        # may be unanswerable, so they are checked here.
        awake = await interrupts.pending_in_awake_turns(self._db, interrupt_filter)
        executions = await reads.execution_outlines(
            self._db, {each.execution_id for each in (*waits, *awake)}
        )

        def is_open(wait: Activity) -> bool:
            return wait.execution_id in executions and views.is_answerable(
                wait, executions[wait.execution_id]
            )

        page = paging.Page[api.Interrupt](size)
        for index, wait in enumerate(waits):
            key = (wait.started_at, wait.execution_id, wait.position)
            if index == size:
                page.end_at(key)
            elif is_open(wait) and not page.add(
                key, await self._open_view(wait, executions[wait.execution_id])
            ):
                break
        total -= sum(not is_open(each) for each in awake)
        return api.ListInterruptsResponse(
            interrupts=page.entries, next_page_token=page.token, total=max(total, len(page.entries))
        )

    async def _open_view(
        self, wait: Activity, execution: Execution, *, with_briefing: bool = True
    ) -> api.Interrupt:
        """Return the view of an open interrupt, with its deadline."""
        view = _view(wait, execution)
        until = wait.details.until
        deadlines = (execution.wait_deadline, until and until - execution.skipped)
        if deadline := views.timestamp(min(filter(None, deadlines), default=None)):
            view.deadline.CopyFrom(deadline)
        if with_briefing:
            await self._briefings.add_to(view, wait, execution)
        return view

    async def _answered_page(
        self, interrupt_filter: interrupts.InterruptFilter, token: str, size: int
    ) -> api.ListInterruptsResponse:
        start = paging.decode_token(token, tuple[paging.Time, paging.Id, str]) if token else None
        answers = await interrupts.answered(self._db, interrupt_filter, start, size + 1)
        executions = await reads.execution_outlines(self._db, {each.execution_id for each in answers})
        calls = await interrupts.activity_outlines(self._db, list(map(_subject_key, answers)))
        entries = (
            (
                (each.answered_at, each.execution_id, each.path),
                _logged_view(each, executions.get(each.execution_id), calls.get(_subject_key(each))),
            )
            for each in answers
        )
        page, token = paging.page(entries, size)
        return api.ListInterruptsResponse(interrupts=page, next_page_token=token)

    async def get(self, request: api.GetInterruptRequest, caller: Caller) -> api.Interrupt:
        """Return one interrupt, from its journal or else from the answer log."""
        try:
            execution = await lookup.authorized_execution(self._db, request, caller)
        except RequestError as error:
            if error.code == RequestCode.NOT_FOUND and (
                logged := await self._find_in_log(request, None, caller)
            ):
                return logged
            raise
        waits = await interrupts.interrupts_of_execution(self._db, execution.id)
        wait = next((each for each in waits if views.interrupt_id(each) == request.interrupt_id), None)
        if wait is None:
            if logged := await self._find_in_log(request, execution, caller):
                return logged
            raise lookup.no_interrupt_error(execution, request.interrupt_id)
        may_read_turn = caller.may_read or any(views.is_answerable(each, execution) for each in waits)
        if not may_read_turn:
            _require_read_closed(wait.kind, caller)
        subject = _subject_key(wait)
        if views.is_answerable(wait, execution):
            view = await self._open_view(
                wait, execution, with_briefing=caller.may_read or caller.may_answer(wait.kind)
            )
        else:
            view = _view(wait, execution)
            call = (await interrupts.activity_outlines(self._db, [subject])).get(subject)
            view.outcome.CopyFrom(_outcome(wait.kind, execution, call))
        shows_held_response = wait.kind == "review" and may_read_turn and caller.may("review")
        if shows_held_response and (
            model := await find(self._db, Activity, execution_id=execution.id, path=subject[1])
        ):
            view.held_response.CopyFrom(reviews.held_response(model))
        return view

    async def _find_in_log(
        self, request: api.GetInterruptRequest, execution: Execution | None, caller: Caller
    ) -> api.Interrupt | None:
        """Return the interrupt from the answer log, for a wait that is no longer in a journal."""
        answers = (
            await interrupts.answers_to(self._db, request.execution_id) if is_id(request.execution_id) else []
        )
        for answer in answers:
            if views.interrupt_id(answer) == request.interrupt_id:
                lookup.check_access_to(f"Execution {answer.execution_id}", answer, request.user_id, caller)
                if not caller.may_read:
                    _require_read_closed(answer.kind, caller)
                return _logged_view(answer, execution, None)
        return None


def _filter(request: api.ListInterruptsRequest, caller: Caller) -> interrupts.InterruptFilter:
    """Validate the request's filters, and restrict them to the kinds and apps that the caller may see."""
    if request.kind not in ("", *INTERRUPT_KINDS):
        raise invalid(f"kind is {request.kind[:40]!r}. Use one of {', '.join(INTERRUPT_KINDS)}.")
    check_label("user_id", request.user_id)
    if request.execution_id:
        check_id("execution_id", request.execution_id)
    kinds = [kind for kind in INTERRUPT_KINDS if request.kind in ("", kind)]
    return interrupts.InterruptFilter(
        [kind for kind in kinds if caller.may("audit") or caller.may_answer(kind)],
        lookup.apps_to_list(request.app, caller),
        request.user_id,
        request.execution_id,
        *time_range(request.since, request.until),
    )


def _require_read_closed(kind: str, caller: Caller) -> None:
    """Require permission to read a closed interrupt of this kind."""
    allowed = dict.fromkeys((*ANSWER_PERMISSIONS[kind], "invoke", "audit"))
    caller.require(f"Reading a closed {kind}", *allowed)


def _subject_key(wait: Activity | LoggedAnswer) -> tuple[str, str]:
    """Return the key of the call that an approval is for, or of the response that a review is for."""
    return wait.execution_id, wait.path.rpartition("/")[0]


def _view(wait: Activity, execution: Execution) -> api.Interrupt:
    view = views.interrupt(wait, execution)
    view.MergeFrom(
        api.Interrupt(
            execution_id=execution.id,
            session_id=execution.session_id,
            app=execution.app,
            user_id=execution.user_id,
            agent=wait.agent,
            kind=wait.kind,
            asked_at=views.timestamp(wait.started_at),
            decision=decision_of(wait) if wait.output else "",
        )
    )
    return view


def _outcome(kind: str, execution: Execution, call: Activity | None) -> api.InterruptOutcome:
    return api.InterruptOutcome(
        status=views.status_value(execution.status),
        error_code=execution.error_code,
        call_status=views.activity_status(call, execution) if call and kind == "approval" else "",
    )


def _logged_view(answer: LoggedAnswer, execution: Execution | None, call: Activity | None) -> api.Interrupt:
    """Return the view of an entry in the answer log.

    If its session was deleted, the entry no longer has what was asked or answered, but still says who decided
    what.
    """
    view = api.Interrupt(
        id=views.interrupt_id(answer),
        execution_id=answer.execution_id,
        session_id=answer.session_id,
        app=answer.app,
        user_id=answer.user_id,
        agent=answer.agent,
        kind=answer.kind,
        asked_at=views.timestamp(answer.asked_at),
        answered_at=views.timestamp(answer.answered_at),
        answered_by=answer.answered_by,
        decision=answer.decision,
        outcome=_outcome(answer.kind, execution, call) if execution else None,
    )
    if answer.kind == "approval":
        call_id = call.call_id if call else ""
        view.tool_call.CopyFrom(
            api.ToolCall(call_id=call_id, name=answer.tool, args_json=answer.request or "")
        )
    elif answer.kind == "question":
        view.question.CopyFrom(views.question(answer.request or "{}"))
    else:
        names = msgspec.json.decode(answer.request or "{}").get("guardrails", [])
        view.guardrail_review.CopyFrom(reviews.view(answer.execution_id, answer.path, answer.agent, names))
    answer_fields = msgspec.json.decode(answer.answer or "{}")
    answer_fields |= {name: value for name in ("note", "on_behalf_of") if (value := getattr(answer, name))}
    if answer_fields:
        view.answer.CopyFrom(answer_message(answer_fields))
    return view
