"""Writes recordings/ again: `python -m tests.replay.record`.

They stand for turns that are waiting in users' stores. When one stops replaying, an upgrade would break such
turns: fix the code, and record again only to add a kind of turn or after a change to helpdesk/.
"""

import contextlib
import tempfile
from pathlib import Path

import msgspec

from agentengine.client.errors import TurnFailed
from agentengine_testing import AgentEngine, Call, Fail, Reply
from agentengine_testing._services import SharedServices
from tests.mcp_tools.library import library
from tests.mcp_tools.servers import Served

APP, RECORDINGS = Path(__file__).with_name("helpdesk"), Path(__file__).with_name("recordings")
# `RECORDINGS` are the first release's, and are never written again. These are in today's format.
LATEST = RECORDINGS.with_name("recordings-format-2")
FIND, REFUND = Call("find_order", {"order_id": "A1"}), Call("refund", {"amount": 12.5})


def turn(engine, *steps, message="Hello.", **options):
    engine.script(*steps)
    try:
        return engine.invoke(message, **options)
    except TurnFailed as failed:
        return failed.execution


def kinds_of_turn(engine):
    engine.script(*['{"rude": false}'] * 50, when="Rule on manners.")
    yield "answer", turn(engine, "Grüß Gott.")
    odd = [Call("find_order", {"order_id": "lost"}), Call("find_order", "{"), Call("absent")]
    yield "parallel-tools", turn(engine, Reply("Looking.", FIND, *odd), "One was found.")
    yield "approval-waiting", turn(engine, Reply(FIND, REFUND))
    yield "approval-answered", engine.approve(turn(engine, REFUND, "Refunded."))
    yield "approval-rejected-then-waiting", engine.reject(turn(engine, REFUND, REFUND), "Ask again.")
    yield (
        "mcp-waiting",
        turn(engine, Call("lib__find", {"title": "Emma"}), Call("lib__lend", {"title": "Emma"})),
    )
    engine.script(FIND, "It is settled.", when="order one")
    engine.script(REFUND, when="order two")
    clerks = [Call("ask_clerk", {"input": f"order {number}"}) for number in ("one", "two")]
    yield "nested-waiting", turn(engine, Reply(*clerks))
    yield "review-waiting", turn(engine, Reply("I guarantee it.", REFUND))
    yield "review-answered", engine.approve(turn(engine, "I guarantee it."))
    card = "4111111111111111"
    yield "redacted", turn(engine, Call("find_order", {"order_id": card}), f"It is {card}.", message=card)
    yield "provider-failed", turn(engine, FIND, Fail(400))
    handed = turn(engine, Call("transfer_to_billing"), "Billing here.")
    yield "handoff", handed
    turn(engine, FIND, "It was 12.50.", session_id=handed.session_id)
    yield "third-turn-waiting", turn(engine, REFUND, session_id=handed.session_id)


def record(folder):
    served = Served(library())
    try:
        save(folder, APP, {"LIBRARY_URL": served.url}, kinds_of_turn)
    finally:
        served.stop()


def save(folder, app, variables, turns):
    """Write the recording of each turn that `turns(engine)` yields, as it stands at that moment."""
    folder.mkdir(exist_ok=True)
    with contextlib.ExitStack() as running:
        scratch = Path(running.enter_context(tempfile.TemporaryDirectory()))
        shared = running.enter_context(contextlib.closing(SharedServices(lambda: scratch)))
        engine = running.enter_context(AgentEngine(shared.ready(app, variables)))
        for name, execution in turns(engine):
            text = msgspec.json.format(engine.export_execution(execution.execution_id))
            (folder / f"{name}.json").write_text(f"{text}\n", encoding="utf-8")


if __name__ == "__main__":
    record(LATEST)
