"""Encodes a scripted reply for the Chat Completions API."""

from typing import Any

from agentengine_testing._hosted import Citation, Hosted, annotation
from agentengine_testing._steps import Call, Event, Pause, Reply, arguments_text

Json = dict[str, Any]


class ChatApiReply:
    """A `Reply` as Chat Completions sends it: `events` if the request streams, and `body` if it does not."""

    def __init__(self, reply: Reply, request: Json, serial: int) -> None:
        self.events: list[Event] = []
        self._chunk = {
            "id": f"chatcmpl-{serial:024x}",
            "object": "chat.completion.chunk",
            "created": 1_700_000_000,
            "model": request.get("model"),
        }
        self._message: Json = {"role": "assistant", "content": None, "refusal": None}
        self._emit({"role": "assistant"})
        if reply._reasoning is not None:
            self._add_text("reasoning_content", reply._reasoning)
        for part in reply._parts:
            if isinstance(part, Pause):
                self.events.append(part)
            elif isinstance(part, Call):
                self._add_call(part)
            elif isinstance(part, Citation):
                self._add_citation(part)
            elif not isinstance(part, Hosted):
                self._add_text("content", part)
        if reply._refusal is not None:
            self._add_text("refusal", reply._refusal)
        usage = _usage(reply._usage)
        choice = {"index": 0, "message": self._message, "finish_reason": reply._finish}
        self.body: Json = self._chunk | {"object": "chat.completion", "choices": [choice], "usage": usage}
        if not reply._cut:
            self._emit({}, reply._finish)
            if (request.get("stream_options") or {}).get("include_usage"):
                self.events.append(self._chunk | {"choices": [], "usage": usage})
            self.events.append("[DONE]")

    def _emit(self, delta: Json, finish: str | None = None) -> None:
        self.events.append(self._chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    def _add_text(self, field: str, text: str) -> None:
        self._emit({field: text})
        self._message[field] = (self._message.get(field) or "") + text

    def _add_citation(self, citation: Citation) -> None:
        fields = annotation(citation, len(self._message["content"] or ""))
        kind = fields.pop("type")
        cited = {"type": kind, kind: fields}
        self._emit({"annotations": [cited]})
        self._message.setdefault("annotations", []).append(cited)

    def _add_call(self, call: Call) -> None:
        calls = self._message.setdefault("tool_calls", [])
        index, arguments = len(calls), arguments_text(call)
        opening = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        self._emit({"tool_calls": [{"index": index, **opening}]})
        middle = len(arguments) // 2
        for piece in (arguments[:middle], arguments[middle:]):
            self._emit({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        calls.append(opening | {"function": {"name": call.name, "arguments": arguments}})


def _usage(usage: dict[str, int]) -> Json:
    return {
        "prompt_tokens": usage["input_tokens"],
        "prompt_tokens_details": {
            "cached_tokens": usage["cached_tokens"],
            "cache_write_tokens": usage["cache_write_tokens"],
        },
        "completion_tokens": usage["output_tokens"],
        "completion_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
    }
