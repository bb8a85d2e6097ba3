"""The services free a turn once it has ended, without waiting for Python's own collector."""

import pytest

from agentengine_testing import Call, Fail, Pause, Reply
from tests.support.engine_probe import probe_engine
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


@pytest.fixture
def desk(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return own_stack(manifest={"entrypoint": "app:desk", "context": "app:Visit"})


@pytest.fixture
def turns_in_the_engine(desk, tmp_path):
    (census := tmp_path / "census").mkdir()
    (census / "sitecustomize.py").write_text(CENSUS)
    return probe_engine(desk, census, "Journals:")


def test_the_runtime_leaves_no_cycle_that_holds_an_ended_turn(desk):
    desk.script(*[Call("ping", {}), "Done."] * 10)

    for _ in range(10):
        assert desk.invoke()["response"] == "Done."

    # The engine answers before the runtime has ended the turn, so an earlier one may still be there.
    assert max(int(request.instructions) for request in desk.requests) <= 5


def test_the_engine_leaves_no_cycle_that_holds_an_ended_turn(desk, turns_in_the_engine):
    desk.script(Call("ping", {}), Reply(pause := Pause(), "Done."))
    turn = desk.invoke(wait=False)
    pause.wait_reached()
    assert turns_in_the_engine() == 1

    pause.release()
    assert desk.settled(turn["execution_id"])["response"] == "Done."
    until(lambda: turns_in_the_engine() == 0)


@pytest.mark.parametrize(("reply", "status"), [("Done.", "completed"), (Fail(400), "error")])
def test_the_turns_of_a_large_conversation_do_not_pile_up_in_the_engine(
    desk, turns_in_the_engine, reply, status
):
    desk.script("Done.", *[reply] * 10)
    session = desk.invoke("word " * 300_000)["session_id"]

    for _ in range(10):
        assert desk.invoke(session_id=session)["status"] == status

    assert turns_in_the_engine() <= 2


def test_ended_turns_with_large_messages_do_not_pile_up_in_the_apps_own_cycles(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "app:untidy", "context": "app:Visit"})
    stack.script(*["Done."] * 10)

    for _ in range(10):
        assert stack.invoke("word " * 300_000)["response"] == "Done."

    # A turn is freed when a later one ends, and the engine answers before the runtime has ended it.
    assert max(int(request.instructions) for request in stack.requests) <= 5
