"""How each kind of target is called, and what its return value or its exception becomes."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from functools import cached_property
from typing import Any

import pydantic_core
from agents import Agent, FunctionTool, ToolTimeoutError, Usage
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from agentengine._internal.errors import FailureCode, TurnError, invalid_arguments
from agentengine._internal.specs import Raised, Result
from agentengine._internal.steps import Step
from agentengine_adapter import sdk_internals
from agentengine_adapter.catalog import Catalog
from agentengine_adapter.loader import LoadedApp
from agentengine_adapter.native_tools import LocalTool
from agentengine_adapter.tools import RegisteredTool, invalid_reason
from toolpod_svc.outcomes import CallResult
from toolpod_svc.results import of_parts, result_of, result_text, too_large
from toolpod_svc.targets import Target, timed_out
from toolpod_svc.workers import local_tools, messages
from toolpod_svc.workers.failures import Failures, valid_text
from toolpod_svc.workers.run_context import CallContext, declared_class

_CANCELS = (asyncio.CancelledError, CancelledError)


def is_a_cancel(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(_CANCELS) is not None
    return isinstance(error, _CANCELS)


class Invocation:
    """One call of a target. `invoke` gives its value, an awaitable of that, or else a `CallResult`."""

    # Whether `invoke` blocks, and so needs a thread.
    blocks = False
    # False if the work would go on in a thread after its task was cancelled.
    is_cancellable = True
    retries = 0

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.Call, target: Target) -> None:
        self._app, self._catalog, self._call, self._target = app, catalog, call, target
        self._failures = Failures(call)
        self._declared: type | None = None

    def invoke(self) -> object:
        raise NotImplementedError

    def returned(self, value: Any) -> CallResult:
        raise NotImplementedError

    def raised(self, error: BaseException) -> CallResult:
        return self._failures.report(error)

    async def timed_out(self, seconds: float) -> CallResult:
        return timed_out(self._target, self._call.name, seconds)

    @cached_property
    def _run_context(self) -> CallContext:
        owner = f"Tool {self._call.name!r}"
        return CallContext(self._call.run_context, self._declared, self._app.context_type, owner)

    @cached_property
    def tool_context(self) -> ToolContext[Any]:
        """It is made at first use, so a call that never asks for it pays nothing. Raises `TurnError`."""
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

    def with_changes(self, ended: CallResult) -> CallResult:
        if self.has_context:
            self._run_context.record(self.tool_context.context, ended.result)
        return ended

    def _context_failure(self) -> CallResult | None:
        """Why the call cannot have its context, which fails the turn before anything has run."""
        try:
            _ = self.tool_context
        except TurnError as error:
            return CallResult("", valid_text(str(error)), error.code.value, error.code, never_ran=True)
        return None


def _unfit(fault: str) -> CallResult:
    return CallResult(error=valid_text(invalid_arguments(fault)), error_type="not_run", never_ran=True)


class AppToolInvocation(Invocation):
    """An `@app.tool`. The model gets canonical JSON."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.Call, tool: RegisteredTool) -> None:
        super().__init__(app, catalog, call, tool)
        self._tool = tool
        self._declared = declared_class(tool.function) if tool.schema.takes_context else None
        self.blocks = not inspect.iscoroutinefunction(tool.function)

    def invoke(self) -> object:
        tool, call = self._tool, self._call
        if tool.schema.takes_context and (failure := self._context_failure()):
            return failure
        context = self.tool_context if tool.schema.takes_context else None
        try:
            arguments = tool.keyword_arguments(call.arguments, exact=call.approved, context=context)
        except Exception as error:
            return _unfit(invalid_reason(error))
        return tool.function(**arguments)

    def returned(self, value: Any) -> CallResult:
        limits = self._call.max_json_depth, self._call.max_result_bytes
        return too_large(value, self._call.name, *limits) or result_of(value, *limits)


class LocalToolInvocation(Invocation):
    """A shell, a patch or a custom tool."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.Call, tool: LocalTool) -> None:
        super().__init__(app, catalog, call, tool)
        self._tool, function = tool, local_tools.function_of(tool)
        self._declared = declared_class(function)
        self.blocks = not inspect.iscoroutinefunction(function)

    def invoke(self) -> object:
        return self._context_failure() or local_tools.invoke(self._tool, self.tool_context, self._failures)

    def returned(self, value: Any) -> CallResult:
        return local_tools.returned(value)

    def raised(self, error: BaseException) -> CallResult:
        return local_tools.raised(error, self._failures)


class StepInvocation(Invocation):
    """A `@durable.step`. Its result is JSON by its annotation, and its exception is raised in its caller."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.Call, step: Step) -> None:
        super().__init__(app, catalog, call, step)
        self._step = step
        self.blocks, self.retries = not inspect.iscoroutinefunction(step.function), step.retries

    def invoke(self) -> object:
        try:
            bound = self._step.decode_arguments(self._call.arguments)
        except Exception as error:
            ended = _unfit(invalid_reason(error))
            ended.result.raised = Raised("TypeError", ended.error)
            return ended
        return self._step.function(*bound.args, **bound.kwargs)

    def returned(self, value: Any) -> CallResult:
        try:
            encoded = self._step.encode_result(value)
            self._step.decode_result(encoded)
        except Exception:
            # It has run, so this must not pass for a failure that its caller may catch and try again.
            message = (
                f"Step {self._call.name!r} ran, and its result, a {type(value).__name__}, has no JSON form "
                "or does not fit its return annotation. Return plain data of that type."
            )
            code = FailureCode.UNSUPPORTED_CONFIGURATION
            return CallResult("", message, code.value, code)
        return CallResult(encoded.decode())

    def raised(self, error: BaseException) -> CallResult:
        return self._failures.report(error, reraised=True)


class SdkToolInvocation(Invocation):
    """A `@function_tool` or a hand-built `FunctionTool`. The model gets what it would under the SDK."""

    def __init__(self, app: LoadedApp, catalog: Catalog, call: messages.Call, tool: FunctionTool) -> None:
        super().__init__(app, catalog, call, tool)
        self._tool = tool
        self._declared = declared_class(getattr(tool, "__wrapped__", None) or tool.on_invoke_tool)
        self.is_cancellable = not sdk_internals.runs_in_thread(tool)

    async def invoke(self) -> object:
        if failure := self._context_failure():
            return failure
        context = self.tool_context
        try:
            return await self._invoke_tool(context)
        except Exception as error:
            if is_a_cancel(error) or not sdk_internals.has_error_function(self._tool):
                raise
            text = await sdk_internals.error_text(self._tool, context, error)
            if text is None:
                raise
            ended = self._failure(error, reraised=False)
            ended.output = valid_text(str(text))
            return ended

    async def _invoke_tool(self, context: ToolContext[Any]) -> object:
        # The copy lets errors through, so that they are seen here. The pod keeps the time.
        tool = sdk_internals.copy_of_tool(self._tool, timeout_seconds=None)
        return await invoke_function_tool(
            function_tool=tool, context=context, arguments=context.tool_arguments
        )

    def raised(self, error: BaseException) -> CallResult:
        return self._failure(error, reraised=True)

    def _failure(self, error: BaseException, *, reraised: bool) -> CallResult:
        if not sdk_internals.is_about_arguments(self._tool, error):
            return self._failures.report(error, reraised=reraised)
        ended = _unfit(self._failures.masked(str(error)))
        ended.result.raised = self._failures.raised(error) if reraised else None
        return ended

    def returned(self, value: Any) -> CallResult:
        limits = self._call.max_json_depth, self._call.max_result_bytes
        if refusal := too_large(value, self._call.name, *limits):
            return refusal
        try:
            output = sdk_internals.output_for_model(self._tool, self.tool_context, value)
        except Exception:
            # The tool has run, so the call is not reported as failed.
            output = result_text(value, *limits)
        if isinstance(output, list):
            return of_parts(output)
        return CallResult(valid_text(str.__str__(output)), result=Result(_json_of(value)))

    async def timed_out(self, seconds: float) -> CallResult:
        ended = await super().timed_out(seconds)
        describe: Callable[..., Any] | None = self._tool.timeout_error_function
        if describe and not ended.result.raised:
            try:
                text = describe(self.tool_context, ToolTimeoutError(self._call.name, seconds))
                ended.output = valid_text(str(await text if inspect.isawaitable(text) else text))
            except Exception as error:
                return self._failures.report(error, reraised=True)
        return ended


def _json_of(value: object) -> str:
    """Empty for a string, and for a value with no JSON form."""
    # Writing an iterator would use it up, and it may never end. The app's serializers may raise anything.
    if type(value) is not str and not isinstance(value, Iterator):
        with contextlib.suppress(Exception):
            return pydantic_core.to_json(value).decode()
    return ""


def invocation_of(
    app: LoadedApp,
    catalog: Catalog,
    call: messages.Call,
    target: RegisteredTool | FunctionTool | LocalTool | Step,
) -> Invocation:
    match target:
        case RegisteredTool():
            return AppToolInvocation(app, catalog, call, target)
        case FunctionTool():
            return SdkToolInvocation(app, catalog, call, target)
        case Step():
            return StepInvocation(app, catalog, call, target)
    return LocalToolInvocation(app, catalog, call, target)
