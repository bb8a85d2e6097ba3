"""Copies the SDK's tools that are not functions, such as shells and hosted tools, for a run.

A copy runs the tool's code in the pod, and records its approval callbacks.
"""

import copy
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import agents
import msgspec
from agents import RunContextWrapper, ToolApprovalItem
from agents.tool_context import ToolContext

from agentengine._internal.specs import RaisedError, ResultDetails, ToolSpec
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import native_tools
from runtime_svc.checks import unsupported
from runtime_svc.scheduling import activity_errors
from runtime_svc.state.attempt_context import RecordingRules
from runtime_svc.state.runs import Run, ToolCallState
from runtime_svc.tools.function_tools import make_call_request

_SPEC = "_agentengine_spec"


def _answer_as_json(answer: object) -> dict[str, Any]:
    fields = answer if isinstance(answer, Mapping) else {}
    return {name: fields[name] for name in ("approve", "reason") if name in fields}


_ANSWER = RecordingRules[Any]({}, _answer_as_json)


def copy_for_run(run: Run, tool: Any) -> agents.Tool:
    manifest = run.attempt.app.manifest
    spec = native_tools.describe(tool, run.attempt.graph.catalog.location(tool), manifest)
    proxy, copied = _ToolProxy(run, tool, spec), copy.copy(tool)
    replacements = {
        "on_approval": proxy.on_approval,
        "on_approval_request": proxy.on_approval_request,
        "executor": proxy.run_shell,
        "on_invoke_tool": proxy.run_custom,
        "editor": proxy,
    }
    fields: dict[str, object] = {
        name: value for name, value in replacements.items() if getattr(tool, name, None) is not None
    }
    if spec.kind == "tool":
        fields["needs_approval"] = proxy.needs_approval
    if native_tools.settings_of(tool, manifest).needs_approval:
        if spec.kind == "hosted" and spec.type != "mcp":
            problem = "the provider runs it without asking. Remove its needs_approval from agent.yaml."
            run.attempt.abort_unsupported(unsupported.describe_tool(run.agent, tool), problem)
        # agent.yaml asks for a person's approval, which code cannot give.
        fields |= {"on_approval": None, "on_approval_request": None}
    vars(copied).update(fields, **{_SPEC: spec})
    return copied  # type: ignore[no-any-return]


def spec_of(copied: object) -> ToolSpec:
    spec: ToolSpec = vars(copied)[_SPEC]
    return spec


class _ToolProxy:
    """Has a replacement for each function that a native tool may hold. It also acts as a patch editor."""

    def __init__(self, run: Run, tool: Any, spec: ToolSpec) -> None:
        self._run, self._tool, self._spec = run, tool, spec
        self._applied_calls: set[str] = set()

    def _run_callback(
        self,
        call: ToolCallState,
        name: str,
        callback: Callable[[], Any],
        rules: RecordingRules[Any],
        already_passed: bool,
    ) -> Awaitable[Any]:
        scope = self._run.scope
        path = scope.next_path(f"{call.path.removeprefix(scope.path_of(''))}/{name}")
        return self._run.run_callback(path, callback, rules, already_passed)

    async def needs_approval(self, context: RunContextWrapper[Any], action: object, call_id: str) -> bool:
        call, setting = self._run.calls[call_id], self._tool.needs_approval
        recorded = call.recorded
        if recorded.needs_approval:
            return recorded.was_asked or not recorded.is_decided
        if not callable(setting):
            return recorded.was_asked or bool(setting)
        is_decided, rules = (
            recorded.was_asked or recorded.is_decided,
            RecordingRules(recorded.was_asked, bool),
        )
        verdict = self._run_callback(
            call, "needs_approval", lambda: setting(context, action, call_id), rules, is_decided
        )
        return bool(await verdict)

    async def on_approval(self, context: RunContextWrapper[Any], item: ToolApprovalItem) -> Any:
        return await self._run_approval_callback(
            item.call_id or "", lambda: self._tool.on_approval(context, item)
        )

    async def on_approval_request(self, request: agents.MCPToolApprovalRequest) -> Any:
        return await self._run_approval_callback(
            request.data.id, lambda: self._tool.on_approval_request(request)
        )

    async def _run_approval_callback(self, call_id: str, callback: Callable[[], Any]) -> Any:
        call = self._run.calls[call_id]
        answer = await self._run_callback(call, "on_approval", callback, _ANSWER, call.recorded.was_asked)
        if _answer_as_json(answer).get("approve") is False:
            self._run.mark(call, "rejected", error="The tool's approval callback refused the call.")
        return answer

    async def _call_in_pod(
        self, call_id: str, context: RunContextWrapper[Any]
    ) -> tuple[wire.Outcome, ResultDetails]:
        call = self._run.calls[call_id]
        request = wire.Schedule(
            path=call.path, kind="tool", target=self._spec.target, call=make_call_request(self._run, context)
        )
        return await self._run.attempt.call_in_pod(request, context.context)

    async def _value_from_pod(self, call_id: str, context: RunContextWrapper[Any]) -> object:
        outcome, result = await self._call_in_pod(call_id, context)
        text = outcome.output.decode()
        if outcome.failed:
            # The SDK shows the model this message, except for a `LocalShellTool`, whose error ends the run.
            raised = RaisedError("RuntimeError", text or outcome.error)
            raise activity_errors.tool_error(self._spec.name, outcome, raised)
        return _shell_result(result.value) if result.value else text

    async def run_shell(
        self, request: agents.ShellCommandRequest | agents.LocalShellCommandRequest
    ) -> object:
        call = self._run.calls[request.data.call_id]
        # The SDK has no approvals for a `LocalShellTool`, so one that agent.yaml requires is awaited here.
        if self._spec.type == "local_shell" and call.recorded.needs_approval:
            answer = await self._run.wait_for_approval(call)
            if not answer["confirmed"]:
                return answer.get("rejection_message") or "Tool execution was not approved."
        return await self._value_from_pod(request.data.call_id, request.ctx_wrapper)

    async def run_custom(self, context: ToolContext[Any], input: str) -> object:
        return await self._value_from_pod(context.tool_call_id, context)

    async def update_file(self, operation: agents.ApplyPatchOperation) -> agents.ApplyPatchResult | None:
        """Run the whole call in the pod on its first operation, and do nothing for the other operations."""
        assert operation.call_id and operation.ctx_wrapper
        if operation.call_id in self._applied_calls:
            return None
        self._applied_calls.add(operation.call_id)
        outcome, _ = await self._call_in_pod(operation.call_id, operation.ctx_wrapper)
        return agents.ApplyPatchResult("failed" if outcome.failed else "completed", outcome.output.decode())

    create_file = delete_file = update_file


def _shell_result(encoded: str) -> agents.ShellResult:
    return msgspec.json.decode(encoded, type=agents.ShellResult)
