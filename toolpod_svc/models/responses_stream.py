"""Reads the events of a Responses API stream."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from agentengine._internal import items, optimizations
from agentengine._internal.items import Item
from toolpod_svc.models import output
from toolpod_svc.models.failures import from_error_body
from toolpod_svc.models.output import Json
from toolpod_svc.models.try_state import TryState

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ERRORS = ("error", "response.error")
_ARGUMENTS_DELTA = "response.function_call_arguments.delta"
_OUTPUT_DELTAS = (_ARGUMENTS_DELTA, "response.refusal.delta")
_ITEM_DONE = "response.output_item.done"
_ITEM_EVENTS = ("response.output_item.added", _ITEM_DONE)
_TEXT_DELTA = "response.output_text.delta"
_SUMMARY_DELTA = "response.reasoning_summary_text.delta"
# The provider has run nothing for an item of these types.
_NOT_RUN = (
    *("message", "reasoning", "compaction", "mcp_list_tools", "mcp_approval_request"),
    *("function_call", "custom_tool_call", "apply_patch_call", "tool_search_call", "tool_search_output"),
    *("additional_tools", "configuration_update", "current_time_reminder", "reasoning_deadline"),
)

# Any other event only shows that the stream is alive.
READ_EVENTS = frozenset({_TEXT_DELTA, _SUMMARY_DELTA, *_ITEM_EVENTS, *_OUTPUT_DELTAS, *_ENDINGS, *_ERRORS})


class _TextDelta(msgspec.Struct):
    type: Literal["response.output_text.delta"]
    delta: str


_decode_text_delta = msgspec.json.Decoder(_TextDelta).decode


class ResponsesReader:
    """Builds a response's items from the events of one Responses API stream."""

    def __init__(self, state: TryState) -> None:
        self._state = state
        self._deltas: list[str] = []
        self._done_items: list[Json] = []
        self._ending: Json | None = None
        self.usage: Json | None = None

    def feed_if_all_text(self, events: Iterable[bytes]) -> bool:
        """Read the events if all are text deltas, and return whether they were read.

        Nearly all events are text deltas, and this fast path parses only two of their fields.
        """
        if not optimizations.ARE_ON:
            return False
        try:
            deltas = [_decode_text_delta(each).delta for each in events]
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        self._state.has_started = True
        self._deltas += deltas
        self._state.texts(deltas)
        return True

    def feed(self, event: Json) -> bool:
        """Read one event, and return whether it was the last."""
        kind = event.get("type")
        self._state.has_started = True
        if kind == _TEXT_DELTA:
            self._deltas.append(event.get("delta") or "")
            self._state.text(self._deltas[-1])
        elif kind == _SUMMARY_DELTA:
            part = event.get("item_id"), event.get("output_index"), event.get("summary_index")
            self._state.summary(event.get("delta") or "", part)
        elif kind in _OUTPUT_DELTAS:
            self._state.has_output = True
            if kind == _ARGUMENTS_DELTA and isinstance(delta := event.get("delta"), str):
                self._state.arguments(event.get("output_index"), delta)
        elif kind in _ITEM_EVENTS:
            self._record_hosted_calls([item := event.get("item") or {}])
            self._state.arguments(event.get("output_index"), "", item.get("name") or "")
            if kind == _ITEM_DONE:
                self._done_items.append(event["item"])
        elif kind in _ENDINGS:
            self._ending = event
        elif kind in _ERRORS or event.get("error"):
            raise from_error_body(event)
        return self._ending is not None

    def result(self) -> list[Item]:
        """Return the response's items. Raise if it failed, is incomplete, or is a refusal."""
        if self._ending is None:
            raise output.truncated_error()
        response = self._ending["response"]
        self.usage = response.get("usage")
        self._state.record_response_id(response.get("id"))
        self._state.billing.record(response.get("model"), response.get("service_tier"))
        self._state.count(self.usage, "input_tokens", "output_tokens")
        self._state.billing.count_searches(response.get("output") or self._done_items)
        self._record_hosted_calls(response.get("output") or ())
        states = (self._ending["type"].removeprefix("response."), response.get("status"))
        if "failed" in states:
            raise from_error_body(response.get("error"))
        output_items = [output.item(item) for item in response.get("output") or self._done_items]
        self._state.has_ended = True
        if self._state.keeps_reasoning:
            self._complete_reasoning(output_items)
        if not any(map(items.is_message, output_items)) and (text := "".join(self._deltas)):
            output_items.append(items.assistant_message(text))
        has_truncated_call = any(
            item.get("status") == "incomplete" for item in filter(items.is_call, output_items)
        )
        if is_incomplete := "incomplete" in states or has_truncated_call:
            reason = (response.get("incomplete_details") or {}).get("reason")
            if reason == "max_output_tokens":
                raise output.token_limit_error()
            if reason != "content_filter" or output.has_answer(output_items):
                raise output.stopped_early_error(reason or "it gave no reason")
        output.check_refusal(output_items, is_filtered=is_incomplete)
        return output_items

    def _record_hosted_calls(self, output_items: Iterable[Json]) -> None:
        self._state.has_hosted_call |= any(item.get("type") not in _NOT_RUN for item in output_items)

    def _complete_reasoning(self, output_items: list[Item]) -> None:
        """Take each reasoning item's encrypted content from its own last event, as OpenAI says to do."""
        encrypted = {item.get("id"): item.get("encrypted_content") for item in self._done_items}
        for item in output_items:
            if item["type"] == "reasoning" and encrypted.get(item.get("id")):
                item["encrypted_content"] = encrypted[item.get("id")]
        # A summary of another shape fails here, as a malformed event, and not in the engine.
        items.reasoning_summary(output_items)
