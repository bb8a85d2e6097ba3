"""The commands with workflows: input and output, questions, signals and timers."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest
from pydantic import TypeAdapter

from agentengine._internal.errors import SetupError
from agentengine_cli.output.waits import parse_answer
from agentengine_testing import Call
from tests.cli.commands import FREE_PORTS, Terminal, run, the_error
from tests.support.stack import until
from tests.workflows.stack import WorkflowStack

CTRL_C = "\x03"
TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d \S+"


@pytest.fixture
def stack(shared_stack):
    return shared_stack(WorkflowStack, module="waits")


@pytest.fixture
def command(stack):
    return lambda *words: run(*words, AGENTENGINE_ADDRESS=stack.services.address)


@pytest.fixture
def terminal(stack):
    return lambda *words: Terminal(*words, AGENTENGINE_ADDRESS=stack.services.address)


def deploy(stack, name, input_type):
    """The engine's list of apps may follow a deploy a little later."""
    stack.use(name)
    until(lambda: stack.get("/api/v1/apps")["apps"][0].get("input_schema", {}).get("type") == input_type)


def offered(result, verb):
    """The words of the command that was suggested, after `agentengine`."""
    return shlex.split(re.search(rf"  agentengine (executions {verb} .*)", result.stderr)[1])


def test_the_suggested_commands_take_a_workflow_through_a_question_and_a_timer(stack, command):
    stack.use("main")
    stack.echo()

    asked = command("invoke", "--input", '"tides\\u001b"', "--stream")
    assert (asked.returncode, asked.stdout) == (0, "Question:\n  | Publish this?\n  | re: tides\\x1b\n")
    assert asked.stderr.startswith("[running writer#0]\n  writer#0: re: tides\\x1b\n")
    asleep = command(*offered(asked, "answer"))
    assert asleep.returncode == 0
    assert re.fullmatch(rf"Waiting for a timer, until {TIME}\.\n", asleep.stdout)
    execution_id = offered(asleep, "watch")[-1]
    assert re.search(rf"{execution_id} +suspended +timer ", command("executions", "list").stdout)
    assert execution_id not in command("executions", "list", "--has-interrupts").stdout
    tree = command("executions", "show", execution_id).stdout
    for line in (
        r"├─ run writer#0 .*completed.*\n│  └─ model scripted for writer",
        r'├─ question "Publish this.* answered .*\n│ +answer by local: true',
        rf"└─ sleep until {TIME} +waiting",
    ):
        assert re.search(line, tree), tree

    assert command(*offered(asleep, "skip-timer")).stdout == "re: tides\\x1b\n"


def test_watch_follows_a_turn_past_its_signals(stack, command, terminal):
    stack.use("collecting")
    stack.open_gate("gate")
    asleep = command("invoke", "--input", "2")
    assert (asleep.returncode, asleep.stdout) == (0, "Waiting for the signal item.\n")
    assert "skip-timer" not in asleep.stderr
    send = offered(asleep, "signal")
    assert "The data is not JSON" in the_error(command(*send, "text"))

    with terminal(*offered(asleep, "watch")) as watch:
        for data in (['{"n": 1}'], []):
            watch.expect("Ctrl-C leaves it waiting")
            assert command(*send, *data).returncode == 0
        assert watch.exit_status() == 0

    assert watch.output.endswith('[{"n":1},{}]\n')
    assert 'data: {"n": 1}' in command("executions", "show", send[2]).stdout


def test_the_chat_asks_a_question_and_follows_a_sleep_without_repeating_itself(stack, terminal):
    deploy(stack, "main", "string")
    stack.echo()
    with terminal("invoke") as chat:
        for prompt, keys in [
            ("you> ", "tides\n"),
            (r"\[yes\|no\]: ", "maybe\n"),
            ("Answer yes or no", "y\n"),
        ]:
            chat.expect(prompt)
            chat.type(keys)
        stack.skip({"execution_id": chat.expect(r"skip-timer (\w+)\n")[1]})
        chat.expect("\nre: tides\nyou> ")
    assert chat.output.count("[running writer#0]") == 1


def test_a_workflow_with_no_parameter_runs_at_once_and_its_question_takes_json(stack, command, terminal):
    deploy(stack, "asking_for_a_payment", None)
    with terminal("invoke", "--session", "payment") as chat:
        chat.expect(rf'(?s)Question, open until {TIME}:.*"amount".*Answer \[JSON\]: ')
        chat.type(CTRL_C)
        assert chat.exit_status() == 0
    with terminal("invoke", "--session", "payment") as chat:
        for prompt, keys in [("", "four"), ("is not JSON", "{}"), ("is a required", '{"amount": 4}')]:
            chat.expect(rf"(?s){prompt}.*Answer \[JSON\]: ")
            chat.type(f"{keys}\n")
        assert chat.exit_status() == 0
    assert chat.output.endswith("\n4\n")
    assert stack.get("/api/v1/executions", session_id="payment")["count"] == 1

    turn = json.loads(command("invoke", "--json").stdout)
    answers = json.dumps({turn["interrupts"][0]["id"]: {"answer": {"amount": 6}}})
    assert command("invoke", "--session", turn["session_id"], "--resume", answers).stdout == "6\n"


def question(kind):
    return SimpleNamespace(response_schema=TypeAdapter(kind).json_schema())


@pytest.mark.parametrize(
    ("kind", "typed", "meant"),
    [
        (int, " 3 ", 3),
        (float, "2.5", 2.5),
        (str, "null", "null"),
        (str | None, "Looks good", "Looks good"),
        (str | None, "12", "12"),
        (str | None, "", None),
        (bool | None, "Yes", True),
        (int | None, "null", None),
        (int | str, '"12"', "12"),
        (list[int] | None, "[1]", [1]),
    ],
)
def test_an_answer_is_read_as_its_questions_type(kind, typed, meant):
    assert parse_answer(question(kind), typed) == meant


@pytest.mark.parametrize(
    ("kind", "typed", "advice"),
    [
        *(
            (float, typed, "Write a number in digits alone")
            for typed in ("1,000", "$5", "three", "NaN", "true")
        ),
        (list[float], "[1e999]", "1e999 is not a finite number"),
        (list[str], "['a']", "only straight double quotes"),
        (list[str], "[“a”]", "only straight double quotes"),
    ],
)
def test_an_answer_that_cannot_be_read_gets_advice_for_its_type(kind, typed, advice):
    with pytest.raises(SetupError, match=advice):
        parse_answer(question(kind), typed)


def test_each_kind_of_answer_goes_only_to_the_waits_that_take_it(stack, command):
    stack.use("side_by_side")
    stack.open_gate("gate")
    stack.script(Call("pay", {"amount": 5}), "Paid.")
    waiting = command("invoke")
    for said in ("Approval needed: pay", "| Who?", "Waiting for the signal go.", "Waiting for a timer"):
        assert said in waiting.stdout
    answer = offered(waiting, "answer")[:3]
    assert "is a question" in the_error(command(*offered(waiting, "answer")[:4], "--approve"))

    left = command(*answer, "--all", "--value", "7")
    assert ("Approval needed" in left.stdout, "Who?" in left.stdout) == (True, False)
    assert "is not a question" in the_error(command(*answer, "--all", "--value", "yes"))
    command(*answer, "--all", "--approve")

    assert {"note 7", "note Paid."} <= set(stack.ran())
    assert "waits for a timer or a signal" in the_error(command(*answer, "--all", "--approve"))


def test_input_that_does_not_fit_is_explained(stack, command):
    deploy(stack, "collecting", "integer")
    assert "--input is not JSON" in the_error(command("invoke", "--input", "tides"))
    assert "Give only one" in the_error(command("invoke", "Hi", "--input", "1"))

    failed = command("invoke", "--input", "[]")

    assert failed.returncode == 1
    assert '--input takes JSON that fits this schema: {"type": "integer"}' in failed.stderr


def test_dev_up_and_validate_take_a_function(tmp_path):
    (tmp_path / "sums.py").write_text("def double(number: int) -> int:\n    return 2 * number\n")
    assert run("agent", "validate", "sums.py:double", cwd=tmp_path).stdout == "The app is valid.\n"

    with Terminal("dev", "up", "sums:double", *FREE_PORTS, cwd=tmp_path) as dev:
        address = dev.expect(r"gRPC on (\S+),")[1]
        result = run("invoke", "--input", "21", "--address", address)
        dev.type(CTRL_C)
        assert dev.exit_status() == 0

    assert (result.stdout, result.stderr) == ("42\n", "")
