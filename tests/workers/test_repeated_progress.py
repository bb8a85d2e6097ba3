"""A call that runs again after its worker died does not repeat its progress events."""

from agentengine_testing import Call

APP = """
import os
from pathlib import Path

from agents import Agent, function_tool

from agentengine import durable


@function_tool
def work() -> str:
    durable.emit("stage", 1)
    if not Path("died").exists():
        Path("died").touch()
        os._exit(1)
    durable.emit("stage", 2)
    return "worked"


desk = Agent(name="desk", model="scripted", tools=[work])
"""


def test_a_rerun_in_a_new_worker_sends_only_the_events_that_are_new(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "app:desk"})
    stack.script(Call("work"), "Done.")

    events = stack.stream().read_all()

    assert (tmp_path / "died").exists()
    assert [each["metadata"]["data"] for each in events if each["chunk_type"] == "progress"] == [1, 2]
