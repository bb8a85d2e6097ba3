"""The model that the Runner calls. It builds the request from the Runner's arguments, and asks the engine."""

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

# The Runner enforces a model's timeout, and would count time spent recovering or held for review.
# Settings can be laid over but not removed, so it is given this one, and the pod gets the real one.
_NO_TIMEOUT_SECONDS = 1e9

_Response = tuple[wire.Outcome, list[items.Item]]


class EngineModel(Model):
    """Stands for one of the app's models, given as the object or by name."""

    def __init__(self, selected: Model | str | None) -> None:
        self.selected = selected
        self._implicit_fields: set[str] = set()

    def get_default_model_settings(self) -> ModelSettings | None:
        """The SDK asks this of a name with a prefix, whose provider would have removed the prefix."""
        if not isinstance(self.selected, str):
            return None
        prefix, _, name = self.selected.partition("/")
        if prefix in ("litellm", "any-llm"):
            # The SDK's models for these libraries look past a route to OpenAI too.
            name = name.removeprefix("openai/").removeprefix("openrouter/openai/")
        return get_default_model_settings(name)

    def _get_request_settings(
        self, settings: ModelSettings, *, implicit_fields: set[str], **rest: Any
    ) -> ModelSettings:
        # The real model decides in the pod which of the SDK's defaults to leave out.
        self._implicit_fields = implicit_fields
        return settings

    async def get_response(self, *args: Any, **kwargs: Any) -> ModelResponse:
        outcome, output = await self._request_response(
            model_specs.ModelArguments(*args, **kwargs), streamed=False
        )
        return model_responses.to_model_response(outcome, output)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """Code cannot take a delta back, so the events come once the response is recorded and released."""
        outcome, output = await self._request_response(
            model_specs.ModelArguments(*args, **kwargs), streamed=True
        )
        for event in model_responses.to_stream_events(outcome, output):
            yield event
            # A reader that is given events all at once counts as falling behind.
            await asyncio.sleep(0)

    def get_retry_advice(self, request: ModelRetryAdviceRequest) -> ModelRetryAdvice | None:
        return sdk_internals.retry_advice(request)

    async def _request_response(self, arguments: model_specs.ModelArguments, streamed: bool) -> _Response:
        """If the provider finds the input too long, the earlier turns are summarized for one more try."""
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
        """Makes calls that are in no stream, with the agent's model and none of its tools or callbacks."""
        model, original = EngineModel(self.selected), run.agent.model_settings
        settings = ModelSettings(store=original.store, include_usage=original.include_usage)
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
        # The app's own code writes the first input of a nested agent, a judge or a workflow's run.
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
    """The run's next request, with only the items that the engine lacks."""
    history, to_send = run.attempt.history.input, run.attempt.history_to_send
    whole = [items.user_message(input)] if isinstance(input, str) else input
    has_history = conversation.common_prefix_length(whole, history) == len(history)
    rest = whole[len(history) :] if has_history else whole
    shared = conversation.common_prefix_length(rest, run.sent)
    try:
        # A copy, since the app's code may change its items in place. The two share their texts.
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
    def __init__(self, original: RunConfig) -> None:
        self.original = original

    def get_model(self, model_name: str | None) -> Model:
        return EngineModel(model_name)


def config_for_runner(original: RunConfig) -> RunConfig:
    """The app's configuration, with every model replaced by one that asks the engine."""
    settings = original.model_settings
    return dataclasses.replace(
        original,
        model=EngineModel(original.model) if isinstance(original.model, Model) else original.model,
        model_provider=_EngineProvider(original),
        model_settings=settings and settings.resolve(timeout_override(settings)),
    )


def original_config(config: RunConfig) -> RunConfig:
    """Undo `config_for_runner`. An agent tool's run inherits what its parent's Runner was given."""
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
    """What to lay over these settings, if they have a timeout."""
    return None if settings.timeout is None else ModelSettings(timeout=_NO_TIMEOUT_SECONDS)
