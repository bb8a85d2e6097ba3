"""Turns a turn's events into the output items of a response, and into the events that stream them.

One item is open at a time. The items and their numbers are the same whether the turn is read live or from
the store, so that a stream can be resumed on any engine.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.protocols.responses import ids
from engine_svc.api.protocols.responses.numbering import Numbering

Json = dict[str, Any]
StreamEvents = Iterator[Json]

# A reasoning item takes this many positions, whatever its length. A model call that starts over may reason
# in other words, and the answer after it must keep its numbers.
_REASONING_LENGTH = 1 << 20


class Output:
    """The output of one response so far. Each method changes it as its events are taken."""

    def __init__(
        self,
        exchange_id: str,
        app: str,
        numbering: Numbering,
        calls: Mapping[str, api.ToolCall],
        approval_ids: Mapping[str, str],
    ) -> None:
        """`calls` are those from before the response, and `approval_ids` their requests, both by call id."""
        self._exchange_id, self._app, self._numbering = exchange_id, app, numbering
        self._calls, self._approval_ids = dict(calls), approval_ids
        self.items: list[Json] = []
        # The type of the last item while it is open, its text, and the model call that a message is of.
        self._open = ""
        self._text: list[str] = []
        self._message_id = ""
        self._annotations: list[Json] = []
        # The position and the checksum that follow an open reasoning item.
        self._after_reasoning = (0, 0)
        # A live reader learns of an image only after the text beside it, so images always go after that.
        self._images: list[Json] = []

    def add(self, event: api.Event) -> StreamEvents:
        match event.WhichOneof("kind"):
            case "text":
                yield from self.say(event.text.content, event.text.message_id)
            case "reasoning" if not event.reasoning.source and self._open != "message":
                yield from self._reason(event.reasoning.content)
            case "item" if not event.item.source:
                yield from self._attach(event.item.item)
            case "tool_call":
                self._calls[event.tool_call.call.call_id] = event.tool_call.call
                if not event.tool_call.source:
                    yield from self.close()
            case "handoff" if not event.handoff.source:
                yield from self.close()
            case "tool_result":
                yield from self._call(event.tool_result)

    def say(self, text: str, message_id: str) -> StreamEvents:
        if (self._open, self._message_id) != ("message", message_id):
            yield from self._close_text("completed")
            self._message_id = message_id
            message = {"type": "message", "role": "assistant", "status": "in_progress", "content": []}
            yield self._open_text("msg", message)
            yield self._of_item("content_part.added", content_index=0, part=_text_part("", []))
        self._text.append(text)
        for delta, number in self._numbering.deltas(text):
            yield self._of_item("output_text.delta", number, content_index=0, delta=delta, logprobs=[])

    def ask(self, interrupt: api.Interrupt) -> StreamEvents:
        yield from self.close()
        item = {
            "id": ids.of_approval(self._exchange_id, interrupt.id),
            "type": "mcp_approval_request",
        }
        yield self._added(item | self._tool(interrupt.tool_call))
        yield self._done()

    def close(self, status: str = "completed") -> StreamEvents:
        yield from self._close_text(status)
        images, self._images = self._images, []
        for image in images:
            item = image | {"id": self._new_id("ig")}
            yield self._added(item | {"result": None, "status": "in_progress"})
            yield self._done(**item)

    def event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "sequence_number": self._numbering.next(), **fields}

    def _reason(self, text: str) -> StreamEvents:
        if self._open != "reasoning":
            yield self._open_text("rs", {"type": "reasoning", "summary": []})
            yield self._of_item("reasoning_summary_part.added", summary_index=0, part=_summary_part(""))
            self._after_reasoning = self._numbering.position + _REASONING_LENGTH, self._numbering.checksum
        self._text.append(text := text[: self._after_reasoning[0] - self._numbering.position])
        for delta, number in self._numbering.deltas(text):
            yield self._of_item("reasoning_summary_text.delta", number, summary_index=0, delta=delta)

    def _attach(self, shown: api.Item) -> StreamEvents:
        item = msgspec.json.decode(shown.item_json)
        if item.get("type") == "image_generation_call":
            self._images.append(item)
        elif (
            shown.kind in ("citation", "file")
            and item.get("type") != "input_file"
            and self._open == "message"
        ):
            place = {"content_index": 0, "annotation_index": len(self._annotations)}
            self._annotations.append(item)
            yield self._of_item("output_text.annotation.added", None, **place, annotation=item)

    def _call(self, result: api.ToolResultEvent) -> StreamEvents:
        """A call is shown once it has ended, since until then it may turn out to need an approval."""
        yield from self.close()
        call = self._calls.pop(result.tool_call_id, api.ToolCall(name=result.tool_name))
        item = {"id": self._new_id("mcp"), "type": "mcp_call", "status": "in_progress", **self._tool(call)}
        yield self._added(item | {"approval_request_id": self._approval_ids.get(result.tool_call_id)})
        yield self._of_item("mcp_call.in_progress")
        yield self._of_item("mcp_call_arguments.done", arguments=item["arguments"])
        output = result.output if result.HasField("output") else None
        if result.status == "completed":
            yield self._of_item("mcp_call.completed")
            yield self._done(status="completed", output=output, error=None)
        else:
            error = {
                "type": "mcp_tool_execution_error",
                "content": output or f"The call's status is {result.status}.",
            }
            yield self._of_item("mcp_call.failed")
            yield self._done(status="failed", output=None, error=error)

    def _tool(self, call: api.ToolCall) -> Json:
        return {"server_label": self._app, "name": call.name, "arguments": call.args_json or "{}"}

    def _open_text(self, prefix: str, item: Json) -> Json:
        self._open, self._text, self._annotations = item["type"], [], []
        return self._added({"id": self._new_id(prefix), **item})

    def _close_text(self, status: str) -> StreamEvents:
        kind, self._open, text = self._open, "", "".join(self._text if self._open else ())
        if kind == "message":
            part = _text_part(text, self._annotations)
            yield self._of_item("output_text.done", content_index=0, text=text, logprobs=[])
            yield self._of_item("content_part.done", content_index=0, part=part)
            yield self._done(status=status, content=[part])
        elif kind == "reasoning":
            self._numbering.position, self._numbering.checksum = self._after_reasoning
            yield self._of_item("reasoning_summary_text.done", summary_index=0, text=text)
            yield self._of_item("reasoning_summary_part.done", summary_index=0, part=_summary_part(text))
            yield self._done(summary=[_summary_part(text)])

    def _new_id(self, prefix: str) -> str:
        return ids.of_item(prefix, self._exchange_id, len(self.items))

    def _added(self, item: Json) -> Json:
        self.items.append(item)
        number, index = self._numbering.next(item["id"]), len(self.items) - 1
        return {
            "type": "response.output_item.added",
            "sequence_number": number,
            "output_index": index,
            "item": item,
        }

    def _done(self, **changes: object) -> Json:
        self.items[-1] = self.items[-1] | changes
        return self.event("response.output_item.done", output_index=len(self.items) - 1, item=self.items[-1])

    def _of_item(self, kind: str, number: int | None = None, /, **fields: object) -> Json:
        """An event about the last item. A delta brings its own number."""
        head = {"type": f"response.{kind}", "sequence_number": number or self._numbering.next()}
        return head | {"item_id": self.items[-1]["id"], "output_index": len(self.items) - 1, **fields}


def _text_part(text: str, annotations: list[Json]) -> Json:
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


def _summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}
