"""Replicas that appear, leave and differ while turns run."""

import signal
import time

import pytest

from agentengine_testing import Call, Pause, Reply
from tests.support.name_server import NameServer
from tests.support.stack import kinds, outputs, text_of, until

VERSIONED = {"entrypoint": "tests.cluster.versioned:app"}


@pytest.fixture
def dns():
    with NameServer() as server:
        yield server


def test_pods_that_appear_get_work_while_a_long_call_goes_on(make_cluster, dns):
    cluster = make_cluster(replicas=(1, 1, 0), start=False)
    port = cluster.new_address().rpartition(":")[2]
    cluster.engines[0].settings["toolpod"] = dns.target(port)
    cluster.add("toolpod", listen=f"127.0.0.1:{port}")
    dns.hosts.append("127.0.0.1")
    cluster.reset()
    cluster.script(Call("charge", {"gate": "a"}), "Charged.", when="long")
    long_turn = cluster.invoke("long", wait=False)
    until(cluster.effects)

    for host in ("127.0.0.2", "127.0.0.3"):
        cluster.add("toolpod", listen=f"{host}:{port}").start()
        dns.hosts.append(host)

    def all_have_worked():
        # The engine takes seconds to look the name up again. Turns without a pause would only use up CPU.
        time.sleep(0.5)
        cluster.script(Call("ping"), "Done.")
        assert cluster.invoke()["response"] == "Done."
        return {each["pid"] for each in cluster.effects("ping")} >= {pod.pid for pod in cluster.toolpods[1:]}

    until(all_have_worked, timeout=120)
    cluster.open_gate("a")
    assert cluster.settled(long_turn["execution_id"])["response"] == "Charged."
    assert len(cluster.effects("charge")) == 1


def test_a_deploy_that_adds_a_tool_and_a_model_fails_no_turn_while_old_pods_remain(make_cluster):
    cluster = make_cluster(replicas=(1, 1, 2), manifest=VERSIONED, start=False)
    for newer in (cluster.runtimes[0], cluster.toolpods[1]):
        newer.environ["VERSIONED_NEWER"] = "1"
    cluster.reset()

    cluster.script(*[Reply(Call("added"), Call("added"), Call("where")), "Done."] * 4)
    assert [cluster.invoke()["response"] for _ in range(4)] == ["Done."] * 4
    ran = [outputs(request) for request in cluster.requests[1::2]]
    assert {pid for each in ran for pid in each[:2]} == {str(cluster.toolpods[1].pid)}


def test_a_runtime_that_cannot_finish_in_time_hands_its_turn_over(make_cluster):
    cluster = make_cluster(replicas=(1, 2, 1), start=False)
    first, second = cluster.runtimes
    first.settings["drain_seconds"] = 0.2
    for replica in (cluster.engines[0], cluster.toolpods[0], first):
        replica.start()
    first.wait_serving()
    second.start()
    pause = Pause()
    cluster.script(Reply("Hel", pause, "lo"))
    with second.frozen():
        stream = cluster.stream()
        stream.read_text("Hel")
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    pause.release()

    assert (kinds(stream.read_all()), text_of(stream.seen)) == (["text", "done"], "Hello")
    assert (stream.seen[-1]["metadata"]["status"], len(cluster.requests)) == ("completed", 1)
    assert cluster.engines[0].said("it is stopping")
