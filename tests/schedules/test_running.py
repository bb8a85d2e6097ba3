"""Schedules on two engines: what a tick starts, and that it starts once."""

import contextlib
import random
import re
import time
from zoneinfo import ZoneInfo

import pytest
import yaml

from agentengine_testing import Reply
from tests.plain.stack import CUSTOMER
from tests.schedules.cluster import ScheduleCluster, every_second, once_at, wait_past, write_app
from tests.support.manual import manual_page
from tests.support.stack import until


@pytest.fixture
def make_cluster(tmp_path):
    """Gives a cluster that only this test uses, since its schedules never rest."""
    with contextlib.ExitStack() as made:

        def make(*schedules, start=True, **settings):
            cluster = made.push(ScheduleCluster(tmp_path, schedules, **settings))
            return cluster.__enter__() if start else cluster

        yield make


def test_each_tick_runs_the_workflow_once_in_a_session_that_names_it(make_cluster):
    given = {"country": "NO", "days": [1, 2.5], "none": None}
    cluster = make_cluster(
        every_second(input=given, user_id="ops", context={"region": "eu"}), every_second("no_input")
    )

    run = cluster.completed(4)[0]
    execution = cluster.execution(run["id"])
    assert execution["output"] == {
        "given": given,
        "session_id": run["session_id"],
        "context": {"region": "eu"},
    }
    assert execution["user_id"] == "ops"
    assert cluster.execution(cluster.completed(1, "no_input")[0]["id"])["output"]["given"] is None
    cluster.check_ticks()
    cluster.check_ticks("no_input")


def test_an_agent_gets_the_message_and_the_context_in_a_new_conversation_each_time(make_cluster):
    cluster = make_cluster(
        every_second(message="Write the digest.", context={"name": "Ada"}),
        manifest={"entrypoint": "tests.schedules.app:desk", "context": CUSTOMER},
        start=False,
    )
    cluster.script(*[Reply("Done.")] * 200)
    cluster.services.start()
    cluster.services.wait_ready()

    assert cluster.execution(cluster.completed(2)[0]["id"])["response"] == "Done."
    for request in cluster.requests[:2]:
        assert request.user_messages == ["Write the digest."]
        assert "You serve Ada." in str(request.body)


def test_a_tick_is_at_the_time_of_its_zone(make_cluster):
    zone = ZoneInfo("Asia/Kathmandu")
    cluster = make_cluster()
    cluster.runtimes[0].kill()
    # Every second of the coming five minutes there, which are other minutes in UTC.
    minutes = ",".join(once_at(time.time() + 60 * ahead, zone=zone)["cron"].split()[1] for ahead in range(5))
    cron = f"* {minutes} * * * *"
    cluster.redeploy({"name": "beat", "cron": cron, "timezone": zone.key}, {"name": "utc", "cron": cron})

    cluster.completed(2)
    assert cluster.runs("utc") == []


def test_no_tick_is_doubled_or_left_unfinished_when_engines_are_killed(make_cluster):
    names = [f"beat{number}" for number in range(4)]
    cluster = make_cluster(*map(every_second, names))
    chance = random.Random(17)

    for victim in cluster.engines * 2:
        # Just after a tick, which is when the engines write.
        wait_past(int(time.time()) + 1 + chance.uniform(0, 0.25))
        victim.kill()
        victim.start().wait_serving()
    healed = time.time()

    for name in names:
        cluster.completed(1, name, after=healed)
        assert {run["status"] for run in cluster.runs(name) if run["created"] < healed} == {"completed"}
        cluster.check_ticks(name)


def test_ticks_are_skipped_and_logged_while_the_last_turn_is_suspended(make_cluster):
    cluster = make_cluster(every_second(input="hold"))
    until(lambda: len(cluster.skipped()) >= 3 and cluster.runs()[0]["status"] == "suspended")

    [first] = cluster.runs()
    assert any(engine.said(f"Its last turn, {first['id']}, is still open.") for engine in cluster.engines)
    skipped = cluster.skipped()
    cluster.post(f"/api/v1/executions/{first['id']}/signals/go")

    assert until(lambda: cluster.runs()[1:])[0]["tick"] > skipped[-1]
    cluster.check_ticks()


@contextlib.contextmanager
def outage(cluster, role):
    """Yields once the engines know of it. No turn is open, since the schedules have had no tick yet."""
    replicas = cluster.services.by_role[role]
    for replica in replicas:
        replica.kill()
    if role != "engine":
        until(lambda: all(engine.http.get("/readyz").status_code != 200 for engine in cluster.engines))
    yield
    for replica in replicas:
        replica.start()


def deploy_later_ticks(cluster, count):
    """Deploy `beat` with ticks at consecutive seconds a little ahead, and give those once it is stored."""
    lead = 4
    while True:
        first = int(time.time()) + lead
        first += count if first % 60 + count > 60 else 0
        schedule = once_at(first, "beat")
        schedule["cron"] = f"{first % 60}-{first % 60 + count - 1} {schedule['cron'].split(' ', 1)[1]}"
        cluster.runtimes[0].kill()
        cluster.redeploy(schedule)
        timing = f"{schedule['cron']} UTC"
        until(lambda: cluster.sql("SELECT 1 FROM schedules WHERE timing = ?", timing))  # noqa: B023
        if time.time() < first - 1:
            return list(range(first, first + count))
        # The machine is slow. Those ticks are left to pass.
        lead *= 2
        wait_past(first + count)


@pytest.mark.parametrize("role", ["engine", "runtime", "toolpod"])
def test_only_the_latest_tick_of_an_outage_runs_and_it_waits_for_the_app(make_cluster, role):
    cluster = make_cluster(runtime_wait_seconds=1, toolpod_wait_seconds=1)
    ticks = deploy_later_ticks(cluster, 3)

    with outage(cluster, role):
        wait_past(ticks[-1] + 1.5)
        ended = time.time()

    [run] = cluster.completed(after=ended)
    assert run["tick"] == ticks[-1]
    assert [each for each in cluster.runs() if each["tick"] >= ticks[0]] == [run]


def test_only_the_latest_tick_runs_after_an_outage_of_the_store(make_cluster, own_postgres):
    cluster = make_cluster(store=own_postgres.create_database(), store_wait_seconds=1)
    ticks = deploy_later_ticks(cluster, 3)

    own_postgres.stop(crash=True)
    wait_past(ticks[-1] + 1)
    own_postgres.start()

    cluster.completed(after=ticks[-1])
    assert [run["tick"] for run in cluster.runs() if run["tick"] >= ticks[0]] == ticks[-1:]


def test_an_added_or_changed_schedule_does_not_catch_up_and_a_removed_one_stops(make_cluster):
    cluster = make_cluster(*map(every_second, ["kept", "changed", "removed"]))
    cluster.completed(1, "removed")

    with outage(cluster, "runtime"):
        stopped = time.time()
        missed = int(stopped) + 1
        wait_past(missed + 1)
        write_app(
            cluster.folder, [every_second("kept"), once_at(missed, "changed"), once_at(missed, "added")]
        )
    cluster.completed(3, "kept", after=stopped)

    for name in ("changed", "added", "removed"):
        assert [run for run in cluster.runs(name) if run["created"] > stopped] == [], name


def test_a_schedule_that_comes_back_does_not_catch_up(make_cluster):
    cluster = make_cluster()
    ticks = deploy_later_ticks(cluster, 1)
    [(cron,)] = cluster.sql("SELECT timing FROM schedules")
    cluster.runtimes[0].kill()
    cluster.redeploy()
    until(lambda: cluster.sql("SELECT 1 FROM schedules WHERE timing = ''"))
    wait_past(ticks[0] + 1)

    cluster.runtimes[0].kill()
    cluster.redeploy({"name": "beat", "cron": cron.removesuffix(" UTC")}, every_second("clock"))
    cluster.completed(2, "clock")

    assert [run for run in cluster.runs() if run["tick"] >= ticks[0]] == []


def test_runtimes_that_disagree_double_no_tick_and_overlap_no_turn(make_cluster):
    cluster = make_cluster(
        every_second(), every_second("held", input="hold"), replicas=(2, 2, 1), start=False
    )
    changed = [every_second(cron="0-59 * * * * *"), every_second("added", input="hold")]
    cluster.runtimes[1].settings["dir"] = write_app(cluster.folder / "new", changed)
    # Each engine hears only one version, so they change the rows back and forth at every tick.
    for engine, runtime in zip(cluster.engines, cluster.runtimes, strict=True):
        engine.settings["runtime"] = runtime.address
    cluster.services.start()
    cluster.services.wait_ready()

    cluster.completed(6, after=time.time())
    cluster.check_ticks()
    assert len(cluster.runs("held")) <= 1
    assert len(cluster.runs("added")) <= 1

    cluster.runtimes[0].kill()
    cluster.completed(2, after=time.time())
    assert len(until(lambda: cluster.runs("added"))) == 1
    cluster.check_ticks()


@pytest.mark.parametrize("path", ["/api/v1/sessions/{session_id}", "/api/v1/users/private-ops"])
def test_deleting_the_last_run_leaves_none_of_its_data_and_does_not_repeat_it(make_cluster, path):
    cluster = make_cluster(every_second(input="private text", user_id="private-ops"))
    cluster.completed()
    cluster.runtimes[0].kill()
    write_app(cluster.folder, [every_second(input="other text")])
    until(lambda: all(engine.http.get("/readyz").status_code != 200 for engine in cluster.engines))
    runs = cluster.runs()
    for run in runs:
        cluster.http.post(f"/api/v1/executions/{run['id']}/cancel")

    for run in runs:
        assert cluster.http.delete(path.format(**run)).status_code == 200
    assert cluster.runs() == []
    assert "private" not in str(
        [cluster.sql(f"SELECT * FROM {table}") for table in ("schedules", "executions")]
    )

    cluster.runtimes[0].start()
    assert cluster.completed()[0]["tick"] > runs[-1]["tick"]


def test_a_tick_that_the_engine_refuses_is_skipped_with_the_reason(make_cluster):
    cluster = make_cluster(every_second("large", message="x" * 2000), every_second(), max_message_bytes=1000)

    until(lambda: len(cluster.skipped("large")) >= 2)
    assert any(engine.said("--max-message-bytes") for engine in cluster.engines)
    assert cluster.runs("large") == []
    cluster.completed()


def test_apps_of_one_engine_keep_their_own_schedules_while_another_is_down(make_cluster):
    cluster = make_cluster(replicas=(2, 0, 0), start=False)
    apps = {"down": {"runtime": cluster.new_address(), "toolpod": cluster.new_address()}}
    for app in ("shop", "bank"):
        folder = write_app(cluster.folder / app, [every_second(input=app)], name=app)
        apps[app] = {role: cluster.add(role, app, dir=folder).address for role in ("runtime", "toolpod")}
    (cluster.folder / "apps.yaml").write_text(yaml.safe_dump({"apps": apps}))
    for engine in cluster.engines:
        del engine.settings["runtime"], engine.settings["toolpod"]
        engine.settings["config"] = cluster.folder / "apps.yaml"
    cluster.services.start()
    cluster.services.wait_ready()

    for app in ("shop", "bank"):
        runs = cluster.completed(3, app=app)
        assert cluster.execution(runs[0]["id"])["output"]["given"] == app
        assert len({run["tick"] for run in runs}) == len(runs)


def test_the_manuals_workflow_reads_its_tick(make_cluster, tmp_path):
    manual = manual_page("schedules.md")
    (tmp_path / "daily.py").write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    cluster = make_cluster(every_second("a_name_with_parts"), manifest={"entrypoint": "daily:main"})

    run = cluster.completed(1, "a_name_with_parts")[0]
    day = time.strftime("%Y-%m-%d", time.gmtime(run["tick"]))
    assert cluster.execution(run["id"])["output"] == f"The report for {day}"
