"""A Responses API that answers at once, and costs little beside what it measures."""

import sys
from collections.abc import Iterator

import msgspec
import uvloop
from aiohttp import web

from benchmarks.workload import MODEL, Item, next_item

_USAGE = {
    "input_tokens": 10,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 10,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 20,
}


def _events(response: Item) -> Iterator[tuple[str, Item]]:
    """The events that OpenAI sends: 6 for a call, and 27 for the answer."""
    (item,) = response["output"]
    place = {"output_index": 0, "item_id": item["id"]}
    empty: Item = {"content": []} if "content" in item else {"arguments": ""}
    yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    yield "output_item.added", {"output_index": 0, "item": item | empty | {"status": "in_progress"}}
    if "content" in item:
        (part,) = item["content"]
        place["content_index"] = 0
        yield "content_part.added", place | {"part": part | {"text": ""}}
        for delta in part["text"].replace(" ", "\0 ").split("\0"):
            yield "output_text.delta", place | {"delta": delta, "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    else:
        yield "function_call_arguments.delta", place | {"delta": item["arguments"]}
        yield "function_call_arguments.done", place | {"name": item["name"], "arguments": item["arguments"]}
    yield "output_item.done", {"output_index": 0, "item": item}
    yield "completed", {"response": response}


async def _respond(request: web.Request) -> web.Response:
    body = msgspec.json.decode(await request.read())
    response = {
        "id": "resp_0",
        "object": "response",
        "created_at": 0,
        "model": MODEL,
        "status": "completed",
        "output": [next_item(body["input"])],
        "tools": body.get("tools", []),
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "usage": _USAGE,
    }
    if not body.get("stream"):
        return web.Response(body=msgspec.json.encode(response), content_type="application/json")
    stream = bytearray()
    for number, (name, fields) in enumerate(_events(response)):
        data = msgspec.json.encode({"type": f"response.{name}", "sequence_number": number} | fields)
        stream += b"event: response.%s\ndata: %s\n\n" % (name.encode(), data)
    return web.Response(body=bytes(stream), content_type="text/event-stream")


if __name__ == "__main__":
    server = web.Application(client_max_size=64 * 1024 * 1024)
    server.router.add_post("/v1/responses", _respond)
    web.run_app(
        server,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        print=None,
        access_log=None,
        loop=uvloop.new_event_loop(),
    )
