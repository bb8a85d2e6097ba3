"""Agent tools, which `Agent.as_tool` makes. They run in the runtime, as under the plain SDK.

This module gives each nested run the path of its call, and reports the call's status to the engine.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import agents
import msgspec
import pydantic_core
from agents import Agent, FunctionTool, RunConfig
from agents.tool_context import ToolContext

from agentengine._internal import json_values
from agentengine._internal.errors import FailureCode, TurnError, invalid_arguments
from agentengine_adapter import sdk_internals
from runtime_svc import turn_errors
from runtime_svc.state.attempt_context import awaited
from runtime_svc.state.runs import Run, ToolCallState
from runtime_svc.tools.function_tools import ToolInvoker


class _Invocation(NamedTuple):
    """One call of an agent tool. `is_guarded` says that the tool has output guardrails."""

    agent: Agent[Any]
    call: ToolCallState
    is_guarded: bool


# The agent tool's call that the running code is in, until its nested run begins.
_invocation: ContextVar[_Invocation | None] = ContextVar("agent_tool_invocation", default=None)


@contextlib.contextmanager
def _in_invocation(invocation: _Invocation | None) -> Iterator[None]:
    token = _invocation.set(invocation)
    try:
        yield
    finally:
        _invocation.reset(token)


def outside_invocation() -> contextlib.AbstractContextManager[None]:
    """Clear the current invocation, so that a run which starts in the block is not taken for its run."""
    return _in_invocation(None)


def is_being_invoked(agent: Agent[Any]) -> bool:
    """Return whether a run of this agent that starts now is the nested run of an agent tool."""
    invocation = _invocation.get()
    if invocation is None or invocation.agent is not agent:
        return False
    # Once the nested run has finished, any further run is one that its output extractor starts.
    nested = invocation.call.nested
    return nested is None or bool(nested.result and getattr(nested.result, "interruptions", None))


def nested_run(parent: Run, agent: Agent[Any], config: RunConfig) -> Run | None:
    """Return the run that an agent tool begins or resumes, or None for one that its callbacks start."""
    invocation = _invocation.get()
    if invocation is None or not is_being_invoked(agent):
        return None
    call = invocation.call
    call.nested = call.nested or Run(
        parent.attempt,
        parent.scope.child(call.path),
        agent,
        config,
        parent.depth + 1,
        is_agent_tool=True,
        hidden=parent.hidden,
        withholds_text=parent.withholds_text or invocation.is_guarded,
        calls=parent.calls,
    )
    parent.mark(call, "running")
    return call.nested


def allow_sync_extractors() -> None:
    """Let `custom_output_extractor` be a plain function. The SDK does not, but the first release did."""
    as_tool = Agent.as_tool
    signature = inspect.signature(as_tool)

    @functools.wraps(as_tool)
    def with_async_extractor(*args: Any, **kwargs: Any) -> FunctionTool:
        bound = signature.bind(*args, **kwargs)
        if extractor := bound.arguments.get("custom_output_extractor"):
            bound.arguments["custom_output_extractor"] = lambda result: awaited(extractor(result))
        return as_tool(*bound.args, **bound.kwargs)

    Agent.as_tool = with_async_extractor  # type: ignore[method-assign]


def invoker_for(run: Run, tool: FunctionTool) -> "AgentInvoker | None":
    agent = sdk_internals.nested_agent(tool)
    return AgentInvoker(run, tool, agent) if agent else None


class AgentInvoker(ToolInvoker):
    """Calls the SDK's own agent tool, whose `Runner.run` comes back to `nested_run`."""

    def __init__(self, run: Run, tool: FunctionTool, agent: Agent[Any]) -> None:
        super().__init__(run, tool, kind="agent", target=agent.name)
        self._agent = agent
        self._invoke = sdk_internals.copy_of_tool(tool).on_invoke_tool

    def check_arguments(self, call: ToolCallState) -> str | None:
        """Reject unknown keys in an App's call that needs approval.

        The approver must not be shown a key that the tool would drop.
        """
        is_strict = self._run.attempt.is_app and self.spec.needs_approval
        return _check_unknown_keys(self.spec.parameters, call.arguments) if is_strict else None

    async def __call__(self, context: ToolContext[Any], arguments: str) -> object:
        run, call = self._run, self._run.calls[context.tool_call_id]
        context = sdk_internals.restore_model_call(context)
        arguments = call.arguments if call.notice else arguments
        run.attempt.cleanup.callback(sdk_internals.nested_run_cleanup(context))
        try:
            if fault := call.recorded.invalid or (not call.nested and self.check_arguments(call)):
                raise _InvalidArguments(fault)
            with _in_invocation(_Invocation(self._agent, call, bool(self._tool.tool_output_guardrails))):
                answer = await self._invoke(context, arguments)
        except SystemExit as error:
            turn_errors.attribute_to(error, f"Agent tool {call.name!r}")
            raise
        except Exception as error:
            return await self._handle_error(context, call, error)
        if call.nested and getattr(call.nested.result, "interruptions", None):
            return answer
        # An App's agent tools return canonical JSON, as its function tools do.
        answer = self._as_json(answer) if run.attempt.is_app else answer
        subject = f"Agent {self._agent.name!r}"
        run.attempt.check_no_placeholder(subject, "its answer", str(answer).encode(errors="replace"))
        run.mark(call, "completed", str(answer))
        return answer

    async def _handle_error(self, context: ToolContext[Any], call: ToolCallState, error: Exception) -> str:
        """Mark the call as failed, and return the text for the model.

        In an App, any error other than invalid arguments aborts the attempt.
        """
        attempt = self._run.attempt
        is_before_run = isinstance(error, agents.ModelBehaviorError) and call.nested is None
        is_invalid = is_before_run and (
            isinstance(error, _InvalidArguments) or str(error).startswith("Invalid JSON")
        )
        turn_errors.attribute_to(error, f"Agent tool {call.name!r}")
        failure = turn_errors.as_turn_error(error, attempt)
        if is_before_run and not is_invalid:
            problem = (
                f"Agent tool {call.name!r}: {error}. Have its input_builder return text or a list of items."
            )
            failure = TurnError(FailureCode.AGENT_ERROR, problem)
        if not attempt.is_app:
            text = await self._error_function_text(context, error)
        elif is_invalid:
            text = attempt.tool_failure_text
        else:
            attempt.abort(failure)
        fault = str(error) if isinstance(error, _InvalidArguments) else "they are not what its parameters ask"
        self._run.mark(call, "failed", error=invalid_arguments(fault) if is_invalid else str(failure))
        return text

    def _as_json(self, answer: object) -> str:
        if type(answer) is str:
            return answer
        try:
            return json_values.canonical(pydantic_core.to_jsonable_python(answer))
        except ValueError as error:
            problem = (
                f"Agent tool {self.spec.name!r}: its answer has no JSON form ({error}). Give it as a string."
            )
            self._run.attempt.abort(TurnError(FailureCode.AGENT_ERROR, problem))


class _InvalidArguments(agents.ModelBehaviorError):
    """The arguments were rejected before the SDK saw them."""


def _check_unknown_keys(schema: dict[str, Any], arguments: str) -> str | None:
    """Return an error message for the first argument that the schema lacks, or None."""
    unknown = [key for key in msgspec.json.decode(arguments) if key not in schema.get("properties", ())]
    return f"{unknown[0]}: Extra inputs are not permitted" if unknown else None
