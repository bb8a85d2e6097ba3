"""Calls one registered model: finds it, tries it, and says why it failed."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

import msgspec
from agents import Model, MultiProvider
from openai import OpenAIError

from agent_engine_sdk_openai_agents._models import Registration
from agentengine._internal.errors import FailureCode, TurnError
from agentengine._internal.specs import ModelSpec
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import failures, sdk_private
from toolpod_svc.models.custom import CustomPath
from toolpod_svc.models.direct import DirectPath, is_stock_model
from toolpod_svc.models.progress import Progress
from toolpod_svc.models.request import ModelRequest, Send
from toolpod_svc.models.settings import app_settings, fields_to_add, with_fields
from toolpod_svc.redaction import MAX_MESSAGE_LENGTH, without_secrets

log = logging.getLogger(__name__)

_KEPT_SPECS = 128


class FailedCall(TurnError):
    """A response that is cut at its limit, or refuses, has still used tokens."""

    def __init__(self, error: TurnError, spent: ModelOutput) -> None:
        super().__init__(error.code, str(error))
        self.spent = spent


class _Prepared(NamedTuple):
    send: Send
    timeout: float | None
    # The fields that we have added, and can leave out if the provider refuses them.
    optional: frozenset[str]


class ModelCaller:
    def __init__(self, registration: Registration) -> None:
        self._registration = registration
        self._model = registration.stand_in or registration.model
        name = self._model if isinstance(self._model, str) else getattr(self._model, "model", None)
        self.name = name if isinstance(name, str) else type(self._model).__name__
        self._path: DirectPath | CustomPath | None = None
        self._prepared: dict[tuple[bytes, frozenset[str]], _Prepared] = {}
        # The optional fields that this provider has refused, and has answered without.
        self._refused: frozenset[str] = frozenset()

    async def call(
        self,
        spec: bytes,
        input: bytes,
        *,
        session_id: str,
        silence_seconds: float,
        on_delta: Callable[[str], None],
    ) -> ModelOutput:
        """A complete response, or `TurnError`. The deltas are the start of its messages' text."""
        tries, left_out = 0, self._refused
        while True:
            progress = Progress(on_delta, silence_seconds)
            optional: frozenset[str] = frozenset()
            try:
                prepared = self._prepared.get((spec, left_out)) or await self._prepare(spec, left_out)
                optional = prepared.optional
                async with progress.watch(prepared.timeout):
                    output = await prepared.send(input, session_id, progress)
                self._refused |= left_out
                return output
            except TurnError:
                raise
            except Exception as error:
                failure = failures.from_exception(error)
            if not progress.has_output and (refused := set(filter(failure.refuses_field, optional))):
                log.info("The model %r is asked again without %s.", self.name, " and ".join(sorted(refused)))
                left_out |= refused
                continue
            tries += 1
            reason = self._without_credentials(str(failure), progress)
            delay = failures.retry_delay(failure, tries, progress.has_output)
            if delay is None:
                break
            log.warning("The call to model %r failed; trying again in %.1f s: %r", self.name, delay, reason)
            await asyncio.sleep(delay)
        # Raised out here so that the provider's own exception, which may hold the key, is not chained.
        error_for_turn = failures.turn_error(failure, reason, self.name, tries)
        raise FailedCall(error_for_turn, progress.spent)

    async def aclose(self) -> None:
        """Close the connections that this caller opened."""
        if isinstance(self._path, DirectPath):
            await self._path.aclose()

    def _without_credentials(self, message: str, progress: Progress) -> str:
        settings = self._registration.settings
        sources: list[object] = [progress.sent_headers, getattr(self._model, "__dict__", None)]
        sources += [settings.extra_headers, settings.extra_query, settings.extra_args]
        if client := sdk_private.client_of(self._model):
            sources += [vars(client), client.default_headers, client.default_query]
        return without_secrets(message, *sources)[:MAX_MESSAGE_LENGTH]

    async def _prepare(self, spec: bytes, left_out: frozenset[str]) -> _Prepared:
        if isinstance(self._model, str):
            # In a thread, because importing LiteLLM takes seconds and the heartbeats must go on.
            self._model = await asyncio.to_thread(_model_named, self._model)
        model, parsed = self._model, msgspec.json.decode(spec, type=ModelSpec)
        self._path = self._path or self._path_for(model)
        settings = app_settings(self._registration, model, parsed)
        added = fields_to_add(settings, model) - left_out
        send = await self._path.prepare(ModelRequest.of(parsed, with_fields(settings, added)))
        # OpenAI takes both fields, and would store the conversation if `store` were left out by mistake.
        optional = frozenset() if sdk_private.calls_openai_itself(model) else added
        if len(self._prepared) >= _KEPT_SPECS:
            del self._prepared[next(iter(self._prepared))]
        self._prepared[spec, left_out] = _Prepared(send, parsed.settings.timeout, optional)
        return self._prepared[spec, left_out]

    def _path_for(self, model: Model) -> DirectPath | CustomPath:
        if not is_stock_model(model):
            return CustomPath(model)
        if (client := sdk_private.client_of(model)) and client.base_url.scheme not in ("http", "https"):
            raise TurnError(
                FailureCode.LLM_INVOCATION_FAILED,
                f"The model {self.name!r} has an address that is empty, or lacks https:// or http://. "
                "Correct OPENAI_BASE_URL or its client's base_url. For OpenAI itself, remove it.",
            )
        return DirectPath(model)


def _model_named(name: str) -> Model:
    """Route `litellm/` and `any-llm/` as the SDK does. Other names stay whole, for gateways."""
    try:
        return MultiProvider(openai_prefix_mode="model_id", unknown_prefix_mode="model_id").get_model(name)
    except OpenAIError:
        raise TurnError(
            FailureCode.LLM_CREDENTIAL_REJECTED,
            f"The model {name!r} has no API key. Set OPENAI_API_KEY in the app's .env file.",
        ) from None
    except ImportError as error:
        extra = name.partition("/")[0]
        raise TurnError(
            FailureCode.LLM_INVOCATION_FAILED,
            f"The model {name!r} needs {extra}, which cannot be imported ({error.__cause__ or error}). Add "
            f"openai-agents[{extra}] to the app's dependencies, and install it beside agentengine.",
        ) from None
