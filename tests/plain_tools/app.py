"""A plain agent whose tools show what the pod gives them."""

import asyncio
import dataclasses
import datetime
import itertools
import os
import threading
import types

import pydantic
from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Runner,
    ToolOutputImage,
    ToolOutputText,
    function_tool,
)
from agents.tool_context import ToolContext

from agentengine import durable
from tests.support.tools import block_until_open, note

NO_ARGUMENTS = {"type": "object", "properties": {}}


@dataclasses.dataclass
class Basket:
    owner: str = "nobody"
    items: list[str] = dataclasses.field(default_factory=lambda: ["bag"])
    extras: dict = dataclasses.field(default_factory=dict)
    key: pydantic.SecretStr = dataclasses.field(default_factory=lambda: pydantic.SecretStr("default"))


@dataclasses.dataclass
class Client:
    headers: dict = dataclasses.field(default_factory=lambda: {"key": os.environ["OPENAI_API_KEY"]})
    calls: int = 0


@dataclasses.dataclass
class Account:
    number: int


@dataclasses.dataclass
class Connected:
    lock: type(threading.Lock())


class Quote(pydantic.BaseModel):
    price: float
    due: datetime.date


class Padded(pydantic.BaseModel):
    padding: str = pydantic.Field(repr=False)


VALUES = {
    "model": lambda: Quote(price=2, due=datetime.date(2030, 1, 2)),
    "dict": lambda: {"b": 1.0, "a": None},
    "mapping": lambda: types.MappingProxyType({"id": 2**63 - 1}),
    "none": lambda: None,
    "large integer": lambda: 2**64,
    "nan": lambda: [float("nan")],
    "bytes": lambda: b"\xff",
    "endless": itertools.count,
    "larger as JSON": lambda: Padded(padding="x" * 10_000),
    "text part": lambda: ToolOutputText(text="hello"),
    "parts": lambda: [{"type": "text", "text": "a map"}, ToolOutputImage(file_id="file-1", detail="low")],
}


@function_tool
def give(kind: str):
    return VALUES[kind]()


@function_tool
def give_from_library(kind: str):
    import pandas
    import sqlalchemy

    frame = pandas.DataFrame({"id": [2**62 + 1]})
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        row = connection.exec_driver_sql("SELECT 7 AS id").one()
    return {"numpy integer": frame["id"][0], "data frame": frame, "row": row}[kind]


@function_tool
def next_id(id: int) -> int:
    return id + 1


@function_tool
def inspect_call(ctx: ToolContext[Basket], word: str) -> str:
    usage = ctx.usage
    return repr(
        (
            (ctx.tool_name, ctx.tool_call_id, ctx.tool_arguments, ctx.tool_call.call_id, ctx.agent.name),
            (usage.requests, usage.input_tokens, usage.output_tokens, usage.total_tokens),
            usage.input_tokens_details.cache_write_tokens,
            (ctx.context, ctx.tool_input),
        )
    )


async def _narrow(ctx: RunContextWrapper[Basket], arguments: str) -> str:
    return f"{type(ctx).__name__} of {type(ctx.context).__name__}"


async def _jam(ctx, arguments):
    raise LookupError(f"no seat for {os.environ['OPENAI_API_KEY']}")


@function_tool
def fail(count: int) -> str:
    note("fail")
    raise RuntimeError("it broke") from OSError("refused")


async def _apologise(ctx, error):
    return f"Sorry, {ctx.context.owner}: {type(error).__name__} from {error.__cause__!r}"


@function_tool(failure_error_function=_apologise)
def fail_politely(ctx: RunContextWrapper[Basket]) -> str:
    ctx.context.items.append("receipt")
    raise RuntimeError("it broke") from OSError("refused")


@function_tool(timeout=0.2, timeout_error_function=lambda ctx, error: f"{error} {ctx.context.items}")
async def dawdle(ctx: RunContextWrapper[Basket]) -> str:
    try:
        await asyncio.Event().wait()
    finally:
        ctx.context.items.append("unwound")


@function_tool
def slow_read(ctx: RunContextWrapper[Basket], gate: str) -> str:
    ctx.context.items.append("begun")
    block_until_open(gate)
    return "read"


@function_tool
def slow_charge(gate: str) -> str:
    block_until_open(gate)
    return "charged"


@function_tool
def wire(amount: int) -> str:
    note("wire")
    return "wired"


@function_tool(needs_approval=True)
def refund() -> str:
    return "refunded"


@function_tool
def wait_together(gate: str) -> str:
    note("wait_together")
    block_until_open(gate)
    return "passed"


@function_tool
async def await_cancelled() -> str:
    raise asyncio.CancelledError


@function_tool
def change(ctx: RunContextWrapper[Basket], statement: str) -> str:
    exec(statement, globals() | {"ctx": ctx})
    return "changed"


@function_tool
def add_header(ctx: RunContextWrapper[Client]) -> str:
    ctx.context.headers["language"] = "en"
    ctx.context.calls += 1
    return "added"


@function_tool
def balance(ctx: RunContextWrapper[Account]) -> str:
    note("balance")
    return "0"


@function_tool
def connect(ctx: RunContextWrapper[Connected]) -> str:
    note("connect")
    return "connected"


@function_tool
def whoami() -> str:
    now = durable.current()
    ids = now.user_id, now.session_id, now.execution_id, bool(now.idempotency_key)
    return repr((*ids, now.context, type(now.memory).__name__, durable.is_replaying()))


@function_tool
def count_aloud(to: int, size: int, gate: str) -> str:
    for number in range(to):
        durable.emit("counted", {"number": number, "padding": "x" * size})
    block_until_open(gate)
    return "counted"


@durable.step(retries=2)
def flaky(due: datetime.date, failures: int) -> Quote:
    note("flaky")
    extras = durable.current().context
    extras["tries"] = extras.get("tries", 0) + 1
    if extras["tries"] <= failures:
        raise ConnectionError(f"try {extras['tries']} failed")
    return Quote(price=1, due=due)


@durable.step(timeout=0.2)
async def endless() -> None:
    await asyncio.Event().wait()


@durable.step
def shapeless():
    return threading.Lock()


@durable.step
def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@function_tool
async def use_step() -> bool:
    return await on_main_thread()


@function_tool
async def consult() -> str:
    return (await Runner.run(helper, "Well?")).final_output


async def instructions(ctx, agent):
    """Calls the step that the request's context names."""
    steps = {
        "flaky": lambda: flaky(datetime.date(2030, 1, 2), ctx.context["failures"]),
        "endless": endless,
        "shapeless": shapeless,
    }
    if not isinstance(ctx.context, dict) or "step" not in ctx.context:
        return "Help."
    try:
        return f"{await steps[ctx.context['step']]()!r} after {ctx.context['tries']}"
    except durable.StepError as error:
        return f"{error.type}: {error.message}"


@function_tool
def show(ctx: RunContextWrapper) -> str:
    return repr(ctx.context)


helper = Agent(name="helper", model="scripted")
ask = helper.as_tool("ask", "Ask.")
narrow = FunctionTool("narrow", "", dict(NO_ARGUMENTS), _narrow)
jam = FunctionTool("jam", "", dict(NO_ARGUMENTS), _jam)
TOOLS = [each for each in list(globals().values()) if isinstance(each, FunctionTool)]
desk = Agent(name="desk", instructions=instructions, model="scripted", tools=TOOLS)
