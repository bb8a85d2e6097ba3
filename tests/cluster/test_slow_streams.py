"""A pod keeps a stream whose answers are late, since it may have no other way to an engine."""

import pytest
from agents import Agent, function_tool

from agentengine import durable
from agentengine_testing import Call
from tests.support.proxy import Proxy
from tests.support.stack import text_of, until
from tests.support.tools import block_until_open, note


@function_tool
def charge(emits: bool) -> str:
    note("charge")
    block_until_open("store")
    if emits:
        durable.emit("halfway")
    block_until_open("end")
    return "charged"


till = Agent(name="till", model="scripted", tools=[charge])


@pytest.mark.parametrize("emits", [False, True], ids=["a renewal", "an event"])
def test_a_call_outlasts_a_stalled_store_on_its_stream_alone(own_postgres, make_cluster, emits):
    manifest = {"entrypoint": f"{__name__}:till", "tools": {"charge": {"on_unknown_outcome": "fail"}}}
    settings = {"store": own_postgres.create_database(), "lease_seconds": 2}
    cluster = make_cluster(start=False, replicas=(1, 1, 1), manifest=manifest, **settings)
    (engine,), (pod,) = cluster.engines, cluster.toolpods
    with Proxy(int(engine.address.rpartition(":")[2])) as other_way:
        pod.settings["engine"] = f"127.0.0.1:{other_way.port}"
        cluster.reset()
        cluster.script(Call("charge", {"emits": emits}), "Charged.")
        stream = cluster.stream()
        until(cluster.effects)
        other_way.cut(and_refuse=True)
        with own_postgres.read_only():
            cluster.open_gate("store")
            until(lambda: pod.said("No engine takes the report"))
        cluster.open_gate("end")
        events = stream.read_all()

    assert (text_of(events), len(cluster.effects())) == ("Charged.", 1)
    assert sum(each["chunk_type"] == "progress" for each in events) == emits
