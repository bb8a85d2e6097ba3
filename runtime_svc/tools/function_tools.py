"""Invokes function tools in the runtime, by asking the engine to have a tool pod run the recorded call.

The Runner calls `PodInvoker` in place of the tool's function. That passes a request through
`AttemptContext.call_in_pod` to `scheduling.scheduler`, and converts the outcome into the tool's result.
"""

import contextlib
import functools
import typing
from collections.abc import Callable
from typing import Any

import agents
import msgspec
import pydantic
from agents import FunctionTool, RunContextWrapper
from agents.tool_context import ToolContext

from agentengine._internal.specs import CallSite, McpTool, ResultDetails, ToolSpec
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import mcp_servers, run_context, sdk_internals
from agentengine_adapter.tools import RegisteredTool, ToolReference, invalid_reason, takes_context
from runtime_svc import guardrails
from runtime_svc.scheduling import activity_errors
from runtime_svc.state.attempt_context import RecordingRules
from runtime_svc.state.runs import Run, ToolCallState

# Replays compare what the model was told, so these words must not change.
_SESSION_LOST = (
    "[The session with this tool's server was lost, and this call ran in a new one. "
    "Whatever earlier calls opened or set up in that session is gone.]"
)


class ToolInvoker:
    """The base of the objects that replace a tool's `on_invoke_tool` for one run.

    `spec` describes the tool in model requests. A subclass's `__call__` runs one call of the tool.
    """

    def __init__(self, run: Run, tool: FunctionTool, **spec_fields: Any) -> None:
        """`spec_fields` are the fields of the `ToolSpec` that depend on the kind of tool."""
        self._run, self._tool = run, tool
        settings = run.attempt.app.manifest.tool_settings(tool.name)
        redacted = [*spec_fields.pop("redact_fields", ()), *settings.redact_fields]
        self.spec = ToolSpec(
            name=tool.name,
            description=tool.description,
            parameters=tool.params_json_schema,
            strict=tool.strict_json_schema,
            needs_approval=any(
                [
                    spec_fields.pop("needs_approval", False),
                    tool.needs_approval is True,
                    settings.needs_approval,
                ]
            ),
            redact_fields=list(dict.fromkeys(redacted)),
            options=sdk_internals.model_options(tool),
            **spec_fields,
        )

    def copy_of_tool(self, is_enabled: object) -> FunctionTool:
        """Return the copy of the tool that the Runner gets, which calls this invoker."""
        return sdk_internals.copy_of_tool(
            self._tool,
            on_invoke_tool=self,
            is_enabled=is_enabled,
            needs_approval=self._needs_approval,
            # The pod enforces the timeout. Here the model would be told "timed out" while the tool runs on.
            timeout_seconds=None,
            **guardrails.recorded_tool_guardrails(self._run, self._tool),
        )

    def check_arguments(self, call: ToolCallState) -> str | None:
        """Return what is wrong with the arguments, or None. This is checked before approval is requested."""
        return None

    async def _needs_approval(self, context: RunContextWrapper[Any], parsed: object, call_id: str) -> bool:
        call = self._run.calls[call_id]
        if call.needs_approval is None:
            call.needs_approval = call.recorded.was_asked or await self._evaluate_approval(context, call)
        return call.needs_approval

    async def _evaluate_approval(self, context: RunContextWrapper[Any], call: ToolCallState) -> bool:
        """Decide whether a call needs approval, given that no earlier attempt has requested one."""
        recorded = call.recorded
        if recorded.needs_approval or not callable(self._tool.needs_approval):
            return recorded.needs_approval and not recorded.is_decided and not self.check_arguments(call)
        evaluate = functools.partial(
            sdk_internals.needs_approval, self._tool, context, call.arguments, recorded.call_id
        )
        return await self._run.run_callback(
            f"{call.path}/needs_approval", evaluate, RecordingRules(False), recorded.is_decided
        )

    async def _error_function_text(self, context: ToolContext[Any], error: Exception) -> str:
        """Return what the tool's error function tells the model, or raise `error` if there is no text."""
        text = await sdk_internals.error_text(self._tool, context, error)
        if text is None:
            raise error
        return text


class PodInvoker(ToolInvoker):
    """Runs a tool in the tool pod: an `@app.tool`, an MCP tool, a `@function_tool` or a `FunctionTool`."""

    def __init__(self, run: Run, tool: FunctionTool, **spec_fields: Any) -> None:
        reference, kind = tool.on_invoke_tool, spec_fields.pop("kind", "tool")
        self._source = reference.source if isinstance(reference, ToolReference) else None
        if self._source is None:
            spec_fields.setdefault("target", run.attempt.graph.catalog.location(tool) or tool.name)
        elif isinstance(source := self._source, McpTool):
            server = run.attempt.app.manifest.mcp.servers.get(source.server)
            spec_fields = {
                "needs_approval": server and server.needs_approval(source.name_on_server),
                "target": source.name_on_server,
                "mcp_server": source.server,
                "rerunnable": source.rerunnable,
            }
        else:
            spec_fields = {"target": source.schema.name, "redact_fields": source.redact_fields}
        super().__init__(run, tool, kind=kind, **spec_fields)

    @property
    def _mcp_server(self) -> str:
        return self.spec.mcp_server

    def check_arguments(self, call: ToolCallState) -> str | None:
        # An MCP server decides what is valid for it.
        if self._source is None or isinstance(self._source, McpTool):
            return None
        exact = self.spec.needs_approval or call.recorded.needs_approval or bool(call.needs_approval)
        return check_function_arguments(self._source, call.arguments, exact=exact)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> object:
        """Schedule the call, and return its result for the Runner.

        The arguments are not sent. The engine takes them from the recorded model call.
        """
        attempt, call = self._run.attempt, self._run.calls[context.tool_call_id]
        is_guarded = bool(self._tool.tool_output_guardrails)
        self._check_context(context.context)
        request = wire.Schedule(
            path=call.path,
            kind="tool",
            target="" if self._source else self.spec.target,
            guarded=is_guarded,
            call=make_call_request(
                self._run,
                context,
                self.check_arguments(call) or "",
                mcp_servers.approved_definition(self._tool),
            ),
        )
        outcome, result = await attempt.call_in_pod(request, context.context)
        if is_guarded:
            attempt.withheld_paths.add(call.path)
        session_was_lost = self._track_mcp_session(result.mcp_session)
        value = await self._sdk_result(context, call, outcome, result)
        if not session_was_lost:
            return value
        if isinstance(value, str):
            return f"{_SESSION_LOST}\n{value}"
        return [{"type": "text", "text": _SESSION_LOST}, *(value if isinstance(value, list) else [value])]

    def _check_context(self, context: object) -> None:
        """Abort if the tool takes a run context that cannot be sent to the pod.

        A workflow can give a run any object, and the tool must not get an empty one in its place.
        """
        if context is None or run_context.is_transferable(context) or not self._run.scope.in_workflow:
            return
        if takes_context(self._tool):
            self._run.attempt.abort_unsupported(
                f"Tool {self._tool.name!r}",
                f"it takes the run context, and a {type(context).__name__} cannot cross to the tool pod. "
                "Make the context a dataclass, a Pydantic model or a dict.",
            )

    def _track_mcp_session(self, session: str) -> bool:
        """Store the call's MCP session id, and return whether the server's session has changed."""
        if not session:
            return False
        sessions = self._run.attempt.mcp_sessions
        before, sessions[self._mcp_server] = sessions.get(self._mcp_server, session), session
        return before != session

    async def _sdk_result(
        self, context: ToolContext[Any], call: ToolCallState, outcome: wire.Outcome, result: ResultDetails
    ) -> object:
        """Convert the outcome into what the tool would have returned or raised under the plain SDK."""
        attempt, text = self._run.attempt, outcome.output.decode()
        if self._source and result.is_parts:
            return msgspec.json.decode(result.value)
        if self._source:
            return attempt.tool_failure_text if outcome.failed and not text else text
        if not outcome.failed:
            return self._rebuild_value(context, text, result)
        if result.raised:
            raise activity_errors.tool_error(call.name, outcome, result.raised)
        if not text and call.recorded.invalid:
            invalid = agents.ModelBehaviorError(f"Invalid JSON input for tool {call.name}")
            return await self._error_function_text(context, invalid)
        if text == attempt.tool_failure_text:
            # The run's `tool_error_formatter` may reword the SDK's default text. That happens here, since the
            # pod has no run.
            error = RuntimeError(outcome.error.partition("\n")[0])
            return await sdk_internals.default_error_text(self._tool, context, error) or text
        return text

    def _rebuild_value(self, context: ToolContext[Any], text: str, result: ResultDetails) -> object:
        """Rebuild the tool's typed return value, for hooks and other callbacks.

        It is used only if the SDK would turn it into the recorded output. Otherwise that output is returned.
        """
        sent = functools.partial(sdk_internals.output_for_model, self._tool, context)
        plain = msgspec.json.decode(result.value) if result.is_parts else text
        # Content parts arrive as a list, even if the tool returned a single one.
        forms = [result.value, result.value[1:-1]] if result.is_parts else [result.value]
        for form in filter(None, forms):
            # The app's own validators run here, and may raise anything.
            with contextlib.suppress(Exception):
                value = _return_type(getattr(self._tool, "__wrapped__", None)).validate_json(form)
                if sent(value) == (sent(plain) if result.is_parts else text):
                    return value
        return plain


def make_call_request(
    run: Run, context: RunContextWrapper[Any], invalid: str = "", definition: str = ""
) -> wire.CallRequest:
    """Build the part of a request from which the pod makes the tool's `ToolContext`."""
    usage = context.usage
    cached, reasoning = usage.input_tokens_details.cached_tokens, usage.output_tokens_details.reasoning_tokens
    site = CallSite(
        agent=run.agent.name,
        agent_at=run.attempt.graph.catalog.location(run.agent) or "",
        usage=(usage.requests, usage.input_tokens, cached, usage.output_tokens, reasoning),
        cache_write_tokens=usage.input_tokens_details.cache_write_tokens,
        tool_input=context.tool_input,
        namespace=getattr(context, "tool_namespace", None),
        definition=definition,
    )
    request = wire.CallRequest(invalid=invalid, site=msgspec.json.encode(site))
    if context.context is not run.attempt.context.value:
        dumped = None if context.context is None else run_context.dump(context.context)
        request.context = msgspec.json.encode(dumped)
    return request


@functools.lru_cache(maxsize=1024)
def _return_type(function: Callable[..., object] | None) -> pydantic.TypeAdapter[Any]:
    hints = typing.get_type_hints(function, include_extras=True) if function else {}
    return pydantic.TypeAdapter(hints.get("return", Any))


def check_function_arguments(tool: RegisteredTool, arguments: str, *, exact: bool) -> str | None:
    """Return what is wrong with the arguments of an `@app.tool`, or None.

    With `exact`, an unknown key is an error, so that the call which runs is the one that was approved.
    """
    try:
        tool.parse(arguments, exact=exact)
    except Exception as error:  # The app's own validator may raise anything.
        return invalid_reason(error)
    return None
