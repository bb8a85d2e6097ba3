"""What all the runs of one attempt share."""

import asyncio
import contextlib
import hashlib
import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, TypeVar

import msgspec
import pydantic_core

from agentengine._internal.config import placeholders
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.executions import CONTEXT_UPDATE
from agentengine._internal.specs import FailedTurn, McpTool, Result
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import run_context
from agentengine_adapter.loader import Graph, LoadedApp
from runtime_svc import activity_errors, scopes
from runtime_svc.conversation import History
from runtime_svc.run_context import RunContext, apply_changes
from runtime_svc.scheduler import Scheduler

T = TypeVar("T")


def _unchanged(value: Any) -> Any:
    return value


async def awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


@dataclass(frozen=True)
class Decision(Generic[T]):
    """How what a callback gives is recorded, and what stands for it where the turn got by without it."""

    default: T
    to_json: Callable[[T], object] = _unchanged
    from_json: Callable[[Any], T] = _unchanged
    # Whether the callback did something that the record cannot restore, so that a replay has to call it too.
    must_run_again: Callable[[T], bool] = lambda value: False


@dataclass
class Turn:
    """One attempt at a turn, as the wrapped models, tools and callbacks see it."""

    app: LoadedApp
    graph: Graph
    start: wire.Start
    scheduler: Scheduler
    context: RunContext
    history: History
    # What the model is told of an `@app.tool` that failed.
    tool_failure_text: str
    cleanup: contextlib.ExitStack
    summarize_after_tokens: int | None
    # The tools of the MCP servers in agent.yaml, as they were when the turn began.
    mcp_tools: list[McpTool]
    # By MCP server, the session that its last call used.
    mcp_sessions: dict[str, str] = field(default_factory=dict)
    # Gives what stands for `history` once a provider has found that too long.
    shortening: asyncio.Task[History] | None = None
    # The activities whose output the code holds and an output guardrail has yet to pass.
    withheld: set[str] = field(default_factory=set)
    # Which guardrail tripped last.
    tripped: str = ""
    # Stands for this attempt on objects that may outlive it.
    token: object = field(default_factory=object)
    # Gets the `SystemExit` that any of a workflow's tasks has raised.
    exited: asyncio.Future[SystemExit] = field(default_factory=asyncio.Future)

    @property
    def is_app(self) -> bool:
        return self.app.app is not None

    @property
    def history_to_send(self) -> History:
        task = self.shortening
        is_shortened = task and task.done() and not task.cancelled() and not task.exception()
        return task.result() if task and is_shortened else self.history

    @property
    def context_here(self) -> RunContext:
        """The run context of the running code. A workflow's run can have its own."""
        return scopes.current().context or self.context

    def context_for(self, value: object) -> RunContext | None:
        """What records the context that a workflow gives a run. None stands for the turn's own."""
        own = RunContext(None, self.start.max_context_bytes)
        own.value = value
        try:
            run_context.dump(value)
        except NameError:
            return None  # Its annotations cannot be read, so no tool can be given it either.
        return None if value is None or value is self.context.value else own

    def begin_context(self, failed_turns: Sequence[FailedTurn]) -> None:
        """Make the run context, and have each resume's changes applied in their recorded places."""
        self.context.begin(self.start, failed_turns, is_kept=keeps_context(self.app))
        for path in self.scheduler.record.entries:
            if path.startswith(CONTEXT_UPDATE):
                self.scheduler.submit(wire.Schedule(path=path, kind="value"), self.context.replace_fields)

    def fail(self, error: TurnError) -> NoReturn:
        """Fail the turn from under the app's code, which can neither catch that nor show it to a model."""
        self.on_own_loop(self.scheduler.fail, error)
        raise asyncio.CancelledError

    def refuse(self, owner: str, problem: str) -> NoReturn:
        self.fail(TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, f"{owner}: {problem}"))

    def refuse_placeholder(self, owner: str, what: str, text: bytes) -> None:
        if variable := placeholders.variable_in(text):
            self.refuse(
                owner, f"{what} holds the value of {variable}. {placeholders.placeholder_advice(variable)}"
            )

    def check_thread(self, owner: str) -> None:
        if asyncio._get_running_loop() is not self.scheduler.loop:
            self.refuse(
                owner,
                "it was started on another thread or event loop, where it cannot be recorded. "
                "Make the callback async, and await it there. In a workflow, use asyncio.to_thread.",
            )

    def on_own_loop(self, action: Callable[..., None], *args: object) -> None:
        if asyncio._get_running_loop() is self.scheduler.loop:
            action(*args)
        elif not self.scheduler.stopped:
            self.scheduler.loop.call_soon_threadsafe(action, *args)

    async def decide(self, path: str, callback: Callable[[], Any], how: Decision[T], gone_past: bool) -> T:
        """What `callback` gave the first time. A replay does not call it, unless it must run again.

        `gone_past` says that an earlier attempt went on from here, which it did without this callback.
        """
        entries, scope = self.scheduler.record.entries, scopes.current()
        request = wire.Schedule(path=path, kind="value", scope=scope.path, fingerprint=scope.fingerprint)
        # A value at this path does not stand for the activities beside it, so those are replayed.
        after_running = f"{path}/value"
        if path not in entries:
            if gone_past and after_running not in entries:
                return how.default
            with scopes.entered(scope.child(path, is_callback=True)):
                value: T = await awaited(callback())
            if after_running in entries or how.must_run_again(value) or self.context_here.has_untyped_objects:
                request.path = after_running
            as_json = pydantic_core.to_json(how.to_json(value), inf_nan_mode="null")
            if request.path not in entries:
                request.input = as_json
                await self.scheduler.run(request)
                return value
            recorded = (await self.scheduler.run(request)).output
            # The value itself may be richer than its JSON.
            return value if recorded == as_json else how.from_json(msgspec.json.decode(recorded))
        return how.from_json(msgspec.json.decode((await self.scheduler.run(request)).output))

    async def call_in_pod(self, request: wire.Schedule, context: object) -> tuple[wire.Outcome, Result]:
        """Run a tool or a step. What it changed is applied to `context`, even if the wait is cancelled."""
        results = []

        def apply(outcome: wire.Outcome) -> None:
            results.append(activity_errors.result_of(outcome))
            for note in apply_changes(context, results[0].changes) if results[0].changes else ():
                self.scheduler.mark(wire.Mark(path=request.path, note=note))

        return await self.scheduler.run(request, apply), results[0]


current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)


def keeps_context(app: LoadedApp) -> bool:
    return app.app is None or app.context_type is not None


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
