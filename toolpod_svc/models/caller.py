"""Calls one model: loads it, tries it, and says why it failed."""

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
from agentengine._internal.specs import ModelSpec, Raised
from agentengine._internal.wire.toolpod_pb2 import FailedTry, ModelOutput, RunModelRequest
from toolpod_svc.models import call_ids, container_files, failures, output, reasoning, sdk_private
from toolpod_svc.models.custom import CustomPath, overrides_only_get_response
from toolpod_svc.models.direct import DirectPath, is_stock_model
from toolpod_svc.models.native_tools import FindTool, credentials_of
from toolpod_svc.models.options import CallOptions
from toolpod_svc.models.prices import Pricer
from toolpod_svc.models.progress import Listener, Progress
from toolpod_svc.models.request import Call, ModelRequest, Send, fixed_part
from toolpod_svc.models.retries import RetryBudget
from toolpod_svc.models.settings import fields_to_add, request_settings, with_fields, with_hosted_limit
from toolpod_svc.models.sources import ModelSource

log = logging.getLogger(__name__)

KEPT_REQUESTS = 128


class FailedCall(TurnError):
    """A call that failed. It may still have used tokens, and the app's code may catch it as `raised`."""

    def __init__(self, error: TurnError, spent: ModelOutput, raised: Raised | None) -> None:
        super().__init__(error.code, str(error))
        self.spent = spent
        self.raised = raised


class _Prepared(NamedTuple):
    send: Send
    settings: ModelSettings
    # The fields that we have added, and can leave out if the provider refuses them.
    optional: frozenset[str]


class ModelCaller:
    """Calls one model. It keeps the connections, and the requests that it has prepared."""

    def __init__(
        self,
        source: ModelSource,
        find_tool: FindTool,
        options: CallOptions,
        drop_warning: reasoning.DropWarning,
    ) -> None:
        self._find_tool = find_tool
        self._source, self._options, self._drop_warning = source, options, drop_warning
        self.name = source.name
        self._model: Model | None = None
        self._loading = asyncio.Lock()
        self._pricer: Pricer | None = None
        self._path: DirectPath | CustomPath | None = None
        self._prepared: dict[tuple[bytes, frozenset[str], int], _Prepared] = {}
        # The optional fields that this provider has refused, and has answered without.
        self._refused: frozenset[str] = frozenset()
        self._in_flight = 0
        self._closed = False

    async def call(self, request: RunModelRequest, input: ModelInput, listener: Listener) -> ModelOutput:
        """A complete response, or `TurnError`. The deltas are the start of its messages' text."""
        spec = msgspec.json.decode(request.spec, type=ModelSpec)
        user = (request.user_id or request.session_id) if self._options.identifies_users else ""
        call = Call(spec.instructions, spec.prompt, self._input(input), request.session_id, user)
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
        if isinstance(self._path, DirectPath) and not self._in_flight:
            await self._path.aclose()

    def _input(self, input: ModelInput) -> ModelInput:
        """The conversation as this model can take it. It is parsed only if it may have to change."""
        drops = not self._options.keeps_reasoning and any(mark in input for mark in reasoning.MARKS)
        if not drops and call_ids.MARK not in input:
            return input
        given = items.decode(input.data)
        if drops:
            given = reasoning.removed_from(given)
        call_ids.adapt_to(self.name, given)
        return ModelInput(msgspec.json.encode(given))

    async def _with_retries(
        self, request: RunModelRequest, spec: ModelSpec, call: Call, listener: Listener
    ) -> ModelOutput:
        budget, left_out = RetryBudget(self._options, spec.runner_retries), self._refused
        with_effects = [tool.name for tool in spec.tools if tool.kind == "hosted" and not tool.rerunnable]
        # Only the end of a response says what its hosted tools did.
        max_arguments = 0 if with_effects else request.max_file_bytes
        has_started = False
        while True:
            progress = Progress(
                listener, request.silence_seconds, self._options.keeps_reasoning, max_arguments
            )
            prepared, redact = None, partial(self._without_credentials, progress, spec)
            try:
                model = await self._authorized_model(spec, request.authorized_models)
                prepared = await self._prepare(model, spec, left_out, request.max_hosted_calls)
                if with_effects and not has_started:
                    await listener.starting()
                    has_started = True
                async with progress.watch(prepared.settings.timeout):
                    response = await prepared.send(call, progress)
                self._refused |= left_out
                result = self._output(response, progress, prepared.settings)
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
            spent = self._spent(progress)
            # Errors are raised out here so that the provider's own, which may hold the key, is not chained.
            if with_effects and prepared and progress.may_have_run_a_tool(failure):
                unknown = failures.unknown_outcome(failure, redact, self.name, with_effects)
                raise FailedCall(unknown, spent, None)
            optional = prepared.optional if prepared else ()
            if not progress.has_output and (refused := set(filter(failure.refuses_field, optional))):
                log.info("The model %r is asked again without %s.", self.name, " and ".join(sorted(refused)))
                left_out |= refused
                continue
            delay = budget.delay_after(failure, progress.has_output)
            if delay is None:
                tries, keeps = budget.failed_tries, self._options.keeps_reasoning
                error_for_turn = failures.turn_error(failure, redact, self.name, tries, keeps)
                raise FailedCall(error_for_turn, spent, failure.raised(redact) if prepared else None)
            reason = redact(str(failure))
            log.warning("The call to model %r failed; trying again in %.1f s: %r", self.name, delay, reason)
            limited = failure.status == 429
            listener.failed_try(
                FailedTry(
                    error=reason, rate_limited=limited, wait_seconds=delay, spent=spent, model=self.name
                )
            )
            has_started = False
            await asyncio.sleep(delay)

    def _output(self, response: list[Item], progress: Progress, settings: ModelSettings) -> ModelOutput:
        if not self._options.keeps_reasoning:
            if reasoning.is_in(response):
                self._drop_warning.give(self.name)
            response = output.plain(response)
        call_ids.note_maker(response, self.name)
        result = ModelOutput(items=output.encode(response), deltas=progress.deltas)
        result.MergeFrom(self._spent(progress))
        if settings.preserve_raw_usage and progress.raw_usage is not None:
            result.raw_usage = json.dumps(progress.raw_usage, default=str)
        return result

    def _spent(self, progress: Progress) -> ModelOutput:
        if self._pricer:
            self._pricer.describe(progress.spent, progress.billing)
        return progress.spent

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
                # In a thread, because importing LiteLLM takes seconds and the heartbeats must go on.
                self._model, self._pricer = await asyncio.to_thread(self._load)
        if authorized and sdk_private.prompt_chooses_model(self._model, spec.prompt):
            raise _denied(
                f"the hosted prompt of agent {spec.agent!r} to choose the model. "
                "Give the agent a model that is listed."
            )
        return self._model

    def _without_credentials(self, progress: Progress, spec: ModelSpec, message: str) -> str:
        settings = self._source.settings
        sources: list[object] = [progress.sent_headers, getattr(self._model, "__dict__", None)]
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
        self, model: Model, spec: ModelSpec, left_out: frozenset[str], max_hosted_calls: int
    ) -> _Prepared:
        key = msgspec.json.encode(spec), left_out, max_hosted_calls
        if prepared := self._prepared.get(key):
            return prepared
        self._path = self._path or self._path_for(model)
        settings = request_settings(self._source, model, spec)
        if any(tool.kind == "hosted" for tool in spec.tools):
            settings = with_hosted_limit(settings, max_hosted_calls)
        added = fields_to_add(settings, model, self._options.keeps_reasoning) - left_out
        send = await self._path.prepare(ModelRequest.of(spec, with_fields(settings, added), self._find_tool))
        # OpenAI would store the conversation if `store` were left out by mistake. It refuses only `include`,
        # for some models that do not reason.
        optional = added & {"include"} if sdk_private.calls_openai_itself(model) else added
        if len(self._prepared) >= KEPT_REQUESTS:
            del self._prepared[next(iter(self._prepared))]
        self._prepared[key] = _Prepared(send, settings, optional)
        return self._prepared[key]

    def _path_for(self, model: Model) -> DirectPath | CustomPath:
        if not is_stock_model(model):
            # An App's models have always been streamed, whichever methods they override.
            return CustomPath(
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
            return CustomPath(model, streams=True)
        return DirectPath(model)


def _denied(what: str) -> TurnError:
    return TurnError(
        FailureCode.POLICY_DENIED, f"The project's policy AUTHORIZED_MODELS does not allow {what}"
    )
