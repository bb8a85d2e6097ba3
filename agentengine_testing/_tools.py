"""Calls one of the SDK's function tools in the test's own process."""

import asyncio
import copy
import uuid
from typing import Any

import pydantic_core
from agents import FunctionTool
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext

from agentengine_adapter.tools import is_workflow_tool
from toolpod_svc.workers.loops import loop_in_thread

# All calls share one loop, as in the tool pod, so that a module's async client works across tests.
_LOOP = loop_in_thread()


def workflow_tool_error(name: str) -> TypeError:
    """Return the error for a workflow tool that is called outside a turn.

    In this process its agents would call their real provider, and its waits would never end.
    """
    return TypeError(
        f"Tool {name!r} is marked @durable.workflow, so it can run only in a turn. Use the agent_engine "
        f"fixture, and script Call({name!r}, ...). Its steps can be called by themselves."
    )


def call_tool(tool: FunctionTool, context: Any = None, /, **arguments: Any) -> Any:
    """Run a `@function_tool`, sync or async, in this process. Return its result, or raise its exception.

    `context` is the run context. The tool gets that same object, so a test can see its changes. The arguments
    are validated as a model's would be. No approval is asked for, and no guardrail runs.
    """
    if not isinstance(tool, FunctionTool):
        raise TypeError(
            f"call_tool: {tool!r:.100} is not a FunctionTool. Give it a function that is marked "
            "@function_tool, and call any other function directly."
        )
    if is_workflow_tool(tool):
        raise workflow_tool_error(tool.name)
    text = pydantic_core.to_json(arguments).decode()
    call = ToolContext(
        context, tool_name=tool.name, tool_call_id=f"call_{uuid.uuid4().hex}", tool_arguments=text
    )
    # The tool's error function is removed, because it would turn an exception into text for the model.
    raising_tool = set_function_tool_failure_error_function(copy.copy(tool), None)

    async def run() -> Any:
        return await raising_tool.on_invoke_tool(call, text)

    return asyncio.run_coroutine_threadsafe(run(), _LOOP).result()
