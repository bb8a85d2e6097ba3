"""Reads the chunks of a Chat Completions stream, for an app that drops reasoning."""

import json
from collections.abc import Sequence

from agentengine._internal.items import Item
from toolpod_svc.models import output, sdk_private
from toolpod_svc.models.chat_calls import ToolCallAssembler
from toolpod_svc.models.failures import ProviderError, from_error_body
from toolpod_svc.models.output import Json
from toolpod_svc.models.try_state import TryState

_TOKEN_LIMITS = ("length", "model_length")
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking_blocks")


class ChatReader:
    """Builds a response's items from the chunks of one Chat Completions stream."""

    def __init__(self, state: TryState) -> None:
        self._state = state
        self._text: list[str] = []
        self._annotations: list[Json] = []
        self._logprobs: list[Json] = []
        self._refusal: list[str] = []
        self._calls = ToolCallAssembler()
        self._finish = ""
        self._has_reasoning = False
        self.usage: Json | None = None

    def feed(self, chunk: Json) -> bool:
        """Read one chunk. Return False, for "not the last", because usage may follow the finish reason."""
        if chunk.get("error") or chunk.get("object") == "error":
            raise from_error_body(chunk)
        self._state.record_response_id(chunk.get("id"))
        self._state.billing.record(chunk.get("model"), chunk.get("service_tier"))
        if usage := chunk.get("usage"):
            self.usage = usage
            self._state.count(usage, "prompt_tokens", "completion_tokens")
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._read(choice.get("delta") or {}, choice.get("logprobs") or {})
                self._finish = choice.get("finish_reason") or self._finish
        return False

    def _read(self, delta: Json, logprobs: Json) -> None:
        if delta.get("audio"):
            raise ProviderError("Audio is not supported. Remove it from modalities in the model settings.")
        self._has_reasoning = self._has_reasoning or any(map(delta.get, _REASONING_FIELDS))
        if text := delta.get("content"):
            # As a list of parts, it may hold reasoning too.
            if isinstance(text, list):
                self._has_reasoning |= any(part["type"] == "thinking" for part in text)
                text = "".join(part["text"] for part in text if part["type"] == "text")
            self._text.append(text)
            self._state.text(text)
            self._logprobs += map(_logprob, logprobs.get("content") or ())
        if annotations := delta.get("annotations"):
            self._annotations += sdk_private.url_citations(annotations)
        if refusal := delta.get("refusal"):
            self._state.has_output = True
            self._refusal.append(refusal)
        for fragment in delta.get("tool_calls") or ():
            self._state.has_output = True
            self._calls.add(fragment)
            function = fragment.get("function") or {}
            arguments = output.arguments_text(function.get("arguments"))
            self._state.arguments(fragment.get("index"), arguments, function.get("name") or "")

    def result(self) -> list[Item]:
        """Return the response's items. Raise if it is incomplete, or is a refusal."""
        text, refusal, calls = "".join(self._text), "".join(self._refusal), self._calls.result()
        check_ending(self._finish, calls, done=self._state.done, has_text=bool(text.strip() or refusal))
        part = {
            "type": "output_text",
            "text": text,
            "annotations": self._annotations,
            "logprobs": self._logprobs,
        }
        message = {"type": "message", "content": [part, {"type": "refusal", "refusal": refusal}]}
        # An empty item only shows that there was reasoning.
        reasoning = [{"type": "reasoning"}] * self._has_reasoning
        response = [*reasoning, *map(output.item, [message, *calls])]
        output.check_refusal(response, is_filtered=self._finish.startswith("content_filter"))
        return response


def _logprob(token: Json) -> Json:
    """Convert a token's probability to the form of the Responses API."""

    def fields(of: Json) -> dict[str, object]:
        return {"token": of["token"], "bytes": of.get("bytes") or [], "logprob": of["logprob"]}

    return fields(token) | {"top_logprobs": [fields(each) for each in token.get("top_logprobs") or ()]}


def check_ending(finish: str, calls: Sequence[Item], *, done: bool, has_text: bool) -> None:
    """Raise unless the response is complete.

    `done` means `[DONE]`, the only ending that some gateways send.
    """
    if not finish and not done:
        raise output.truncated_error()
    if finish in _TOKEN_LIMITS and not ((has_text or calls) and all(map(_has_whole_arguments, calls))):
        raise output.token_limit_error()
    is_filtered = finish.startswith("content_filter")
    if finish in output.FAILED_FINISH_REASONS or (is_filtered and not all(map(_has_whole_arguments, calls))):
        raise output.stopped_early_error(finish)


def _has_whole_arguments(call: Item) -> bool:
    """Whether the arguments are complete JSON.

    `{}` is not: the real arguments may have been still to come.
    """
    try:
        return bool(json.loads(call["arguments"]))
    except (ValueError, RecursionError):
        return False
