"""Tools that the provider runs: their items and files, and when a call that offers one is sent again."""

import base64
import mimetypes
import socket

import pytest
from agents import (
    CodeInterpreterTool,
    HostedMCPTool,
    ModelSettings,
    OpenAIResponsesModel,
    WebSearchTool,
)
from openai import AsyncOpenAI

from agentengine._internal.config.manifest import Manifest
from agentengine._internal.items import decode, user_message
from agentengine_adapter.native_tools import describe
from agentengine_testing import Citation, Fail, Hosted, Image, Pause, RawEvents, Reply
from tests.models.calling import KEY, kinds, outcome, plain_spec, responses_to, stream_of, texts

MANIFEST = Manifest(entrypoint="desk:desk")
SEARCH = describe(WebSearchTool(), None, MANIFEST)
CODE = describe(
    CodeInterpreterTool({"type": "code_interpreter", "container": {"type": "auto"}}), None, MANIFEST
)
SEARCHING, CODING = (plain_spec(tools=[tool], model_at="own") for tool in (SEARCH, CODE))

CREATED = {"type": "response.created", "response": {"id": "r", "output": []}}
RUNNING = {
    "type": "response.output_item.added",
    "output_index": 0,
    "item": Hosted("code_interpreter_call")._item,
}
REMINDED = RUNNING | {"item": {"type": "current_time_reminder", "id": "t"}}
LIMITED = {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}
HOSTED = [
    *("compaction", "web_search_call", "file_search_call", "code_interpreter_call", "mcp_list_tools"),
    *("mcp_call", "mcp_approval_request", "tool_search_call", "tool_search_output", "novel_call"),
]


@pytest.fixture
def models(pod, responses_model):
    return pod(own=responses_model, is_app=False)


def about_tries(responses):
    return [kind for kind in kinds(responses) if kind not in ("delta", "heartbeat")]


async def test_nothing_is_sent_until_the_engine_has_accepted_the_try(provider, models):
    provider.script("Hi")
    async with stream_of(models, CODING) as stream:
        assert kinds([await anext(stream)]) == ["starting"]
        # A whole call on the same model passes it.
        assert kinds(await responses_to(models, SEARCHING))[-1] == "output"

    assert [each.tool_names for each in provider.requests] == [["web_search"]]


@pytest.mark.parametrize(
    "step",
    [Fail(429), Fail(529), RawEvents(CREATED, LIMITED), RawEvents(CREATED, REMINDED, LIMITED)],
    ids=["429", "529", "429 in a stream", "429 after an item that is no call"],
)
async def test_a_try_that_surely_did_nothing_is_repeated_after_a_new_start(provider, models, step):
    provider.script(step, "Hi")

    assert about_tries(await responses_to(models, CODING)) == ["starting", "failed_try", "starting", "output"]


async def test_a_refused_connection_surely_did_nothing(provider, pod):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with AsyncOpenAI(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}", api_key=KEY) as client:
            told = await responses_to(pod(own=OpenAIResponsesModel("m", client)), CODING)

    assert about_tries(told) == ["starting", "failed_try"] * 2 + ["starting", "failure"]
    assert told[-1].failure.code == "llm_invocation_failed"


@pytest.mark.parametrize(
    "step",
    [
        Fail(408),
        Fail(500),
        Fail(503),
        Reply("Hel", cut=True),
        lambda request: Reply(Pause()),
        RawEvents(CREATED, {"type": "error", "code": "server_error", "message": "Lost."}),
        RawEvents(CREATED, RUNNING, LIMITED),
    ],
    ids=["408", "500", "503", "cut", "silent", "error in a stream", "429 after code has run"],
)
async def test_a_try_that_may_have_run_a_tool_is_an_unknown_outcome_unless_the_tool_is_harmless(
    provider, models, step
):
    provider.script(step, step, "Hi")

    # The limit is long enough that a busy machine does not make the good answer count as silent.
    *told, last = await responses_to(models, CODING, silence_seconds=2)
    searched = await responses_to(models, SEARCHING, silence_seconds=2)

    assert (about_tries(told), last.failure.code, last.raised) == (["starting"], "outcome_unknown", b"")
    assert "code_interpreter: {on_unknown_outcome: rerun}" in last.failure.message
    assert about_tries(searched) == ["failed_try", "output"]


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (Fail(400), "llm_invocation_failed"),
        (Reply(refusal="No."), "agent_error"),
        (Reply(Hosted("code_interpreter_call"), refusal="No."), "outcome_unknown"),
    ],
)
async def test_a_refusal_is_an_ordinary_error_unless_a_tool_ran_first(provider, models, step, code):
    provider.script(step)

    assert (await outcome(models, CODING)).failure.code == code


@pytest.mark.parametrize("keep", [True, False])
async def test_hosted_items_stay_whole_and_can_be_sent_back_unstored(provider, pod, responses_model, keep):
    models = pod(own=responses_model, durability={"reasoning": "keep" if keep else "drop"})
    hosted = [*map(Hosted, HOSTED), Image(b"picture")]
    provider.script(Reply(*hosted[1:], "Hi", reasoning="Hmm."), Reply(hosted[0], "Hi"), "Bye")
    conversation = [user_message("Hello")]

    for _ in range(3):
        conversation += decode((await outcome(models, SEARCHING, items=conversation)).output.items)

    sent = provider.requests[-1].body
    by_type = {item.get("type"): item for item in sent["input"]}
    assert (sent["store"], provider.faults(), "reasoning" in by_type) == (False, [], keep)
    for each in hosted:
        item = by_type[each._item["type"]]
        assert item == each._item | {"id": item["id"]}
        assert item["id"].startswith(each._prefix + "_")


@pytest.mark.parametrize(
    ("left", "own", "sent"),
    [
        (0, {}, None),
        (3, {}, 3),
        (3, {"extra_args": 2}, 2),
        (3, {"extra_args": 9}, 3),
        (3, {"extra_body": 9}, 3),
    ],
)
async def test_the_provider_is_told_how_many_calls_the_budget_allows(
    provider, pod, responses_model, left, own, sent
):
    settings = ModelSettings(**{field: {"max_tool_calls": limit} for field, limit in own.items()})
    spec = plain_spec(tools=[SEARCH], model_at="own", settings_at=("settings",))
    provider.script("Hi")

    await outcome(pod(own=responses_model, settings=settings), spec, max_hosted_calls=left)

    assert provider.requests[0].body.get("max_tool_calls") == sent


async def test_cited_files_are_fetched_as_far_as_they_fit(provider, models):
    table, large, last = b"a,b\n1,2\n", b"x" * 1000, b"end"
    cited = [
        Citation(data=table, filename="table.csv", file_id="table"),
        Citation(data=table, filename="table.csv", file_id="table"),
        Citation(data=large, filename="large.png", file_id="large"),
        Citation(type="container_file_citation", filename="gone.txt", file_id="gone"),
        Citation(data=last, filename="data:text/html,last", file_id="last"),
    ]
    provider.script(Reply(Hosted("code_interpreter_call"), "Done.", *cited))

    output = (await outcome(models, CODING, max_file_bytes=500)).output

    assert dict(output.files) == {
        "table": f"data:text/csv;base64,{base64.b64encode(table).decode()}",
        "last": f"data:application/octet-stream;base64,{base64.b64encode(last).decode()}",
    }
    too_large, gone = output.notes
    assert "'large.png'" in too_large and "larger than" in too_large
    assert "'gone.txt'" in gone and "404" in gone
    assert texts(output) == ["Done."]


async def test_a_cited_spreadsheet_has_its_type_where_the_system_lists_none(provider, models, monkeypatch):
    # Python's own table is all that a slim container image has.
    monkeypatch.setattr(mimetypes, "guess_type", mimetypes.MimeTypes().guess_type)
    cited = Citation(data=b"PK", filename="Sales.XLSX", file_id="sales")
    provider.script(Reply(Hosted("code_interpreter_call"), "Done.", cited))

    output = (await outcome(models, CODING, max_file_bytes=500)).output

    media_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
    assert dict(output.files) == {"sales": f"data:{media_type};base64,UEs="}


async def test_an_error_does_not_quote_a_hosted_servers_token(provider, pod, responses_model):
    config = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.invalid/"}
    tool = HostedMCPTool(config | {"headers": {"X-Token": "planted-token-81c2"}})
    provider.script(Fail(424, "The server refused planted-token-81c2."))

    spec = plain_spec(tools=[describe(tool, "shop", MANIFEST)], model_at="own")
    last = await outcome(pod(own=responses_model, shop=tool), spec)

    assert "The server refused [redacted]" in last.failure.message
    assert b"planted-token" not in last.SerializeToString()
