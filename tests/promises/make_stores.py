"""Adds this release's stores to stores/: `python -m tests.promises.make_stores`.

They stand for users' data, so those of a release are never made again. Beside each is what its engine
showed of it over HTTP.
"""

import contextlib
import gzip
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from agentengine.client.errors import TurnFailed
from agentengine_testing import Call, Fail, Reply
from tests.cli.commands import REPOSITORY
from tests.promises.frozen import FIRST_REQUEST, STORES, FrozenApp
from tests.support.postgres import Postgres, programs

POLICIES = {
    "guardrails": [
        {"name": "cards", "action": "modify", "config": {"match_patterns": [{"value": r"\d{16}"}]}},
        {
            "name": "promises",
            "action": "require_review",
            "config": {"match_patterns": [{"value": "promise"}]},
        },
    ],
    "policies": [{"type": "MAX_EXECUTION_DURATION_MS", "int_value": 600_000}],
}


def fill(app, client):
    """Each session is named for how its last turn stands."""

    def turn(session_id, message, *steps):
        app.provider.script(*steps)
        with contextlib.suppress(TurnFailed):
            client.invoke(message, session_id=session_id, user_id="ada", context={"shop": "Linz"})

    def call(tool, order_id):
        return Call(tool, {"order_id": order_id})

    remember = Call("remember", {"topic": "drinks", "fact": "Never drinks coffee."})
    app.provider.script(remember, Call("transfer_to_billing"), "Noted.")
    client.invoke(**FIRST_REQUEST)
    client.apply_policies(POLICIES)
    turn("approval", "Hello.", "Hello, Ada.")
    turn("approval", "Refund A1.", call("find_order", "A1"), call("refund", "A1"))
    clerk = Call("ask_clerk", {"input": "Settle B2."})
    turn("nested", "Refund B2.", clerk, call("find_order", "B2"), call("refund", "B2"))
    turn("review", "Is C3 on time?", call("find_order", "C3"), Reply("I promise.", call("find_order", "C4")))
    turn("failed", "Where is D5?", call("find_order", "D5"), Fail(400))
    assert not app.provider.faults()
    app.provider.reset()


def shown(app):
    """The answer of each route that reads the store."""
    paths = [f"/api/v1/{name}" for name in ("sessions", "executions", "memories", "policies")]
    sessions, turns = app.get(paths[0])["sessions"], app.get(paths[1])["executions"]
    paths += [f"{paths[0]}/{each['session_id']}/messages" for each in sessions]
    for turn in turns:
        own = f"{paths[1]}/{turn['execution_id']}"
        paths += [f"{own}/activities", *(f"{own}/interrupts/{w['id']}" for w in turn.get("interrupts", ()))]
    lines = [f"{json.dumps(path)}: {json.dumps(app.get(path))}" for path in paths]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def sqlite_file(path):
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.read_bytes()


def postgres_script(url):
    """Plain SQL that any client can send to any server: no psql commands, and no settings of one version."""
    command = [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    dump = re.sub(rb"(?m)^(--|\\|SET (?!check_function_bodies|standard_conforming)).*\n", b"", dump)
    return re.sub(rb"\n{3,}", b"\n\n", dump).strip() + b"\n"


def make(folder):
    files = {}
    with tempfile.TemporaryDirectory() as scratch, FrozenApp(Path(scratch)) as app, Postgres() as server:
        file, database = Path(scratch, "store.db"), server.create_database()
        for kind, url in (("sqlite", f"sqlite:///{file}"), ("postgres", database)):
            with app.on(url) as client:
                fill(app, client)
                files[f"{kind}.json"] = shown(app)
        files["sqlite.db.gz"] = gzip.compress(sqlite_file(file), mtime=0)
        files["postgres.sql"] = postgres_script(database)
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    release = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    if (STORES / release).exists():
        sys.exit(f"{STORES / release} is there already. Raise the version in pyproject.toml first.")
    make(STORES / release)
