"""A scripted reply in the form of the Responses API."""

import copy
from collections.abc import Iterator
from typing import Any

from agentengine_testing._hosted import Citation, Hosted, annotation
from agentengine_testing._steps import Call, Event, Pause, Reply, arguments_text

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}

Json = dict[str, Any]
_Run = list[str | Citation | Pause]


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
            elif isinstance(run, Hosted):
                self._hosted(run)
            elif any(isinstance(part, str | Citation) for part in run):
                self._message(run, "output_text", "text")
            else:
                self.events += [part for part in run if isinstance(part, Pause)]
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

    def _id(self, prefix: str) -> str:
        return f"{prefix}_{self._serial:020x}{len(self._output):04x}"

    def _open(self, prefix: str, item: Json) -> tuple[Json, Json]:
        """The item with its id, and the fields by which events refer to it."""
        index = len(self._output)
        item = {"id": self._id(prefix), **item}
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
        fields: Json = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": ""}
        if call.namespace is not None:
            fields["namespace"] = call.namespace
        if isinstance(call.caller, str):
            fields["caller"] = {"type": "program", "caller_id": call.caller}
        elif call.caller is not None:
            fields["caller"] = dict(call.caller)
        item, place = self._open("fc", fields)
        arguments = arguments_text(call)
        self._emit("function_call_arguments.delta", **place, delta=arguments)
        self._emit("function_call_arguments.done", **place, name=call.name, arguments=arguments)
        self._close(item | {"arguments": arguments})

    def _hosted(self, hosted: Hosted) -> None:
        index = len(self._output)
        item = {"id": self._id(hosted._prefix), **hosted._item}
        is_call = item["type"].endswith("_call") and "status" in item
        started = item | {"status": "in_progress"} if is_call else item
        if item["type"] == "image_generation_call":
            started = started | {"result": None}
        self._emit("output_item.added", output_index=index, item=started)
        self._emit("output_item.done", output_index=index, item=item)
        self._output.append(item)

    def _message(self, run: _Run, kind: str, field: str) -> None:
        item, place = self._open("msg", {"type": "message", "role": "assistant", "content": []})
        place["content_index"] = 0
        logprobs: Json = {"logprobs": []} if kind == "output_text" else {}
        content: Json = {"type": kind, field: ""} | ({"annotations": []} if kind == "output_text" else {})
        self._emit("content_part.added", **place, part=copy.deepcopy(content))
        deltas: list[str] = []
        for part in run:
            if isinstance(part, Pause):
                self.events.append(part)
            elif isinstance(part, Citation):
                cited, index = annotation(part, sum(map(len, deltas))), len(content["annotations"])
                self._emit(f"{kind}.annotation.added", **place, annotation_index=index, annotation=cited)
                content["annotations"].append(cited)
            else:
                self._emit(f"{kind}.delta", **place, delta=part, **logprobs)
                deltas.append(part)
        content[field] = "".join(deltas)
        self._emit(f"{kind}.done", **place, **{field: content[field]}, **logprobs)
        self._emit("content_part.done", **place, part=content)
        self._close(item | {"content": [content]})


def _runs(reply: Reply) -> Iterator[Call | Hosted | _Run]:
    """Each call and hosted item, and what lies between them."""
    run: _Run = []
    for part in reply._parts:
        if isinstance(part, Call | Hosted):
            yield from (run, part)
            run = []
        else:
            run.append(part)
    yield run


def _usage(usage: dict[str, int]) -> Json:
    return {
        "input_tokens": usage["input_tokens"],
        "input_tokens_details": {
            "cached_tokens": usage["cached_tokens"],
            "cache_write_tokens": usage["cache_write_tokens"],
        },
        "output_tokens": usage["output_tokens"],
        "output_tokens_details": {"reasoning_tokens": usage["reasoning_tokens"]},
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
    }
