"""Calls the code of a `ShellTool`, a `LocalShellTool`, an `ApplyPatchTool` or a `CustomTool`."""

import inspect
from typing import Any

import agents
import msgspec
import pydantic_core
from agents.tool_context import ToolContext
from openai.types.responses.response_output_item import LocalShellCall

from agentengine._internal.specs import Result
from agentengine_adapter import sdk_internals
from agentengine_adapter.native_tools import LocalTool
from toolpod_svc.outcomes import CallResult
from toolpod_svc.workers.failures import Failures, valid_text


def function_of(tool: LocalTool) -> Any:
    """The app's function. An editor has three, and this one stands for them."""
    if isinstance(tool, agents.ApplyPatchTool):
        return tool.editor.update_file
    return tool.on_invoke_tool if isinstance(tool, agents.CustomTool) else tool.executor


def invoke(tool: LocalTool, context: ToolContext[Any], failures: Failures) -> object:
    """Gives the function's value or an awaitable of it, from the call's recorded arguments."""
    arguments = msgspec.json.decode(context.tool_arguments)
    call = {"call_id": context.tool_call_id, "status": "completed", "action": arguments}
    if isinstance(tool, agents.CustomTool):
        context.tool_arguments = arguments["input"]
        return tool.on_invoke_tool(context, arguments["input"])
    if isinstance(tool, agents.ApplyPatchTool):
        return _apply_patch(tool.editor, arguments, context, failures)
    if isinstance(tool, agents.LocalShellTool):
        item = LocalShellCall.construct(type="local_shell_call", **call)
        return tool.executor(agents.LocalShellCommandRequest(context, item))
    assert tool.executor
    data = sdk_internals.shell_call({"type": "shell_call"} | call)
    return tool.executor(agents.ShellCommandRequest(context, data))


async def _apply_patch(
    editor: agents.ApplyPatchEditor, arguments: dict[str, Any], context: ToolContext[Any], failures: Failures
) -> CallResult:
    """As in the SDK, an exception stops the operations after it, and those before it are still reported."""
    ended, texts = CallResult(), []
    try:
        for operation in sdk_internals.patch_operations(arguments, context):
            value = getattr(editor, operation.type)(operation)
            result = sdk_internals.patch_result(await value if inspect.isawaitable(value) else value)
            texts.append(result.output)
            if result.status == "failed":
                ended = CallResult(error="The editor reported a failure.", error_type="tool_error")
    except Exception as error:
        ended = raised(error, failures)
        texts.append(ended.output)
    ended.output = valid_text("\n".join(filter(None, texts)))
    return ended


def returned(value: object) -> CallResult:
    if not isinstance(value, agents.ShellResult):
        return CallResult(valid_text(str(value)))
    result, text = sdk_internals.shell_result(value)
    for each in result.output:
        each.stdout, each.stderr = valid_text(each.stdout), valid_text(each.stderr)
    encoded = pydantic_core.to_json(result, serialize_unknown=True, inf_nan_mode="null")
    return CallResult(valid_text(text), result=Result(encoded.decode()))


def raised(error: BaseException, failures: Failures) -> CallResult:
    """The SDK gives the model the exception's own message."""
    ended, exception = failures.report(error), failures.raised(error)
    ended.output = valid_text(exception.message or exception.type)
    return ended
