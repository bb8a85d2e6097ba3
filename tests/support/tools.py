"""The tools of the app under test. Each writes to a ledger outside the system."""

import asyncio
import concurrent.futures
import dataclasses
import datetime
import enum
import json
import os
import time
from pathlib import Path

import agents
import pydantic

from agent_engine_sdk_openai_agents import App

app = App(app_name=os.environ.get("SHOP_NAME", "shop"), app_version="2.3.4")
# `pay` raises when it is given this amount.
UNPAYABLE = -404


def folder():
    return Path(os.environ["SHOP_FOLDER"])


def pod_pid():
    """Return the tool pod's process id. It is also the id of the process group that its workers are in."""
    return os.getpgrp()


def note(tool, **details):
    """Add an entry to the ledger, which `Stack.effects` reads."""
    entry = {"tool": tool, **details, "key": app.get_idempotency_key(), "pid": pod_pid()}
    with (folder() / "ledger").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def block_until_open(gate):
    while not (folder() / "gates" / gate).exists():
        time.sleep(0.01)


@app.tool()
def lookup(item: str) -> str:
    """Look an item up."""
    note("lookup", item=item)
    return f"value of {item}"


@app.tool(needs_approval=True)
def pay(amount: int) -> str:
    """Pay an amount."""
    if amount == UNPAYABLE:
        raise RuntimeError("the bank is closed")
    note("pay", amount=amount)
    return f"paid {amount}"


@app.tool()
def ping() -> str:
    """Take no arguments."""
    note("ping")
    return "pong"


@app.tool()
def keep(a: list) -> str:
    """Take a list of anything."""
    return "kept"


@app.tool()
def explode() -> str:
    """Raise."""
    note("explode")
    raise RuntimeError("the disk is on fire")


@app.tool()
def hold(gate: str) -> str:
    """Block a thread until the test opens the gate."""
    note("hold", gate=gate)
    block_until_open(gate)
    return f"passed {gate}"


@app.tool()
async def hold_async(gate: str, blocking: bool = False) -> str:
    """Wait until the test opens the gate."""
    note("hold_async", gate=gate)
    if blocking:
        block_until_open(gate)
    try:
        while not (folder() / "gates" / gate).exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        note("stopped", gate=gate)
        raise
    return f"passed {gate}"


@app.tool(on_unknown_outcome="fail")
def charge(gate: str) -> str:
    """Have an effect that must not be repeated, and then block."""
    note("charge", gate=gate)
    block_until_open(gate)
    return "charged"


@app.tool(timeout=0.3)
def hurry(gate: str) -> str:
    """Block past a short timeout."""
    return hold(gate)


@app.tool(timeout=0.3, on_unknown_outcome="fail")
def hurried_charge(gate: str) -> str:
    """Have an effect, and block past a short timeout."""
    return charge(gate)


@app.tool(timeout=0.3, needs_approval=True, on_unknown_outcome="rerun")
def hurried_refund(gate: str) -> str:
    """Block past a short timeout, once approved."""
    return hold(gate)


@app.tool(needs_approval=True)
async def pay_then_await_cancelled(way: str) -> str:
    """Have an effect, and then wait for something that was cancelled."""
    note("pay_then_await_cancelled")
    task, future = asyncio.create_task(asyncio.Event().wait()), concurrent.futures.Future()
    task.cancel()
    future.cancel()
    if way == "group":
        raise BaseExceptionGroup("several", await asyncio.gather(task, return_exceptions=True))
    return await task if way == "task" else future.result()


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Size:
    width: float


class Order(pydantic.BaseModel):
    colour: Colour
    size: Size
    due: datetime.date


@app.tool()
def place(order: Order, at: datetime.datetime) -> str:
    """Show what the arguments were rebuilt as."""
    return repr((order, at))


@app.tool()
def evaluate(expression: str) -> object:
    """Return a Python value that the test chooses."""
    return eval(expression, globals() | {"agents": agents})


app.tool(name_override="evaluate_again", on_unknown_outcome="rerun")(evaluate)


@app.tool(redact_fields=["password"])
def log_in(name: str, password: str) -> str:
    """Take an argument that views must hide."""
    note("log_in", password=password)
    return f"welcome {name}"


@app.tool()
def whoami() -> dict:
    """Show the request."""
    return {
        "user": app.get_current_user_id(),
        "session": app.get_current_session_id(),
        "execution": app.get_current_execution_id(),
        "context": app.get_request_context(),
        "key": app.get_idempotency_key(),
    }
