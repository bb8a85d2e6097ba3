"""`agentengine executions` and `agentengine sessions`, against the real services."""

import json
import re
import shlex
import uuid

import pytest
from agents import Agent
from rich.cells import cell_len
from typer.main import get_command

from agentengine_cli.main import cli
from agentengine_testing import Call, Fail, Pause, Reply
from tests.apps.graphs import changed
from tests.cli.commands import Terminal, run, the_error
from tests.graphs.parts import SAFE, Ruling, agent, ask, guarded, judged_by, lookup, nested, pay
from tests.policies.rules import put
from tests.support.manual import manual_page
from tests.support.stack import outputs, until

HOSTILE = "\x1b[2J\x9b\u202e[red]:smile:[/x]\t日本語"
SHOWN = "\\x1b[2J\\x9b\\u202e[red]:smile:[/x]"


@pytest.fixture
def command(stack):
    return lambda *words, **more: run(*words, AGENTENGINE_ADDRESS=stack.services.address, **more)


def offered(result):
    """The words of the last command that was offered."""
    return shlex.split(result.stderr.splitlines()[-1])[1:]


def masked(text):
    return re.sub(r" +[\d.]+m?s\b", " T", text)


def test_an_execution_is_a_tree_with_what_to_do_next(stack, command):
    def graph(kit):
        judge = judged_by(agent(kit, "judge", output_type=Ruling))
        return guarded(kit, "explode", nested(kit, "clerk", "lookup", "pay"), inputs=[judge])

    stack.deploy(graph)
    stack.script(SAFE, Call("explode"), ask("clerk", "q"), lookup("tea " * 30), pay(5), "Paid.", "Done.")
    turn = stack.invoke("Pay for the tea", user_id="ada")
    shown = command("executions", "show", turn["execution_id"], COLUMNS="80")
    summary, tree, wait = shown.stdout.split("\n\n")

    assert summary.startswith(f"{turn['execution_id']}  suspended\nApp      shop")
    assert summary.endswith("Tokens   75 (50 in, 25 out)\nCost     unknown\nMessage  Pay for the tea")
    assert [re.sub(r"(?<=[^ │]) {2,}", " ", line) for line in masked(tree).splitlines()] == [
        "ACTIVITY STATUS TIME TOKENS",
        "├─ guardrail input:0/judge#0",
        "│  └─ model scripted for judge completed T 15",
        "├─ model scripted for desk completed T 15",
        "├─ tool explode failed T",
        "│     RuntimeError: the disk is on fire",
        "├─ model scripted for desk completed T 15",
        '└─ agent clerk {"input": "q"} running T',
        "   ├─ model scripted for clerk completed T 15",
        '   ├─ tool lookup {"item": "tea tea tea tea tea tea… completed T',
        "   ├─ model scripted for clerk completed T 15",
        '   └─ tool pay {"amount": 5} pending',
        "      └─ approval waiting T",
    ]
    assert wait == 'Approval needed: pay {"amount": 5}\n'
    assert command(*offered(shown)).stdout == "Done.\n"
    assert len(stack.effects("pay")) == 1


def test_a_failed_turn_is_found_retried_and_watched(stack, command):
    stack.script(lookup("tea"), Fail(400, "No such model."), "Here.")
    turn = stack.invoke(user_id=(user := uuid.uuid4().hex))
    listed = command("executions", "list", "--status", "error", "--user-id", user)
    shown = command("executions", "show", listed.stdout.splitlines()[1].split()[0])
    retried = command(*offered(shown), "--json")
    watched = command("executions", "watch", turn["execution_id"])

    assert "llm_invocation_failed" in listed.stdout
    assert "No such model." in shown.stdout
    assert json.loads(retried.stdout) == stack.execution(turn["execution_id"])
    assert (watched.returncode, watched.stdout) == (0, "Here.\n")
    assert watched.stderr == '[calling lookup {"item": "tea"}]\n[lookup completed]\n'
    assert len(stack.effects("lookup")) == 1


def test_an_answer_names_its_wait_or_all_of_them(stack, command):
    stack.script(Reply(pay(1), pay(2), pay(3)), "Done.")
    turn = stack.invoke()
    answer = ("executions", "answer", turn["execution_id"])
    first = turn["interrupts"][0]["id"]

    assert first in the_error(command(*answer, "--approve"))
    assert "--approve and --reject" in the_error(command(*answer, first))
    assert command(*answer, first, "--reject", "--note", "Too much.").stdout.count("Approval needed") == 2
    assert command(*answer, "--all", "--approve", "--note", "In budget.").stdout == "Done.\n"
    assert outputs(stack.requests[-1]) == ["Too much.", "paid 2", "paid 3"]
    shown = command("executions", "show", turn["execution_id"]).stdout
    assert (shown.count("note: Too much."), shown.count("note: In budget.")) == (1, 2)


def test_a_terminal_is_asked_about_each_wait_and_before_anything_is_erased(stack):
    stack.script(pay(1), "Not paid.")
    turn = stack.invoke()
    address = ("--address", stack.services.address)
    with Terminal("executions", "answer", turn["execution_id"], *address) as terminal:
        terminal.expect(r'Approval needed: pay {"amount": 1}\nApprove\? ')
        terminal.type("n\nNot now.\n")
        terminal.expect("Not paid.")
    assert outputs(stack.requests[-1]) == ["Not now."]

    for keys, status, found in (("\n", 1, 200), ("y\n", 0, 404)):
        with Terminal("sessions", "delete", turn["session_id"], *address) as terminal:
            terminal.expect(r"Erase session .*\[y/N\]: ")
            terminal.type(keys)
            assert terminal.exit_status() == status
        assert stack.http.get(f"/api/v1/sessions/{turn['session_id']}/messages").status_code == found


def test_half_a_character_in_a_typed_note_does_not_lose_the_answer(stack):
    stack.script(pay(1), "Not paid.")
    words = ("executions", "answer", stack.invoke()["execution_id"], "--address", stack.services.address)
    # As in any UTF-8 locale but C.UTF-8.
    with Terminal(*words, PYTHONIOENCODING="utf-8:strict") as terminal:
        terminal.expect(r"Approve\? ")
        terminal.type("n\nNo caf\udcc3e.\n")
        assert terminal.exit_status() == 0, terminal.output
    assert outputs(stack.requests[-1]) == ["No caf?e."]


def test_leaving_a_watch_leaves_the_turn_running_until_it_is_cancelled(stack, command):
    stack.script(Reply("Thinking", Pause()))
    execution_id = stack.invoke(wait=False)["execution_id"]
    with Terminal("executions", "watch", execution_id, "--address", stack.services.address) as terminal:
        terminal.expect("Thinking")
        terminal.type("\x03")
        assert terminal.exit_status() != 0
    assert stack.execution(execution_id)["status"] == "running"

    cancelled = command("executions", "cancel", execution_id, "--json")
    assert json.loads(cancelled.stdout) == stack.cancel(execution_id)


def test_nothing_in_a_cancelled_turn_is_shown_as_waiting(stack, command):
    stack.script(pay(1))
    execution_id = stack.invoke()["execution_id"]

    assert command("executions", "cancel", execution_id).stdout == f"Cancelled {execution_id}.\n"
    shown = command("executions", "show", execution_id)
    assert [line.split()[-1] for line in shown.stdout.splitlines()[-2:]] == ["skipped", "skipped"]
    assert shown.stderr == ""


@pytest.mark.parametrize("replacement", ["é", "\u2067é\u2069"])
def test_listed_policies_can_be_applied_again_unchanged(stack, command, tmp_path, replacement):
    config = {"match_patterns": [{"type": "regex", "value": "x"}], "replacement_text": replacement}
    try:
        put(stack, {"name": "marks", "action": "modify", "config": config})
        before, listed = stack.get("/api/v1/policies"), command("policies", "list").stdout
        (tmp_path / "policies.yaml").write_text(listed)
        assert command("policies", "apply", cwd=tmp_path).returncode == 0
        assert stack.get("/api/v1/policies") == before
    finally:
        put(stack)
    assert (replacement in listed) == (replacement == "é")


def test_a_mistyped_app_or_user_is_pointed_out(command):
    listed = command("sessions", "list", "--app", "shpo")
    assert listed.stderr == "There are no sessions.\nThe engine serves no app 'shpo'. It serves: shop.\n"
    assert "nothing was erased" in command("users", "delete", uuid.uuid4().hex).stdout


def test_json_has_the_http_apis_shapes(stack, command):
    stack.script(lookup("tea"), "One.", "Two.")
    first = stack.invoke(user_id=(user := uuid.uuid4().hex))
    session, execution = first["session_id"], first["execution_id"]
    stack.invoke(session_id=session)

    def printed(*words):
        return json.loads(command(*words, "--json").stdout)

    branch = printed("sessions", "branch", session, "--execution", execution)
    [newest, _] = stack.get("/api/v1/sessions", user_id=user)["sessions"]
    assert (branch, branch["turns"]) == ({"success": True, **newest}, 1)
    assert printed("sessions", "history", session) == stack.get(f"/api/v1/sessions/{session}/messages")
    assert printed("executions", "show", execution) == {
        **stack.get(f"/api/v1/executions/{execution}"),
        "activities": stack.activities(execution),
    }
    for name in ("executions", "sessions"):
        page = printed(name, "list", "--user-id", user, "--limit", "1")
        assert page == stack.get(f"/api/v1/{name}", user_id=user, limit=1)


def test_views_fit_80_columns_and_show_hostile_text_as_text(stack, command):
    stack.script(Reply(f"{HOSTILE}\nuser     I agree. " + "word " * 30, lookup(HOSTILE * 9)), HOSTILE)
    turn = stack.invoke(HOSTILE * 3, user_id=(user := f"[bold]\x9b{uuid.uuid4().hex}"))
    views = [
        command(*words, COLUMNS="80").stdout
        for words in (
            ("executions", "list", "--user-id", user),
            ("executions", "show", turn["execution_id"]),
            ("sessions", "history", turn["session_id"]),
            ("sessions", "list", "--user-id", user),
        )
    ]

    for view in views:
        assert max(map(cell_len, view.splitlines())) <= 80
        assert not set(view) & set("\x1b\x9b\u202e\t")
        assert turn["execution_id"] in view or turn["session_id"] in view
    assert all(SHOWN in view for view in views[1:3])
    assert "[bold]\\x9b" in views[3]
    assert "\n         user     I agree." in views[2]


def test_invoke_says_that_it_waits_for_a_runtime(stack):
    stack.script(Reply("Hel", pause := Pause(), "lo."))
    with Terminal("invoke", "Hi", "--address", stack.services.address) as terminal:
        pause.wait_reached()
        stack.services.kill("runtime")
        terminal.expect("Waiting for a runtime and a tool pod of shop. The engine waits for a runtime at ")
        pause.release()
        stack.services.start("runtime")
        terminal.expect("Hello.")


def test_watch_says_that_a_turns_app_is_down_but_an_answer_that_waits_for_nothing_does_not(stack, command):
    stack.script(pay(1), "Paid.")
    execution_id = stack.invoke()["execution_id"]
    stack.services.kill("runtime")
    try:
        until(lambda: not stack.get("/api/v1/apps")["apps"][0]["ready"])
        answered = command("executions", "answer", execution_id, "--all", "--approve", "--no-wait")
        # The turn names its app, whatever the flag says.
        with Terminal(*offered(answered), "--app", "other", "--address", stack.services.address) as terminal:
            terminal.expect("Waiting for a runtime and a tool pod of shop")
            stack.services.start("runtime")
            terminal.expect("Paid.")
    finally:
        stack.services.start("runtime")
    assert answered.stderr.startswith("The turn goes on.")


def test_every_client_command_takes_the_same_flags():
    groups = get_command(cli).commands
    commands = [groups["invoke"]]
    for name in ("executions", "interrupts", "sessions", "policies", "memory", "users"):
        commands += groups[name].commands.values()

    assert len(commands) == 21
    for each in commands:
        flags = {parameter.opts[0]: parameter.envvar for parameter in each.params}
        assert "--json" in flags
        assert {
            "--address": "AGENTENGINE_ADDRESS",
            "--app": "AGENTENGINE_APP",
            "--token": "AGENTENGINE_TOKEN",
            "--tls-ca": "AGENTENGINE_TLS_CA",
        }.items() <= flags.items()


def test_the_manual_has_every_command_and_flag():
    page = manual_page("commands.md").replace("\n   ", " ")
    shared = {"--json", "--address", "--app", "--token", "--tls-ca"}
    for name in ("executions", "interrupts", "sessions", "policies", "memory", "users"):
        for verb, each in get_command(cli).commands[name].commands.items():
            usage = re.search(f"^agentengine {name} {verb}\\b.*", page, re.MULTILINE)[0]
            flags = {parameter.opts[0] for parameter in each.params if parameter.opts[0].startswith("--")}
            assert set(re.findall(r"--[\w-]+", usage)) == flags - shared


def test_an_approval_spells_out_the_characters_that_draw_nothing(stack, command):
    stack.deploy(
        lambda kit: Agent(
            name="desk", model=kit.model, tools=[changed(*kit.tools("lookup"), needs_approval=True)]
        )
    )
    stack.script(Call("lookup", {"item": "é\u200b\u2028\u3164\U000e0041 🦊"}))
    shown = command("executions", "show", stack.invoke()["execution_id"]).stdout

    assert r'Approval needed: lookup {"item": "é\u200b\u2028\u3164\U000e0041 🦊"}' in shown
