"""Reads the chunks of a Chat Completions stream."""

import json
from dataclasses import dataclass, field

from agentengine._internal.wire.toolpod_pb2 import ModelOutput
from toolpod_svc.models import output
from toolpod_svc.models.failures import from_error_body
from toolpod_svc.models.output import Json
from toolpod_svc.models.progress import Progress

_TOKEN_LIMITS = ("length", "model_length")
_BROKEN_ENDINGS = ("error", "abort", "insufficient_system_resource")


@dataclass
class _Call:
    id: str
    name: str
    arguments: list[str] = field(default_factory=list)
    # Its name has come again since its last arguments, which may be the start of another call.
    named_again: bool = False

    def is_followed_by(self, call_id: str, name: str, arguments: str) -> bool:
        """Whether a fragment at this call's index begins another: some servers number every call 0.

        Others repeat the id or the name in each fragment, so neither is enough by itself.
        """
        if name and self.name:
            if name != self.name or (call_id and self.id and call_id != self.id):
                return True
            self.named_again = True
        return self.named_again and arguments.lstrip().startswith("{") and self._is_whole()

    def _is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            json.loads("".join(self.arguments))
        except ValueError:
            return False
        return True


class ChatReader:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._finish = ""
        self._usage: Json | None = None

    def feed(self, chunk: Json) -> bool:
        """Never the last event, because usage may follow the finish reason."""
        if chunk.get("error") or chunk.get("object") == "error":
            raise from_error_body(chunk)
        self._usage = chunk.get("usage") or self._usage
        for choice in chunk.get("choices") or ():
            if not choice.get("index"):
                self._read(choice.get("delta") or {})
                self._finish = choice.get("finish_reason") or self._finish
        return False

    def _read(self, delta: Json) -> None:
        if text := delta.get("content"):
            # As a list of parts, it may hold reasoning too.
            if isinstance(text, list):
                text = "".join(part["text"] for part in text if part["type"] == "text")
            self._text.append(text)
            self._progress.text(text)
        if refusal := delta.get("refusal"):
            self._progress.has_output = True
            self._refusal.append(refusal)
        for fragment in delta.get("tool_calls") or ():
            self._progress.has_output = True
            self._read_call(fragment)

    def _read_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        call_id, name = fragment.get("id") or "", function.get("name") or ""
        arguments = output.arguments_text(function.get("arguments"))
        call = self._open_calls.get(fragment.get("index"))
        if call is None or call.is_followed_by(call_id, name, arguments):
            call = _Call(call_id, name or (call.name if call else ""))
            self._open_calls[fragment.get("index")] = call
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        if arguments:
            call.arguments.append(arguments)
            call.named_again = False

    def result(self) -> ModelOutput:
        output.set_usage(self._progress.spent, self._usage, "prompt_tokens", "completion_tokens")
        text, refusal = "".join(self._text), "".join(self._refusal)
        check_ending(self._finish, has_text=bool(text.strip() or refusal), has_calls=bool(self._calls))
        if self._finish.startswith("content_filter") and not text.strip():
            refusal = refusal or output.FILTERED
        calls = [output.call(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        result = output.response([output.message(text)], calls, refusal)
        result.MergeFrom(self._progress.spent)
        return result


def check_ending(finish: str, *, has_text: bool, has_calls: bool) -> None:
    """Raise unless a stream with this `finish_reason` holds a complete response."""
    if not finish:
        raise output.cut_off()
    if finish in _TOKEN_LIMITS and (has_calls or not has_text):
        raise output.out_of_tokens()
    if finish in _BROKEN_ENDINGS or (finish.startswith("content_filter") and has_calls):
        raise output.stopped_early(finish)
