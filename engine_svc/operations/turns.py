"""The operations that set a turn going or join one, and then follow it."""

from typing import NamedTuple

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.access.callers import Caller
from engine_svc.operations import lookup
from engine_svc.operations.execution_control import AnswerRequest, ExecutionControl
from engine_svc.operations.invoke import Invocation, Invoking
from engine_svc.operations.retry import RetryRequest
from engine_svc.operations.subscriptions import Begun, Events, Subscription
from engine_svc.store.database import Database
from engine_svc.store.records import Execution


class Stream(NamedTuple):
    execution: Execution
    events: Events


def waits(
    request: api.InvokeRequest
    | api.RetryExecutionRequest
    | api.AnswerInterruptRequest
    | api.SkipTimerRequest,
) -> bool:
    return request.wait or not request.HasField("wait")


class Turns:
    def __init__(
        self, db: Database, invoking: Invoking, steering: ExecutionControl, following: Subscription
    ) -> None:
        self._db, self._invoking, self._steering, self._following = db, invoking, steering, following

    async def invoke(self, request: Invocation, caller: Caller) -> api.Execution:
        return await self._result(await self._invoking.begin(request, caller), request.wait, caller)

    async def invoke_stream(self, request: Invocation, caller: Caller) -> Stream:
        begun = await self._invoking.begin(request, caller)
        return Stream(begun.execution, self._following.events(begun))

    async def watch(self, request: api.WatchExecutionRequest, caller: Caller) -> Stream:
        execution = await lookup.execution_for(self._db, request, caller)
        return Stream(execution, await self._following.watch(execution, request.cursor))

    async def retry(self, request: RetryRequest, caller: Caller) -> api.Execution:
        return await self._result(await self._steering.retry(request, caller), request.wait, caller)

    async def answer(self, request: AnswerRequest, caller: Caller) -> api.Execution:
        return await self._result(await self._steering.answer(request, caller), request.wait, caller)

    async def skip_timer(self, request: api.SkipTimerRequest, caller: Caller) -> api.Execution:
        return await self._result(await self._steering.skip_timer(request, caller), waits(request), caller)

    async def _result(self, begun: Begun, wait: bool, caller: Caller) -> api.Execution:
        view = await self._following.result(begun, wait)
        if caller.may("invoke") or view.interrupts:
            return view
        # Someone who may only answer learns that the turn went on, and nothing that it said or did.
        return api.Execution(
            execution_id=view.execution_id,
            session_id=view.session_id,
            user_id=view.user_id,
            app=view.app,
            status=view.status,
            created_at=view.created_at,
            updated_at=view.updated_at,
        )
