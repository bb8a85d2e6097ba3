"""Retention on two real engines, beside traffic."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentengine_testing import Call, Reply
from tests.retention.parts import OF_EXECUTIONS, OF_SESSIONS, TOMBSTONES, filled
from tests.support.cluster import Cluster
from tests.support.stack import outputs, until

SECOND = 1 / 86_400
USAGE = {"input_tokens": 7, "output_tokens": 1}


@pytest.fixture
def cluster(tmp_path):
    ages = {"retain_executions_days": 0.3 * SECOND, "retain_sessions_days": 3 * SECOND}
    with Cluster(tmp_path, (2, 1, 1), **ages) as cluster:
        yield cluster


def test_two_engines_remove_all_beside_traffic_though_one_is_killed(cluster):
    def talk(name):
        """Turns of one session, whose earlier ones are removed as it goes on."""
        for turns in itertools.count(1):
            item = f"{name}{turns}" * 1000
            call = Reply(Call("lookup", {"item": item}), usage=USAGE)
            cluster.script(call, Reply("Done.", usage=USAGE), when=f"[{name}{turns}]")
            assert cluster.invoke(f"[{name}{turns}]", session_id=name)["response"] == "Done."
            said.append(f"value of {item}")
            if enough.is_set():
                return

    def removed(engine, kind):
        pattern = rf'agentengine_retention_removed_total{{agentengine_kind="{kind}"}} (\d+)'
        return sum(map(int, re.findall(pattern, engine.http.get("/metrics").text)))

    (survivor, victim), enough, said = cluster.engines, threading.Event(), []
    with ThreadPoolExecutor(3) as clients:
        talks = [clients.submit(talk, name) for name in "abc"]
        try:
            until(lambda: all(removed(each, "execution") >= 3 for each in cluster.engines))
            victim.kill()
        finally:
            enough.set()
    assert [each.exception() for each in talks] == [None] * 3

    until(lambda: not filled(cluster, *OF_EXECUTIONS, *OF_SESSIONS, *TOMBSTONES))
    assert {output for request in cluster.requests for output in outputs(request)} == set(said)
    spent = cluster.sql("SELECT SUM(calls), SUM(input_tokens) FROM usage_totals")
    assert spent == [(2 * len(said), 14 * len(said))]
    assert removed(survivor, "session") >= 3
    assert survivor.said("Retention removed executions: ")
    assert not any(each.said("internal error") for each in cluster.engines)
