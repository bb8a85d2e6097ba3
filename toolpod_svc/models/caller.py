"""Calls one model: loads it, tries it, and says why it failed."""

import asyncio
import json
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

import msgspec
from agents import Model, ModelSettings

from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import ModelSpec, Raised
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import failures, sdk_private
from toolpod_svc.models.custom import CustomPath, overrides_only_get_response
from toolpod_svc.models.direct import DirectPath, is_stock_model
from toolpod_svc.models.native_tools import FindTool, credentials_of
from toolpod_svc.models.progress import Progress
from toolpod_svc.models.request import Call, ModelRequest, Send, fixed_part
from toolpod_svc.models.settings import fields_to_add, request_settings, with_fields
from toolpod_svc.models.sources import ModelSource
from toolpod_svc.redaction import MAX_MESSAGE_LENGTH, without_secrets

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

    def __init__(self, source: ModelSource, find_tool: FindTool) -> None:
        self._source, self._find_tool = source, find_tool
        self.name = source.name
        self._model: Model | None = None
        self._path: DirectPath | CustomPath | None = None
        self._prepared: dict[tuple[bytes, frozenset[str]], _Prepared] = {}
        # The optional fields that this provider has refused, and has answered without.
        self._refused: frozenset[str] = frozenset()
        self._in_flight = 0
        self._closed = False

    async def call(
        self,
        spec: bytes,
        input: bytes,
        *,
        session_id: str,
        silence_seconds: float,
        on_delta: Callable[[str], None],
        authorized_models: Collection[str] = (),
    ) -> ModelOutput:
        """A complete response, or `TurnError`. The deltas are the start of its messages' text."""
        parsed = msgspec.json.decode(spec, type=ModelSpec)
        call = Call(parsed.instructions, parsed.prompt, input, session_id)
        self._in_flight += 1
        try:
            return await self._with_retries(
                fixed_part(parsed), call, authorized_models, lambda: Progress(on_delta, silence_seconds)
            )
        finally:
            self._in_flight -= 1
            if self._closed:
                await self.aclose()

    async def aclose(self) -> None:
        """Close the connections that this caller opened: now, or when its last call ends."""
        self._closed = True
        if isinstance(self._path, DirectPath) and not self._in_flight:
            await self._path.aclose()

    async def _with_retries(
        self, spec: ModelSpec, call: Call, authorized: Collection[str], new_progress: Callable[[], Progress]
    ) -> ModelOutput:
        tries, left_out = 0, self._refused
        while True:
            progress, prepared = new_progress(), None
            try:
                model = await self._authorized_model(spec, authorized)
                prepared = await self._prepare(model, spec, left_out)
                async with progress.watch(prepared.settings.timeout):
                    output = await prepared.send(call, progress)
                self._refused |= left_out
                if prepared.settings.preserve_raw_usage and progress.raw_usage is not None:
                    output.raw_usage = json.dumps(progress.raw_usage, default=str)
                return output
            except TurnError:
                raise
            except Exception as error:
                failure = failures.from_exception(error)
            optional = prepared.optional if prepared else ()
            if not progress.has_output and (refused := set(filter(failure.refuses_field, optional))):
                log.info("The model %r is asked again without %s.", self.name, " and ".join(sorted(refused)))
                left_out |= refused
                continue
            tries += 1
            reason = self._without_credentials(str(failure), progress, spec)
            delay = failures.retry_delay(failure, tries, progress.has_output)
            if delay is None:
                break
            log.warning("The call to model %r failed; trying again in %.1f s: %r", self.name, delay, reason)
            await asyncio.sleep(delay)
        # Raised out here so that the provider's own exception, which may hold the key, is not chained.
        error_for_turn = failures.turn_error(failure, reason, self.name, tries)
        raise FailedCall(error_for_turn, progress.spent, failure.raised(reason) if prepared else None)

    async def _authorized_model(self, spec: ModelSpec, authorized: Collection[str]) -> Model:
        """Load the model, unless the project's policy denies it."""
        if authorized and self.name not in authorized:
            raise _denied(f"the model {self.name!r}. Add it, or give the agent one that is listed.")
        if self._model is None:
            # In a thread, because importing LiteLLM takes seconds and the heartbeats must go on.
            loaded = await asyncio.to_thread(self._source.load)
            self._model = self._model or loaded
        if authorized and sdk_private.prompt_chooses_model(self._model, spec.prompt):
            raise _denied(
                f"the hosted prompt of agent {spec.agent!r} to choose the model. "
                "Give the agent a model that is listed."
            )
        return self._model

    def _without_credentials(self, message: str, progress: Progress, spec: ModelSpec) -> str:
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

    async def _prepare(self, model: Model, spec: ModelSpec, left_out: frozenset[str]) -> _Prepared:
        key = msgspec.json.encode(spec), left_out
        if prepared := self._prepared.get(key):
            return prepared
        self._path = self._path or self._path_for(model)
        settings = request_settings(self._source, model, spec)
        added = fields_to_add(settings, model) - left_out
        send = await self._path.prepare(ModelRequest.of(spec, with_fields(settings, added), self._find_tool))
        # OpenAI takes both fields, and would store the conversation if `store` were left out by mistake.
        optional = frozenset() if sdk_private.calls_openai_itself(model) else added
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
        return DirectPath(model)


def _denied(what: str) -> TurnError:
    return TurnError(
        FailureCode.POLICY_DENIED, f"The project's policy AUTHORIZED_MODELS does not allow {what}"
    )
