"""Past its capacity a service queues up to a bound, and then says OVERLOADED."""

import pytest

from agentengine_testing import Call, Reply
from tests.support.cluster import Cluster
from tests.support.stack import until
from tests.telemetry.collector import scrape

MIB = 1024 * 1024
LIMITS = {"max_running_turns": 3, "max_queued_turns": 1, "max_watchers": 2, "max_held_bytes": 3 * MIB}


@pytest.fixture(scope="module")
def _small(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("small"), (1, 1, 1), **LIMITS)
    cluster.runtimes[0].settings["max_attempts"] = 2
    cluster.toolpods[0].settings |= {"max_calls": 2, "max_held_bytes": MIB}
    with cluster:
        yield cluster


@pytest.fixture
def cluster(_small):
    _small.reset()
    return _small


def held_turn(cluster, name, padding=""):
    cluster.script(Call("hold", {"gate": "a"}), "Done.", when=name)
    return cluster.invoke(name + padding, wait=False)["execution_id"]


def assert_overloaded(response, flag):
    assert (response.status_code, response.json()["code"]) == (503, "OVERLOADED")
    assert flag in response.json()["error"] and int(response.headers["Retry-After"]) > 0


def finish(cluster, turns):
    cluster.open_gate("a")
    assert {cluster.settled(turn)["response"] for turn in turns} == {"Done."}
    # A reader may see a turn's last commit before the engine has given up the turn's place.
    until(lambda: scrape(cluster)["agentengine_turns_running"] == 0)


def test_turns_past_what_the_runtime_and_the_engine_run_wait_and_then_are_rejected(cluster):
    turns = [held_turn(cluster, name) for name in ("first", "second")]
    until(lambda: len(cluster.effects()) == 2)
    turns += [held_turn(cluster, name) for name in ("third", "fourth")]

    assert_overloaded(cluster.http.post("/invoke", json={"message": "fifth"}), "--max-queued-turns")
    assert (cluster.execution(turns[3])["status"], len(cluster.requests)) == ("pending", 2)
    assert [scrape(cluster)[f"agentengine_turns_{state}"] for state in ("running", "queued")] == [3, 1]
    finish(cluster, turns)
    assert cluster.sql("SELECT id FROM executions WHERE message = 'fifth'") == []


def test_a_suspended_turn_holds_no_place_and_no_bytes(cluster):
    cluster.script(*[Call("pay", {"amount": 1})] * 5)

    assert [cluster.invoke("x" * 800_000)["status"] for _ in range(5)] == ["suspended"] * 5


def test_calls_past_what_the_pod_runs_wait_for_it(cluster):
    cluster.script(Reply(*[Call("hold", {"gate": gate}) for gate in "abc"]), "Done.")
    turn = cluster.invoke(wait=False)["execution_id"]
    until(lambda: len(cluster.effects()) == 2)
    statuses = [each["status"] for each in cluster.activities(turn) if each["kind"] == "tool"]
    for gate in "abc":
        cluster.open_gate(gate)

    assert sorted(statuses) == ["pending", "running", "running"]
    finish(cluster, [turn])
    assert len(cluster.effects()) == 3


def test_a_call_waits_while_the_pod_holds_too_many_bytes(cluster):
    cluster.script(Reply(*[Call("hold", {"gate": "a"})] * 2), "Small.", "Done.")
    turn = cluster.invoke(wait=False, context={"sent with each call": "x" * 600_000})["execution_id"]
    until(cluster.effects)

    assert cluster.invoke()["response"] == "Small."
    assert [each["status"] for each in cluster.activities(turn)].count("pending") == 1
    finish(cluster, [turn])
    assert len(cluster.effects("hold")) == 2


def test_a_turn_is_rejected_while_others_hold_too_many_bytes(cluster):
    turn = held_turn(cluster, "large", " " * 2 * MIB + ".")

    assert_overloaded(cluster.http.post("/invoke", json={"message": "x" * 2 * MIB}), "--max-held-bytes")
    finish(cluster, [turn])
    cluster.script("Room.")
    assert cluster.invoke("x" * 2 * MIB)["response"] == "Room."


def test_a_resumed_turn_counts_with_all_that_it_has_recorded(cluster):
    large = Call("evaluate", {"expression": "'x' * 2**21"})
    cluster.script(large, Call("pay", {"amount": 1}), Call("hold", {"gate": "a"}), "Done.")
    turn = cluster.resume(cluster.invoke(), wait=False)["execution_id"]
    until(lambda: cluster.effects("hold"))

    assert_overloaded(cluster.http.post("/invoke", json={"message": "x" * 2 * MIB}), "--max-held-bytes")
    finish(cluster, [turn])


def test_readers_that_stall_hold_only_so_many_bytes_and_keep_no_turn_out(cluster):
    cluster.script(*[Call("explode", {"unknown": "x" * 10 * MIB})] * 2, "Done.", "Small.")
    turn = cluster.invoke()["execution_id"]
    stalled = cluster.watch(turn).response.iter_bytes()
    next(stalled)

    assert cluster.watch(turn).read_all() == []
    assert cluster.stream().read_all()[-1]["content"] == "Small."
    assert b'"done"' in b"".join(stalled) and b'"done"' in cluster.watch(turn).response.read()


def test_watchers_past_the_limit_are_rejected_until_one_leaves(cluster):
    turn = held_turn(cluster, "watched")
    watchers = [cluster.watch(turn) for _ in range(2)]
    for watcher in watchers:
        watcher.read_until(lambda stream: stream.seen)

    assert_overloaded(cluster.http.get(f"/api/v1/executions/{turn}/events"), "--max-watchers")
    finish(cluster, [turn])
    watchers[0].read_all()
    assert cluster.watch(turn).read_all()[-1]["content"] == "Done."
