"""A scripted reply in the form of the Responses API."""

from collections.abc import Iterator
from typing import Any

from agentengine_testing._steps import Call, Event, Pause, Reply, arguments_text

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}

Json = dict[str, Any]


class ResponsesAnswer:
    """`events` is the streamed form, and `whole` the other."""

    def __init__(self, reply: Reply, request: Json, serial: int) -> None:
        self.events: list[Event] = []
        self._serial = serial
        self._output: list[Json] = []
        started = {
            "id": f"resp_{serial:024x}",
            "object": "response",
            "created_at": 1_700_000_000,
            "model": request.get("model"),
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": request.get("parallel_tool_calls", True),
            "tool_choice": request.get("tool_choice", "auto"),
            "tools": request.get("tools", []),
        }
        self._emit("created", response=started)
        if reply._reasoning is not None:
            self._reasoning(reply._reasoning)
        for run in _runs(reply):
            if isinstance(run, Call):
                self._call(run)
            elif any(isinstance(part, str) for part in run):
                self._message(run, "output_text", "text", annotations=[])
            else:
                self.events += run
        if reply._refusal is not None:
            self._message([reply._refusal], "refusal", "refusal")
        reason = _INCOMPLETE.get(reply._finish)
        self.whole: Json = started | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": self._output,
            "usage": _usage(reply._usage),
        }
        if not reply._cut:
            self._emit(self.whole["status"], response=self.whole)

    def _emit(self, kind: str, **fields: Any) -> None:
        self.events.append({"type": f"response.{kind}", "sequence_number": len(self.events), **fields})

    def _open(self, prefix: str, item: Json) -> tuple[Json, Json]:
        """The item with its id, and the fields by which events refer to it."""
        index = len(self._output)
        item = {"id": f"{prefix}_{self._serial:020x}{index:04x}", **item}
        self._emit("output_item.added", output_index=index, item=item | {"status": "in_progress"})
        return item, {"item_id": item["id"], "output_index": index}

    def _close(self, item: Json) -> None:
        item = item | {"status": "completed"}
        self._emit("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _reasoning(self, text: str) -> None:
        item, place = self._open("rs", {"type": "reasoning", "summary": []})
        self._emit("reasoning_summary_text.delta", **place, summary_index=0, delta=text)
        # Left readable, so that one search of a store or a log finds either form.
        encrypted = f"encrypted:{text}"
        self._close(
            item | {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": encrypted}
        )

    def _call(self, call: Call) -> None:
        fields = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": ""}
        item, place = self._open("fc", fields)
        arguments = arguments_text(call)
        self._emit("function_call_arguments.delta", **place, delta=arguments)
        self._emit("function_call_arguments.done", **place, name=call.name, arguments=arguments)
        self._close(item | {"arguments": arguments})

    def _message(self, run: list[str | Pause], kind: str, field: str, **more: Any) -> None:
        item, place = self._open("msg", {"type": "message", "role": "assistant", "content": []})
        place["content_index"] = 0
        logprobs: Json = {"logprobs": []} if kind == "output_text" else {}
        self._emit("content_part.added", **place, part={"type": kind, field: "", **more})
        for part in run:
            if isinstance(part, Pause):
                self.events.append(part)
            else:
                self._emit(f"{kind}.delta", **place, delta=part, **logprobs)
        text = {field: "".join(part for part in run if isinstance(part, str))}
        content = {"type": kind, **text, **more}
        self._emit(f"{kind}.done", **place, **text, **logprobs)
        self._emit("content_part.done", **place, part=content)
        self._close(item | {"content": [content]})


def _runs(reply: Reply) -> Iterator[Call | list[str | Pause]]:
    """Each call, and what lies between them."""
    run: list[str | Pause] = []
    for part in reply._parts:
        if isinstance(part, Call):
            yield from (run, part)
            run = []
        else:
            run.append(part)
    yield run


def _usage(usage: dict[str, int]) -> Json:
    return {
        "input_tokens": usage["input_tokens"],
        "input_tokens_details": {"cached_tokens": usage["cached_tokens"], "cache_write_tokens": 0},
        "output_tokens": usage["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
    }
