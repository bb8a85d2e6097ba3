"""A process whose event loop is stuck counts as lost, although gRPC's own threads still answer pings."""

import contextlib
import signal

import pytest

from agentengine_cli.local.services import LocalServices
from agentengine_testing import Call, Pause, Reply
from tests.support.cluster import Cluster
from tests.support.stack import kinds, text_of, until


@pytest.fixture(scope="module")
def _started(tmp_path_factory, postgres):
    settings = {"store": postgres.create_database(), "lease_seconds": 2, "stuck_seconds": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalServices, "launcher", "tests.cluster.stalling")
        with Cluster(tmp_path_factory.mktemp("cluster"), (2, 1, 1), **settings) as cluster:
            yield cluster


@pytest.fixture
def cluster(_started):
    _started.reset()
    return _started


@contextlib.contextmanager
def stuck(cluster, replica):
    replica.signal(signal.SIGUSR1)
    try:
        until(lambda: replica.said("The loop is stuck"))
        yield
    finally:
        cluster.open_gate("loop")
    replica.wait_serving()


def test_another_engine_ends_the_turns_of_one_whose_loop_is_stuck(cluster):
    first, second = (cluster.via(engine) for engine in cluster.engines)
    cluster.script(Reply("Old", Pause()), "New.", when="model")
    cluster.script(Call("charge", {"gate": "a"}), "Charged.", when="tool")
    stream = first.stream("model")
    stream.read_text("Old")
    charging = first.invoke("tool", wait=False)
    until(cluster.effects)
    with stuck(cluster, cluster.engines[0]):
        assert second.settled(stream.execution_id)["response"] == "New."
        cluster.open_gate("a")
        assert second.settled(charging["execution_id"])["response"] == "Charged."

    assert (text_of(stream.read_all()), len(cluster.effects())) == ("New.", 1)


def test_a_model_call_starts_over_when_its_pods_loop_is_stuck(cluster):
    cluster.script(Reply("Hel", Pause()), "Hi")
    stream = cluster.stream()
    stream.read_text("Hel")
    with stuck(cluster, cluster.toolpods[0]):
        # Three keep-alive comments are most of a minute.
        stream.read_until(lambda _: "reset" in kinds(stream.seen) or stream.comments == 3)
        assert text_of(stream.seen) == ""

    assert (kinds(stream.read_all()), text_of(stream.seen)) == (["text", "reset", "text", "done"], "Hi")


def test_a_tools_claim_expires_when_its_pods_loop_is_stuck(cluster):
    cluster.script(Call("charge", {"gate": "a"}))
    turn = cluster.invoke(wait=False)
    until(cluster.effects)
    with stuck(cluster, cluster.toolpods[0]):
        ended = cluster.settled(turn["execution_id"])
        cluster.open_gate("a")

    assert (ended["error_code"], len(cluster.effects()), len(cluster.requests)) == ("outcome_unknown", 1, 1)
