"""`call_tool`, on tools that are written for the plain SDK."""

import asyncio
from dataclasses import dataclass, field
from datetime import date

import pytest
from agents import FunctionTool, ModelBehaviorError, RunContextWrapper, function_tool
from agents.tool_context import ToolContext

from agentengine import durable
from agentengine_testing import call_tool


@dataclass
class Diary:
    days: list[date] = field(default_factory=list)


@function_tool(needs_approval=True)
def book(ctx: RunContextWrapper[Diary], day: date, context: str = "work") -> dict:
    if day in ctx.context.days:
        raise LookupError("That day is taken.")
    ctx.context.days.append(day)
    return {"weekday": day.isoweekday(), "for": context}


@function_tool
async def whereabouts(ctx: ToolContext) -> object:
    return ctx.tool_name, asyncio.get_running_loop()


@pytest.mark.parametrize("day", [date(2028, 2, 29), "2028-02-29"])
def test_the_tool_changes_the_tests_own_context_and_its_result_comes_as_it_is(day):
    diary = Diary()
    assert call_tool(book, diary, day=day, context="leave") == {"weekday": 2, "for": "leave"}
    assert diary.days == [date(2028, 2, 29)]


async def test_an_exception_reaches_the_test_and_the_tool_keeps_its_error_function():
    diary = Diary([date(2028, 2, 29)])
    with pytest.raises(LookupError, match="That day is taken"):
        call_tool(book, diary, day="2028-02-29")
    arguments = '{"day": "2028-02-29"}'
    call = ToolContext(diary, tool_name="book", tool_call_id="call_1", tool_arguments=arguments)
    assert (await book.on_invoke_tool(call, arguments)).startswith("An error occurred")


def test_arguments_that_a_model_could_not_get_past_the_tool_are_refused():
    with pytest.raises(ModelBehaviorError, match="book"):
        call_tool(book, Diary(), day="soon")


def test_async_tools_share_one_loop():
    name, loop = call_tool(whereabouts)
    assert (name, loop) == ("whereabouts", call_tool(whereabouts)[1])


def test_a_hand_built_tool_gets_its_arguments_as_json():
    async def echo(ctx, arguments):
        return arguments

    assert call_tool(FunctionTool("echo", "Echo.", {}, echo), text="é") == '{"text":"é"}'


def test_another_function_is_refused_with_the_fix():
    with pytest.raises(TypeError, match="call any other function directly"):
        call_tool(len)


@pytest.fixture
def agent_engine_dir(tmp_path):
    (tmp_path / "agent.yaml").write_text("entrypoint: main:desk")
    return tmp_path


def test_a_workflow_tool_is_refused_with_the_fix(as_user):
    @durable.workflow
    async def wait_a_day() -> None:
        await durable.sleep(86_400)

    fix = r"'wait_a_day' is marked @durable.workflow.*agent_engine fixture.*Call\('wait_a_day'"
    with pytest.raises(TypeError, match=fix):
        call_tool(function_tool(wait_a_day))
    with pytest.raises(TypeError, match=fix):
        as_user("ada").call(wait_a_day)
