"""A signal that one engine stores for a turn that another is running."""

from tests.support.cluster import Cluster
from tests.support.stack import until


def test_a_signal_that_another_engine_took_in_time_wins_over_the_timeout(tmp_path, postgres):
    manifest = {"entrypoint": "tests.workflows.apps.two_engines:main"}
    # With so long a lease, no sweep tells the owner of the signal.
    settings = {"store": postgres.create_database(), "lease_seconds": 3600}
    with Cluster(tmp_path, (2, 1, 1), manifest, **settings) as cluster:
        owner, other = map(cluster.via, cluster.engines)
        execution_id = owner.invoke(wait=False)["execution_id"]
        until(lambda: cluster.effects("wait_for"))

        sent = other.http.post(f"/api/v1/executions/{execution_id}/signals/go", json="in time")
        assert sent.status_code == 200
        cluster.open_gate("gate")

        assert owner.settled(execution_id)["output"] == "in time"
