"""No user and no turn can take all of a service."""

import pytest

from agentengine_testing import Call, Reply
from tests.support.stack import until
from tests.telemetry.collector import scrape

DESK = {"entrypoint": "tests.load.app:desk"}
FLOW = {"entrypoint": "tests.load.app:flow"}


@pytest.fixture
def small(shared_stack):
    stack = shared_stack(manifest=DESK, max_running_turns=8, max_queued_turns=31)
    until(lambda: scrape(stack)["agentengine_turns_running"] == 0)
    return stack


def holding(request):
    """The message names the gate at which the turn waits."""
    is_first = not any("output" in each for each in request.body["input"])
    return Call("hold", {"gate": request.user_messages[-1]}) if is_first else "Done."


def start(stack, user, gate):
    return stack.http.post("/invoke", json={"message": gate, "user_id": user, "wait": False})


def finish(stack, responses, *gates):
    for gate in gates:
        stack.open_gate(gate)
    turns = [each.json()["execution_id"] for each in responses if each.status_code == 200]
    assert {stack.settled(each)["response"] for each in turns} == {"Done."}


def test_others_are_served_while_one_user_has_all_that_a_user_can(small):
    small.script(*[holding] * 80)
    small.script("Served.", when="mine")
    flood = [start(small, "batch", "a") for _ in range(39)]
    until(lambda: len(small.effects()) == 7)

    assert [each.status_code for each in flood] == [200] * 35 + [503] * 4
    assert "reserved for other users" in flood[-1].json()["error"]
    assert small.invoke("mine", user_id="other")["response"] == "Served."
    assert len(small.effects()) == 7
    finish(small, flood, "a")


def test_users_take_turns_in_the_queue(small):
    small.script(*[holding] * 40)
    first = [start(small, "", gate) for gate in ["a"] * 7 + ["b"]]
    until(lambda: len(small.effects()) == 8)
    for gate in ("early", "late"):
        small.open_gate(gate)
    queued = [start(small, user, user) for user in ["early"] * 3 + ["late"] * 2]
    finish(small, queued, "b")

    begun = [each.user_messages[-1] for each in small.requests if len(each.body["input"]) == 1]
    assert begun[8:] == ["early", "late", "early", "late", "early"]
    finish(small, first, "a")


def test_a_queued_turn_that_is_cancelled_gives_up_its_place(small):
    small.script(*[holding] * 20)
    first = [start(small, "", "a") for _ in range(8)]
    cancelled, last = start(small, "one", "a"), start(small, "one", "a")
    small.cancel(cancelled.json()["execution_id"])
    until(lambda: scrape(small)["agentengine_turns_queued"] == 1)

    finish(small, [*first, last], "a")
    assert len(small.effects()) == 9


def test_a_user_past_the_limit_for_one_user_is_refused_until_a_turn_ends(own_stack):
    stack = own_stack(manifest=DESK, max_turns_per_user=2)
    stack.script(*[holding] * 20)
    *within, past = (start(stack, "busy", "a") for _ in range(3))
    others = [start(stack, user, "a") for user in ("other", "", "", "")]

    assert (past.status_code, past.json()["code"]) == (503, "OVERLOADED")
    assert "limit of 2 turns" in past.json()["error"] and "--max-turns-per-user" in past.json()["error"]
    assert {each.status_code for each in (*within, *others)} == {200}
    finish(stack, [*within, *others], "a")
    until(lambda: start(stack, "busy", "a").status_code == 200)


@pytest.mark.parametrize(("user", "turns"), [("", 1), ("batch", 3)])
def test_one_turns_or_users_many_calls_leave_room_in_the_pod(own_stack, monkeypatch, user, turns):
    monkeypatch.setenv("AGENTENGINE_MAX_CALLS", "5")
    stack = own_stack(manifest=DESK)
    for number in range(turns):
        stack.script(Reply(*[Call("hold", {"gate": "a"})] * (12 // turns)), "Done.", when=f"wide {number}")
    stack.script(Call("produce", {"size": 1}), "Served.", when="mine")
    wide = [start(stack, user, "wide 0")]
    until(lambda: len(stack.effects("hold")) == 4)
    wide += [start(stack, user, f"wide {number}") for number in range(1, turns)]
    until(lambda: any("--max-calls of 5" in line for line in stack.logs["toolpod"]))

    assert stack.invoke("mine")["response"] == "Served."
    finish(stack, wide, "a")
    assert len(stack.effects("hold")) == 12


def test_one_users_timers_do_not_keep_anothers_from_firing(own_stack):
    stack = own_stack(manifest=FLOW, max_running_turns=3, max_queued_turns=7)
    stack.script(*[holding] * 2)
    for _ in range(65):
        stack.invoke("sleep and hold", user_id="batch")
    # Their hour has passed, and they are more than one look for due timers finds.
    stack.sql("UPDATE executions SET wake_at = 1, skipped = 3600000000")
    until(lambda: len(stack.effects()) == 2)
    mine = stack.invoke("sleep", user_id="other")

    until(lambda: stack.execution(mine["execution_id"])["status"] == "completed")
    assert len(stack.effects()) == 2


@pytest.mark.parametrize(("user", "turns"), [("", 1), ("batch", 3)])
def test_a_turn_or_a_users_turns_that_grow_large_keep_no_other_out(shared_stack, user, turns):
    stack = shared_stack(manifest=DESK, max_held_bytes=1_000_000)
    for number in range(turns):
        calls = Call("hold", {"gate": "a"}), Call("produce", {"size": 2_000_000}), Call("hold", {"gate": "b"})
        stack.script(*calls, "Done.", when=f"large {number}")
    stack.script("Served.", when="mine")
    large = [start(stack, user, f"large {number}") for number in range(turns)]
    stack.open_gate("a")
    until(lambda: len(stack.effects("hold")) == 2 * turns)

    assert stack.invoke("mine " + "x" * 100_000)["response"] == "Served."
    assert not user or start(stack, user, "more").status_code == 503
    finish(stack, large, "b")
