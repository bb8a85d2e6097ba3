"""What the system holds once the faults and the traffic have stopped."""

import contextlib
from pathlib import Path

import psutil

from tests.faults.model import KEPT_REASONING, REASONING
from tests.support.stack import API_KEY

PLANTED = {
    "secret": API_KEY.encode(),
    "reasoning": REASONING.encode(),
    "kept reasoning": KEPT_REASONING.encode(),
}


def stored(client, turns):
    """Read through the public API, like everything that the clients saw."""
    executions = {each.execution_id: each.to_dict() for each in client.list_executions()}
    for key, execution in executions.items():
        execution["activities"] = [
            {"scope": each.scope, "kind": each.kind, "path": each.path, "call_id": each.call_id}
            | {"status": each.status, "output": each.output}
            for each in client.list_activities(key)
        ]
    return {
        "executions": executions,
        "histories": {
            session.session_id: [each.to_dict() for each in client.history(session.session_id)]
            for session in client.list_sessions()
        },
        "answers": {
            each["interrupt_id"]: client.get_interrupt(turn["execution_id"], each["interrupt_id"]).answer
            for turn in turns
            if turn["execution_id"] in executions
            for each in turn["answers"]
        },
        "memories": [each.content for each in client.list_memories()],
    }


def planted_in(system):
    """For each place, which planted values it holds. The pods' memory shows that the search can find them."""
    places = {"the store": _found(system.stored_bytes())}
    for replica in system.services:
        name = system.name_of(replica)
        places[f"the log of {name}"] = _found("\n".join(replica.log).encode())
        places[f"the memory of {name}"] = _found_in_process(replica.pid)
        # A pod has its workers, and no other service should have a child.
        for child in psutil.Process(replica.pid).children(recursive=True):
            # A worker that has been replaced may end while we read.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
                found = _found_in_process(child.pid)
                if child.status() != psutil.STATUS_ZOMBIE:
                    places[f"the memory of {name}'s process {child.pid}"] = found
    return places


def _found_in_process(pid):
    return sorted({each for part in _memory(pid) for each in _found(part)})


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
