"""The operator's commands and the client, on an engine that needs tokens."""

import contextlib
import json
import os

import pytest

from agentengine.client import Client
from agentengine_testing import Fail
from tests.access.guarded import GuardedStack
from tests.cli.commands import run, the_error
from tests.client.relay import Relay, lose_reply
from tests.graphs.parts import agent, pay
from tests.policies.rules import put, review


@pytest.fixture
def stack(shared_stack):
    stack = shared_stack(GuardedStack)
    put(stack)
    return stack


@pytest.fixture
def as_holder(stack):
    return lambda holder, *words: run(
        *words, "--token", stack.tokens.get(holder, holder), AGENTENGINE_ADDRESS=stack.services.address
    )


def test_a_missing_wrong_or_weak_token_is_named(as_holder):
    assert the_error(as_holder("", "invoke", "Hi")) == (
        "Error: This engine needs a token. Give it with --token or AGENTENGINE_TOKEN. (UNAUTHENTICATED)"
    )
    assert "not one of this engine's" in the_error(as_holder("mistyped", "sessions", "list"))
    assert "permission audit, which token 'invoke' lacks" in the_error(
        as_holder("invoke", "policies", "list")
    )
    assert "outside the apps" in the_error(as_holder("bank-admin", "sessions", "list", "--app", "shop"))


def test_a_token_without_admin_sees_a_turn_without_its_calls(stack, as_holder):
    stack.script(pay(1))
    execution_id = stack.invoke()["execution_id"]
    shown = as_holder("invoke", "executions", "show", execution_id)

    assert "only to a token with admin" in shown.stdout
    assert f"executions answer {execution_id}" in shown.stderr
    assert stack.tokens["invoke"] not in shown.stdout + shown.stderr
    answered = as_holder("invoke", "executions", "answer", execution_id, "--all", "--approve")
    assert "needs the permission approve" in the_error(answered)
    assert not stack.effects("pay")


def test_an_approver_finds_a_wait_answers_it_and_learns_only_how_the_turn_ended(stack, as_holder):
    stack.script(pay(1), pay(2), "Private.", Fail(400, "Private."))
    turns = [stack.invoke()["execution_id"] for _ in range(2)]
    listed = as_holder("approve", "executions", "list", "--status", "suspended", "--json")
    ends = [as_holder("approve", "executions", "answer", each, "--all", "--approve") for each in turns]

    assert [each["execution_id"] for each in json.loads(listed.stdout)["executions"]][:2] == turns[::-1]
    assert [(each.returncode, each.stdout, each.stderr) for each in ends] == [
        (0, "", "The turn completed.\n"),
        (1, "", "Error: The turn failed. Only a token with the permission invoke is told why.\n"),
    ]
    assert len(stack.effects("pay")) == 2


def test_only_a_reviewer_is_shown_what_is_held(stack, as_holder):
    put(stack, review())
    stack.script("A risky promise.")
    show = ("executions", "show", stack.invoke()["execution_id"])

    assert "  | A risky promise." in as_holder("review", *show).stdout
    hidden = as_holder("approve", *show).stdout
    assert "Review needed" in hidden
    assert "promise" not in hidden


def test_replay_needs_admin_and_hides_its_token_from_the_app(stack):
    def replay(holder):
        where = ("--dir", stack.folder, "--address", stack.services.address)
        variables = {"AGENTENGINE_TOKEN": stack.tokens[holder], "SHOP_FOLDER": str(stack.folder)}
        return run("replay", *where, execution_id, **variables)

    stack.deploy(lambda kit: agent(kit, os.environ.get("AGENTENGINE_TOKEN", "desk"), "pay"))
    stack.script(pay(1))
    execution_id = stack.invoke()["execution_id"]

    assert "permission admin, which token 'invoke' lacks" in the_error(replay("invoke"))
    assert replay("shop-admin").stdout == "Replayed 1 execution: none would break.\n"


def test_an_approver_whose_reply_is_lost_still_learns_how_the_turn_went_on(stack):
    stack.script(pay(1), pay(2), "Private.")
    execution_id = stack.invoke()["execution_id"]
    with (
        contextlib.closing(Relay(stack.services.address)) as relay,
        Client(relay.address, token=stack.tokens["approve"]) as client,
    ):
        relay.faults["AnswerInterrupt"] = [lose_reply, lose_reply]
        again = client.approve(client.get_execution(execution_id))
        ended = client.approve(again)

    assert again.interrupts[0].tool_call.args == {"amount": 2}
    assert (ended.execution_id, ended.status, ended.response) == (execution_id, "completed", "")
    assert len(stack.effects("pay")) == 2
