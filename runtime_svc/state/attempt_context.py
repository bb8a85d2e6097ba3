"""The state that all runs, tools and callbacks of one attempt share."""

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
from agentengine._internal.specs import FailedTurn, McpTool, ResultDetails
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import run_context
from agentengine_adapter.loader import Graph, LoadedApp
from runtime_svc.scheduling import activity_errors, scopes
from runtime_svc.scheduling.run_context_holder import RunContextHolder, apply_changes
from runtime_svc.scheduling.scheduler import Scheduler
from runtime_svc.state.conversation import History

T = TypeVar("T")


def _unchanged(value: Any) -> Any:
    return value


async def awaited(value: Any) -> Any:
    """Return the result of a callback that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


@dataclass(frozen=True)
class RecordingRules(Generic[T]):
    """How the result of one kind of callback is stored in the journal and read back."""

    # The result to use if an earlier attempt went on without this callback, because a deploy has added it.
    default: T
    to_json: Callable[[T], object] = _unchanged
    from_json: Callable[[Any], T] = _unchanged
    # Whether the callback did something that the journal cannot restore, so that a replay must call it too.
    must_run_again: Callable[[T], bool] = lambda value: False


@dataclass
class AttemptContext:
    """One attempt, as the wrapped models, tools and callbacks see it. `current_attempt` holds it."""

    app: LoadedApp
    graph: Graph
    start: wire.Start
    scheduler: Scheduler
    context: RunContextHolder
    history: History
    # What the model is told when an `@app.tool` fails.
    tool_failure_text: str
    cleanup: contextlib.ExitStack
    summarize_after_tokens: int | None
    # The tools of the MCP servers in agent.yaml, as they were when the turn began.
    mcp_tools: list[McpTool]
    # By MCP server: the id of the session that its last call used.
    mcp_sessions: dict[str, str] = field(default_factory=dict)
    # The task that summarizes `history`, once a provider has rejected that as too long.
    summarizing: asyncio.Task[History] | None = None
    # The paths of the activities whose output the code holds, and an output guardrail has yet to pass.
    withheld_paths: set[str] = field(default_factory=set)
    # A sentence that names the last guardrail that tripped.
    trip_message: str = ""
    # Identifies this attempt on objects that may outlive it.
    token: object = field(default_factory=object)
    # Receives the `SystemExit` that any of a workflow's tasks has raised.
    exited: asyncio.Future[SystemExit] = field(default_factory=asyncio.Future)

    @property
    def is_app(self) -> bool:
        """Whether the entrypoint is an `App`, and not a plain `Agent` or a function."""
        return self.app.app_object is not None

    @property
    def history_to_send(self) -> History:
        """The summarized history if `summarizing` has produced one, and otherwise `history`."""
        task = self.summarizing
        is_summarized = task and task.done() and not task.cancelled() and not task.exception()
        return task.result() if task and is_summarized else self.history

    @property
    def current_run_context(self) -> RunContextHolder:
        """The run context of the running code. A workflow's run can have its own."""
        return scopes.current().context or self.context

    def holder_for_run(self, value: object) -> RunContextHolder | None:
        """Return a holder for the context that a workflow gives a run, or None to use the turn's."""
        holder = RunContextHolder(None, self.start.max_context_bytes)
        holder.value = value
        try:
            run_context.dump(value)
        except NameError:
            return None  # The class's annotations cannot be read, so no tool can be given it either.
        return None if value is None or value is self.context.value else holder

    def init_run_context(self, failed_turns: Sequence[FailedTurn]) -> None:
        """Create the run context, and schedule each resume's changes for their recorded places."""
        self.context.begin(self.start, failed_turns, is_stored=stores_context(self.app))
        for path in self.scheduler.journal.entries:
            if path.startswith(CONTEXT_UPDATE):
                self.scheduler.submit(wire.Schedule(path=path, kind="value"), self.context.replace_fields)

    def abort(self, error: TurnError) -> NoReturn:
        """Fail the turn in a way that the app's code can neither catch nor show to a model."""
        self.call_on_loop(self.scheduler.fail, error)
        raise asyncio.CancelledError

    def abort_unsupported(self, subject: str, problem: str) -> NoReturn:
        """Abort because the app uses something that cannot run durably. `subject` names that thing."""
        self.abort(TurnError(FailureCode.UNSUPPORTED_CONFIGURATION, f"{subject}: {problem}"))

    def check_no_placeholder(self, subject: str, what: str, text: bytes) -> None:
        """Abort if `text` contains the placeholder that stands for a secret in the runtime."""
        if variable := placeholders.variable_in(text):
            self.abort_unsupported(
                subject, f"{what} holds the value of {variable}. {placeholders.placeholder_advice(variable)}"
            )

    def check_thread(self, subject: str) -> None:
        """Abort unless the caller is on the attempt's loop, where activities can be recorded."""
        if asyncio._get_running_loop() is not self.scheduler.loop:
            self.abort_unsupported(
                subject,
                "it was started on another thread or event loop, where it cannot be recorded. "
                "Make the callback async, and await it there. In a workflow, use asyncio.to_thread.",
            )

    def call_on_loop(self, action: Callable[..., None], *args: object) -> None:
        """Call `action` on the attempt's loop: at once if this is that loop, and otherwise soon."""
        if asyncio._get_running_loop() is self.scheduler.loop:
            action(*args)
        elif not self.scheduler.has_ended:
            self.scheduler.loop.call_soon_threadsafe(action, *args)

    async def run_callback(
        self, path: str, callback: Callable[[], Any], rules: RecordingRules[T], already_passed: bool
    ) -> T:
        """Call one of the app's callbacks and record its result, or return the recorded result.

        A replay does not call it, unless it did something that the journal cannot restore. `already_passed`
        says that an earlier attempt went past this point. If that recorded no result, the callback is new,
        and `rules.default` is returned.
        """
        entries, scope = self.scheduler.journal.entries, scopes.current()
        request = wire.Schedule(path=path, kind="value", scope=scope.path, fingerprint=scope.fingerprint)
        # A callback that must run again records its value under this second path. There the value does not
        # hide the callback's own activities, so those are replayed too.
        rerun_path = f"{path}/value"
        if path not in entries:
            if already_passed and rerun_path not in entries:
                return rules.default
            with scopes.entered(scope.child(path, is_callback=True)):
                value: T = await awaited(callback())
            if (
                rerun_path in entries
                or rules.must_run_again(value)
                or self.current_run_context.has_untyped_objects
            ):
                request.path = rerun_path
            encoded = pydantic_core.to_json(rules.to_json(value), inf_nan_mode="null")
            if request.path not in entries:
                request.input = encoded
                await self.scheduler.run(request)
                return value
            recorded = (await self.scheduler.run(request)).output
            # The live value is preferred if it matches, since it may hold more than its JSON does.
            return value if recorded == encoded else rules.from_json(msgspec.json.decode(recorded))
        return rules.from_json(msgspec.json.decode((await self.scheduler.run(request)).output))

    async def call_in_pod(
        self, request: wire.Schedule, context: object
    ) -> tuple[wire.Outcome, ResultDetails]:
        """Schedule a tool call or a step, and wait for its outcome. `Scheduler.run` takes it from here.

        The call's changes to the run context are applied to `context`, even if the caller is cancelled.
        """
        results = []

        def apply(outcome: wire.Outcome) -> None:
            results.append(activity_errors.result_of(outcome))
            for note in apply_changes(context, results[0].changes) if results[0].changes else ():
                self.scheduler.mark(wire.Mark(path=request.path, note=note))

        return await self.scheduler.run(request, apply), results[0]


current_attempt: ContextVar[AttemptContext | None] = ContextVar("current_attempt", default=None)


def stores_context(app: LoadedApp) -> bool:
    """Return whether the session stores the run context. An `App` needs a context class for that."""
    return app.app_object is None or app.context_type is not None


def fingerprint(value: object) -> str:
    """Return a short digest of a JSON value, which does not depend on the order of keys."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
