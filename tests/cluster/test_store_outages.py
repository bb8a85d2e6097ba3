"""A database that is unavailable, read-only or slow delays turns, and changes nothing else about them."""

import pytest

from agentengine_testing import Call, Reply
from tests.support.cluster import Cluster
from tests.support.postgres import Postgres
from tests.support.stack import text_of, until


@pytest.fixture(scope="module")
def server():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def _started(tmp_path_factory, server):
    store = server.create_database()
    with Cluster(tmp_path_factory.mktemp("trouble"), (2, 1, 1), store=store, lease_seconds=2) as cluster:
        yield cluster


@pytest.fixture
def cluster(_started):
    _started.reset()
    return _started


def test_turns_wait_while_the_database_is_unavailable_and_nothing_is_acknowledged(cluster, server):
    cluster.script(Call("charge", {"gate": "a"}), "Charged.")
    stream = cluster.stream()
    until(cluster.effects)
    server.stop(crash=True)
    cluster.open_gate("a")
    until(lambda: cluster.toolpods[0].said("No engine takes the report on 'charge' yet"))

    assert [engine.http.get("/readyz").status_code for engine in cluster.engines] == [503, 503]
    refused = cluster.http.post("/invoke", json={"message": "new", "wait": False})
    assert (refused.status_code, "Retry-After" in refused.headers) == (503, True)
    server.start()
    assert text_of(stream.read_all()) == "Charged."
    assert (len(cluster.effects()), len(cluster.requests)) == (1, 2)
    assert cluster.sql("SELECT attempts FROM executions WHERE message IN ('hello', 'new')") == [(1,)]


def test_no_claim_expires_while_the_database_can_only_be_read(cluster, server):
    cluster.script(Reply(Call("hold", {"gate": "a"}), Call("charge", {"gate": "a"})), "Done.")
    turn = cluster.invoke("read-only", wait=False)["execution_id"]
    until(lambda: len(cluster.effects()) == 2)
    # The engine that takes over has no stream to the pod, and so watches its claims.
    cluster.engines[0].kill()
    other = cluster.via(cluster.engines[1])
    until(lambda: cluster.engines[1].said("Took over"))
    with server.read_only():
        until(lambda: sum("No engine takes the report" in line for line in cluster.toolpods[0].log) == 2)
    renewals = "SELECT MIN(renewals) FROM activities WHERE execution_id = ? AND kind = 'tool'"
    before = cluster.sql(renewals, turn)
    until(lambda: cluster.sql(renewals, turn) > before or len(cluster.effects()) > 2)
    cluster.open_gate("a")

    assert (other.settled(turn)["response"], len(cluster.effects())) == ("Done.", 2)


def test_a_payment_is_made_although_each_commit_outlasts_the_timeout_of_a_pods_report(cluster):
    cluster.script(Call("pay", {"amount": 5}), "Paid.")
    turn = cluster.invoke("slow")
    cluster.sql(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql "
        "AS $$ BEGIN PERFORM pg_sleep(0.55); RETURN NEW; END $$"
    )
    cluster.sql("CREATE TRIGGER slow AFTER UPDATE ON commits FOR EACH ROW EXECUTE FUNCTION slow()")
    try:
        assert (cluster.resume(turn)["response"], len(cluster.effects())) == ("Paid.", 1)
    finally:
        cluster.sql("DROP FUNCTION slow CASCADE")
