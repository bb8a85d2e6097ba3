"""Writes recordings-workflows/ again: `python -m tests.replay.record_workflows`. See record.py for when."""

from pathlib import Path

from agentengine.client.errors import TurnFailed
from agentengine_testing import Call, Fail, Pause, Reply
from tests.replay.record import save

APP, RECORDINGS = Path(__file__).with_name("press"), Path(__file__).with_name("recordings-workflows")


def even_if_failed(action, *arguments, **options):
    try:
        return action(*arguments, **options)
    except TurnFailed as failed:
        return failed.execution


def kinds_of_turn(engine):
    def start(part, *steps):
        engine.script(*steps)
        return even_if_failed(engine.invoke, input=part)

    yield "question-waiting", (turn := start("story", "A side.", "A side."))
    yield "sleeping", engine.reply(turn, True)
    yield "signal-waiting", engine.skip_timer(turn)
    yield "completed", engine.signal(turn, "photo", "A photo.")
    engine.cancel((turn := start("story", "A side.", "A side.")).execution_id)
    yield "cancelled", turn

    yield "approval-waiting", (turn := start("edit", Call("pay", {"amount": 9})))
    yield "approval-timed-out", even_if_failed(engine.skip_timer, turn)
    yield "tool-waiting", (turn := start("edit", Call("check_with_legal", {"claim": "this"}), "Edited."))
    yield "tool-completed", engine.reply(turn, "Yes.")

    slow = Pause()

    def quick(request):
        slow.wait_reached()
        return "Quick."

    engine.script(Reply(slow, "Late."), when="Slow")
    engine.script(quick, when="Quick")
    yield "run-cancelled", start("race")

    engine.script(Reply(Pause(), "Late."), when="Slow")
    yield "question-held", (turn := engine.skip_timer(start("deadlines")))
    yield "question-timed-out", even_if_failed(engine.skip_timer, engine.approve(turn))
    yield "provider-failed", start("hurry", Fail(400))
    yield "step-failed", start("libel")
    yield "code-failed", start("mistake")
    yield "invalid-input", start(7)
    yield "output-held", start("promise")


def record(folder):
    save(folder, APP, {}, kinds_of_turn)


if __name__ == "__main__":
    record(RECORDINGS)
