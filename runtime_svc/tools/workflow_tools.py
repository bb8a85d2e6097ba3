"""Tools that are marked `@durable.workflow`, whose body runs in the runtime as workflow code."""

import asyncio
import inspect
from typing import Any

import agents
import msgspec
import pydantic_core
from agents import FunctionTool
from agents.tool_context import ToolContext

from agentengine._internal import json_values
from agentengine._internal.errors import invalid_arguments
from agentengine._internal.executions import TOOL_INPUT
from agentengine._internal.text import valid_text
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import sdk_internals
from agentengine_adapter.tools import RegisteredTool, is_workflow_tool
from runtime_svc import turn_errors
from runtime_svc.scheduling import scopes
from runtime_svc.state.attempt_context import awaited
from runtime_svc.state.runs import Run, ToolCallState
from runtime_svc.tools.function_tools import PodInvoker


def invoker_for(run: Run, tool: FunctionTool) -> "WorkflowInvoker | None":
    return WorkflowInvoker(run, tool, kind="workflow") if is_workflow_tool(tool) else None


class WorkflowInvoker(PodInvoker):
    """Runs a workflow tool's body between two activities, which record the call's input and its result."""

    async def __call__(self, context: ToolContext[Any], arguments: str) -> object:
        run, call = self._run, self._run.calls[context.tool_call_id]
        if call.recorded.kind != "workflow":
            # The call was made before a deploy marked the tool.
            return await super().__call__(context, arguments)
        if problem := call.recorded.invalid or self.check_arguments(call):
            run.mark(call, "failed", error=invalid_arguments(problem))
            return await self._error_text(
                context, agents.ModelBehaviorError(f"Invalid JSON input for tool {call.name}")
            )
        entered = await run.attempt.scheduler.run(wire.Schedule(path=call.path + TOOL_INPUT, kind="enter"))
        scope = run.scope.child(call.path, is_workflow=True)
        if self._tool.tool_output_guardrails:
            run.guarded_scopes.add(call.path)
        try:
            with scopes.entered(scope):
                value = await self._run_body(context, entered.output.decode())
            ended = wire.CallStatus(status="completed")
        except Exception as error:
            turn_errors.attribute_to(error, f"Tool {call.name!r}")
            message = str(turn_errors.as_turn_error(error, run.attempt))
            ended = wire.CallStatus(status="failed", error=valid_text(message))
            try:
                value = await self._error_text(context, error)
            except Exception:
                # The model is told nothing, so the call gets no outcome and a retry can still complete it.
                run.mark(call, "failed", error=message)
                raise
        return await self._record_result(context, call, value, ended)

    async def _error_text(self, context: ToolContext[Any], error: Exception) -> str:
        """Return what the model is told about a failed call, or raise if the error must end the run."""
        if self._source and not isinstance(error, agents.ToolTimeoutError):
            return self._run.attempt.tool_failure_text
        if isinstance(error, agents.ToolTimeoutError) and error.tool_name == self._tool.name:
            raise error
        return await self._error_function_text(context, error)

    async def _run_body(self, context: ToolContext[Any], arguments: str) -> object:
        """Call the tool's function. The SDK enforces its timeout, with a timer that is durable here."""
        seconds = self._run.attempt.app.manifest.tool_settings(self._tool.name).timeout
        fields: dict[str, object] = {"timeout_seconds": seconds or self._tool.timeout_seconds}
        if isinstance(source := self._source, RegisteredTool):

            async def invoke(context: ToolContext[Any], arguments: str) -> str:
                keywords = source.keyword_arguments(arguments, context=context)
                if inspect.iscoroutinefunction(source.function):
                    value = await source.function(**keywords)
                else:
                    value = await awaited(await asyncio.to_thread(source.function, **keywords))
                return (
                    value
                    if type(value) is str
                    else json_values.canonical(pydantic_core.to_jsonable_python(value))
                )

            fields["on_invoke_tool"] = invoke
        return await sdk_internals.invoke(
            sdk_internals.copy_of_tool(self._tool, **fields), context, arguments
        )

    async def _record_result(
        self, context: ToolContext[Any], call: ToolCallState, value: object, ended: wire.CallStatus
    ) -> object:
        """Record how the call ended, and return `value`.

        If a policy or an earlier attempt has recorded a different text for the model, return that text.
        """
        attempt, is_guarded = self._run.attempt, call.path in self._run.guarded_scopes
        sent = value if type(value) is str else sdk_internals.output_for_model(self._tool, context, value)
        text = sent.encode(errors="replace") if isinstance(sent, str) else msgspec.json.encode(sent)
        attempt.check_no_placeholder(f"Tool {call.name!r}", "its result", text)
        ended.output = text.decode()
        outcome = await attempt.scheduler.run(
            wire.Schedule(path=call.path, kind="workflow", guarded=is_guarded, ended=ended)
        )
        if is_guarded:
            attempt.withheld_paths.add(call.path)
        return value if outcome.output == text else outcome.output.decode()
