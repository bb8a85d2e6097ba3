"""A signal that the engine gives to a wait just as the code cancels it."""

import asyncio

import asyncpg

from tests.support.cluster import Cluster
from tests.support.stack import kinds, until


def test_a_turn_does_not_suspend_while_a_cancelled_wait_is_taking_its_signal(tmp_path, postgres):
    manifest, store = {"entrypoint": "tests.workflows.apps.cancelled_waits:main"}, postgres.create_database()
    with Cluster(tmp_path, (1, 1, 1), manifest, store=store) as cluster:
        execution_id = cluster.invoke(wait=False)["execution_id"]
        events = cluster.watch(execution_id)
        for name in ("start", "go"):
            cluster.http.post(f"/api/v1/executions/{execution_id}/signals/{name}", json=name)
        cluster.open_gate("sent")
        until(lambda: len(cluster.effects("wait_for")) == 2)

        # The lock holds the engine's read of the signal for the first wait until that wait is cancelled.
        with asyncio.Runner() as loop:
            holder = loop.run(asyncpg.connect(store))
            loop.run(holder.execute("BEGIN; LOCK TABLE signals"))
            cluster.open_gate("locked")
            until(lambda: loop.run(holder.fetch("SELECT 1 FROM pg_locks WHERE NOT granted")))
            cluster.open_gate("reading")
            events.read_until(lambda stream: "progress" in kinds(stream.seen))
            loop.run(holder.close())

        assert cluster.settled(execution_id).get("output") == "go"
