"""The state of one `Runner.run` in a turn: the main run, a workflow's, an agent tool's or a judge's."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from agents import Agent, FunctionTool, RunConfig
from agents.result import RunResultBase

from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.sdk_internals import ApproverEdit
from runtime_svc.scheduling import activity_errors
from runtime_svc.scheduling.scopes import Scope
from runtime_svc.state.attempt_context import AttemptContext, RecordingRules

T = TypeVar("T")


@dataclass
class ToolCallState:
    """A call that a model has made, as the engine recorded it."""

    recorded: wire.RecordedCall
    name: str
    arguments: str
    # Settled when the Runner first asks, since it may ask again.
    needs_approval: bool | None = None
    # The run of an agent tool, once it has begun. It is kept for when that run resumes.
    nested: "Run | None" = None
    # What the model is told, if an approver has replaced `arguments`.
    notice: str = ""

    @property
    def path(self) -> str:
        return self.recorded.path


@dataclass
class ListedTools:
    """What a server in `Agent.mcp_servers` offers, as the run last heard."""

    tools: list[dict[str, Any]] = field(default_factory=list)
    digest: str = ""
    # The pod's identity for the server, and the agent for which it listed them.
    server: str = ""
    agent: Agent[Any] | None = None
    is_stale: bool = True


@dataclass
class Run:
    """It lasts through the run's waits, so a resumed run goes on counting its activities."""

    attempt: AttemptContext
    scope: Scope
    # The agent whose turn it is, and the app's own configuration.
    agent: Agent[Any]
    config: RunConfig
    # How many agent tools and judges it is inside.
    depth: int = 0
    # An agent tool's run hands its interruptions to its parent. Any other waits for their answers itself.
    is_agent_tool: bool = False
    # Whether workflow code has started it.
    is_workflow_run: bool = False
    # A judge's run is in no stream.
    hidden: bool = False
    # A guardrail on its agent tool has to see the answer before any caller does.
    withholds_text: bool = False
    # By call id. An agent tool's run shares this with its parent.
    calls: dict[str, ToolCallState] = field(default_factory=dict)
    last_calls: list[ToolCallState] = field(default_factory=list)
    model_calls: int = 0
    # The last response's text, if callers are to get it once these output guardrails, by index, have passed.
    unchecked_text: str = ""
    output_guardrails_left: set[int] = field(default_factory=set)
    # The last request's items after the history.
    sent: Sequence[Any] = ()
    # The copies of tools and handoffs, by the id of the app's own object, which is kept beside each.
    copies: dict[int, tuple[object, Any]] = field(default_factory=dict)
    # By name, the tools that agent.yaml gives its agents.
    manifest_tools: dict[str, FunctionTool] = field(default_factory=dict)
    # By the server's location; and the paths of the listings that the run has asked for.
    mcp_tools: dict[str, ListedTools] = field(default_factory=dict)
    mcp_list_paths: set[str] = field(default_factory=set)
    # How many input guardrails have yet to pass.
    input_guardrails_left: int = 0
    input_passed: asyncio.Event = field(default_factory=asyncio.Event)
    # An App's guardrails run in order, as one task for each stage.
    sequential_guardrails: dict[tuple[str, int], "asyncio.Task[list[Any]]"] = field(default_factory=dict)
    result: RunResultBase | None = None
    # The scopes of its workflow tools whose results a guardrail has to see first.
    guarded_scopes: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.attempt.cleanup.callback(_drop_copies, weakref.ref(self))

    @property
    def next_model_path(self) -> str:
        return self.scope.path_of(f"model:{self.model_calls}")

    async def run_callback(
        self, path: str, callback: Callable[[], Any], rules: RecordingRules[T], already_passed: bool = False
    ) -> T:
        """Ask one of the run's callbacks, unless the record has its answer or went on without one."""
        next_call = self.attempt.scheduler.journal.entries.get(self.next_model_path)
        # A guarded model call starts beside the input guardrails, so it does not show that they passed.
        model_was_called = next_call is not None and not (
            next_call.guarded and path.startswith(self.scope.path_of("guardrail:"))
        )
        return await self.attempt.run_callback(path, callback, rules, already_passed or model_was_called)

    async def wait_for_approval(self, call: ToolCallState) -> dict[str, Any]:
        """A person's answer to the call's approval. If it is missing, the engine suspends the turn."""
        outcome = await self.attempt.scheduler.run(
            wire.Schedule(path=f"{call.path}/approval", kind="approval")
        )
        if (result := activity_errors.result_of(outcome)).edited_args:
            call.arguments, call.notice = result.edited_args, result.notice
        return msgspec.json.decode(outcome.output, type=dict[str, Any])

    def mark(self, call: ToolCallState, status: str, output: str = "", error: str = "") -> None:
        output, error = (text.encode(errors="replace").decode() for text in (output, error))
        call_status = wire.CallStatus(status=status, output=output, error=error)
        self.attempt.scheduler.mark(wire.Mark(path=call.path, status=call_status))

    def release(self, path: str) -> None:
        self.attempt.withheld_paths.discard(path)
        self.attempt.scheduler.mark(wire.Mark(path=path, release=True))


def _drop_copies(get_run: Callable[[], Run | None]) -> None:
    """The copies refer to their run. Without them, it is freed as soon as the attempt has ended."""
    if run := get_run():
        run.copies.clear()


current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


def approver_edit(call_id: str) -> ApproverEdit | None:
    call = require_run().calls.get(call_id)
    return ApproverEdit(call.arguments, call.notice) if call and call.notice else None


def require_run() -> Run:
    run = current_run.get()
    assert run, "only the Runner calls this, and only inside a run"
    return run
