"""Ordinary Python around the Runner ends as it does under the plain SDK, also when it is cut everywhere."""

import asyncio
import inspect
import json
import os
import pkgutil

import agents
import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.plain.apps.common import without_ids
from tests.support.libraries import require_library
from tests.support.stack import text_of, until
from tests.workflows.stack import echo, output

MODULE = "runs"


def model(request):
    message = request.user_messages[-1]
    if message == "refuse":
        return Fail(400)
    calls = {"look": Call("lookup", {"item": "a"}, "c1"), "remember": Call("remember", {"note": "tea"}, "c2")}
    return calls[message] if message in calls and not request.tool_outputs else echo(request)


def plainly(environ, entrypoint):
    """Runs in the oracle's process."""
    os.environ.update(environ)
    agents.set_tracing_disabled(True)
    # A client keeps its connections, and each of these programs has an event loop of its own.
    agents.models.openai_provider._http_client = None
    function = pkgutil.resolve_name(entrypoint)
    asyncio.set_event_loop(asyncio.new_event_loop())
    try:
        return asyncio.run(function()) if inspect.iscoroutinefunction(function) else function()
    except SystemExit:
        return None


def sent(stack):
    def essence(request):
        body = request.body
        items = [
            {name: value for name, value in item.items() if name != "status"}
            for item in without_ids(body.get("input") or body["messages"])
        ]
        settings = [body.get(name) for name in ("model", "temperature", "reasoning", "text")]
        key = request.headers["authorization"]
        return json.dumps([request.path, key, settings, items], sort_keys=True)

    return sorted(map(essence, stack.requests))


@pytest.mark.parametrize(
    "name",
    [
        "main",
        "gathered",
        "as_they_complete",
        "task_group",
        "synchronous",
        "with_its_own_loop",
        "streamed",
        "with_options",
        "catching",
        "remembering",
        "remembering_through_aiosqlite",
        "with_models_made_here",
        "with_a_providers_defaults",
        "exiting",
        "leaving_a_task",
    ],
)
def test_a_workflow_ends_as_under_the_plain_sdk(stack, name):
    if name == "remembering_through_aiosqlite":
        require_library("aiosqlite", "sqlalchemy")
    stack.script(*[model] * 30)
    expected = stack.oracle.submit(plainly, stack.environ, f"{stack.module}:{name}").result()
    requests, effects = sent(stack), stack.ran()
    stack.use(name)

    for is_cut in (False, True):
        stack.reset()
        stack.script(*[model] * 30)
        if is_cut:
            stack.cut_everywhere()
        turn = stack.start()

        assert output(turn) == expected
        assert (sent(stack), stack.ran()) == (requests, effects)
        assert (turn["attempts"] > 1) == is_cut


def test_a_set_of_tasks_has_the_same_order_on_replay(stack):
    stack.echo()
    stack.cut_everywhere()

    assert sorted(output(stack.start("in_a_sets_order")).replace("re: ", "")) == list("abcdefgh")
    assert len(stack.requests) == 10


def test_run_sync_works_in_more_threads_than_a_default_executor_has(stack):
    stack.echo()
    stack.cut_everywhere()

    assert output(stack.start("in_threads")) == [f"re: re: {each}" for each in "abcdefgh"]
    assert len(stack.requests) == 16


def test_each_run_records_its_own_context(stack):
    stack.echo()
    stack.cut_everywhere()

    ada, bo = output(stack.start("with_contexts_that_vary"))

    assert ada.startswith("re: Ada ") and bo.startswith("re: Bo ") and ada.split()[2] != bo.split()[2]
    assert len(stack.requests) == 4


def test_each_runs_text_has_a_source_of_its_own(stack):
    stack.echo()
    stack.use("task_group")

    stream = stack._events("POST", "/invoke/stream", json={})
    events = stream.read_all()

    paths = [f"run:writer#{number}" for number in range(6)]
    for seen in (events, stack.watch(stream.execution_id).read_all()):
        texts = [text_of(seen, path) for path in paths]
        assert texts[:3] == ["re: a", "re: b", "re: c"]
        assert sorted(texts[3:]) == ["re: re: a", "re: re: b", "re: re: c"]
        for path in paths:
            own = [each for each in seen if each["metadata"].get("tool_call_id") == path]
            assert {each["metadata"]["source"] for each in own} == {path.removeprefix("run:")}
            assert (own[0]["chunk_type"], own[-1]["chunk_type"]) == ("subagent_start", "subagent_end")
        assert seen[-1]["metadata"]["output"] == json.loads(seen[-1]["content"]) == sorted(texts[3:])
    assert stack.execution(stream.execution_id)["usage"]["total_tokens"] == 6 * 15


@pytest.mark.parametrize(
    ("how", "replies", "is_shown"),
    [
        ({}, ["Fine."], True),
        ({"streamed": True}, ["Fine."], True),
        ({}, [Reply("Unchecked.", Call("lookup", {"item": "a"})), "Fine."], True),
        ({"type": "card"}, ['{"number": "4471", "holder": "Zo\\u00eb"}'], True),
        ({"type": "list"}, ['{"response": [1, 2]}'], True),
        ({}, ["A secret."], False),
        ({"streamed": True}, ["A secret."], False),
        ({"tools": "stop_on_first_tool"}, [Reply("Unchecked.", Call("lookup", {"item": "a"}))], False),
        ({"type": "card"}, ['{"holder": "Bo", "number": "4471"}'], False),
        ({"type": "card"}, ['{"holder": "Ada", "number": "secret", "number": "4471"}'], False),
    ],
)
@pytest.mark.parametrize("is_cut", [False, True])
def test_callers_get_a_guarded_runs_answer_once_it_has_passed(stack, how, replies, is_shown, is_cut):
    stack.script(*replies)
    stack.use("guarded")
    if is_cut:
        stack.cut_everywhere()

    stream = stack._events("POST", "/invoke/stream", json={"input": how})
    events = stream.read_all()

    assert events[-1]["chunk_type"] == "done"
    for seen in (events, stack.watch(stream.execution_id).read_all()):
        texts = [
            (each["metadata"]["source"], each["content"]) for each in seen if each["chunk_type"] == "text"
        ]
        assert texts == [("clerk#0", replies[-1])] * is_shown
        assert seen[-2]["chunk_type"] == "subagent_end"


def test_a_run_that_times_out_is_stopped_and_can_be_tried_again_with_the_same_input(stack):
    stalled, last = Pause(), Pause()
    stack.script(Reply("so ", stalled), echo, Reply("Done.", last))
    turn = stack.start("with_a_timeout", wait=False)

    stalled.wait_abandoned()
    last.wait_reached()
    stack.restart("runtime")
    last.release()

    assert output(stack.ended(turn)) == "Done."
    assert stack.inputs() == ["slow", "slow", "re: slow"]
    assert [status for _, status in stack.statuses(turn, "run")] == ["cancelled", "completed", "completed"]


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_cancelled_run_takes_back_its_text(stack, is_cut):
    stalled, fast = Pause(), Pause()
    stack.script(Reply("so far", stalled), when="slow")
    stack.script(Reply(fast, "quick"), echo)
    stack.use("racing")
    if is_cut:
        stack.cut_everywhere()
    stream = stack._events("POST", "/invoke/stream", json={})
    until(lambda: stream.read_until(lambda _: any(each["content"] == "so far" for each in stream.seen)))
    [slow] = [each["metadata"]["tool_call_id"] for each in stream.seen if each["content"] == "so far"]

    fast.release()
    events = stream.read_all()

    assert (events[-1]["content"], text_of(events, slow)) == ("re: quick", "")
    stalled.wait_abandoned()
    assert sorted(stack.inputs()) == ["fast", "quick", "slow"]
