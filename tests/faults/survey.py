"""What the system holds once the faults and the traffic have stopped."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.faults.model import KEPT_REASONING, REASONING
from tests.faults.receiver import SECRET
from tests.support.postgres import sql
from tests.support.stack import API_KEY

PLANTED = {
    "secret": API_KEY.encode(),
    "webhook secret": SECRET.encode(),
    "reasoning": REASONING.encode(),
    "kept reasoning": KEPT_REASONING.encode(),
}
_PAGE_BYTES, _PAGES_AT_A_TIME = 8192, 2000


def stored(client, turns):
    """Read through the public API, like everything that the clients saw."""
    executions = {each.execution_id: each.to_dict() for each in client.list_executions()}
    activities = _for_each(executions, lambda key: [_activity(each) for each in client.list_activities(key)])
    sessions = [each.session_id for each in client.list_sessions()]
    answered = {
        each["interrupt_id"]: turn["execution_id"]
        for turn in turns
        if turn["execution_id"] in executions
        for each in turn["answers"]
    }
    return {
        "executions": {key: each | {"activities": activities[key]} for key, each in executions.items()},
        "histories": _for_each(sessions, lambda key: [each.to_dict() for each in client.history(key)]),
        "answers": _for_each(answered, lambda key: client.get_interrupt(answered[key], key).answer),
        "memories": [each.content for each in client.list_memories()],
    }


def _for_each(keys, read):
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(keys, pool.map(read, keys), strict=True))


def _activity(activity):
    """Of a bad turn's large result it keeps the size, and only the start."""
    kept = {
        name: getattr(activity, name) for name in ("scope", "kind", "path", "call_id", "status", "output")
    }
    if activity.name == "bulk" and activity.output:
        kept |= {"output": activity.output[:100], "size": len(activity.output)}
    return kept


def planted_in(system):
    """For each place, which planted values it holds. The pods' memory shows that the search can find them."""
    places = {"the store": _found_in(_stored_parts(system))}
    for replica in system.services:
        name = system.name_of(replica)
        places[f"the log of {name}"] = _found("\n".join(replica.log).encode())
        places[f"the memory of {name}"] = _found_in(_memory(replica.pid))
        # A pod has its workers, and no other service should have a child.
        for child in psutil.Process(replica.pid).children(recursive=True):
            # A worker that has been replaced may end while we read.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
                found = _found_in(_memory(child.pid))
                if child.status() != psutil.STATUS_ZOMBIE:
                    places[f"the memory of {name}'s process {child.pid}"] = found
    return places


def _stored_parts(system):
    """SQLite's files; or every value in PostgreSQL, a part at a time since a long run's store is large."""
    if not system.postgres:
        yield system.stored_bytes()
        return
    url = system.primary_url
    for (table,) in sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"):
        [(size,)] = sql(url, f"SELECT pg_relation_size('{table}')")
        for page in range(0, size // _PAGE_BYTES, _PAGES_AT_A_TIME):
            pages = f"ctid >= '({page},0)' AND ctid < '({page + _PAGES_AT_A_TIME},0)'"
            values = (value for row in sql(url, f"SELECT * FROM {table} WHERE {pages}") for value in row)
            yield b"\n".join(each if isinstance(each, bytes) else str(each).encode() for each in values)


def _found_in(parts):
    return sorted({each for part in parts for each in _found(part)})


def _found(data):
    return [name for name, value in PLANTED.items() if value in data]


def _memory(pid):
    process = Path(f"/proc/{pid}")
    with (process / "mem").open("rb", buffering=0) as memory:
        for line in (process / "maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            # A region may be unmapped while we read.
            with contextlib.suppress(OSError):
                if permissions.startswith("rw"):
                    memory.seek(start)
                    yield memory.read(end - start)
