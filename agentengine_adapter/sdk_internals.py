"""All use of the private parts of the SDK's agents, tools and Runner. Contract tests cover each use."""

import dataclasses
import functools
import inspect
import itertools
import json
import traceback
import warnings
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from agents import (
    Agent,
    ApplyPatchOperation,
    ApplyPatchResult,
    FunctionTool,
    Handoff,
    ItemHelpers,
    Model,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    ModelSettings,
    OpenAIChatCompletionsModel,
    OpenAIProvider,
    OpenAIResponsesModel,
    RunConfig,
    RunContextWrapper,
    RunResultStreaming,
    ShellCallData,
    ShellResult,
    agent_tool_state,
)
from agents._public_agent import set_public_agent
from agents.models._openai_retry import get_openai_retry_advice
from agents.run_internal import agent_tool_configuration, guardrails, tool_execution, turn_resolution
from agents.run_internal.agent_bindings import bind_execution_agent
from agents.run_internal.tool_execution import _FunctionToolBatchExecutor
from agents.sandbox.runtime import SandboxRuntime
from agents.tool import (
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.tracing.processors import BackendSpanExporter
from agents.usage import _attach_raw_usage_snapshot
from agents.util._approvals import evaluate_function_tool_approval
from openai import AsyncOpenAI

# By its name in a `ToolSpec`, each field of a `FunctionTool` that is plain data for the model.
_MODEL_OPTIONS = {
    "output_json_schema": "output_json_schema",
    "defer_loading": "defer_loading",
    "allowed_callers": "allowed_callers",
    "namespace": "_tool_namespace",
    "namespace_description": "_tool_namespace_description",
}


def implementation(tool: FunctionTool) -> object:
    """Return the callable that does a tool's work, which all copies of the tool share."""
    return getattr(tool.on_invoke_tool, "_invoke_tool_impl", tool.on_invoke_tool)


def nested_agent(tool: FunctionTool) -> Agent[Any] | None:
    """Return the agent of a tool that `Agent.as_tool` made, or None for any other tool."""
    agent: Agent[Any] | None = tool._agent_instance if tool._is_agent_tool else None
    return agent


def nested_run_config(tool: FunctionTool) -> RunConfig | None:
    resolve = tool._resolve_agent_tool_run_config
    return resolve(None) if resolve else None


def handoff_agent(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    """Return the agent of a handoff that `agents.handoff` made, or None for any other handoff."""
    agent: object = handoff._agent_ref() if handoff._agent_ref else None
    invoke = handoff.on_invoke_handoff
    if (
        agent is None
        and isinstance(invoke, functools.partial)
        and any(map(inspect.isfunction, invoke.args[:1]))
    ):
        # `dataclasses.replace` drops that reference, and then only the SDK's closure knows the agent.
        agent = inspect.getclosurevars(invoke.args[0]).nonlocals.get("agent")
    return agent if isinstance(agent, Agent) else None


def has_explicit_settings(agent: Agent[Any]) -> bool:
    return not agent._implicit_request_fields()


def model_options(tool: FunctionTool) -> dict[str, Any]:
    """Return the fields that a model gets besides the name, description and schema, if they are set."""
    return {name: value for name, field in _MODEL_OPTIONS.items() if (value := getattr(tool, field))}


def set_model_options(tool: FunctionTool, options: Mapping[str, Any]) -> None:
    vars(tool).update({field: options[name] for name, field in _MODEL_OPTIONS.items() if name in options})


def shell_call(item: Mapping[str, Any]) -> ShellCallData:
    return tool_execution.coerce_shell_call(item)


def shell_result(given: ShellResult) -> tuple[ShellResult, str]:
    """Return the result with each command's output as the SDK's class, and also all of it as text."""
    outputs = [dataclasses.replace(tool_execution.normalize_shell_output(each)) for each in given.output]
    return dataclasses.replace(given, output=outputs), tool_execution.render_shell_outputs(outputs)


def patch_operations(arguments: Mapping[str, Any], context: ToolContext[Any]) -> list[ApplyPatchOperation]:
    """Parse the operations of a patch call.

    A model that lacks the patch tool's own item type sends the same JSON as the `input` of a custom call.
    """
    given = tool_execution.parse_apply_patch_custom_input(arguments.get("input") or json.dumps(arguments))
    call = given | {"call_id": context.tool_call_id}
    return tool_execution.coerce_apply_patch_operations(call, context_wrapper=context)


def patch_result(value: Any) -> ApplyPatchResult:
    return tool_execution.normalize_apply_patch_result(value) or ApplyPatchResult()


def retry_advice(request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
    """Return the advice that the SDK's own models give a retry policy."""
    return get_openai_retry_advice(request)


def copy_of_tool(tool: FunctionTool, **fields: object) -> FunctionTool:
    """Return a copy with these fields replaced, and with no error function, so that every error is raised.

    `copy.copy` would check the schema again, which is slow.
    """
    copied = object.__new__(type(tool))
    vars(copied).update(vars(tool), **fields, _copied_from=tool)
    if bind := getattr(copied.on_invoke_tool, "__agents_bind_function_tool__", None):
        copied.on_invoke_tool = bind(copied)
    return set_function_tool_failure_error_function(copied, None)


async def invoke(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> object:
    """Call a tool as the Runner does, under its timeout."""
    return await invoke_function_tool(function_tool=tool, context=context, arguments=arguments)


# By API name: the SDK's model classes that are built from only a name and a client.
OPENAI_MODELS: dict[str, Callable[[str, AsyncOpenAI], Model]] = {
    "responses": OpenAIResponsesModel,
    "chat_completions": OpenAIChatCompletionsModel,
}


def parts_of_model(model: object) -> tuple[str, str, AsyncOpenAI] | None:
    """Return the model's API, name and client, or None unless those alone would build an equal model."""
    for api, kind in OPENAI_MODELS.items():
        if kind is type(model):
            name, client = vars(model)["model"], vars(model)["_client"]
            return (api, name, client) if vars(OPENAI_MODELS[api](name, client)) == vars(model) else None
    return None


def client_of_provider(provider: object) -> AsyncOpenAI | None:
    return provider._client if type(provider) is OpenAIProvider else None


def runs_in_thread(tool: FunctionTool) -> bool:
    """Return whether the tool is a sync `@function_tool`."""
    return getattr(tool.on_invoke_tool, "__agents_sync_function_tool__", False) is True


def has_error_function(tool: FunctionTool) -> bool:
    """Return whether the SDK passes the tool's exceptions to `error_text`. A hand-built tool's are raised."""
    return implementation(tool) is not tool.on_invoke_tool


def is_argument_error(tool: FunctionTool, error: BaseException) -> bool:
    """Return whether a `@function_tool` raised this while it parsed arguments, before its function ran."""
    invoke = getattr(implementation(tool), "__code__", None)
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    following = next((inner for outer, inner in itertools.pairwise(codes) if outer is invoke), None)
    return has_error_function(tool) and following is not None and following.co_name == "_prepare_arguments"


async def error_text(tool: FunctionTool, context: ToolContext[Any], error: BaseException) -> str | None:
    """Return what the tool's error function tells the model, or None if the error must be raised."""
    return await maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=error
    )


async def default_error_text(tool: FunctionTool, context: ToolContext[Any], error: Exception) -> str | None:
    """Return the same as `error_text`, but None for a tool that has its own error function."""
    return await error_text(tool, context, error) if tool._use_default_failure_error_function else None


def output_for_model(tool: FunctionTool, context: ToolContext[Any], value: object) -> object:
    """Return the output that the SDK sends to the model when the tool returns this value."""
    assert context.tool_call
    schema, adapter = tool.output_json_schema, tool._output_type_adapter
    item = ItemHelpers.tool_call_output_item(
        context.tool_call, value, output_json_schema=schema, output_type_adapter=adapter
    )
    return item["output"]


async def needs_approval(
    tool: FunctionTool, context: RunContextWrapper[Any], arguments: str, call_id: str
) -> bool:
    """Evaluate a callable `needs_approval` as the SDK does.

    The SDK also requires approval if validation changes the arguments.
    """
    return (await evaluate_function_tool_approval(tool, context, arguments, call_id)).outcome != "invoke"


def error_of_stream(ended: RunResultStreaming) -> BaseException | None:
    """Return the error that an ended result's events will raise. Its task does not raise every error."""
    ended._check_errors()  # type: ignore[no-untyped-call]
    return ended._stored_exception


def attach_raw_usage(response: object, raw_usage: dict[str, Any] | None) -> None:
    """Put the provider's own form of the usage where the Runner looks for it in a stream's last response."""
    _attach_raw_usage_snapshot(response, raw_usage)


# Returns the copy of an agent that runs in its place, and any model settings that override its own.
CopyAgent = Callable[[Agent[Any]], tuple[Agent[Any], ModelSettings | None]]
# Takes the stage, the agent, the guardrail, the run's context, and the input or the answer to check.
RunGuardrail = Callable[[str, Agent[Any], Any, RunContextWrapper[Any], Any], Awaitable[Any]]


class ApproverEdit(NamedTuple):
    """The arguments that an approver gave a call, and the sentence that tells the model of them."""

    arguments: str
    notice: str


_OBSERVE_TOOLS = agent_tool_configuration._observe_tools
_PREPARE_AGENT = SandboxRuntime.prepare_agent
_EXECUTE_TOOL = _FunctionToolBatchExecutor._execute_single_tool_body
_CHECK_TOOL_USE = turn_resolution.check_for_final_output_from_tools


def _original(tool: FunctionTool) -> FunctionTool:
    """Return the app's own tool, given the copy that runs."""
    original: FunctionTool = vars(tool).get("_copied_from", tool)
    return original


@dataclasses.dataclass
class _ToolHooks:
    """Gives a run's or an agent's hooks the app's own tool, in place of the copy that runs."""

    hooks: Any

    async def on_tool_start(self, context: object, agent: object, tool: FunctionTool) -> None:
        await self.hooks.on_tool_start(context, agent, _original(tool))

    async def on_tool_end(self, context: object, agent: object, tool: FunctionTool, result: object) -> None:
        await self.hooks.on_tool_end(context, agent, _original(tool), result)


_RUN_INPUT_GUARDRAIL = guardrails.run_single_input_guardrail
_RUN_OUTPUT_GUARDRAIL = guardrails.run_single_output_guardrail


async def _execute_edited(executor: Any, edit: ApproverEdit, *, tool_context: Any, **rest: Any) -> Any:
    """Run a call whose arguments an approver has edited.

    The tool, its guardrails and its hooks get the edited call, while the conversation retains the model's.
    The notice goes only into the item that the model is sent, so callbacks get the plain result.
    """
    edited = tool_context.tool_call.model_copy(update={"arguments": edit.arguments})
    vars(tool_context).update(
        _models_call=tool_context.tool_call,
        tool_call=edited,
        tool_arguments=edit.arguments,
        _function_tool_arguments=None,
    )
    result = await _EXECUTE_TOOL(executor, tool_context=tool_context, **rest)
    tool_run = id(rest["task_state"].tool_run)
    if item := executor.output_items_by_tool_run.get(tool_run):
        output = item.raw_item["output"]
        item.raw_item["output"] = (
            f"{edit.notice}\n{output}"
            if isinstance(output, str)
            else [{"type": "input_text", "text": edit.notice}, *output]
        )
    elif tool_run in executor.schema_bypassed_tool_runs:
        return f"{edit.notice}\n{result}"  # An input guardrail has rejected the call with this message.
    return result


def restore_model_call(context: ToolContext[Any]) -> ToolContext[Any]:
    """Put the model's original call back into the context after an edit.

    The SDK finds an agent tool's suspended run by that call.
    """
    if model_call := vars(context).get("_models_call"):
        context.tool_call = model_call
    return context


def intercept_runs(
    in_durable_run: Callable[[], bool],
    copy_agent: CopyAgent,
    run_guardrail: RunGuardrail,
    approver_edit: Callable[[str], ApproverEdit | None],
) -> None:
    """Patch the Runner where it prepares an agent, runs a tool or runs a guardrail.

    The patches act only while `in_durable_run()` is true. For its sandboxes, the Runner separates the agent
    that it runs from the one that it shows. That is used here, so hooks, results and `RunState` still see the
    app's own objects.
    """

    async def prepare_agent(self: SandboxRuntime[Any], *, current_agent: Agent[Any], **rest: Any) -> Any:
        if not in_durable_run():
            return await _PREPARE_AGENT(self, current_agent=current_agent, **rest)
        copied, settings = copy_agent(current_agent)
        prepared = await _PREPARE_AGENT(self, current_agent=current_agent, **rest)
        bindings = bind_execution_agent(
            public_agent=current_agent,
            execution_agent=set_public_agent(copied, current_agent),
            model_settings_overrides=settings,
        )
        return dataclasses.replace(prepared, bindings=bindings)

    async def run_input(agent: Agent[Any], guardrail: Any, input: Any, context: Any) -> Any:
        if not in_durable_run():
            return await _RUN_INPUT_GUARDRAIL(agent, guardrail, input, context)
        with guardrails.input_guardrail_tool_gate_scope():
            return await run_guardrail("input", agent, guardrail, context, input)

    async def run_output(guardrail: Any, agent: Agent[Any], agent_output: Any, context: Any) -> Any:
        if not in_durable_run():
            return await _RUN_OUTPUT_GUARDRAIL(guardrail, agent, agent_output, context)
        return await run_guardrail("output", agent, guardrail, context, agent_output)

    async def execute_tool(self: Any, *, agent_hooks: Any, **rest: Any) -> Any:
        if in_durable_run():
            self.hooks = self.hooks if isinstance(self.hooks, _ToolHooks) else _ToolHooks(self.hooks)
            agent_hooks = None if agent_hooks is None else _ToolHooks(agent_hooks)
            if edit := approver_edit(rest["tool_call"].call_id):
                return await _execute_edited(self, edit, agent_hooks=agent_hooks, **rest)
        return await _EXECUTE_TOOL(self, agent_hooks=agent_hooks, **rest)

    async def check_tool_use(agent: Agent[Any], tool_results: list[Any], context_wrapper: Any) -> Any:
        if in_durable_run():
            tool_results = [dataclasses.replace(each, tool=_original(each.tool)) for each in tool_results]
        return await _CHECK_TOOL_USE(agent, tool_results, context_wrapper)

    turn_resolution.check_for_final_output_from_tools = check_tool_use
    _FunctionToolBatchExecutor._execute_single_tool_body = execute_tool  # type: ignore[method-assign]
    SandboxRuntime.prepare_agent = prepare_agent  # type: ignore[method-assign]
    guardrails.run_single_input_guardrail = run_input
    guardrails.run_single_output_guardrail = run_output


def shorten_tool_checks() -> None:
    """Speed up the Runner's check that an agent's tools have not changed during its active runs.

    The Runner often compares the tools with those that each run began with, which is slow with a thousand
    runs. All runs but the newest have been compared before, and a conflict marks them all. So the oldest and
    the newest show whether the full check could find anything.
    """

    def observe_if_needed(active: list[Any], tools: tuple[Any, ...]) -> None:
        for run in active[:1] + active[-1:]:
            if run.conflicted or run.tools_assigned or [*map(id, run.initial_tools)] != [*map(id, tools)]:
                _OBSERVE_TOOLS(active, tools)
                return

    agent_tool_configuration._observe_tools = observe_if_needed


def nested_run_cleanup(context: ToolContext[Any]) -> Callable[[], None]:
    """Return a function that frees what the SDK holds for this agent tool's call.

    The SDK stores a suspended nested run in a global, and `to_state()` copies it there under new scopes.
    """
    call = context.tool_call
    assert call is not None

    def drop_in_every_scope() -> None:
        for scope_id, call_identity in list(agent_tool_state._agent_tool_run_results_by_obj):
            if call_identity == id(call):
                agent_tool_state.drop_agent_tool_run_result(call, scope_id=scope_id)

    return drop_in_every_scope


def ignore_abandoned_steps() -> None:
    """Silence the warning about a Runner step that was never awaited.

    An attempt can end just after the Runner has made the task for its next step, before any of it has run.
    """
    warnings.filterwarnings("ignore", "coroutine 'run_single_turn' was never awaited", RuntimeWarning)


def stop_trace_export() -> None:
    """Make the SDK's exporter to OpenAI drop what it is given, even if the app adds it as a processor."""
    BackendSpanExporter._export_with_deadline = lambda self, items, deadline: None  # type: ignore[method-assign]
