"""One call to an MCP server: its result, its size limit, and whether an error counts as failed or lost."""

import asyncio
import gzip
import json
import sys

import pytest
from mcp import types
from mcp.server.lowlevel import Server
from starlette.responses import Response, StreamingResponse

from tests.mcp_tools import library
from tests.mcp_tools.servers import WITH_SESSIONS, on, silence, until, unused_port
from toolpod_svc.outcomes import CallFailed, CallLost


async def test_a_call_carries_its_idempotency_key_and_lists_nothing(serve, pod):
    served = serve()
    assert await pod(served.url).call() == "Emma is on shelf 4."
    [call] = served.seen("tools/call")
    assert call.message["params"]["_meta"]["agentengine/idempotencyKey"] == "key-1"
    assert served.seen("tools/list") == []


def test_only_the_servers_of_the_manifest_are_offered(pod):
    servers = pod("http://127.0.0.1:1/mcp").servers
    assert (servers.has_server("lib"), servers.has_server("annex")) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ('{"value": {"b": 164.0, "a": [null, "é"]}}', '{"value":{"a":[null,"é"],"b":164}}'),
        ('{"value": null}', '{"value":null}'),
        ("", '{"value":"nothing"}'),
    ],
)
async def test_a_structured_result_is_canonical_json(serve, pod, arguments, text):
    assert await pod(serve().url).call("echo", arguments.encode()) == text


async def test_text_parts_are_joined_by_line_breaks(serve, pod):
    async def call_tool(context, params):
        notes = types.TextResourceContents(uri="book://emma/notes", text="By Jane Austen.")
        return types.CallToolResult(
            content=[
                types.TextContent(text=" Found: "),
                types.EmbeddedResource(resource=notes),
                types.ResourceLink(name="Emma", uri="book://emma"),
            ]
        )

    served = serve(Server("parts", on_call_tool=call_tool))
    assert await pod(served.url).call() == " Found: \nBy Jane Austen.\nEmma: book://emma"


def text(words):
    return types.TextContent(text=words)


@pytest.mark.parametrize(
    ("content", "structured", "told"),
    [
        ([text("Two left. Back on Monday.")], {"count": 2}, 'Two left. Back on Monday.\n{"count":2}'),
        ([text('{"count": 2, "more": 1}')], {"count": 2}, '{"count": 2, "more": 1}\n{"count":2}'),
        ([text("Found."), text('{ "count": 2 }')], {"count": 2}, 'Found.\n{"count":2}'),
        ([text("Emma"), text('{"id": 1}')], {"result": ["Emma", {"id": 1}]}, '{"result":["Emma",{"id":1}]}'),
        (
            [types.ResourceLink(name="Emma", uri="book://emma", description="The first edition")],
            None,
            "Emma: book://emma (The first edition)",
        ),
        ([], {"id": 2**63 - 1}, '{"id":9223372036854775807}'),
        (
            [text("The cover:"), types.ImageContent(data="AA==", mime_type="image/png"), text("It is blue.")],
            None,
            "The cover:\n[The tool also gave an image, which cannot be shown here.]\nIt is blue.",
        ),
        (
            [
                types.AudioContent(data="AA==", mime_type="audio/wav"),
                types.EmbeddedResource(resource=types.BlobResourceContents(uri="book://emma", blob="AA==")),
            ],
            None,
            "[The tool also gave audio, which cannot be shown here.]\n"
            "[The tool also gave the file book://emma, which cannot be shown here.]",
        ),
    ],
)
async def test_the_model_gets_all_that_the_server_wrote_once(serve, pod, content, structured, told):
    async def call_tool(context, params):
        is_error = params.name == "fail"
        return types.CallToolResult(content=content, structured_content=structured, is_error=is_error)

    lib = pod(serve(Server("parts", on_call_tool=call_tool)).url)

    assert await lib.call() == told
    with pytest.raises(CallFailed) as failure:
        await lib.call("fail")
    assert failure.value.output == told


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("lend", b'{"title": "Atlas"}', "'lend' failed: .*Atlas is for reference only"),
        ("gone", b"{}", "'gone' failed"),
        ("find", b"[]", "not a JSON object"),
    ],
)
async def test_an_error_fails_the_call(serve, pod, tool, arguments, message):
    with pytest.raises(CallFailed, match=message):
        await pod(serve().url).call(tool, arguments)


async def test_allowed_tools_is_checked_again_at_the_call(serve, pod):
    served = serve()
    with pytest.raises(CallFailed, match="'lend' among its allowed_tools"):
        await pod(served.url, allowed_tools=["find"]).call("lend")
    assert served.requests == []


@pytest.mark.parametrize("has_listed", [True, False])
async def test_arguments_are_repeated_as_headers_where_the_tool_asks_for_that(serve, pod, has_listed):
    served = serve(intercept=on("initialize", Response("", 400)))
    lib = pod(served.url)
    if has_listed:
        await lib.discover()
    for branch in ("East", "West"):
        assert await lib.call("hours", f'{{"branch": "{branch}"}}'.encode()) == f"{branch} opens at nine."

    sent = [each.headers.get("mcp-param-branch") for each in served.seen("tools/call")]
    assert sent == [None] * (not has_listed) + ["East", "West"]
    assert len(served.seen("tools/list")) == 1


async def test_images_and_pdfs_reach_the_model_in_their_places(serve, pod):
    def file(kind):
        return types.EmbeddedResource(
            resource=types.BlobResourceContents(uri="book://a/b", blob="AA==", mime_type=kind)
        )

    async def call_tool(context, params):
        image = types.ImageContent(data="AQ==", mime_type="image/png")
        content = [image, text("and"), file("image/jpeg"), file("application/pdf"), file("image/tiff")]
        return types.CallToolResult(content=content, structured_content={"count": 4})

    ended = await pod(serve(Server("parts", on_call_tool=call_tool)).url).result()
    assert json.loads(ended.result.value) == [
        {"type": "image", "image_url": "data:image/png;base64,AQ=="},
        {"type": "text", "text": "and"},
        {"type": "image", "image_url": "data:image/jpeg;base64,AA=="},
        {"type": "file", "filename": "b", "file_data": "data:application/pdf;base64,AA=="},
        {"type": "text", "text": "[The tool also gave the file book://a/b, which cannot be shown here.]"},
        {"type": "text", "text": '{"count":4}'},
    ]


async def test_a_result_may_be_as_large_as_the_limit(serve, pod):
    lib = pod(serve().url)
    assert await lib.call("pages", b'{"length": 2000000}', max_bytes=4_000_000) == "é" * 2_000_000
    with pytest.raises(CallLost, match="is 1,002 bytes, and the limit is 1,000"):
        await lib.call("pages", b'{"length": 501}', max_bytes=1000)


def endless(media_type, chunk):
    async def chunks():
        while True:
            yield chunk * 10_000
            await asyncio.sleep(0)

    return StreamingResponse(chunks(), media_type=media_type)


@pytest.mark.parametrize(
    "answer",
    [
        endless("application/json", b" "),
        endless("text/event-stream", b"data: more\n"),
        Response(gzip.compress(b" " * 10**7), 200, {"Content-Encoding": "gzip"}, "application/json"),
    ],
)
async def test_a_server_that_floods_is_cut_off(serve, pod, answer):
    with pytest.raises(CallLost, match=r"sent far more.*1,000 bytes"):
        await pod(serve(intercept=on("tools/call", answer)).url).call(max_bytes=1000)


async def test_a_refused_connection_fails_the_call(pod):
    with pytest.raises(CallFailed, match="'lib' cannot be reached"):
        await pod(f"http://127.0.0.1:{unused_port()}/mcp").call()


async def test_a_timeout_before_the_call_leaves_fails_it(serve, pod):
    served = serve(intercept=on("server/discover", silence))
    with pytest.raises(CallFailed, match=r"no answer in 0\.5 s"):
        await pod(served.url, timeout_seconds=0.5).call()
    assert served.seen("tools/call") == []


async def test_a_timeout_after_the_call_has_left_loses_it(serve, pod):
    with pytest.raises(CallLost, match="no answer in 2 s") as lost:
        await pod(serve().url, timeout_seconds=2).call("stall", b"{}")
    assert lost.value.timed_out


async def test_a_server_that_never_confirms_the_end_of_a_session_loses_no_result(serve, pod):
    def intercept(seen):
        return silence if seen.verb == "DELETE" else WITH_SESSIONS(seen)

    served = serve(intercept=intercept)
    lib = pod(served.url)
    assert await lib.call() == "Emma is on shelf 4."
    await lib.servers.aclose()
    await until(lambda: served.requests[-1].verb == "DELETE")


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (Response("", 429), CallFailed),
        (Response("", 500), CallFailed),
        (Response("{", media_type="application/json"), CallLost),
        (Response("", 202), CallLost),
        (Response("", 504), CallLost),
        (Response(": working\n\n", media_type="text/event-stream"), CallLost),
    ],
)
async def test_a_call_is_lost_unless_the_server_says_that_it_failed(serve, pod, answer, outcome):
    served = serve(intercept=on("tools/call", answer))
    with pytest.raises(outcome, match="'lib'"):
        await pod(served.url).call()
    assert len(served.seen("tools/call")) == 1


async def test_a_server_that_exits_loses_its_calls_and_works_after_a_restart(spawn, pod):
    process, port = spawn(sys.executable, library.__file__, "0")
    lib = pod(f"http://127.0.0.1:{port}/mcp")
    beside = asyncio.create_task(lib.call("stall", b"{}"))
    assert await asyncio.to_thread(process.stdout.readline) == "stalling\n"

    for call in (lib.call("exit", b"{}"), beside):
        with pytest.raises(CallLost, match="'lib' lost the connection") as lost:
            await call
        assert not lost.value.timed_out

    process.wait()
    spawn(sys.executable, library.__file__, port)
    assert await lib.call() == "Emma is on shelf 4."


@pytest.mark.parametrize("revision", ["stateless", "with sessions"])
async def test_a_cancel_reaches_the_server(serve, pod, revision):
    server, events = library.library(), []

    @server.tool()
    async def wait():
        events.append("started")
        try:
            await asyncio.Event().wait()
        finally:
            events.append("stopped")

    served = serve(server, intercept=revision != "stateless" and WITH_SESSIONS)
    call = asyncio.create_task(pod(served.url).call("wait", b"{}"))
    await until(lambda: events)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await until(lambda: events == ["started", "stopped"])
