"""Calls the app's function for each kind of target, and converts its return value or its exception.

This is the far end of a tool call. The `CallResult` goes back through `main` and `pool` to `tool_calls`.
"""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any

import agents
import msgspec
import pydantic_core
from agents import Agent, FunctionTool, ToolTimeoutError, Usage
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall
from openai.types.responses.response_output_item import LocalShellCall

from agentengine._internal.errors import FailureCode, TurnError, invalid_arguments
from agentengine._internal.specs import RaisedError, ResultDetails
from agentengine._internal.steps import Step
from agentengine._internal.text import valid_text
from agentengine_adapter import sdk_internals
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import LoadedApp
from agentengine_adapter.native_tools import LocalTool
from agentengine_adapter.run_context import declared_class
from agentengine_adapter.tools import RegisteredTool, invalid_reason
from toolpod_svc.outcomes import CallResult
from toolpod_svc.results import result_from_parts, result_of, result_text, size_failure
from toolpod_svc.targets import Target, timeout_result
from toolpod_svc.workers import messages
from toolpod_svc.workers.failures import ErrorFormatter
from toolpod_svc.workers.run_context import RunContextCopy

_CANCELLATIONS = (asyncio.CancelledError, CancelledError)


def is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(_CANCELLATIONS) is not None
    return isinstance(error, _CANCELLATIONS)


class TargetInvocation:
    """One call of a target. Each subclass knows one kind of tool or step."""

    # Whether `invoke` blocks, and so needs a thread.
    blocks = False
    # False if the work would go on in a thread after its task was cancelled.
    is_cancellable = True
    retries = 0

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.CallSpec, target: Target) -> None:
        self._app, self._catalog, self._call, self._target = app, catalog, call, target
        self._errors = ErrorFormatter(call)
        self._declared_class: type | None = None

    def invoke(self) -> object:
        """Call the function, and return its value or an awaitable. A `CallResult` is used as it is."""
        raise NotImplementedError

    def on_return(self, value: Any) -> CallResult:
        """Convert the function's return value."""
        raise NotImplementedError

    def on_error(self, error: BaseException) -> CallResult:
        """Convert the function's exception."""
        return self._errors.report(error)

    async def timeout_result(self, seconds: float) -> CallResult:
        return timeout_result(self._target, self._call.name, seconds)

    @cached_property
    def _run_context(self) -> RunContextCopy:
        subject = f"Tool {self._call.name!r}"
        return RunContextCopy(self._call.run_context, self._declared_class, self._app.context_type, subject)

    @cached_property
    def tool_context(self) -> ToolContext[Any]:
        """The SDK's context for the call. Raises `TurnError` if the run context cannot be loaded.

        It is built at first use, so that a call that never asks for it pays nothing.
        """
        call, arguments = self._call, self._call.arguments.decode()
        requests, input_tokens, cached_tokens, output_tokens, reasoning_tokens = call.site.usage
        usage = Usage(requests, input_tokens, output_tokens=output_tokens)
        usage.total_tokens = input_tokens + output_tokens
        usage.input_tokens_details.cached_tokens = cached_tokens
        usage.input_tokens_details.cache_write_tokens = call.site.cache_write_tokens
        usage.output_tokens_details.reasoning_tokens = reasoning_tokens
        return ToolContext(
            self._run_context.value,
            usage,
            call.name,
            call.call_id,
            arguments,
            ResponseFunctionToolCall(
                type="function_call", call_id=call.call_id, name=call.name, arguments=arguments
            ),
            agent=self._catalog.get(call.site.agent_at, Agent),
            tool_input=call.site.tool_input,
            tool_namespace=call.site.namespace,
        )

    @property
    def has_context(self) -> bool:
        return "tool_context" in vars(self)

    def with_context_changes(self, call_result: CallResult) -> CallResult:
        """Add the call's changes to the run context to its result."""
        if self.has_context:
            self._run_context.record_changes(self.tool_context.context, call_result.result)
        return call_result

    def _context_failure(self) -> CallResult | None:
        """Build the call's context, or return a result that fails the turn before any code runs."""
        try:
            _ = self.tool_context
        except TurnError as error:
            return CallResult("", valid_text(str(error)), error.code.value, error.code, never_ran=True)
        return None


def _invalid_arguments_result(fault: str) -> CallResult:
    return CallResult(error=valid_text(invalid_arguments(fault)), error_type="not_run", never_ran=True)


class AppToolInvocation(TargetInvocation):
    """Calls an `@app.tool`. The model gets canonical JSON."""

    def __init__(
        self, app: LoadedApp, catalog: Catalog, call: messages.CallSpec, tool: RegisteredTool
    ) -> None:
        super().__init__(app, catalog, call, tool)
        self._tool = tool
        self._declared_class = declared_class(tool.function) if tool.schema.takes_context else None
        self.blocks = not inspect.iscoroutinefunction(tool.function)

    def invoke(self) -> object:
        tool, call = self._tool, self._call
        if tool.schema.takes_context and (failure := self._context_failure()):
            return failure
        context = self.tool_context if tool.schema.takes_context else None
        try:
            arguments = tool.keyword_arguments(call.arguments, exact=call.approved, context=context)
        except Exception as error:
            return _invalid_arguments_result(invalid_reason(error))
        return tool.function(**arguments)

    def on_return(self, value: Any) -> CallResult:
        limits = self._call.max_json_depth, self._call.max_result_bytes
        return size_failure(value, self._call.name, *limits) or result_of(value, *limits)


class LocalToolInvocation(TargetInvocation):
    """Calls the code of a `ShellTool`, a `LocalShellTool`, an `ApplyPatchTool` or a `CustomTool`."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.CallSpec, tool: LocalTool) -> None:
        super().__init__(app, catalog, call, tool)
        self._tool, function = tool, _function_of(tool)
        self._declared_class = declared_class(function)
        self.blocks = not inspect.iscoroutinefunction(function)

    def invoke(self) -> object:
        if failure := self._context_failure():
            return failure
        tool, context = self._tool, self.tool_context
        arguments = msgspec.json.decode(context.tool_arguments)
        call = {"call_id": context.tool_call_id, "status": "completed", "action": arguments}
        if isinstance(tool, agents.CustomTool):
            context.tool_arguments = arguments["input"]
            return tool.on_invoke_tool(context, arguments["input"])
        if isinstance(tool, agents.ApplyPatchTool):
            return self._apply_patch(tool.editor, arguments)
        if isinstance(tool, agents.LocalShellTool):
            item = LocalShellCall.construct(type="local_shell_call", **call)
            return tool.executor(agents.LocalShellCommandRequest(context, item))
        assert tool.executor
        data = sdk_internals.shell_call({"type": "shell_call"} | call)
        return tool.executor(agents.ShellCommandRequest(context, data))

    async def _apply_patch(self, editor: agents.ApplyPatchEditor, arguments: dict[str, Any]) -> CallResult:
        """Apply each operation of a patch with the app's editor.

        As in the SDK, an exception skips the remaining operations, and the earlier ones are still reported.
        """
        call_result, texts = CallResult(), []
        try:
            for operation in sdk_internals.patch_operations(arguments, self.tool_context):
                value = getattr(editor, operation.type)(operation)
                result = sdk_internals.patch_result(await value if inspect.isawaitable(value) else value)
                texts.append(result.output)
                if result.status == "failed":
                    call_result = CallResult(error="The editor reported a failure.", error_type="tool_error")
        except Exception as error:
            call_result = self.on_error(error)
            texts.append(call_result.output)
        call_result.output = valid_text("\n".join(filter(None, texts)))
        return call_result

    def on_return(self, value: Any) -> CallResult:
        if not isinstance(value, agents.ShellResult):
            return CallResult(valid_text(str(value)))
        result, text = sdk_internals.shell_result(value)
        for each in result.output:
            each.stdout, each.stderr = valid_text(each.stdout), valid_text(each.stderr)
        encoded = pydantic_core.to_json(result, serialize_unknown=True, inf_nan_mode="null")
        return CallResult(valid_text(text), result=ResultDetails(encoded.decode()))

    def on_error(self, error: BaseException) -> CallResult:
        """Give the model the exception's own message, as the SDK does."""
        call_result, exception = self._errors.report(error), self._errors.as_raised(error)
        call_result.output = valid_text(exception.message or exception.type)
        return call_result


def _function_of(tool: LocalTool) -> Any:
    """Return the app's function of a local tool. An editor has three, and `update_file` stands for them."""
    if isinstance(tool, agents.ApplyPatchTool):
        return tool.editor.update_file
    return tool.on_invoke_tool if isinstance(tool, agents.CustomTool) else tool.executor


class StepInvocation(TargetInvocation):
    """Calls a `@durable.step`. Its annotation decides its JSON, and its exception is raised in its caller."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.CallSpec, step: Step) -> None:
        super().__init__(app, catalog, call, step)
        self._step = step
        self.blocks, self.retries = not inspect.iscoroutinefunction(step.function), step.retries

    def invoke(self) -> object:
        try:
            bound = self._step.decode_arguments(self._call.arguments)
        except Exception as error:
            call_result = _invalid_arguments_result(invalid_reason(error))
            call_result.result.raised = RaisedError("TypeError", call_result.error)
            return call_result
        return self._step.function(*bound.args, **bound.kwargs)

    def on_return(self, value: Any) -> CallResult:
        try:
            encoded = self._step.encode_result(value)
            self._step.decode_result(encoded)
        except Exception:
            # The step has run, so this fails the turn. Its caller could catch an exception and run it again.
            message = (
                f"Step {self._call.name!r} ran, and its result, a {type(value).__name__}, has no JSON form "
                "or does not fit its return annotation. Return plain data of that type."
            )
            code = FailureCode.UNSUPPORTED_CONFIGURATION
            return CallResult("", message, code.value, code)
        return CallResult(encoded.decode())

    def on_error(self, error: BaseException) -> CallResult:
        return self._errors.report(error, reraised=True)


class SdkToolInvocation(TargetInvocation):
    """Calls a `@function_tool` or a hand-built `FunctionTool`. The model gets what it would under the SDK."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.CallSpec, tool: FunctionTool) -> None:
        super().__init__(app, catalog, call, tool)
        self._tool = tool
        self._declared_class = declared_class(getattr(tool, "__wrapped__", None) or tool.on_invoke_tool)
        self.is_cancellable = not sdk_internals.runs_in_thread(tool)

    async def invoke(self) -> object:
        if failure := self._context_failure():
            return failure
        context = self.tool_context
        try:
            return await self._invoke_tool(context)
        except Exception as error:
            if is_cancellation(error) or not sdk_internals.has_error_function(self._tool):
                raise
            text = await sdk_internals.error_text(self._tool, context, error)
            if text is None:
                raise
            call_result = self._failure(error, reraised=False)
            call_result.output = valid_text(str(text))
            return call_result

    async def _invoke_tool(self, context: ToolContext[Any]) -> object:
        # The copy lets errors through, so that they are seen here. It has no timeout: the pod enforces that.
        tool = sdk_internals.copy_of_tool(self._tool, timeout_seconds=None)
        return await invoke_function_tool(
            function_tool=tool, context=context, arguments=context.tool_arguments
        )

    def on_error(self, error: BaseException) -> CallResult:
        return self._failure(error, reraised=True)

    def _failure(self, error: BaseException, *, reraised: bool) -> CallResult:
        if not sdk_internals.is_argument_error(self._tool, error):
            return self._errors.report(error, reraised=reraised)
        call_result = _invalid_arguments_result(self._errors.redact(str(error)))
        call_result.result.raised = self._errors.as_raised(error) if reraised else None
        return call_result

    def on_return(self, value: Any) -> CallResult:
        limits = self._call.max_json_depth, self._call.max_result_bytes
        if failure := size_failure(value, self._call.name, *limits):
            return failure
        try:
            output = sdk_internals.output_for_model(self._tool, self.tool_context, value)
        except Exception:
            # The tool has run, so the call is not reported as failed.
            output = result_text(value, *limits)
        if isinstance(output, list):
            return result_from_parts(output)
        return CallResult(valid_text(str.__str__(output)), result=ResultDetails(_json_of(value)))

    async def timeout_result(self, seconds: float) -> CallResult:
        call_result = await super().timeout_result(seconds)
        describe: Callable[..., Any] | None = self._tool.timeout_error_function
        if describe and not call_result.result.raised:
            try:
                text = describe(self.tool_context, ToolTimeoutError(self._call.name, seconds))
                call_result.output = valid_text(str(await text if inspect.isawaitable(text) else text))
            except Exception as error:
                return self._errors.report(error, reraised=True)
        return call_result


def _json_of(value: object) -> str:
    """Return the value as JSON for callbacks. It is empty for a string, or a value with no JSON form."""
    # Writing an iterator would use it up, and it may never end. The app's serializers may raise anything.
    if type(value) is not str and not isinstance(value, Iterator):
        with contextlib.suppress(Exception):
            return pydantic_core.to_json(value).decode()
    return ""


def invocation_of(
    app: LoadedApp,
    catalog: Catalog,
    call: messages.CallSpec,
    target: RegisteredTool | FunctionTool | LocalTool | Step,
) -> TargetInvocation:
    match target:
        case RegisteredTool():
            return AppToolInvocation(app, catalog, call, target)
        case FunctionTool():
            return SdkToolInvocation(app, catalog, call, target)
        case Step():
            return StepInvocation(app, catalog, call, target)
    return LocalToolInvocation(app, catalog, call, target)
