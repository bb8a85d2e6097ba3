"""Writes this release's snapshots to releases/VERSION: `python -m tests.promises.release`.

They stand for users' programs and data, so those of a release are never made again. Beside each store is what
its engine showed of it over HTTP.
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

from tests.cli.commands import REPOSITORY
from tests.promises import surface
from tests.promises.fill import FILLERS
from tests.promises.frozen import FrozenApp
from tests.promises.stores import RELEASES, shown
from tests.support.postgres import Postgres, programs

LISTS = (
    "sessions",
    "executions",
    "memories",
    "policies",
    "interrupts",
    "interrupts?status=answered",
    "usage?group_by=user,model,app,day",
    "webhook-deliveries",
)


def routes(app):
    """Yield the path of each route that reads the store."""
    yield from (f"/api/v1/{name}" for name in LISTS)
    for session in app.get("/api/v1/sessions")["sessions"]:
        own = f"/api/v1/sessions/{session['session_id']}"
        yield from (own, f"{own}/messages", f"{own}/messages?all_turns=true")
    for turn in app.get("/api/v1/executions")["executions"]:
        own = f"/api/v1/executions/{turn['execution_id']}"
        yield from (own, f"{own}/activities")
        yield from (f"{own}/interrupts/{each['id']}" for each in turn.get("interrupts", ()))


def json_file(values):
    """Encode a dict with one line for each key."""
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def sqlite_file(path):
    with contextlib.closing(sqlite3.connect(path)) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return path.read_bytes()


def postgres_script(url):
    """Plain SQL that any client can send to any server: no psql commands, and no settings of one version."""
    command = [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    # That table holds only padding, which an engine writes again when it starts.
    command.insert(1, "--exclude-table-data=reserve")
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    dump = re.sub(rb"(?m)^(--|\\|SET (?!check_function_bodies|standard_conforming)).*\n", b"", dump)
    return re.sub(rb"\n{3,}", b"\n\n", dump).strip() + b"\n"


def protos():
    buf = [Path(sys.executable).with_name("buf"), "build", "--exclude-source-info", "-o", "-"]
    return subprocess.run(buf, cwd=REPOSITORY, stdout=subprocess.PIPE, check=True).stdout


def stores(name, server):
    """Fill a store of each kind through one frozen app, and return their files by name."""
    files = {}
    with tempfile.TemporaryDirectory() as scratch:
        file, database = Path(scratch, "store.db"), server.create_database()
        for kind, url in (("sqlite", f"sqlite:///{file}"), ("postgres", database)):
            # Each store gets new services, since only a tool pod that starts stores its webhooks at once.
            with FrozenApp(name, Path(scratch)) as app, app.on(url) as client:
                if kept := FILLERS[name](app, client):
                    files[f"{kind}.callers.json"] = json_file(kept)
                assert not app.provider.faults(), app.provider.faults()
                files[f"{kind}.json"] = json_file(shown(app, routes(app)))
        content = sqlite_file(file)
        for path in (scratch, str(REPOSITORY), sys.prefix):
            assert f"{path}/".encode() not in content, f"The store of {name} holds the local path {path}."
        files["sqlite.db.gz"] = gzip.compress(content, mtime=0)
        files["postgres.sql"] = postgres_script(database)
    return files


def main():
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    if (folder := RELEASES / version).exists():
        sys.exit(f"{folder} is there already. Raise the version in pyproject.toml first.")

    files = {"protos.binpb": protos(), "surface.txt": surface.as_text(surface.today()).encode()}
    with Postgres() as server:
        for app in FILLERS:
            files |= {f"stores/{app}/{name}": content for name, content in stores(app, server).items()}
    # Nothing is written until all of it is made, so that a run that fails can be repeated.
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    print(f"Wrote {len(files)} files to {folder}.")


if __name__ == "__main__":
    main()
