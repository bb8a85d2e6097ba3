"""The tools and callbacks of the bad turns and their bystanders, which every app has."""

import contextlib
import ctypes
import multiprocessing
import os
import resource
import threading
import time
from pathlib import Path

from agents import RunContextWrapper, function_tool, handoff

from agentengine import durable
from tests.faults import ledger
from tests.faults.plans import BULK_BYTES, LEASE_SECONDS, POISON_EXIT_STATUS, STUCK_SECONDS, turn_of

# This outlasts a turn that blocks its runtime five times. A pod that is stopping has to wait it out.
_LINGER_SECONDS = 6 * STUCK_SECONDS


@contextlib.contextmanager
def _running(tool, context, call):
    with ledger.running(tool, call, durable.current().idempotency_key, pause=False) as receipt:
        yield receipt
        # The context is a `Visit` for the plain agents, and its dict for the workflow. The App has none.
        fields = getattr(context.context, "__dict__", context.context) or {}
        fields.get("receipts", []).append(receipt)


def _hold_the_gil(seconds):
    """A call through `PyDLL` keeps the interpreter's lock, and this one takes no CPU from the run."""
    ctypes.PyDLL(None).sleep(seconds)


@function_tool
def segfault(context: RunContextWrapper, call: str) -> str:
    """Ends its worker."""
    with _running("segfault", context, call) as receipt:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
        return receipt


@function_tool
def fork(context: RunContextWrapper, call: str) -> str:
    """Has other processes make its result, and sends SIGTERM to children."""
    with _running("fork", context, call) as receipt:
        forking = multiprocessing.get_context("fork")
        child = forking.Process(target=time.sleep, args=[60])
        child.start()
        with forking.Pool(2) as pool:
            result = "".join(pool.map(str, receipt))
        child.terminate()
        child.join()
        return result


@function_tool
def hold_gil(context: RunContextWrapper, call: str) -> str:
    """Stops every thread of its worker for two leases."""
    with _running("hold_gil", context, call) as receipt:
        _hold_the_gil(2 * LEASE_SECONDS)
        return receipt


@function_tool
def hang(context: RunContextWrapper, call: str) -> str:
    """Never ends, and agent.yaml gives it a timeout."""
    with _running("hang", context, call) as receipt:
        threading.Event().wait()
        return receipt


@function_tool
def bulk(context: RunContextWrapper, call: str) -> str:
    """Gives a result that is large, and well within the limit on one."""
    with _running("bulk", context, call) as receipt:
        return f"{receipt} {'.' * BULK_BYTES}"


@function_tool
def linger(context: RunContextWrapper, call: str) -> str:
    """A bystander's tool, which is innocent. It runs until the bad turn is over."""
    with _running("linger", context, call) as receipt:
        gate, deadline = (
            Path(os.environ["SHOP_FOLDER"]) / "gates" / turn_of(call),
            time.monotonic() + _LINGER_SECONDS,
        )
        while not gate.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        return receipt


def _kill_runtime(context):
    ledger.note_poison("kill-runtime", durable.current().execution_id)
    os._exit(POISON_EXIT_STATUS)


def _block_runtime(context):
    ledger.note_poison("block-runtime", durable.current().execution_id)
    _hold_the_gil(STUCK_SECONDS + 1)
    # It never returns, since an engine that was frozen meanwhile has seen no silence, and would go on.
    while True:
        time.sleep(0.1)


def handoffs(like):
    """The ways to the bad code, through a copy of the agent `like`."""
    intern = like.clone(name="intern", tools=[segfault, fork, hold_gil, hang, bulk, linger], handoffs=[])
    return [
        intern,
        handoff(intern, tool_name_override="transfer_to_killer", on_handoff=_kill_runtime),
        handoff(intern, tool_name_override="transfer_to_blocker", on_handoff=_block_runtime),
    ]
