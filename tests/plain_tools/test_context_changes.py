"""A tool's changes to its copy of the run context reach the runtime, or its activity says why not."""

import ast

import pytest

from agentengine_testing import Call, Reply
from tests.apps.turns import answer, calls, failure
from tests.plain_tools.conftest import MANIFEST
from tests.support.stack import API_KEY, outputs


def change(statement):
    return Call("change", {"statement": statement})


def context_after(stack, *first_calls, **context):
    """The runtime's context after one response's calls, and the notes on them."""
    stack.script(Reply(*first_calls), Call("show"), "done")
    turn = stack.invoke(context=context)
    assert answer(turn) == "done"
    notes = [note for call in calls(stack, turn) for note in call.get("notes", ())]
    return ast.literal_eval(outputs(stack.requests[-1])[-1]), notes


def test_parallel_appends_to_a_list_that_only_has_its_default_are_all_kept(stack):
    context, notes = context_after(stack, *(change(f"ctx.context.items.append('{each}')") for each in "ab"))
    assert (context["items"][0], sorted(context["items"][1:]), notes) == ("bag", ["a", "b"], [])


def test_a_context_that_is_assigned_is_compared_with_the_old_one(stack):
    assert context_after(stack, change("ctx.context = Basket('bob', key=ctx.context.key)"), owner="ada") == (
        {"owner": "bob"},
        [],
    )


@pytest.mark.parametrize(("tool", "item"), [("fail_politely", "receipt"), ("dawdle", "unwound")])
def test_changes_are_kept_when_the_tool_raises_or_times_out(stack, tool, item):
    assert context_after(stack, Call(tool), items=[]) == ({"items": [item]}, [])


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("ctx.context.key = pydantic.SecretStr('new')", "run context's key was not kept"),
        ("ctx.context.extras['lock'] = threading.Lock()", "run context's extras was not kept"),
        ("ctx.context.novel = 1", "run context's novel was not kept"),
        ("ctx.context = threading.Lock()", "another object in place of the run context"),
    ],
)
def test_a_change_that_cannot_cross_is_noted_and_harms_nothing_else(stack, statement, words):
    context, [note] = context_after(stack, change(f"ctx.context.owner = 'bob'; {statement}"), extras={"a": 1})
    assert context == {"extras": {"a": 1}, "owner": "bob"}
    assert words in note


@pytest.mark.parametrize("settings", [{}, {"context": "tests.plain_tools.app:Client"}], ids=["dict", "class"])
def test_a_default_that_holds_a_secret_stays_in_the_pod_when_it_is_changed(own_stack, settings):
    stack = own_stack(manifest=MANIFEST | settings)
    stack.script(Call("add_header"), "done")
    turn = stack.invoke()
    [note] = calls(stack, turn)[0]["notes"]
    assert "run context's headers was not kept" in note
    assert stack.sql("SELECT context FROM turns") == [(b'{"calls":1}',)]
    assert API_KEY.encode() not in stack.stored_bytes()


def test_changes_count_towards_the_size_limit(stack):
    stack.script(change("ctx.context.owner = 'x' * 6000"), "never asked")
    assert "with its changes to the context" in failure(stack.invoke(), "too_large")


@pytest.mark.parametrize(
    ("tool", "code", "words"),
    [
        ("balance", "invalid_input", "class Account, and this one does not fit: number: Field required"),
        ("connect", "unsupported_configuration", "Connected.lock is secret or has no JSON form"),
    ],
)
def test_a_context_that_cannot_be_made_fails_the_turn_before_the_tool_runs(stack, tool, code, words):
    stack.script(Call(tool), "never asked")
    turn = stack.invoke()
    assert words in failure(turn, code)
    assert (calls(stack, turn)[0]["started_at"], stack.effects()) == (None, [])


APP = """
import dataclasses

from agents import Agent, RunContextWrapper

from agent_engine_sdk_openai_agents import App
from tests.plain_tools.app import Basket

app = App("baskets")


@dataclasses.dataclass
class GiftBasket(Basket):
    ribbon: str = "red"


@app.tool()
def add(ctx: RunContextWrapper[Basket], item: str) -> list:
    ctx.context.items.append(item)
    return [ctx.context.ribbon, *ctx.context.items]


@app.entrypoint
def build():
    return Agent(name="desk", model=app.llm("scripted"), tools=app.tools())
"""


def test_an_app_tool_takes_the_context_in_the_subclass_that_agent_yaml_names(own_stack, tmp_path):
    (tmp_path / "baskets.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "baskets:app", "context": "baskets:GiftBasket"})
    stack.script(Call("add", {"item": "tea"}), Call("add", {"item": "jam"}), "done")
    assert answer(stack.invoke()) == "done"
    assert outputs(stack.requests[-1]) == ['["red","bag","tea"]', '["red","bag","tea","jam"]']
