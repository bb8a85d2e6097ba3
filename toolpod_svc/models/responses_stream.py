"""Reads the events of a Responses API stream."""

from agentengine._internal import items
from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import output
from toolpod_svc.models.failures import from_error_body
from toolpod_svc.models.output import Json
from toolpod_svc.models.progress import Progress

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_ERRORS = ("error", "response.error")
_OUTPUT_DELTAS = ("response.function_call_arguments.delta", "response.refusal.delta")

TEXT_DELTA = "response.output_text.delta"
# Any other event only shows that the stream is alive.
READ_EVENTS = frozenset({TEXT_DELTA, "response.output_item.done", *_OUTPUT_DELTAS, *_ENDINGS, *_ERRORS})


class ResponsesReader:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._deltas: list[str] = []
        self._done_items: list[Json] = []
        self._ending: Json | None = None
        self.usage: Json | None = None

    def feed(self, event: Json) -> bool:
        """Whether this was the last event."""
        kind = event.get("type")
        if kind == TEXT_DELTA:
            self._deltas.append(event.get("delta") or "")
            self._progress.text(self._deltas[-1])
        elif kind in _OUTPUT_DELTAS:
            self._progress.has_output = True
        elif kind == "response.output_item.done":
            self._done_items.append(event["item"])
        elif kind in _ENDINGS:
            self._ending = event
        elif kind in _ERRORS or event.get("error"):
            raise from_error_body(event)
        return self._ending is not None

    def result(self) -> ModelOutput:
        if self._ending is None:
            raise output.cut_off()
        response = self._ending["response"]
        self.usage = response.get("usage")
        output.set_usage(self._progress.spent, self.usage, "input_tokens", "output_tokens")
        states = (self._ending["type"].removeprefix("response."), response.get("status"))
        if "failed" in states:
            raise from_error_body(response.get("error"))
        given = [item for item in response.get("output") or self._done_items if item["type"] != "reasoning"]
        messages = [item for item in given if item["type"] == "message"]
        if not messages:
            given.append(items.assistant_message("".join(self._deltas)))
        clean = [output.clean_item(item) for item in given]
        calls = list(filter(items.is_call, clean))
        refusal = "".join(map(_refusal, messages))
        if "incomplete" in states or any(call.get("status") == "incomplete" for call in calls):
            reason = (response.get("incomplete_details") or {}).get("reason")
            if reason == "max_output_tokens":
                raise output.out_of_tokens()
            if reason != "content_filter" or calls or items.response_text(clean).strip():
                raise output.stopped_early(reason or "it gave no reason")
            refusal = refusal or output.FILTERED
        return self._progress.result(output.response(clean, refusal))


def _refusal(message: Json) -> str:
    return "".join(
        part["refusal"] or "" for part in message.get("content") or () if part["type"] == "refusal"
    )
