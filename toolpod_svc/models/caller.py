"""Calls one registered model: finds it, tries it, and says why it failed."""

import asyncio
import itertools
import logging
from collections.abc import Callable
from functools import cached_property

import msgspec
from agents import OpenAIProvider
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
from toolpod_svc.redaction import MAX_MESSAGE_LENGTH, without_secrets

log = logging.getLogger(__name__)

_KEPT_SPECS = 128


class FailedCall(TurnError):
    """A response that is cut at its limit, or refuses, has still used tokens."""

    def __init__(self, error: TurnError, spent: ModelOutput) -> None:
        super().__init__(error.code, str(error))
        self.spent = spent


class ModelCaller:
    def __init__(self, registration: Registration) -> None:
        self._registration = registration
        self._model = registration.model
        name = self._model if isinstance(self._model, str) else getattr(self._model, "model", None)
        self.name = name if isinstance(name, str) else type(self._model).__name__
        self._prepared: dict[bytes, tuple[Send, float | None]] = {}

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
        for tries in itertools.count(1):
            progress = Progress(on_delta, silence_seconds)
            try:
                send, timeout = self._prepared.get(spec) or await self._prepare(spec)
                async with progress.watch(timeout):
                    return await send(input, session_id, progress)
            except TurnError:
                raise
            except Exception as error:
                failure = failures.from_exception(error)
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
        if "_path" in vars(self) and isinstance(self._path, DirectPath):
            await self._path.aclose()

    def _without_credentials(self, message: str, progress: Progress) -> str:
        settings = self._registration.settings
        sources: list[object] = [progress.sent_headers, getattr(self._model, "__dict__", None)]
        sources += [settings.extra_headers, settings.extra_query, settings.extra_args]
        if client := sdk_private.client_of(self._model):
            sources += [vars(client), client.default_headers, client.default_query]
        return without_secrets(message, *sources)[:MAX_MESSAGE_LENGTH]

    async def _prepare(self, spec: bytes) -> tuple[Send, float | None]:
        parsed = msgspec.json.decode(spec, type=ModelSpec)
        send = await self._path.prepare(ModelRequest.of(parsed, self._registration.settings))
        if len(self._prepared) >= _KEPT_SPECS:
            del self._prepared[next(iter(self._prepared))]
        self._prepared[spec] = send, parsed.settings.timeout
        return self._prepared[spec]

    @cached_property
    def _path(self) -> DirectPath | CustomPath:
        if isinstance(self._model, str):
            try:
                self._model = OpenAIProvider().get_model(self._model)
            except OpenAIError:
                raise TurnError(
                    FailureCode.LLM_CREDENTIAL_REJECTED,
                    f"The model {self.name!r} has no API key. Set OPENAI_API_KEY in the app's .env file.",
                ) from None
        if not is_stock_model(self._model):
            return CustomPath(self._model)
        if (client := sdk_private.client_of(self._model)) and client.base_url.scheme not in ("http", "https"):
            raise TurnError(
                FailureCode.LLM_INVOCATION_FAILED,
                f"The model {self.name!r} has an address that is empty, or lacks https:// or http://. "
                "Correct OPENAI_BASE_URL or its client's base_url. For OpenAI itself, remove it.",
            )
        return DirectPath(self._model)
