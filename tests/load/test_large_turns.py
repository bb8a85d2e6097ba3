"""A turn holds only so much: of its calls' results, and of its session's conversation."""

import pytest

from agentengine_testing import Call, Reply
from tests.support.cluster import Cluster
from tests.support.stack import until

DESK = {"entrypoint": "tests.load.app:desk"}
FLOW = {"entrypoint": "tests.load.app:flow", "durability": {"history_turns": 2}}
LONG = "x" * 100_000


def assert_only_what_fits_was_kept(stack, turn, kind, most):
    failed = stack.settled(turn["execution_id"])
    sizes = stack.sql(
        "SELECT status, error_code FROM activities WHERE execution_id = ? AND kind = ?",
        turn["execution_id"],
        kind,
    )
    assert failed["error_code"] == "too_large"
    assert most - 1 <= sizes.count(("completed", "")) <= most
    return failed["error"]


@pytest.mark.parametrize("pods", [1, 3])
def test_results_that_together_pass_the_conversations_limit_fail_the_turn(tmp_path, pods):
    with Cluster(tmp_path, (1, 1, pods), DESK, max_conversation_bytes=1_000_000) as cluster:
        cluster.script(Reply(*[Call("produce", {"size": 100_000})] * 150), "Next.")
        turn = cluster.invoke(wait=False)

        error = assert_only_what_fits_was_kept(cluster, turn, "tool", 10)
        assert "together past" in error and "--max-conversation-bytes" in error
        assert len(cluster.requests) == 1
        assert cluster.invoke(session_id=turn["session_id"])["response"] == "Next."


@pytest.fixture
def flow(shared_stack):
    return shared_stack(manifest=FLOW, max_turn_bytes=1_000_000)


@pytest.mark.parametrize("how", ["at once", "in a row"])
def test_steps_that_together_pass_the_turns_limit_fail_it(flow, how):
    error = assert_only_what_fits_was_kept(flow, flow.invoke(how, wait=False), "step", 9)

    assert "--max-turn-bytes" in error


def test_small_activities_add_up_across_a_turns_sleeps(own_stack):
    stack = own_stack(manifest=FLOW, max_turn_bytes=20_000)
    turn = stack.invoke("sleep often", wait=False)["execution_id"]

    until(lambda: stack.execution(turn)["status"] in ("completed", "error"))
    assert stack.execution(turn)["error_code"] == "too_large"


def talk(stack, *names):
    stack.script(*["Noted."] * len(names))
    session = ""
    for name in names:
        session = stack.invoke(f"{name} {LONG}", session_id=session)["session_id"]
    return session


def given(stack):
    return [each.split()[0] for each in stack.requests[-1].user_messages]


def damage(stack, session, below):
    """Reading one of these turns now fails, since it refers to a text that is gone."""
    stack.sql(
        "UPDATE turns SET items = ? WHERE session_id = ? AND number < ?",
        b"\xff" + bytes(8) + b"\x91\x92\xa1a\x00",
        session,
        below,
    )


def test_only_the_turns_that_the_model_is_given_are_read(own_stack):
    stack = own_stack(manifest=DESK | {"durability": {"history_turns": 2}})
    session = talk(stack, *"abcdef")
    damage(stack, session, 4)
    stack.script("Noted.", "Noted.")

    assert stack.invoke("g", session_id=session)["response"] == "Noted."
    assert given(stack) == [*"efg"]
    damage(stack, session, 6)
    assert (
        stack.settled(stack.invoke("h", session_id=session, wait=False)["execution_id"])["status"] == "error"
    )


def test_a_large_conversation_is_given_whole_when_nothing_limits_it(own_stack):
    stack = own_stack(manifest=DESK)
    talk(stack, *"abcde")

    assert given(stack) == [*"abcde"]


def test_a_workflows_session_keeps_its_edits_while_the_older_turns_are_not_read(flow):
    session = talk(flow, *"abcdef")
    damage(flow, session, 3)
    flow.script("Noted.", "Noted.")

    assert flow.invoke("undo", session_id=session)["output"] == ["assistant", "user"]
    flow.invoke("g", session_id=session)
    assert given(flow) == ["undo", "g"]
