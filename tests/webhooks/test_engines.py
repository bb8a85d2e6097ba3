"""Webhooks with two engines and two pods on PostgreSQL."""

from agentengine_testing import Call
from tests.support.cluster import Cluster
from tests.support.stack import until
from tests.webhooks.receiver import Hooked


class HookedCluster(Hooked, Cluster):
    pass


def test_one_engine_sends_each_event_and_the_other_goes_on_when_it_is_killed(tmp_path, postgres):
    manifest = {"durability": {"wait_timeout_seconds": 1}}
    store = postgres.create_database()
    with HookedCluster(tmp_path, replicas=(2, 1, 2), manifest=manifest, store=store) as cluster:
        first, second = map(cluster.via, cluster.engines)
        cluster.script(*["Hello."] * 20)
        turns = [engine.invoke() for engine in (first, second) * 10]
        cluster.until_delivered()
        sent = [each["data"] for each in cluster.receiver.events(20)]
        assert sorted(sent, key=lambda each: each["execution_id"]) == turns

        cluster.receiver.reset()
        cluster.receiver.stop()
        cluster.script(Call("pay", {"amount": 1}))
        first.invoke()
        cluster.engines[0].kill()
        until(lambda: [each["event"] for each in second.deliveries()].count("execution.failed") > 0)
        cluster.receiver.start()
        second.until_delivered()

        assert sorted(cluster.receiver.types(2)) == ["failed", "suspended"]
        assert cluster.pager.events(1)[0]["data"]["error_code"] == "timeout"
