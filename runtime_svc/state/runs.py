"""The state of one `Runner.run`: the main run, or one that a workflow, an agent tool or a callback starts."""

import asyncio
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from agents import Agent, FunctionTool, RunConfig
from agents.result import RunResultBase

from agentengine._internal.text import valid_text
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter.sdk_internals import ApproverEdit
from runtime_svc.scheduling import activity_errors
from runtime_svc.scheduling.scopes import Scope
from runtime_svc.state.attempt_context import AttemptContext, RecordingRules

T = TypeVar("T")


@dataclass
class ToolCallState:
    """A tool call or a handoff that a model has made: what the engine recorded, and how far it has got."""

    recorded: wire.RecordedCall
    name: str
    arguments: str
    # This is decided when the Runner first asks, and cached because the Runner may ask again.
    needs_approval: bool | None = None
    # The run of an agent tool, once it has begun. It is used again when that run resumes.
    nested: "Run | None" = None
    # What the model is told, if an approver has replaced `arguments`.
    notice: str = ""

    @property
    def path(self) -> str:
        return self.recorded.path


@dataclass
class ListedTools:
    """The tools of one server in `Agent.mcp_servers`, from the run's latest listing."""

    tools: list[dict[str, Any]] = field(default_factory=list)
    digest: str = ""
    # The pod's identity for the server, and the agent for which it listed them.
    server: str = ""
    agent: Agent[Any] | None = None
    is_stale: bool = True


@dataclass
class Run:
    """The state of one `Runner.run`. `current_run` holds it.

    It lasts through the run's waits, so a resumed run continues the numbering of its activities.
    """

    attempt: AttemptContext
    scope: Scope
    # The agent that is running, and the configuration as the app gave it.
    agent: Agent[Any]
    config: RunConfig
    # How many agent tools and callbacks the run is nested in.
    depth: int = 0
    # An agent tool's run passes its interruptions to its parent. Any other run waits for the answers itself.
    is_agent_tool: bool = False
    # Whether workflow code has started it.
    is_workflow_run: bool = False
    # Whether the run is left out of the client's stream, as the run of a guardrail's judge is.
    hidden: bool = False
    # Whether its text is withheld from callers, because a guardrail on an enclosing tool must see it first.
    withholds_text: bool = False
    # The model's calls, by call id. An agent tool's run shares this dict with its parent.
    calls: dict[str, ToolCallState] = field(default_factory=dict)
    last_calls: list[ToolCallState] = field(default_factory=list)
    model_calls: int = 0
    # The last response's text, which callers get once the output guardrails at these indexes have passed.
    unchecked_text: str = ""
    output_guardrails_left: set[int] = field(default_factory=set)
    # The items of the last model request that came after the history.
    sent: Sequence[Any] = ()
    # The copies of tools and handoffs, by the `id` of the original. Each is stored with its original, so that
    # the id cannot be reused.
    copies: dict[int, tuple[object, Any]] = field(default_factory=dict)
    # By name: the MCP tools that agent.yaml gives the run's agents.
    manifest_tools: dict[str, FunctionTool] = field(default_factory=dict)
    # The tools of `Agent.mcp_servers` by the server's location, and the paths of the run's listings.
    mcp_tools: dict[str, ListedTools] = field(default_factory=dict)
    mcp_list_paths: set[str] = field(default_factory=set)
    # How many input guardrails have yet to pass.
    input_guardrails_left: int = 0
    input_passed: asyncio.Event = field(default_factory=asyncio.Event)
    # An App's guardrails run one after another. This has the task for each stage and model call.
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
        """Call `AttemptContext.run_callback`. A recorded next model call counts as `already_passed`."""
        next_call = self.attempt.scheduler.journal.entries.get(self.next_model_path)
        # A guarded model call starts beside the input guardrails, so it does not show that they passed.
        model_was_called = next_call is not None and not (
            next_call.guarded and path.startswith(self.scope.path_of("guardrail:"))
        )
        return await self.attempt.run_callback(path, callback, rules, already_passed or model_was_called)

    async def wait_for_approval(self, call: ToolCallState) -> dict[str, Any]:
        """Return a person's answer to the call's approval, and apply any edit of its arguments.

        The engine suspends the turn if there is no answer yet.
        """
        outcome = await self.attempt.scheduler.run(
            wire.Schedule(path=f"{call.path}/approval", kind="approval")
        )
        if (result := activity_errors.result_of(outcome)).edited_args:
            call.arguments, call.notice = result.edited_args, result.notice
        return msgspec.json.decode(outcome.output, type=dict[str, Any])

    def mark(self, call: ToolCallState, status: str, output: str = "", error: str = "") -> None:
        """Tell the engine the new status of a call that no pod runs."""
        output, error = valid_text(output), valid_text(error)
        call_status = wire.CallStatus(status=status, output=output, error=error)
        self.attempt.scheduler.mark(wire.Mark(path=call.path, status=call_status))

    def release(self, path: str) -> None:
        """Tell the engine that an activity's guardrails have passed, so that callers may see its output."""
        self.attempt.withheld_paths.discard(path)
        self.attempt.scheduler.mark(wire.Mark(path=path, release=True))


def _drop_copies(get_run: Callable[[], Run | None]) -> None:
    """Break the cycle between a run and its copies, so that it is freed as soon as the attempt ends."""
    if run := get_run():
        run.copies.clear()


current_run: ContextVar[Run | None] = ContextVar("current_run", default=None)


def approver_edit(call_id: str) -> ApproverEdit | None:
    """Return the arguments that an approver gave this call in place of the model's, if any."""
    call = require_run().calls.get(call_id)
    return ApproverEdit(call.arguments, call.notice) if call and call.notice else None


def require_run() -> Run:
    run = current_run.get()
    assert run, "only the Runner calls this, and only inside a run"
    return run
