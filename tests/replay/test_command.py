"""`agentengine replay` against a running engine."""

import json

from agentengine_testing import Call
from tests.cli.commands import run, the_error
from tests.graphs.parts import agent, pay
from tests.mcp_tools.servers import unused_port
from tests.policies.rules import put, review


def replay(stack, *arguments, address=None):
    where = ["--dir", stack.folder, "--address", address or stack.services.address]
    return run("replay", *where, *arguments, SHOP_FOLDER=str(stack.folder))


def test_replay_checks_every_waiting_turn_changes_nothing_and_saves_recordings(own_stack, tmp_path):
    stack = own_stack(max_export_bytes=20_000)
    assert replay(stack).stdout == "No execution of shop is waiting.\n"
    stack.deploy(lambda kit: agent(kit, "desk", "pay", "ping"))
    stack.script("Hello.", pay(1), Call("ping"), pay(2), pay(3))
    _, *waiting = [stack.invoke(message) for message in ("done", "one", "two", "large " * 5000)]
    stack.deploy(lambda kit: agent(kit, "desk", "pay"))
    before = stack.sql("SELECT * FROM executions"), stack.sql("SELECT * FROM activities"), stack.effects()

    result = replay(stack, "--save", tmp_path / "saved")

    one, two, large = (f"{turn['execution_id']} {turn['session_id']}" for turn in waiting)
    broken, unchecked, total = result.stdout.split("\n\n")
    assert broken.startswith("Would break (nondeterministic): On replay, activity model:0 of agent 'desk' ")
    assert broken.endswith(f"\n  {two}\n  {one}")
    assert "--max-export-bytes" in unchecked and unchecked.endswith(large.split()[0])
    assert (result.returncode, total) == (
        1,
        "Replayed 3 executions: 2 would break, and 1 could not be checked.\n",
    )
    assert len(stack.requests) == 5
    assert before == (
        stack.sql("SELECT * FROM executions"),
        stack.sql("SELECT * FROM activities"),
        stack.effects(),
    )

    stack.deploy(lambda kit: agent(kit, "desk", "pay", "ping"))
    offline = replay(stack, "--json", tmp_path / "saved", address=f"127.0.0.1:{unused_port()}")
    rows = json.loads(offline.stdout)["executions"]
    assert offline.returncode == 0
    assert [(row["execution_id"], row["status"], row["verdict"]) for row in rows] == [
        (turn["execution_id"], "suspended", "ok") for turn in waiting[:2]
    ]


def test_the_app_has_placeholders_for_its_secrets(stack):
    def leaking(kit):
        import os

        return agent(kit, "desk").clone(instructions=os.environ["OPENAI_API_KEY"])

    stack.script("Hello.")
    turn = stack.invoke()
    stack.deploy(leaking)
    assert "OPENAI_API_KEY is a secret" in replay(stack, turn["execution_id"]).stdout


def test_what_cannot_be_found_is_an_error_and_not_a_pass(stack):
    assert "There is no execution 'exec_0'" in the_error(replay(stack, "exec_0"))
    assert "serves no app 'bank', only shop" in the_error(replay(stack, "--app", "bank"))
    assert "agentengine dev up" in the_error(replay(stack, address=f"127.0.0.1:{unused_port()}"))


def test_an_export_leaves_out_who_asked_and_who_reviewed(in_mode):
    stack, _ = in_mode("fail")
    put(stack, review())
    stack.script("A risky answer.")
    turn = stack.invoke(user_id="planted-user", context={"key": "planted-context"})
    stack.resume(
        turn, {turn["interrupts"][0]["id"]: {"decision": "approve", "reviewer_notes": "planted-note"}}
    )
    text = json.dumps(stack.get(f"/api/v1/executions/{turn['execution_id']}/recording"))
    assert "A risky answer." in text and "planted" not in text
