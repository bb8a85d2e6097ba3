"""Reads the events of a Responses API stream."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from agentengine._internal import items, optimizations
from agentengine._internal.items import Item
from toolpod_svc.models import output
from toolpod_svc.models.failures import from_error_body
from toolpod_svc.models.output import Json
from toolpod_svc.models.progress import Progress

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
)

# Any other event only shows that the stream is alive.
READ_EVENTS = frozenset({_TEXT_DELTA, _SUMMARY_DELTA, *_ITEM_EVENTS, *_OUTPUT_DELTAS, *_ENDINGS, *_ERRORS})


class _TextDelta(msgspec.Struct):
    type: Literal["response.output_text.delta"]
    delta: str


_decode_text_delta = msgspec.json.Decoder(_TextDelta).decode


class ResponsesReader:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._deltas: list[str] = []
        self._done_items: list[Json] = []
        self._ending: Json | None = None
        self.usage: Json | None = None

    def feed_if_all_text(self, events: Iterable[bytes]) -> bool:
        """Nearly all events are text deltas, and these take only two fields. False if nothing was read."""
        if not optimizations.ARE_ON:
            return False
        try:
            deltas = [_decode_text_delta(each).delta for each in events]
        except (msgspec.DecodeError, UnicodeDecodeError):
            return False
        self._progress.has_begun = True
        self._deltas += deltas
        self._progress.texts(deltas)
        return True

    def feed(self, event: Json) -> bool:
        """Whether this was the last event."""
        kind = event.get("type")
        self._progress.has_begun = True
        if kind == _TEXT_DELTA:
            self._deltas.append(event.get("delta") or "")
            self._progress.text(self._deltas[-1])
        elif kind == _SUMMARY_DELTA:
            part = event.get("item_id"), event.get("output_index"), event.get("summary_index")
            self._progress.summary(event.get("delta") or "", part)
        elif kind in _OUTPUT_DELTAS:
            self._progress.has_output = True
            if kind == _ARGUMENTS_DELTA and isinstance(delta := event.get("delta"), str):
                self._progress.arguments(event.get("output_index"), delta)
        elif kind in _ITEM_EVENTS:
            self._note_hosted_calls([item := event.get("item") or {}])
            self._progress.arguments(event.get("output_index"), "", item.get("name") or "")
            if kind == _ITEM_DONE:
                self._done_items.append(event["item"])
        elif kind in _ENDINGS:
            self._ending = event
        elif kind in _ERRORS or event.get("error"):
            raise from_error_body(event)
        return self._ending is not None

    def result(self) -> list[Item]:
        if self._ending is None:
            raise output.cut_off()
        response = self._ending["response"]
        self.usage = response.get("usage")
        self._progress.note_response_id(response.get("id"))
        self._progress.billing.note(response.get("model"), response.get("service_tier"))
        self._progress.count(self.usage, "input_tokens", "output_tokens")
        self._progress.billing.count_searches(response.get("output") or self._done_items)
        self._note_hosted_calls(response.get("output") or ())
        states = (self._ending["type"].removeprefix("response."), response.get("status"))
        if "failed" in states:
            raise from_error_body(response.get("error"))
        given = [output.item(item) for item in response.get("output") or self._done_items]
        self._progress.has_ended = True
        if self._progress.keeps_reasoning:
            self._complete_reasoning(given)
        if not any(map(items.is_message, given)) and (text := "".join(self._deltas)):
            given.append(items.assistant_message(text))
        has_cut_call = any(item.get("status") == "incomplete" for item in filter(items.is_call, given))
        if is_incomplete := "incomplete" in states or has_cut_call:
            reason = (response.get("incomplete_details") or {}).get("reason")
            if reason == "max_output_tokens":
                raise output.out_of_tokens()
            if reason != "content_filter" or output.has_answer(given):
                raise output.stopped_early(reason or "it gave no reason")
        output.check_refusal(given, is_filtered=is_incomplete)
        return given

    def _note_hosted_calls(self, given: Iterable[Json]) -> None:
        self._progress.has_hosted_call |= any(item.get("type") not in _NOT_RUN for item in given)

    def _complete_reasoning(self, given: list[Item]) -> None:
        """OpenAI says to take the encrypted content from the item's own last event."""
        encrypted = {item.get("id"): item.get("encrypted_content") for item in self._done_items}
        for item in given:
            if item["type"] == "reasoning" and encrypted.get(item.get("id")):
                item["encrypted_content"] = encrypted[item.get("id")]
        # A summary of another shape fails here, as a malformed event, and not in the engine.
        items.reasoning_summary(given)
