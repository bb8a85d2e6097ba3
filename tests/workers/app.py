"""The shop, with an import and tools that need a process of their own."""

import asyncio
import atexit
import ctypes
import decimal
import multiprocessing
import os
import signal
import time

from tests.support.shop import app
from tests.support.tools import block_until_open, folder, note

if (folder() / "gates" / "broken-import").exists():
    raise ConnectionError("the database is down")

# These lines do what scripts often do as they are imported.
asyncio.run(asyncio.sleep(0))
asyncio.set_event_loop(asyncio.new_event_loop())
LOOP = asyncio.get_event_loop()
LOOP.run_until_complete(asyncio.sleep(0))
SIGNALS = []
signal.signal(signal.SIGUSR2, lambda number, _: SIGNALS.append(number))
decimal.getcontext().rounding = decimal.ROUND_HALF_UP
atexit.register(lambda: (folder() / f"exited-{os.getpid()}").touch())


def to_cents(amount):
    return str(decimal.Decimal(amount).quantize(decimal.Decimal("0.01")))


@app.tool()
def worker() -> int:
    """Say which process this is."""
    return os.getpid()


@app.tool()
def rounded(amount: str) -> str:
    """Round, in a thread."""
    return to_cents(amount)


@app.tool()
async def rounded_async(amount: str) -> str:
    """Round, on the import's loop."""
    return await LOOP.run_in_executor(None, str, to_cents(amount))


@app.tool()
async def signal_self() -> list:
    """Send the signal that the import handles."""
    signal.raise_signal(signal.SIGUSR2)
    return SIGNALS


@app.tool()
def absolutes(method: str | None) -> list:
    """Use a pool, whose exit terminates its processes."""
    with multiprocessing.get_context(method).Pool(2) as pool:
        return pool.map(abs, [-1, -2, -3])


@app.tool()
def terminate_child() -> int:
    """Start a process, and terminate it."""
    child = multiprocessing.Process(target=time.sleep, args=[600])
    child.start()
    child.terminate()
    child.join()
    return child.exitcode


@app.tool(timeout=0.3)
def hang() -> str:
    """Never return."""
    note("hang", worker=os.getpid())
    time.sleep(600)


@app.tool(on_unknown_outcome="fail")
def hold_gil(seconds: int) -> str:
    """Keep every other thread of the process from running."""
    note("hold_gil", worker=os.getpid())
    ctypes.PyDLL(None).sleep(seconds)
    return "freed"


@app.tool(timeout=0.3)
def hang_with_gil() -> str:
    """Never return, and keep the worker from answering the timeout."""
    note("hang_with_gil", worker=os.getpid())
    ctypes.PyDLL(None).sleep(600)


@app.tool()
def wait_here(gate: str) -> str:
    """Block until the test opens the gate."""
    note("wait_here", worker=os.getpid())
    block_until_open(gate)
    return "passed"


@app.tool()
def segfault() -> str:
    """Crash the process."""
    note("segfault")
    signal.raise_signal(signal.SIGSEGV)


@app.tool(redact_fields=["pin"])
def query(pin: str) -> str:
    """Fail for a reason that lies deeper."""
    try:
        url = "postgres://shop:" + "hunter2" * 2 + "@db"
        raise OSError(f"refused: db:5432 for {url}, {os.environ['OPENAI_API_KEY']} and {pin}")
    except OSError as error:
        raise RuntimeError("the query failed") from error
