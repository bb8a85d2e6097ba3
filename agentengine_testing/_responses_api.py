"""Encodes a scripted reply for the Responses API."""

import copy
from collections.abc import Iterator
from typing import Any

from agentengine_testing._hosted import Citation, Hosted, annotation
from agentengine_testing._steps import Call, Event, Pause, Reply, arguments_text

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}

Json = dict[str, Any]
_MessageParts = list[str | Citation | Pause]


class ResponsesApiReply:
    """A `Reply` as the Responses API sends it: `events` if the request streams, and `body` if it does not."""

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
            self._add_reasoning(reply._reasoning)
        for group in _group_parts(reply):
            if isinstance(group, Call):
                self._add_call(group)
            elif isinstance(group, Hosted):
                self._add_hosted(group)
            elif any(isinstance(part, str | Citation) for part in group):
                self._add_message(group, "output_text", "text")
            else:
                self.events += [part for part in group if isinstance(part, Pause)]
        if reply._refusal is not None:
            self._add_message([reply._refusal], "refusal", "refusal")
        reason = _INCOMPLETE_REASONS.get(reply._finish)
        self.body: Json = started | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": {"reason": reason} if reason else None,
            "output": self._output,
            "usage": _usage(reply._usage),
        }
        if not reply._cut:
            self._emit(self.body["status"], response=self.body)

    def _emit(self, kind: str, **fields: Any) -> None:
        self.events.append({"type": f"response.{kind}", "sequence_number": len(self.events), **fields})

    def _item_id(self, prefix: str) -> str:
        return f"{prefix}_{self._serial:020x}{len(self._output):04x}"

    def _begin_item(self, prefix: str, item: Json) -> tuple[Json, Json]:
        """Emit the start of an item. Return it with its id, and the fields by which events refer to it."""
        index = len(self._output)
        item = {"id": self._item_id(prefix), **item}
        self._emit("output_item.added", output_index=index, item=item | {"status": "in_progress"})
        return item, {"item_id": item["id"], "output_index": index}

    def _end_item(self, item: Json) -> None:
        item = item | {"status": "completed"}
        self._emit("output_item.done", output_index=len(self._output), item=item)
        self._output.append(item)

    def _add_reasoning(self, text: str) -> None:
        item, position = self._begin_item("rs", {"type": "reasoning", "summary": []})
        self._emit("reasoning_summary_text.delta", **position, summary_index=0, delta=text)
        # The text stays readable, so that one search of a store or a log finds it in either field.
        encrypted = f"encrypted:{text}"
        self._end_item(
            item | {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": encrypted}
        )

    def _add_call(self, call: Call) -> None:
        fields: Json = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": ""}
        if call.namespace is not None:
            fields["namespace"] = call.namespace
        if isinstance(call.caller, str):
            fields["caller"] = {"type": "program", "caller_id": call.caller}
        elif call.caller is not None:
            fields["caller"] = dict(call.caller)
        item, position = self._begin_item("fc", fields)
        arguments = arguments_text(call)
        self._emit("function_call_arguments.delta", **position, delta=arguments)
        self._emit("function_call_arguments.done", **position, name=call.name, arguments=arguments)
        self._end_item(item | {"arguments": arguments})

    def _add_hosted(self, hosted: Hosted) -> None:
        index = len(self._output)
        item = {"id": self._item_id(hosted._prefix), **hosted._item}
        is_call = item["type"].endswith("_call") and "status" in item
        started = item | {"status": "in_progress"} if is_call else item
        if item["type"] == "image_generation_call":
            started = started | {"result": None}
        self._emit("output_item.added", output_index=index, item=started)
        self._emit("output_item.done", output_index=index, item=item)
        self._output.append(item)

    def _add_message(self, group: _MessageParts, kind: str, field: str) -> None:
        item, position = self._begin_item("msg", {"type": "message", "role": "assistant", "content": []})
        position["content_index"] = 0
        logprobs: Json = {"logprobs": []} if kind == "output_text" else {}
        content: Json = {"type": kind, field: ""} | ({"annotations": []} if kind == "output_text" else {})
        self._emit("content_part.added", **position, part=copy.deepcopy(content))
        deltas: list[str] = []
        for part in group:
            if isinstance(part, Pause):
                self.events.append(part)
            elif isinstance(part, Citation):
                cited, index = annotation(part, sum(map(len, deltas))), len(content["annotations"])
                self._emit(f"{kind}.annotation.added", **position, annotation_index=index, annotation=cited)
                content["annotations"].append(cited)
            else:
                self._emit(f"{kind}.delta", **position, delta=part, **logprobs)
                deltas.append(part)
        content[field] = "".join(deltas)
        self._emit(f"{kind}.done", **position, **{field: content[field]}, **logprobs)
        self._emit("content_part.done", **position, part=content)
        self._end_item(item | {"content": [content]})


def _group_parts(reply: Reply) -> Iterator[Call | Hosted | _MessageParts]:
    """Yield each call and hosted item by itself, and the parts between them as lists."""
    group: _MessageParts = []
    for part in reply._parts:
        if isinstance(part, Call | Hosted):
            yield from (group, part)
            group = []
        else:
            group.append(part)
    yield group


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
