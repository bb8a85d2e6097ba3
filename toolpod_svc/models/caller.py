"""Makes the calls to one model: loads it, prepares each request, retries, and explains a failure.

Next, a driver from `direct` or `custom` sends each try.
"""

import asyncio
import json
import logging
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import msgspec
from agents import Model, ModelSettings, OpenAIChatCompletionsModel

from agentengine._internal import items
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.input_deltas import ModelInput
from agentengine._internal.items import Item
from agentengine._internal.redaction import MAX_MESSAGE_LENGTH, without_secrets
from agentengine._internal.specs import ModelSpec, RaisedError
from agentengine._internal.wire.toolpod_pb2 import FailedTry, ModelOutput, RunModelRequest
from toolpod_svc.models import call_ids, container_files, failures, output, reasoning, sdk_private
from toolpod_svc.models.custom import CustomDriver, overrides_only_get_response
from toolpod_svc.models.direct import DirectDriver, is_stock_model
from toolpod_svc.models.native_tools import FindTool, credentials_of
from toolpod_svc.models.prices import Pricer
from toolpod_svc.models.request import CallInput, ModelRequest, Send, fixed_part
from toolpod_svc.models.retries import RetryBudget
from toolpod_svc.models.settings import (
    ModelCallOptions,
    fields_to_add,
    request_settings,
    with_fields,
    with_hosted_limit,
)
from toolpod_svc.models.sources import ModelSource
from toolpod_svc.models.try_state import ModelCallListener, TryState

log = logging.getLogger(__name__)

MAX_CACHED_REQUESTS = 128


class ModelCallError(TurnError):
    """A model call failed. It may still have used tokens, and the app's code may catch it as `raised`."""

    def __init__(self, error: TurnError, spent: ModelOutput, raised: RaisedError | None) -> None:
        super().__init__(error.code, str(error))
        self.spent = spent
        self.raised = raised


class _PreparedRequest(NamedTuple):
    """A request that is ready to send, and is reused for each call with the same spec."""

    send: Send
    settings: ModelSettings
    # The fields that we have added, and can omit if the provider rejects them.
    optional: frozenset[str]


class ModelCaller:
    """Calls one model. It holds the connections, and caches the requests that it has prepared."""

    def __init__(
        self,
        source: ModelSource,
        find_tool: FindTool,
        options: ModelCallOptions,
        drop_warning: reasoning.DropWarning,
    ) -> None:
        self._find_tool = find_tool
        self._source, self._options, self._drop_warning = source, options, drop_warning
        self.name = source.name
        self._model: Model | None = None
        self._loading = asyncio.Lock()
        self._pricer: Pricer | None = None
        self._driver: DirectDriver | CustomDriver | None = None
        self._prepared: dict[tuple[bytes, frozenset[str], int], _PreparedRequest] = {}
        # The optional fields that this provider has rejected, and has then answered without.
        self._rejected_fields: frozenset[str] = frozenset()
        self._in_flight = 0
        self._closed = False

    async def call(
        self, request: RunModelRequest, input: ModelInput, listener: ModelCallListener
    ) -> ModelOutput:
        """Return the complete response, or raise `TurnError`.

        The listener gets deltas meanwhile. They join to the start of the response's text, and may lack its
        end.
        """
        spec = msgspec.json.decode(request.spec, type=ModelSpec)
        user = (request.user_id or request.session_id) if self._options.identifies_users else ""
        call = CallInput(spec.instructions, spec.prompt, self._adapt_input(input), request.session_id, user)
        self._in_flight += 1
        try:
            return await self._with_retries(request, fixed_part(spec), call, listener)
        finally:
            self._in_flight -= 1
            if self._closed:
                await self.aclose()

    async def aclose(self) -> None:
        """Close the connections that this caller opened: now, or when its last call ends."""
        self._closed = True
        if isinstance(self._driver, DirectDriver) and not self._in_flight:
            await self._driver.aclose()

    def _adapt_input(self, input: ModelInput) -> ModelInput:
        """Adapt the input's reasoning and call ids to this model.

        It is parsed only if it may have to change.
        """
        drops = not self._options.keeps_reasoning and any(mark in input for mark in reasoning.MARKERS)
        if not drops and call_ids.MARKER not in input:
            return input
        decoded = items.decode(input.data)
        if drops:
            decoded = reasoning.remove(decoded)
        call_ids.adapt_to(self.name, decoded)
        return ModelInput(msgspec.json.encode(decoded))

    async def _with_retries(
        self, request: RunModelRequest, spec: ModelSpec, call: CallInput, listener: ModelCallListener
    ) -> ModelOutput:
        """Make tries until one succeeds or the `RetryBudget` ends.

        A try that may have run a hosted tool with effects is never repeated. One whose optional field was
        rejected is repeated at once without that field.
        """
        budget, omitted = RetryBudget(self._options, spec.runner_retries), self._rejected_fields
        tools_with_effects = [
            tool.name for tool in spec.tools if tool.kind == "hosted" and not tool.rerunnable
        ]
        # With such tools, large arguments do not end the reading: only a response's end says what they did.
        max_arguments = 0 if tools_with_effects else request.max_file_bytes
        is_start_recorded = False
        while True:
            state = TryState(listener, request.silence_seconds, self._options.keeps_reasoning, max_arguments)
            prepared, redact = None, partial(self._without_credentials, state, spec)
            try:
                model = await self._authorized_model(spec, request.authorized_models)
                prepared = await self._prepare(model, spec, omitted, request.max_hosted_calls)
                if tools_with_effects and not is_start_recorded:
                    await listener.starting()
                    is_start_recorded = True
                async with state.watch(prepared.settings.timeout):
                    response = await prepared.send(call, state)
                self._rejected_fields |= omitted
                result = self._output(response, state, prepared.settings)
                if cited := container_files.citations(response):
                    client, limit = sdk_private.client_of(model), request.max_file_bytes
                    result.MergeFrom(
                        await container_files.fetch(cited, client, prepared.settings, limit, redact)
                    )
                return result
            except TurnError:
                raise
            except Exception as error:
                failure = failures.from_exception(error)
            spent = self._spent(state)
            # Errors are raised outside `except`, so that the provider's own, which may hold the key, is not
            # chained.
            if tools_with_effects and prepared and state.may_have_run_a_tool(failure):
                unknown = failures.unknown_outcome(failure, redact, self.name, tools_with_effects)
                raise ModelCallError(unknown, spent, None)
            optional = prepared.optional if prepared else ()
            if not state.has_output and (rejected := set(filter(failure.rejects_field, optional))):
                log.info("The model %r is asked again without %s.", self.name, " and ".join(sorted(rejected)))
                omitted |= rejected
                continue
            delay = budget.delay_after(failure, state.has_output)
            if delay is None:
                tries, keeps = budget.failed_tries, self._options.keeps_reasoning
                error_for_turn = failures.turn_error(failure, redact, self.name, tries, keeps)
                raise ModelCallError(error_for_turn, spent, failure.as_raised(redact) if prepared else None)
            reason = redact(str(failure))
            log.warning("The call to model %r failed; trying again in %.1f s: %r", self.name, delay, reason)
            limited = failure.status == 429
            listener.failed_try(
                FailedTry(
                    error=reason, rate_limited=limited, wait_seconds=delay, spent=spent, model=self.name
                )
            )
            is_start_recorded = False
            await asyncio.sleep(delay)

    def _output(self, response: list[Item], state: TryState, settings: ModelSettings) -> ModelOutput:
        """Build the output of a successful try, without its reasoning unless the app retains that."""
        if not self._options.keeps_reasoning:
            if reasoning.is_present(response):
                self._drop_warning.log_once(self.name)
            response = output.plain(response)
        call_ids.record_origin_model(response, self.name)
        result = ModelOutput(items=output.encode(response), deltas=state.deltas)
        result.MergeFrom(self._spent(state))
        if settings.preserve_raw_usage and state.raw_usage is not None:
            result.raw_usage = json.dumps(state.raw_usage, default=str)
        return result

    def _spent(self, state: TryState) -> ModelOutput:
        """Return the try's token counts, with their price."""
        if self._pricer:
            self._pricer.add_price(state.spent, state.billing)
        return state.spent

    def _load(self) -> tuple[Model, Pricer]:
        model = self._source.load()
        return model, Pricer(self.name, model)

    async def _authorized_model(self, spec: ModelSpec, authorized: Collection[str]) -> Model:
        """Load the model, unless the project's policy denies it."""
        if authorized and self.name not in authorized:
            raise _denied(f"the model {self.name!r}. Add it, or give the agent one that is listed.")
        async with self._loading:
            if self._model is None:
                sdk_private.make_shared_http_client()
                # It loads in a thread, because importing LiteLLM takes seconds and the heartbeats must go on.
                self._model, self._pricer = await asyncio.to_thread(self._load)
        if authorized and sdk_private.prompt_chooses_model(self._model, spec.prompt):
            raise _denied(
                f"the hosted prompt of agent {spec.agent!r} to choose the model. "
                "Give the agent a model that is listed."
            )
        return self._model

    def _without_credentials(self, state: TryState, spec: ModelSpec, message: str) -> str:
        """Redact from a message every credential that the request may have carried."""
        settings = self._source.settings
        sources: list[object] = [state.sent_headers, getattr(self._model, "__dict__", None)]
        sources += [settings.extra_headers, settings.extra_query, settings.extra_args, settings.extra_body]
        sources += [
            each
            for tool in spec.tools
            if tool.type == "mcp"
            for each in credentials_of(self._find_tool(tool))
        ]
        if client := sdk_private.client_of(self._model):
            sources += [vars(client), client.default_headers, client.default_query]
        return without_secrets(message, *sources)[:MAX_MESSAGE_LENGTH]

    async def _prepare(
        self, model: Model, spec: ModelSpec, omitted: frozenset[str], max_hosted_calls: int
    ) -> _PreparedRequest:
        """Return the prepared request for this spec, from the cache if it is there."""
        key = msgspec.json.encode(spec), omitted, max_hosted_calls
        if prepared := self._prepared.get(key):
            return prepared
        self._driver = self._driver or self._driver_for(model)
        settings = request_settings(self._source, model, spec)
        if any(tool.kind == "hosted" for tool in spec.tools):
            settings = with_hosted_limit(settings, max_hosted_calls)
        added = fields_to_add(settings, model, self._options.keeps_reasoning) - omitted
        send = await self._driver.prepare(
            ModelRequest.of(spec, with_fields(settings, added), self._find_tool)
        )
        # For OpenAI itself only `include` is optional, which it rejects for some models that do not reason.
        # If `store` were omitted by mistake, OpenAI would store the conversation.
        optional = added & {"include"} if sdk_private.calls_openai_itself(model) else added
        if len(self._prepared) >= MAX_CACHED_REQUESTS:
            del self._prepared[next(iter(self._prepared))]
        self._prepared[key] = _PreparedRequest(send, settings, optional)
        return self._prepared[key]

    def _driver_for(self, model: Model) -> DirectDriver | CustomDriver:
        if not is_stock_model(model):
            # A model from `app.llm` is always streamed, whichever methods it overrides.
            return CustomDriver(
                model, streams=self._source.is_registered or not overrides_only_get_response(model)
            )
        if (client := sdk_private.client_of(model)) and client.base_url.scheme not in ("http", "https"):
            raise TurnError(
                FailureCode.LLM_INVOCATION_FAILED,
                f"The model {self.name!r} has an address that is empty, or lacks https:// or http://. "
                "Correct OPENAI_BASE_URL or its client's base_url. For OpenAI itself, remove it.",
            )
        if self._options.keeps_reasoning and isinstance(model, OpenAIChatCompletionsModel):
            # Each Chat Completions server has its own form of reasoning, and the SDK knows them.
            return CustomDriver(model, streams=True)
        return DirectDriver(model)


def _denied(what: str) -> TurnError:
    return TurnError(
        FailureCode.POLICY_DENIED, f"The project's policy AUTHORIZED_MODELS does not allow {what}"
    )
