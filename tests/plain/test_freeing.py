"""The services free a turn once it has ended, without waiting for Python's own collector."""

import os
import signal

import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.support.stack import until

APP = """
import dataclasses
import gc
import weakref

from agents import Agent, function_tool

gc.disable()
alive = weakref.WeakSet()


@dataclasses.dataclass(eq=False)
class Visit:
    pass


def count(context, agent):
    alive.add(context.context)
    return str(len(alive))


def count_in_a_cycle(context, agent):
    cycle = [context.context]
    cycle.append(cycle)
    return count(context, agent)


@function_tool
def ping() -> str:
    return "pong"


desk = Agent(name="desk", model="scripted", instructions=count, tools=[ping])
untidy = desk.clone(instructions=count_in_a_cycle)
"""

# With this on its path, the engine never collects, and prints on SIGUSR2 how many turns it holds.
CENSUS = """
import gc
import os
import signal


def count(*_):
    os.write(1, b"Journals: %d\\n" % sum(type(each).__name__ == "Journal" for each in gc.get_objects()))


gc.disable()
signal.signal(signal.SIGUSR2, count)
"""


def test_the_runtime_leaves_no_cycle_that_holds_an_ended_turn(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "app:desk", "context": "app:Visit"})
    stack.script(*[Call("ping", {}), "Done."] * 10)

    for _ in range(10):
        assert stack.invoke()["response"] == "Done."

    # The engine answers before the runtime has ended the turn, so an earlier one may still be there.
    assert max(int(request.instructions) for request in stack.requests) <= 5


@pytest.fixture
def counted(own_stack, tmp_path):
    """A stack with that engine."""
    (tmp_path / "app.py").write_text(APP)
    (census := tmp_path / "census").mkdir()
    (census / "sitecustomize.py").write_text(CENSUS)
    stack = own_stack(manifest={"entrypoint": "app:desk", "context": "app:Visit"})
    stack.services.stop("engine")
    stack.services._environments["engine"]["PYTHONPATH"] += f"{os.pathsep}{census}"
    stack.services.start()
    stack.services.wait_ready()
    return stack


def turns_in_the_engine(stack):
    stack.logs["engine"].clear()
    os.kill(stack.services.pid("engine"), signal.SIGUSR2)
    (line,) = until(lambda: [each for each in stack.logs["engine"] if "Journals:" in each])
    return int(line.split()[-1])


def test_the_engine_leaves_no_cycle_that_holds_an_ended_turn(counted):
    counted.script(Call("ping", {}), Reply(pause := Pause(), "Done."))
    turn = counted.invoke(wait=False)
    pause.wait_reached()
    assert turns_in_the_engine(counted) == 1

    pause.release()
    assert counted.settled(turn["execution_id"])["response"] == "Done."
    until(lambda: turns_in_the_engine(counted) == 0)


@pytest.mark.parametrize(("reply", "status"), [("Done.", "completed"), (Fail(400), "error")])
def test_the_turns_of_a_large_conversation_do_not_pile_up_in_the_engine(counted, reply, status):
    counted.script("Done.", *[reply] * 10)
    session = counted.invoke("word " * 300_000)["session_id"]

    for _ in range(10):
        assert counted.invoke(session_id=session)["status"] == status

    assert turns_in_the_engine(counted) <= 2


def test_ended_turns_with_large_messages_do_not_pile_up_in_the_apps_own_cycles(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "app:untidy", "context": "app:Visit"})
    stack.script(*["Done."] * 10)

    for _ in range(10):
        assert stack.invoke("word " * 300_000)["response"] == "Done."

    # A turn is freed when a later one ends, and the engine answers before the runtime has ended it.
    assert max(int(request.instructions) for request in stack.requests) <= 5
