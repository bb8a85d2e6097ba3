"""The runtime frees large turns once they have ended, without waiting for Python's own collector."""

APP = """
import dataclasses
import gc
import weakref

from agents import Agent

gc.disable()
alive = weakref.WeakSet()


@dataclasses.dataclass(eq=False)
class Visit:
    pass


def count(context, agent):
    alive.add(context.context)
    return str(len(alive))


desk = Agent(name="desk", model="scripted", instructions=count)
"""


def test_ended_turns_with_large_messages_do_not_pile_up(own_stack, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    stack = own_stack(manifest={"entrypoint": "app:desk", "context": "app:Visit"})
    stack.script(*["Done."] * 10)

    for _ in range(10):
        assert stack.invoke("word " * 300_000)["response"] == "Done."

    # A turn is freed when a later one ends, and the engine answers before the runtime has ended it.
    assert max(int(request.instructions) for request in stack.requests) <= 5
