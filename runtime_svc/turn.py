"""What all the runs of one attempt share, and what the attempt provides behind `agentengine.durable`."""

import asyncio
import contextlib
import hashlib
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, TypeVar

import msgspec
import pydantic
import pydantic_core

from agent_engine_sdk_openai_agents._loader import Graph, LoadedApp
from agentengine._internal import placeholders
from agentengine._internal.durable_host import Current
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import McpTool, Result
from agentengine._internal.steps import Step
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine._internal.wire.common_pb2 import Progress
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

    @property
    def is_app(self) -> bool:
        return self.app.app is not None

    @property
    def history_to_send(self) -> History:
        task = self.shortening
        is_shortened = task and task.done() and not task.cancelled() and not task.exception()
        return task.result() if task and is_shortened else self.history

    def fail(self, error: TurnError) -> NoReturn:
        """Fail the turn from under the app's code, which can neither catch that nor show it to a model."""
        self._on_own_loop(self.scheduler.fail, error)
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
                "Make the callback async, and await it there.",
            )

    def _on_own_loop(self, action: Callable[..., None], *args: object) -> None:
        if asyncio._get_running_loop() is self.scheduler.loop:
            action(*args)
        elif not self.scheduler.stopped:
            self.scheduler.loop.call_soon_threadsafe(action, *args)

    async def decide(self, path: str, callback: Callable[[], Any], how: Decision[T], gone_past: bool) -> T:
        """What `callback` gave the first time. A replay does not call it, unless it must run again.

        `gone_past` says that an earlier attempt went on from here, which it did without this callback.
        """
        entries = self.scheduler.record.entries
        request = wire.Schedule(path=path, kind="value", scope=scopes.current().path)
        # A value at this path does not stand for the activities beside it, so those are replayed.
        after_running = f"{path}/value"
        if path not in entries:
            if gone_past and after_running not in entries:
                return how.default
            with scopes.entered(scopes.Scope(path, is_callback=True)):
                value: T = await awaited(callback())
            if after_running in entries or how.must_run_again(value) or self.context.has_untyped_objects:
                request.path = after_running
            if request.path not in entries:
                request.input = pydantic_core.to_json(how.to_json(value), inf_nan_mode="null")
                await self.scheduler.run(request)
                return value
        return how.from_json(msgspec.json.decode((await self.scheduler.run(request)).output))

    async def call_in_pod(self, request: wire.Schedule, context: object) -> tuple[wire.Outcome, Result]:
        """Run a tool or a step. What it changed is applied to `context`, even if the wait is cancelled."""
        results = []

        def apply(outcome: wire.Outcome) -> None:
            results.append(activity_errors.result_of(outcome))
            for note in apply_changes(context, results[0].changes) if results[0].changes else ():
                self.scheduler.mark(wire.Mark(path=request.path, note=note))

        return await self.scheduler.run(request, apply), results[0]

    def current(self) -> Current:
        start = self.start
        return Current(start.user_id or None, start.session_id, start.execution_id, self.context.value)

    def is_replaying(self) -> bool:
        return self.scheduler.is_replaying

    def emit(self, name: str, data: bytes) -> None:
        scope = scopes.current()
        # Counted since the last outcome, so that code which skips events on replay does not shift the rest.
        path = scope.next_path(f"emit@{self.scheduler.last_sequence}")
        mark = wire.Mark(path=path, scope=scope.path, progress=Progress(name=name, data=data))
        if not self.is_replaying():
            self._on_own_loop(self.scheduler.mark, mark)

    async def run_step(self, step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        owner, scope = f"Step {step.name!r}", scopes.current()
        self.check_thread(owner)
        try:
            arguments = step.encode_arguments(args, kwargs)
        except (ValueError, pydantic.PydanticUserError) as error:
            cause = str(error).partition("\n")[0].partition(". Set ")[0]
            self.refuse(owner, f"its arguments or its result have no JSON form ({cause}). Use plain data.")
        self.refuse_placeholder(owner, "an argument", arguments)
        key = fingerprint(msgspec.json.decode(arguments))
        path = scope.path_for(f"step:{step.name}", key, self.scheduler.record.fingerprints)
        request = wire.Schedule(
            path=path,
            kind="step",
            scope=scope.path,
            name=step.name,
            target=step.location,
            fingerprint=key,
            input=arguments,
        )
        outcome, result = await self.call_in_pod(request, self.context.value)
        if outcome.failed:
            raise activity_errors.of_step(step.name, outcome, result)
        return step.decode_result(outcome.output)


current_turn: ContextVar[Turn | None] = ContextVar("current_turn", default=None)


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
