"""A cluster whose app has schedules, and ways to read which ticks it ran and skipped."""

import re
import time
from datetime import UTC, datetime

import yaml

from tests.support.cluster import Cluster
from tests.support.stack import until

EVERY_SECOND = "* * * * * *"
SESSION_ID = re.compile(r"sched_(?P<name>.+)_(?P<tick>\d{8}T\d{6}Z)_[0-9a-f]{16}")


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def every_second(name="beat", **keys):
    return {"name": name, "cron": EVERY_SECOND, **keys}


def once_at(moment, name="once", zone=UTC, **keys):
    """A schedule whose only tick this year is at that second."""
    return {"name": name, "cron": f"{datetime.fromtimestamp(moment, zone):%S %M %H %d %m} *", **keys}


def wait_past(moment):
    until(lambda: time.time() > moment)


def write_app(folder, schedules, **keys):
    folder.mkdir(exist_ok=True)
    manifest = {"name": "shop", "entrypoint": "tests.schedules.app:main", "schedules": list(schedules)}
    (folder / "agent.yaml").write_text(yaml.safe_dump(manifest | keys))
    return folder


class ScheduleCluster(Cluster):
    def __init__(self, folder, schedules, replicas=(2, 1, 1), manifest=None, **engine_flags):
        manifest = {"schedules": schedules} | (manifest or {})
        super().__init__(folder, replicas, manifest, **{"lease_seconds": 2} | engine_flags)

    def write_manifest(self, keys):
        write_app(self.folder, **keys)

    def redeploy(self, *schedules):
        """Start the runtimes, which the test has stopped, with these schedules."""
        write_app(self.folder, schedules)
        for runtime in self.runtimes:
            runtime.start()

    def runs(self, name="beat", app="shop"):
        """The schedule's executions from the store, each with its `tick`, in the order of their ticks."""
        rows = self.sql("SELECT id, session_id, status, created_at FROM executions WHERE app = ?", app)
        runs = [
            {"id": key, "session_id": session_id, "status": status, "created": created_at / 1e6}
            | {"tick": seconds(match["tick"])}
            for key, session_id, status, created_at in rows
            if (match := SESSION_ID.fullmatch(session_id)) and match["name"] == name
        ]
        return sorted(runs, key=lambda run: run["tick"])

    def completed(self, count=1, name="beat", app="shop", after=0):
        """Wait for this many completed runs that began after that time, and give all that did."""

        def enough():
            runs = [run for run in self.runs(name, app) if run["created"] > after]
            return [run["status"] for run in runs].count("completed") >= count and runs

        return until(enough)

    def skipped(self, name="beat"):
        lines = (line for engine in self.engines for line in list(engine.log))
        found = (re.search(rf"Schedule {name} of app '\w+' skipped the tick (\w+)\.", line) for line in lines)
        return sorted(seconds(match[1]) for match in found if match)

    def check_ticks(self, name="beat", app="shop"):
        """No tick was handled twice, none ran early, and none failed."""
        runs = self.runs(name, app)
        ticks = [run["tick"] for run in runs] + self.skipped(name)
        assert runs
        assert len(ticks) == len(set(ticks)), sorted(ticks)
        assert [run for run in runs if run["created"] < run["tick"] or run["status"] == "error"] == []
