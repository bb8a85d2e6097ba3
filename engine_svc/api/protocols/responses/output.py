"""Converts a turn's events to the output items of a response, and to the events that stream them.

One item is open at a time. The items and their numbers are the same whether the turn is read live or from the
store, so that a stream can be resumed on any engine.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from agentengine.v1 import agent_service_pb2 as api
from engine_svc.api.protocols.responses import ids
from engine_svc.api.protocols.responses.numbering import Numbering

Json = dict[str, Any]
StreamEvents = Iterator[Json]

# A reasoning item takes this many positions, whatever its length. A new try of a model call may reason in
# other words, and the answer after it must have the same numbers as before.
_REASONING_LENGTH = 1 << 20


class OutputBuilder:
    """Builds the output items of one response.

    The methods yield stream events, and change `items` only as those events are consumed.
    """

    def __init__(
        self,
        exchange_id: str,
        app: str,
        numbering: Numbering,
        calls: Mapping[str, api.ToolCall],
        approval_ids: Mapping[str, str],
    ) -> None:
        """Both mappings are by call id: the calls from before this response, and their approval requests."""
        self._exchange_id, self._app, self._numbering = exchange_id, app, numbering
        self._calls, self._approval_ids = dict(calls), approval_ids
        self.items: list[Json] = []
        # The type of the last item while it is open, its text, and for a message the id of its model
        # response.
        self._open_type = ""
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
                yield from self.add_text(event.text.content, event.text.message_id)
            case "reasoning" if not event.reasoning.source and self._open_type != "message":
                yield from self._add_reasoning(event.reasoning.content)
            case "item" if not event.item.source:
                yield from self._add_attachment(event.item.item)
            case "tool_call":
                self._calls[event.tool_call.call.call_id] = event.tool_call.call
                if not event.tool_call.source:
                    yield from self.close()
            case "handoff" if not event.handoff.source:
                yield from self.close()
            case "tool_result":
                yield from self._add_tool_result(event.tool_result)

    def add_text(self, text: str, message_id: str) -> StreamEvents:
        if (self._open_type, self._message_id) != ("message", message_id):
            yield from self._close_text("completed")
            self._message_id = message_id
            message = {"type": "message", "role": "assistant", "status": "in_progress", "content": []}
            yield self._open_text("msg", message)
            yield self._item_event("content_part.added", content_index=0, part=_text_part("", []))
        self._text.append(text)
        for delta, number in self._numbering.deltas(text):
            yield self._item_event("output_text.delta", number, content_index=0, delta=delta, logprobs=[])

    def add_approval_request(self, interrupt: api.Interrupt) -> StreamEvents:
        yield from self.close()
        item = {
            "id": ids.approval_id(self._exchange_id, interrupt.id),
            "type": "mcp_approval_request",
        }
        yield self._item_added(item | self._call_fields(interrupt.tool_call))
        yield self._item_done()

    def close(self, status: str = "completed") -> StreamEvents:
        """Close the open item, and then add any images that were held back."""
        yield from self._close_text(status)
        images, self._images = self._images, []
        for image in images:
            item = image | {"id": self._new_id("ig")}
            yield self._item_added(item | {"result": None, "status": "in_progress"})
            yield self._item_done(**item)

    def event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "sequence_number": self._numbering.next(), **fields}

    def _add_reasoning(self, text: str) -> StreamEvents:
        if self._open_type != "reasoning":
            yield self._open_text("rs", {"type": "reasoning", "summary": []})
            yield self._item_event("reasoning_summary_part.added", summary_index=0, part=_summary_part(""))
            self._after_reasoning = self._numbering.position + _REASONING_LENGTH, self._numbering.checksum
        self._text.append(text := text[: self._after_reasoning[0] - self._numbering.position])
        for delta, number in self._numbering.deltas(text):
            yield self._item_event("reasoning_summary_text.delta", number, summary_index=0, delta=delta)

    def _add_attachment(self, attachment: api.Item) -> StreamEvents:
        """Annotate the open message with a citation or a file, or hold an image back for `close`."""
        item = msgspec.json.decode(attachment.item_json)
        if item.get("type") == "image_generation_call":
            self._images.append(item)
        elif (
            attachment.kind in ("citation", "file")
            and item.get("type") != "input_file"
            and self._open_type == "message"
        ):
            indexes = {"content_index": 0, "annotation_index": len(self._annotations)}
            self._annotations.append(item)
            yield self._item_event("output_text.annotation.added", None, **indexes, annotation=item)

    def _add_tool_result(self, result: api.ToolResultEvent) -> StreamEvents:
        """Add a tool call with its result, as an `mcp_call` item.

        A call is shown only once it has ended, because until then it may turn out to need an approval.
        """
        yield from self.close()
        call = self._calls.pop(result.tool_call_id, api.ToolCall(name=result.tool_name))
        item = {
            "id": self._new_id("mcp"),
            "type": "mcp_call",
            "status": "in_progress",
            **self._call_fields(call),
        }
        yield self._item_added(item | {"approval_request_id": self._approval_ids.get(result.tool_call_id)})
        yield self._item_event("mcp_call.in_progress")
        yield self._item_event("mcp_call_arguments.done", arguments=item["arguments"])
        output = result.output if result.HasField("output") else None
        if result.status == "completed":
            yield self._item_event("mcp_call.completed")
            yield self._item_done(status="completed", output=output, error=None)
        else:
            error = {
                "type": "mcp_tool_execution_error",
                "content": output or f"The call's status is {result.status}.",
            }
            yield self._item_event("mcp_call.failed")
            yield self._item_done(status="failed", output=None, error=error)

    def _call_fields(self, call: api.ToolCall) -> Json:
        return {"server_label": self._app, "name": call.name, "arguments": call.args_json or "{}"}

    def _open_text(self, prefix: str, item: Json) -> Json:
        self._open_type, self._text, self._annotations = item["type"], [], []
        return self._item_added({"id": self._new_id(prefix), **item})

    def _close_text(self, status: str) -> StreamEvents:
        kind, self._open_type, text = self._open_type, "", "".join(self._text if self._open_type else ())
        if kind == "message":
            part = _text_part(text, self._annotations)
            yield self._item_event("output_text.done", content_index=0, text=text, logprobs=[])
            yield self._item_event("content_part.done", content_index=0, part=part)
            yield self._item_done(status=status, content=[part])
        elif kind == "reasoning":
            self._numbering.position, self._numbering.checksum = self._after_reasoning
            yield self._item_event("reasoning_summary_text.done", summary_index=0, text=text)
            yield self._item_event("reasoning_summary_part.done", summary_index=0, part=_summary_part(text))
            yield self._item_done(summary=[_summary_part(text)])

    def _new_id(self, prefix: str) -> str:
        return ids.item_id(prefix, self._exchange_id, len(self.items))

    def _item_added(self, item: Json) -> Json:
        self.items.append(item)
        number, index = self._numbering.next(item["id"]), len(self.items) - 1
        return {
            "type": "response.output_item.added",
            "sequence_number": number,
            "output_index": index,
            "item": item,
        }

    def _item_done(self, **changes: object) -> Json:
        self.items[-1] = self.items[-1] | changes
        return self.event("response.output_item.done", output_index=len(self.items) - 1, item=self.items[-1])

    def _item_event(self, kind: str, number: int | None = None, /, **fields: object) -> Json:
        """Return an event about the last item. A delta passes its own `number`."""
        head = {"type": f"response.{kind}", "sequence_number": number or self._numbering.next()}
        return head | {"item_id": self.items[-1]["id"], "output_index": len(self.items) - 1, **fields}


def _text_part(text: str, annotations: list[Json]) -> Json:
    return {"type": "output_text", "text": text, "annotations": annotations, "logprobs": []}


def _summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}
