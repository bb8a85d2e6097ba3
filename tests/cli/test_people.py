"""The commands of an approver, an auditor and an operator, on an engine that needs tokens."""

import contextlib
import datetime
import json
import re
import shlex
import uuid

import pytest

from agentengine._internal.errors import SetupError
from agentengine.client import Client, errors
from agentengine.v1 import agent_service_pb2 as api
from agentengine_cli.arguments.conversation_files import read_items
from agentengine_cli.arguments.times import parse_time
from agentengine_testing import Call, Fail, Reply
from tests.access.guarded import GuardedStack
from tests.cli.commands import Terminal, run, the_error
from tests.cli.test_operators import HOSTILE, SHOWN
from tests.client.relay import Relay, drop
from tests.graphs.parts import lookup, pay
from tests.policies.rules import put
from tests.support.stack import outputs

EARLIER = [{"role": "user", "content": "I am Zoë.\u2028"}, {"role": "assistant", "content": "Hello."}]


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(GuardedStack)
    put(stack)
    return stack


@pytest.fixture
def environ(stack):
    return lambda holder: {
        "AGENTENGINE_ADDRESS": stack.services.address,
        "AGENTENGINE_TOKEN": stack.tokens[holder],
    }


@pytest.fixture
def command(environ):
    return lambda *words, holder="admin", **more: run(*words, **environ(holder) | more)


def offers(result):
    """The words of each command that was offered."""
    return [shlex.split(line)[1:] for line in result.stderr.splitlines() if line.startswith("  agentengine")]


def timeless(text):
    return re.sub(r"\d{4}-\d\d-\d\d [\d:]+ [\w+-]+( \(\w+ ago\))?", "T", text)


def test_an_approver_edits_the_oldest_wait_and_an_auditor_reads_what_followed(stack, command):
    stack.script(Reply("I will pay.", pay(900)), pay(2), "Paid.")
    user = uuid.uuid4().hex
    first, _ = (stack.invoke(message, user_id=user) for message in ("Yes please", "And this"))
    ids = f"{first['execution_id']}  {first['interrupts'][0]['id']}"
    listed = command("interrupts", "list", "--user-id", user, "--limit", "1", holder="approve")
    [answer] = offers(listed)

    assert timeless(listed.stdout).splitlines() == [
        f"{ids}  waiting",
        "App      shop, agent desk",
        f"User     {user}",
        "Asked    T",
        "user     Yes please",
        "agent    I will pay.",
        'Call     pay {"amount": 900}',
    ]
    assert "Showing 1 of 2 open." in listed.stderr
    assert "--approve" in the_error(command(*answer, "--reject", "--args", "{}"))
    assert "amount" in the_error(command(*answer, "--approve", "--args", '{"amount": "x"}'))

    edit = ("--approve", "--args", '{"amount": 90}', "--note", HOSTILE, "--on-behalf-of", "maria")
    assert command(*answer, *edit, holder="approve").returncode == 0
    late = the_error(command(*answer, "--reject", holder="approve"))
    audited = command("interrupts", "list", "--status", "answered", "--user-id", user, holder="audit").stdout
    shown = command("executions", "show", first["execution_id"], holder="audit").stdout
    history = command("sessions", "history", first["session_id"], "--all-turns", holder="audit").stdout

    assert [each["amount"] for each in stack.effects("pay")] == [90]
    assert "is already answered: approved by approve for maria, at " in late
    assert timeless(audited).startswith(f"{ids}  approved\n")
    assert f'By       approve for maria, at T\nEdited   {{"amount": 90}}\nNote     {SHOWN}' in timeless(
        audited
    )
    assert audited.endswith("Outcome  call completed, turn completed\n")
    assert 'edited by the approver, from {"amount": 900}' in shown
    assert "approval by approve for maria" in shown
    assert 'edited   {"amount": 90}\nstatus   completed, answered by approve for maria\n' in history
    as_json = command("interrupts", "list", "--user-id", user, "--json").stdout
    assert json.loads(as_json) == stack.get("/api/v1/interrupts", user_id=user)


def test_a_terminal_shows_why_a_call_was_asked_for_and_takes_an_edit(stack, environ):
    stack.script(pay(900), "Paid.")
    turn = stack.invoke("Pay the plumber")
    with Terminal("executions", "answer", turn["execution_id"], **environ("backend")) as terminal:
        terminal.expect(r"Pay the plumber.*\nApproval needed: .*\nApprove\? \[y/n\] \(or e, to edit\) ")
        terminal.type("e\n90\n")
        terminal.expect("That is not a JSON object")
        terminal.type('e\n{"amount": 90}\n')
        terminal.expect("Paid.")
    assert [each["amount"] for each in stack.effects("pay")] == [90]


def test_a_private_note_is_recorded_and_kept_from_the_model(stack, command):
    stack.script(pay(1), "Not paid.")
    execution_id = stack.invoke()["execution_id"]
    command(
        "executions", "answer", execution_id, "--all", "--reject", "--note", "No.", "--private-note", "Fraud."
    )
    listed = command("interrupts", "list", "--status", "answered", "--execution", execution_id).stdout

    assert outputs(stack.requests[-1]) == ["No."]
    assert "Reason   No.\nNote     Fraud.\n" in listed


def test_an_auditor_is_offered_nothing_that_it_may_not_do(stack, command):
    stack.script(pay(1), Fail(400))
    waiting, failed = (stack.invoke()["execution_id"] for _ in range(2))
    shown = [command("executions", "show", each, holder="audit") for each in (waiting, failed)]
    listed = command("interrupts", "list", "--execution", waiting, holder="audit")
    answered = command("executions", "answer", waiting, "--all", "--approve", holder="audit")

    assert "Approval needed: pay" in shown[0].stdout
    assert [(each.returncode, offers(each)) for each in (*shown, listed)] == [(0, [])] * 3
    assert command("executions", "watch", failed, holder="audit").returncode == 1
    assert "which token 'audit' lacks" in the_error(answered)


def test_the_same_answer_from_another_token_is_not_taken_for_a_lost_one(stack):
    stack.script(pay(1), "Paid.")
    turn = stack.invoke()

    def another_approves_first(replies, context):
        stack.resume(turn)
        yield drop(context)

    with (
        contextlib.closing(Relay(stack.services.address)) as relay,
        Client(relay.address, token=stack.tokens["backend"]) as client,
    ):
        relay.faults["AnswerInterrupt"] = [another_approves_first]
        with pytest.raises(errors.ResumeInputInvalid):
            client.approve(client.get_execution(turn["execution_id"]))


def test_an_unknown_outcome_is_shown_with_its_key_and_settled_by_the_offered_command(stack, command):
    stack.script(Call("hurried_charge", {"gate": "never"}), "Settled.")
    failed = command("invoke", "Charge")
    went_through, did_not, rerun = offers(failed)

    assert 'Outcome unknown: hurried_charge {"gate": "never"}\n  Path: model:0/call:0\n' in failed.stderr
    assert f"Idempotency key: {stack.effects('charge')[0]['key']}\n" in failed.stderr
    assert (did_not[-1], rerun[-1]) == ('{"model:0/call:0": {"error": "REASON"}}', "--rerun-unknown")
    assert command(*(word.replace("RESULT", "receipt 7") for word in went_through)).stdout == "Settled.\n"
    assert (outputs(stack.requests[-1]), len(stack.effects("charge"))) == (["receipt 7"], 1)
    assert 'settled by hand by admin: "receipt 7"' in command("executions", "show", rerun[2]).stdout


def test_an_unknown_outcome_keeps_its_key_once_the_session_has_gone_on(stack, command):
    stack.script(Call("hurried_charge", {"gate": "never"}), "Hello.")
    failed = stack.invoke()
    stack.invoke(session_id=failed["session_id"])
    shown = command("executions", "show", failed["execution_id"])

    assert f"Idempotency key: {stack.effects('charge')[0]['key']}" in shown.stderr
    assert offers(shown) == []


def test_a_turn_shows_each_try_and_on_request_what_its_calls_had_and_gave(stack, command):
    stack.script(Fail(503, "Busy."), lookup("tea"), "Here.")
    execution_id = stack.invoke()["execution_id"]
    plain, verbose = (command("executions", "show", execution_id, *more).stdout for more in ((), ("-v",)))

    assert re.search(r"tried 2 times\n.*try 1 at T, \S+: .*Busy", timeless(plain))
    assert plain.count("Busy") == 1
    assert (plain.count("instructions: Help."), verbose.count("instructions: Help.")) == (0, 1)
    assert f"idempotency key: {stack.effects('lookup')[0]['key']}" in verbose
    assert '[lookup completed: "value of tea"]' in command("executions", "watch", execution_id, "-v").stderr


def test_a_search_reads_on_past_an_empty_page_and_marks_failed_calls(stack, command):
    stack.script(Call("explode"), "Sorry.", "Hello.")
    turn = stack.invoke(user_id=(user := uuid.uuid4().hex))
    stack.invoke()
    empty = api.ListExecutionsResponse(
        next_page_token=stack.get("/api/v1/executions", limit=1)["next_page_token"]
    )
    search = ("executions", "list", "--search", user[:12])
    with contextlib.closing(Relay(stack.services.address)) as relay:
        relay.faults["ListExecutions"] = [lambda replies, context: iter([empty.SerializeToString()])]
        header, row = command(*search, "--since", "1h", "--address", relay.address).stdout.splitlines()

    assert (row.split()[0], row[header.index("FAILED CALLS")]) == (turn["execution_id"], "1")
    assert command(*search, "--until", "1h").stderr == "There are no executions.\n"


def test_a_message_waits_in_the_queue_or_interrupts_and_ctrl_c_cancels_only_its_own(stack, command, environ):
    stack.script(pay(1), "Second.", "Third.")
    waiting = stack.invoke(user_id="ada")
    session_id = waiting["session_id"]
    invoke = ("invoke", "--session", session_id, "--user-id", "ada")

    assert "--on-busy queue" in the_error(command(*invoke, "Now"))
    with Terminal(*invoke, "Never mind", "--on-busy", "queue", **environ("invoke")) as terminal:
        abandoned = terminal.expect(r"Queued as (\w+),")[1]
        [[*_, second]] = offers(command(*invoke, "Two", "--on-busy", "queue", "--no-wait"))
        terminal.type("\x03")
        terminal.expect("The turn was cancelled.")
    shown = command("sessions", "show", session_id).stdout

    assert stack.execution(abandoned)["status"] == "cancelled"
    assert shown.endswith(f"Open     {waiting['execution_id']}\nQueued   {second}\n")
    assert f"{second}  queued" in command("executions", "list", "--session", session_id).stdout
    assert command(*invoke, "Three", "--on-busy", "interrupt").stdout == "Third.\n"
    assert stack.execution(waiting["execution_id"])["status"] == "cancelled"


def test_an_imported_conversation_goes_on_with_the_offered_command(stack, command):
    stack.script("Zoë.")
    made = command("sessions", "import", "-", stdin=json.dumps(EARLIER))
    session_id = made.stdout.strip()

    assert command(*shlex.split(made.stderr)[3:], "Who am I?").stdout == "Zoë.\n"
    assert stack.requests[0].user_messages == [EARLIER[0]["content"], "Who am I?"]
    assert command("sessions", "history", session_id, "--all-turns").stdout.count("no record") == 1
    shown = command("sessions", "show", session_id, "--json").stdout
    assert json.loads(shown) == stack.get(f"/api/v1/sessions/{session_id}")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(EARLIER, indent=2),
        "\ufeff" + json.dumps({"items": EARLIER}),
        "\r\n\r\n".join(json.dumps(each, ensure_ascii=False) for each in EARLIER) + "\r\n",
    ],
)
def test_a_conversations_file_may_be_a_list_an_object_or_lines(tmp_path, text):
    (tmp_path / "talk").write_bytes(text.encode())
    assert read_items(tmp_path / "talk") == EARLIER


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "does not hold the items"),
        ("[] []", "one conversation"),
        ('{"success": true}', "does not hold the items"),
        ('{"role": "user"}\n{"role": }', "not JSON: .* line 2 column 10"),
        pytest.param("[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_a_file_that_holds_no_conversation_is_refused_with_the_cause(tmp_path, text, problem):
    (tmp_path / "talk").write_text(text)
    with pytest.raises(SetupError, match=problem):
        read_items(tmp_path / "talk")


def test_a_time_is_local_unless_it_names_a_zone(stack, command):
    stack.script("Hello.")
    turn = stack.invoke()
    soon = datetime.datetime.fromisoformat(turn["created_at"]) + datetime.timedelta(hours=1)

    def is_found(until, zone):
        return turn["execution_id"] in command("executions", "list", "--until", until, TZ=zone).stdout

    assert not is_found(f"{soon:%Y-%m-%d %H:%M}", "JST-9")
    assert is_found(f"{soon:%Y-%m-%d %H:%M} UTC", "JST-9")
    for typed in ("yesterday", "01/02/2027", "9" * 30 + "d"):
        with pytest.raises(SetupError, match=r"--since is .* not a time"):
            parse_time(typed, "--since")
