"""Listing an MCP server's tools: their names, pages and schemas, and servers that are down."""

import re

import pytest
from starlette.responses import HTMLResponse, JSONResponse

from agentengine._internal.errors import SetupError
from agentengine._internal.specs import McpTool
from tests.mcp_tools.servers import listing, on, paged, silence, unused_port


async def test_tools_are_named_for_their_server_and_sorted(serve, pod):
    others = {"annex": {"url": serve(paged(["zip"])).url}}
    tools = await pod(serve().url, allowed_tools=["lend", "find", "echo"], others=others).discover()

    assert [(tool.name, tool.rerunnable) for tool in tools] == [
        ("annex__zip", False),
        ("lib__echo", True),
        ("lib__find", True),
        ("lib__lend", False),
    ]
    schema = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    assert tools[2] == McpTool("lib__find", "lib", "find", "Say where a book is.", schema, True)


async def test_an_empty_allowed_list_allows_nothing(serve, pod):
    assert await pod(serve().url, allowed_tools=[]).discover() == []


async def test_an_allowed_tool_is_found_on_the_second_page(serve, pod):
    tools = await pod(serve(paged(["a"], ["b"], ["c"])).url, allowed_tools=["b"]).discover()
    assert [tool.name for tool in tools] == ["lib__b"]


@pytest.mark.parametrize("key", ["allowed_tools", "blocked_tools", "require_approval"])
async def test_a_tool_that_agent_yaml_lists_and_the_server_lacks_is_named(serve, pod, key):
    with pytest.raises(SetupError, match=f"'lib' lacks 'fnid' of its {key}.*has: 'find'"):
        await pod(serve().url, **{key: ["lend", "fnid"]}).discover()


async def test_a_tool_with_an_invalid_header_argument_is_left_out(serve, pod, caplog):
    def marked(kind):
        return {"name": kind, "inputSchema": {"properties": {"a": {"type": kind, "x-mcp-header": "A"}}}}

    served = serve(intercept=listing([marked("number"), marked("string")]))
    assert [tool.name for tool in await pod(served.url).discover()] == ["lib__string"]
    assert "'lib' has a tool, 'number', that is left out" in caplog.text


async def test_a_cursor_that_repeats_is_an_error(serve, pod):
    with pytest.raises(SetupError, match="'lib' repeats a cursor"):
        await pod(serve(intercept=listing([], nextCursor="again")).url).discover()


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param({None: ("a", ""), "": ("b", "2"), "2": ("c", None)}, id="an empty cursor leads on"),
        pytest.param({None: ("a", ""), "": ("", "2"), "2": ("bc", None)}, id="to an empty page"),
        pytest.param({None: ("abc", ""), "": ("abc", "")}, id="or stands for none"),
        pytest.param({None: ("a", "2"), "2": ("bc", ""), "": ("a", "2")}, id="after several pages"),
        pytest.param({None: ("ab", "2"), "2": ("bc", None)}, id="pages overlap"),
    ],
)
async def test_each_tool_is_listed_once_however_the_server_pages(serve, pod, pages):
    def intercept(seen):
        names, following = pages[seen.message.get("params", {}).get("cursor")]
        return listing([{"name": name} for name in names], nextCursor=following)(seen)

    tools = await pod(serve(intercept=intercept).url).discover()
    assert [tool.name_on_server for tool in tools] == ["a", "b", "c"]


async def test_pages_and_tools_are_limited(serve, pod):
    url = serve(paged(["a", "b"], ["c"], ["d"])).url
    assert len(await pod(url, max_pages=3, max_tools=4).discover()) == 4
    with pytest.raises(SetupError, match=r"'lib' lists more than 2 pages.*--max-mcp-pages"):
        await pod(url, max_pages=2).discover()
    with pytest.raises(SetupError, match=r"'lib' lists more than 3 tools.*--max-mcp-tools"):
        await pod(url, max_tools=3).discover()


async def test_names_are_made_valid_and_stable(serve, pod):
    names = ["shelf.é/list", "x" * 59, "x" * 70 + "a", "x" * 70 + "b"]
    tools = await pod(serve(paged(names)).url).discover()

    given = {tool.name_on_server: tool.name for tool in tools}
    assert given[names[0]] == "lib__shelf___list"
    assert given[names[1]] == "lib__" + names[1]
    assert len(set(given.values())) == 4
    assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in given.values())
    [alone] = await pod(serve(paged(names[3:])).url).discover()
    assert alone.name == given[names[3]]


async def test_names_that_collide_are_an_error_until_one_is_left_out(serve, pod):
    url = serve(paged(["a.b", "a_b"])).url
    with pytest.raises(SetupError, match=r"'a\.b'.*'a_b'.*both be called 'lib__a_b'"):
        await pod(url).discover()
    [tool] = await pod(url, allowed_tools=["a.b"]).discover()
    assert (tool.name, tool.name_on_server) == ("lib__a_b", "a.b")


@pytest.mark.parametrize("schema", [{"type": "object"}, {}, None])
async def test_a_schema_with_no_properties_gets_what_providers_need(serve, pod, schema):
    [tool] = await pod(serve(intercept=listing([{"name": "t", "inputSchema": schema}])).url).discover()
    assert tool.parameters == {"type": "object", "properties": {}}


async def test_every_array_gets_the_items_that_openai_insists_on(serve, pod):
    def schema(**items):
        array = {"type": "array", **items}
        properties = {
            "type": array,
            "rows": {"type": "array", "items": array},
            "maybe": {"anyOf": [{"type": ["array", "null"], **items}, True]},
            "data": {"default": {"type": "array"}},
        }
        return {"type": "object", "properties": properties, "$defs": {"list": array}}

    [tool] = await pod(serve(intercept=listing([{"name": "t", "inputSchema": schema()}])).url).discover()
    assert tool.parameters == schema(items={})


async def test_a_valid_schema_is_kept_as_it_is(serve, pod):
    schema = {
        "type": "object",
        "properties": {"name": {"$ref": "#/$defs/word"}, "$ref": {"type": "string"}, "next": {"$ref": "#"}},
        "$defs": {"word": {"type": "string", "pattern": r"^\p{L}+$"}},
    }
    [tool] = await pod(serve(intercept=listing([{"name": "t", "inputSchema": schema}])).url).discover()
    assert tool.parameters == schema


@pytest.mark.parametrize(
    ("schema", "fault"),
    [
        ({"type": "array"}, "does not describe an object"),
        ("text", "does not describe an object"),
        ({"properties": {"a": {"type": "txt"}}}, "is not valid JSON Schema at $.properties.a.type"),
        ({"$schema": []}, "is not valid JSON Schema"),
    ],
)
async def test_a_bad_schema_is_an_error_unless_its_tool_is_left_out(serve, pod, schema, fault):
    tools = [{"name": "good", "inputSchema": {"type": "object"}}, {"name": "bad", "inputSchema": schema}]
    url = serve(intercept=listing(tools)).url
    with pytest.raises(SetupError, match=re.escape(f"'lib' has a tool, 'bad', whose input schema {fault}")):
        await pod(url).discover()
    assert len(await pod(url, allowed_tools=["good"]).discover()) == 1


async def test_each_server_that_is_down_is_named(pod):
    url = f"http://127.0.0.1:{unused_port()}/mcp"
    tools = await pod(url, allowed_tools=["find", "lend"], others={"annex": {"url": url}}).discover()
    assert [tool.name for tool in tools] == ["annex__unavailable", "lib__find", "lib__lend"]
    assert all(f"'{tool.server}' cannot be reached" in tool.outage for tool in tools)


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_server_that_is_overloaded_counts_as_down(serve, pod, status):
    assert f"HTTP {status}" in await pod(serve(intercept=lambda seen: HTMLResponse("", status)).url).outage()


@pytest.mark.parametrize("method", ["server/discover", "tools/list"])
async def test_a_silent_server_runs_out_of_time(serve, pod, method):
    outage = await pod(serve(intercept=on(method, silence)).url, timeout_seconds=0.5).outage()
    assert re.search(r"'lib' gave no answer in 0\.5 s.*timeout_seconds", outage)


@pytest.mark.parametrize(
    ("intercept", "fault"),
    [
        (lambda seen: HTMLResponse("<p>Welcome</p>"), "text/html"),
        (lambda seen: HTMLResponse("", 404), "HTTP 404"),
        (lambda seen: JSONResponse({"hello": 1}), "not valid MCP"),
        (listing([{"title": "nameless"}]), "missing required field `name`"),
    ],
)
async def test_an_address_that_does_not_speak_mcp_is_an_error(serve, pod, intercept, fault):
    with pytest.raises(SetupError, match=f"'lib'.*{fault}"):
        await pod(serve(intercept=intercept).url).discover()
