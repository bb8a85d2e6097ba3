"""The model that the Runner calls. It builds a request from the Runner's arguments, and schedules it.

The outcome has the response, and the engine's path for each tool call in it. Those calls are stored in
`Run.calls`, where `tools.function_tools` finds them when the Runner invokes a tool.
"""

import asyncio
import dataclasses
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from agents import (
    Model,
    ModelProvider,
    ModelResponse,
    ModelRetryAdvice,
    ModelRetryAdviceRequest,
    ModelSettings,
    RunConfig,
)
from agents.models import get_default_model_settings

from agentengine._internal import items
from agentengine._internal.executions import SUMMARY_SCOPE
from agentengine._internal.wire import runtime_pb2 as wire
from agentengine_adapter import sdk_internals
from runtime_svc.models import model_responses, model_specs, summaries
from runtime_svc.scheduling import activity_errors
from runtime_svc.scheduling.scopes import Scope
from runtime_svc.state import conversation
from runtime_svc.state.runs import Run, ToolCallState, require_run
from runtime_svc.tools import manifest_mcp

# The timeout that the Runner is given, while the pod gets the real one. The Runner would count time spent in
# recovery or in review, and a setting can be overridden but not removed.
_NO_TIMEOUT_SECONDS = 1e9

_Response = tuple[wire.Outcome, list[items.Item]]


class EngineModel(Model):
    """Replaces one of the app's models in the runtime. `selected` is that model, its name, or None."""

    def __init__(self, selected: Model | str | None) -> None:
        self.selected = selected
        self._implicit_fields: set[str] = set()

    def get_default_model_settings(self) -> ModelSettings | None:
        """Return the SDK's default settings for a model name, without the name's provider prefix.

        The SDK calls this for a name with a prefix, which the real provider would have removed.
        """
        if not isinstance(self.selected, str):
            return None
        prefix, _, name = self.selected.partition("/")
        if prefix in ("litellm", "any-llm"):
            # The SDK's models for these libraries also ignore a route to OpenAI.
            name = name.removeprefix("openai/").removeprefix("openrouter/openai/")
        return get_default_model_settings(name)

    def _get_request_settings(
        self, settings: ModelSettings, *, implicit_fields: set[str], **rest: Any
    ) -> ModelSettings:
        # The real model, in the pod, decides which of the SDK's defaults to leave out.
        self._implicit_fields = implicit_fields
        return settings

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        outcome, output = await self._request_response(
            model_specs.ModelArguments(*args, **kwargs), streamed=False
        )
        return model_responses.to_model_response(outcome, output)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Yield the response's events, but only once it has been recorded and released.

        Live deltas could not be taken back from the code if the call had to start over.
        """
        outcome, output = await self._request_response(
            model_specs.ModelArguments(*args, **kwargs), streamed=True
        )
        for event in model_responses.to_stream_events(outcome, output):
            yield event
            # Yield to the loop, since a reader that gets all events at once counts as falling behind.
            await asyncio.sleep(0)

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return sdk_internals.retry_advice(request)

    async def _request_response(self, arguments: model_specs.ModelArguments, streamed: bool) -> _Response:
        """Make one model call. If its input is too long, summarize the earlier turns and try once more."""
        run = require_run()
        attempt, limit = run.attempt, run.attempt.summarize_after_tokens
        if attempt.is_app or any(
            tool.kind == "hosted" for tool in map(model_specs.tool_spec, arguments.tools)
        ):
            await run.input_passed.wait()
        request = _next_request(run, arguments.input)
        request.may_summarize = may_summarize = bool(limit and request.history_turns)
        try:
            return await self._schedule_call(run, request, arguments, streamed)
        except Exception as error:
            if not (limit and may_summarize and activity_errors.is_too_long(error)):
                raise
        if attempt.summarizing is None:
            request_summary = self.summary_requester(
                Run(attempt, Scope(f"{SUMMARY_SCOPE}1"), run.agent, run.config)
            )
            summarized = summaries.summarize(
                attempt.history, len(attempt.history.turns), limit, request_summary
            )
            attempt.summarizing = asyncio.create_task(summarized)
        await asyncio.shield(attempt.summarizing)
        return await self._schedule_call(run, _next_request(run, arguments.input), arguments, streamed)

    def summary_requester(self, run: Run) -> summaries.RequestSummary:
        """Return a function that makes hidden model calls for a summary.

        The calls use the agent's model, and none of its tools or callbacks.
        """
        model, agent_settings = EngineModel(self.selected), run.agent.model_settings
        settings = ModelSettings(store=agent_settings.store, include_usage=agent_settings.include_usage)
        run.hidden = True
        run.input_passed.set()

        async def request_summary(instructions: str, message: str) -> str:
            new_item = msgspec.json.encode(items.user_message(message))
            request = wire.ModelRequest(new_items=[new_item], may_summarize=True)
            arguments = model_specs.ModelArguments(instructions, message, settings, [], None, [], None)
            _, output = await model._schedule_call(run, request, arguments, streamed=False)
            return items.response_text(output)

        return request_summary

    async def _schedule_call(
        self, run: Run, request: wire.ModelRequest, arguments: model_specs.ModelArguments, streamed: bool
    ) -> _Response:
        """Complete the request, wait for its outcome, and store the response's tool calls in the run."""
        attempt, agent = run.attempt, run.agent
        guardrails = [*agent.output_guardrails, *(run.config.output_guardrails or ())]
        is_guarded = run.withholds_text or bool(guardrails)
        request.spec = msgspec.json.encode(
            model_specs.spec_for(run, self.selected, arguments, self._implicit_fields)
        )
        request.withhold_text, request.hidden, request.streamed = is_guarded, run.hidden, streamed
        request.may_retry = bool(
            arguments.model_settings.retry and arguments.model_settings.retry.max_retries
        )
        # The app's code writes the first input of every run but the main one, so that is checked too.
        written_by_app = request.new_items if run.scope.path and not run.model_calls else ()
        text = b"".join([request.spec, *written_by_app])
        attempt.check_no_placeholder(f"Agent {agent.name!r}", "its model request", text)
        path, run.model_calls = run.next_model_path, run.model_calls + 1
        outcome = await attempt.scheduler.run(
            wire.Schedule(
                path=path,
                kind="model",
                scope=run.scope.path,
                fingerprint=run.scope.fingerprint,
                guarded=not run.input_passed.is_set(),
                model=request,
            )
        )
        # The call may overlap the input guardrails, but nothing acts on it before they pass.
        await run.input_passed.wait()
        if outcome.failed:
            raise activity_errors.model_error(outcome)
        if is_guarded:
            attempt.withheld_paths.add(path)
        output = items.decode(outcome.output)
        if run.is_workflow_run and is_guarded and not run.withholds_text:
            run.unchecked_text = items.response_text(output)
            run.output_guardrails_left = set(range(len(guardrails)))
        arguments_by_id = {
            items.call_id(item): items.arguments(item) for item in filter(items.tool_type, output)
        }
        run.last_calls = [
            ToolCallState(recorded, recorded.name, arguments_by_id[recorded.call_id])
            for recorded in outcome.calls
        ]
        run.calls |= {call.recorded.call_id: call for call in run.last_calls}
        manifest_mcp.check_servers_available(run)
        return outcome, output


def _next_request(run: Run, input: str | Sequence[Any]) -> wire.ModelRequest:
    """Build the run's next request, with only the items that the engine does not have yet."""
    history, to_send = run.attempt.history.input, run.attempt.history_to_send
    whole = [items.user_message(input)] if isinstance(input, str) else input
    has_history = conversation.common_prefix_length(whole, history) == len(history)
    rest = whole[len(history) :] if has_history else whole
    shared = conversation.common_prefix_length(rest, run.sent)
    try:
        # This is a copy, since the app's code may change its items in place. The strings are shared.
        copied = msgspec.to_builtins(
            [conversation.normalize_item(item) for item in rest[shared:]], enc_hook=conversation.as_json
        )
        new_items = list(map(msgspec.json.encode, copied))
    except (ValueError, TypeError, AttributeError) as error:
        run.attempt.abort_unsupported(
            f"Agent {run.agent.name!r}", f"its input has no JSON form ({error}). Give it items."
        )
    run.sent = [*run.sent[:shared], *copied]
    request = wire.ModelRequest(kept_items=shared, new_items=new_items)
    if has_history:
        request.history_turns = len(to_send.turns)
        request.summary = b"".join(map(msgspec.json.encode, to_send.summary_items))
    return request


class _EngineProvider(ModelProvider):
    """Resolves every model name to an `EngineModel`. It also carries the app's original configuration."""

    def __init__(self, original: RunConfig) -> None:
        self.original = original

    def get_model(self, model_name: str | None) -> Model:
        return EngineModel(model_name)


def config_for_runner(original: RunConfig) -> RunConfig:
    """Return the app's configuration, with every model replaced by one that calls the engine."""
    settings = original.model_settings
    return dataclasses.replace(
        original,
        model=EngineModel(original.model) if isinstance(original.model, Model) else original.model,
        model_provider=_EngineProvider(original),
        model_settings=settings and settings.resolve(timeout_override(settings)),
    )


def original_config(config: RunConfig) -> RunConfig:
    """Undo `config_for_runner`, since an agent tool's run inherits the configuration of its parent."""
    if not isinstance(config.model_provider, _EngineProvider):
        return config
    original, settings = config.model_provider.original, config.model_settings
    return dataclasses.replace(
        config,
        model=config.model.selected if isinstance(config.model, EngineModel) else config.model,
        model_provider=original.model_provider,
        model_settings=original.model_settings
        if settings and settings.timeout == _NO_TIMEOUT_SECONDS
        else settings,
    )


def timeout_override(settings: ModelSettings) -> ModelSettings | None:
    """Return the settings that switch off the Runner's timeout, or None if no timeout is set."""
    return None if settings.timeout is None else ModelSettings(timeout=_NO_TIMEOUT_SECONDS)
