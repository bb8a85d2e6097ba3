"""What the stand-ins for models and tools share during one attempt, and their requests to the engine."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import msgspec
from agents import AgentsException, ModelBehaviorError

from agent_engine_sdk_openai_agents import UnsupportedDurableOpenAIAgentsError
from agentengine._internal.errors import TurnError
from agentengine._internal.items import Item
from agentengine._internal.specs import REVIEW_TOOL
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Failure
from runtime_svc.conversation import History, canonical_item, shared_start
from runtime_svc.link import AttemptEnded, Link

# The path of the agent tool or guardrail that the running code is under.
current_scope: ContextVar[str] = ContextVar("current_scope", default="")
GUARDRAIL_SCOPE = "guardrail:"


@contextlib.contextmanager
def scope(path: str) -> Iterator[None]:
    token = current_scope.set(path)
    try:
        yield
    finally:
        current_scope.reset(token)


class AppCodeFailed(AgentsException):
    """One of the app's callbacks raised this exception's cause."""

    def __init__(self, owner: str, saw_withheld_text: bool) -> None:
        super().__init__(owner)
        self.owner = owner
        self.saw_withheld_text = saw_withheld_text


@contextlib.contextmanager
def app_code(owner: str, saw_withheld_text: bool = False) -> Iterator[None]:
    """Names the callback that raised. Left alone, its `SystemExit` would end every turn in the process."""
    try:
        yield
    except (AttemptEnded, ModelBehaviorError, UnsupportedDurableOpenAIAgentsError):
        raise
    except (Exception, SystemExit) as error:
        raise AppCodeFailed(owner, saw_withheld_text) from error


@dataclass(frozen=True)
class Call:
    path: str
    name: str
    arguments: str
    needs_approval: bool
    was_asked: bool
    result: wire.CallReply | None


@dataclass
class _Scope:
    model_calls: int = 0
    # The last request's items after the history, as the Runner gave them.
    sent: Sequence[Any] = ()
    last_calls: list[Call] = field(default_factory=list)
    # The request whose response is held for review. It is made again once the Runner has waited.
    held: wire.ModelRequest | None = None
    reviewed: bool = False
    # The agents whose models have called something.
    callers: set[str] = field(default_factory=set)


class Turn:
    def __init__(self, link: Link, history: History, tool_failure_text: str) -> None:
        self._link = link
        self._history = history
        self._scopes: defaultdict[str, _Scope] = defaultdict(_Scope)
        self.tool_failure_text = tool_failure_text
        self.calls: dict[str, Call] = {}
        self.cleanup = contextlib.ExitStack()
        # Set where `fail` cannot be awaited, in case the app's code catches the exception.
        self.refusal: TurnError | None = None
        # The ids of the calls that stopped the Runner for a review.
        self._stops: set[str] = set()

    def after_history(self, new_items: Sequence[Any]) -> Any:
        """The whole conversation, as a copy that the app's code may change."""
        return msgspec.json.decode(msgspec.json.encode([*self._history.items, *new_items]))

    def without_stops(self, conversation: Sequence[Any]) -> Sequence[Any]:
        if not self._stops:
            return conversation
        return [item for item in conversation if item.get("call_id") not in self._stops]

    def only_stopped(self, agent: str) -> bool:
        """Whether any tool use that the Runner has seen of `agent` in this scope was a stop for review."""
        here = self._scopes[current_scope.get()]
        return here.reviewed and agent not in here.callers

    def model_request(
        self, spec: bytes, conversation: Sequence[Any], withhold_text: bool
    ) -> wire.ModelRequest:
        """The next model call of the current scope, with only the items that the engine lacks."""
        here = self._scopes[current_scope.get()]
        if here.held:
            return here.held
        # The main run is given no history, and the engine adds it. A judge may have been handed it.
        earlier = self._history.items if current_scope.get() else []
        conversation = self.without_stops(conversation)
        has_history = shared_start(conversation, earlier) == len(earlier)
        rest = conversation[len(earlier) :] if has_history else conversation[:]
        kept = shared_start(rest, here.sent)
        request = wire.ModelRequest(
            scope=current_scope.get(),
            ordinal=here.model_calls,
            spec=spec,
            history_turns=self._history.turns if has_history else 0,
            kept_items=kept,
            new_items=[msgspec.json.encode(canonical_item(item)) for item in rest[kept:]],
            withhold_text=withhold_text,
        )
        here.model_calls += 1
        here.sent = rest
        return request

    async def call_model(self, request: wire.ModelRequest, agent: str) -> list[Item]:
        reply = (await self._link.ask(wire.FromRuntime(model=request))).model
        output = msgspec.json.decode(reply.items, type=list[Item])
        call_items = [item for item in output if item["type"] == "function_call"]
        calls = {
            call.call_id: Call(
                call.path,
                item["name"],
                item["arguments"],
                call.needs_approval,
                call.was_asked,
                call.result if call.HasField("result") else None,
            )
            for call, item in zip(reply.calls, call_items, strict=True)
        }
        self.calls |= calls
        here = self._scopes[request.scope]
        here.last_calls, here.held = list(calls.values()), None
        if calls and here.last_calls[0].name == REVIEW_TOOL:
            here.held, here.reviewed = request, True
            self._stops.update(calls)
        elif calls:
            here.callers.add(agent)
        return output

    def latest_call_to(self, name: str) -> Call:
        """The first call to `name` in the current scope's latest response."""
        return next(call for call in self._scopes[current_scope.get()].last_calls if call.name == name)

    async def advance(
        self, call: Call, invalid: str | None = None, output: str | None = None
    ) -> wire.CallReply:
        request = wire.CallRequest(path=call.path)
        if invalid is not None:
            request.invalid = invalid
        if output is not None:
            request.output = output
        return (await self._link.ask(wire.FromRuntime(call=request))).call

    async def answers(self, calls: Sequence[Call], timeout: float | None) -> list[dict[str, Any]]:
        """The answers to these waits. If one is missing, the engine suspends the turn instead."""
        request = wire.WaitRequest(paths=[call.path for call in calls], timeout_seconds=timeout or 0)
        reply = await self._link.ask(wire.FromRuntime(wait=request))
        return [msgspec.json.decode(answer) for answer in reply.wait.answers]

    async def fail(self, error: TurnError) -> NoReturn:
        """Fail the turn from under the app's own code, which could catch an exception."""
        self._link.send(failure_message(error))
        await asyncio.Event().wait()
        raise AttemptEnded


def failure_message(error: TurnError) -> wire.FromRuntime:
    return wire.FromRuntime(failure=Failure(code=error.code, message=str(error), reason=error.reason))
