"""The operations that start, resume or join a turn, and then follow it."""

from typing import NamedTuple

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup
from engine_svc.operations.control.execution_control import AnswerRequest, ExecutionControl
from engine_svc.operations.control.invoke import Invocation, Invoker
from engine_svc.operations.control.retry import RetryRequest
from engine_svc.operations.streaming.subscriptions import Events, StartedTurn, Subscription
from engine_svc.store.database import Database
from engine_svc.store.records import Execution


class EventStream(NamedTuple):
    """An execution, and the events that are to be sent for it."""

    execution: Execution
    events: Events


def should_wait(
    request: api.InvokeRequest
    | api.RetryExecutionRequest
    | api.AnswerInterruptRequest
    | api.SkipTimerRequest,
) -> bool:
    """Whether the request waits for the turn's result, which is the default."""
    return request.wait or not request.HasField("wait")


class Turns:
    """Joins the two halves of a request: the write that sets a turn running, and the wait for it.

    `Invoker` or `ExecutionControl` makes the write, and `Subscription` waits.
    """

    def __init__(
        self, db: Database, invoker: Invoker, control: ExecutionControl, subscription: Subscription
    ) -> None:
        self._db, self._invoker, self._control, self._subscription = db, invoker, control, subscription

    async def invoke(self, request: Invocation, caller: Caller) -> api.Execution:
        return await self._result(await self._invoker.begin(request, caller), request.wait, caller)

    async def invoke_stream(self, request: Invocation, caller: Caller) -> EventStream:
        started = await self._invoker.begin(request, caller)
        return EventStream(started.execution, self._subscription.events(started))

    async def watch(self, request: api.WatchExecutionRequest, caller: Caller) -> EventStream:
        execution = await lookup.authorized_execution(self._db, request, caller)
        return EventStream(execution, await self._subscription.watch(execution, request.cursor))

    async def retry(self, request: RetryRequest, caller: Caller) -> api.Execution:
        return await self._result(await self._control.retry(request, caller), request.wait, caller)

    async def answer(self, request: AnswerRequest, caller: Caller) -> api.Execution:
        return await self._result(await self._control.answer(request, caller), request.wait, caller)

    async def skip_timer(self, request: api.SkipTimerRequest, caller: Caller) -> api.Execution:
        return await self._result(
            await self._control.skip_timer(request, caller), should_wait(request), caller
        )

    async def _result(self, started: StartedTurn, wait: bool, caller: Caller) -> api.Execution:
        view = await self._subscription.result(started, wait)
        if caller.may("invoke") or view.interrupts:
            return view
        # A caller who may only answer sees the turn's status, and nothing that it said or did.
        return api.Execution(
            execution_id=view.execution_id,
            session_id=view.session_id,
            user_id=view.user_id,
            app=view.app,
            status=view.status,
            created_at=view.created_at,
            updated_at=view.updated_at,
        )
