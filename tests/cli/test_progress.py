"""The run context, progress events, steps and notes on the command line."""

import json

import pytest

from agentengine_testing import Call, Reply
from tests.cli.commands import Terminal, run
from tests.support import kitchen


@pytest.fixture
def stack(shared_stack):
    return shared_stack(manifest=kitchen.MANIFEST)


@pytest.fixture
def command(stack):
    return lambda *arguments: run(*arguments, "--address", stack.services.address, COLUMNS="200")


def test_progress_stays_text_and_the_answer_is_printed_once(command, stack):
    stack.script(Call("bake", {"label": "\x1b[2J\x9b\u202e\npie"}), "Ready.")
    result = command("invoke", "--stream", "Bake.")
    assert result.stdout == "Ready.\n"
    assert [line for line in result.stderr.splitlines() if "progress" in line] == [
        r'[progress: baking {"label": "\u001b[2J\x9b\u202e\npie", "percent": 50}]',
        "[progress: served]",
    ]


def test_the_context_reaches_the_agent_and_the_tree_has_steps_and_notes(command, stack):
    stack.script(Reply(Call("choose", {"dish": "soup"}), Call("choose", {"dish": "pie"})), "Ready.")
    turn = json.loads(command("invoke", "--json", "--context", '{"guests": 3}', "Choose.").stdout)
    assert stack.requests[0].instructions == "Lay 6 plates."

    tree = command("executions", "show", turn["execution_id"]).stdout
    [note] = [note for each in stack.activities(turn["execution_id"]) for note in each["notes"]]
    assert 'step count_plates {"guests": 3}' in tree
    assert note[:100] in tree


def test_a_chat_sends_the_context(stack):
    stack.script("Ready.")
    with Terminal("invoke", "--address", stack.services.address, "--context", '{"guests": 5}') as chat:
        chat.expect("you> ")
        chat.type("Hello.\n")
        chat.expect("Ready.")
    assert stack.requests[0].instructions == "Lay 10 plates."


def test_a_context_that_does_not_fit_names_the_field_and_the_flag(command):
    result = command("invoke", "--context", '{"guests": "many"}', "Hello.")
    error, advice = result.stderr.splitlines()
    assert result.returncode == 1
    assert "guests" in error and error.endswith("(invalid_input)")
    assert "--context" in advice
