"""What one commit costs on PostgreSQL: the engine's one call, against an ordinary transaction."""

import asyncio
import contextlib
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

import aiohttp
import asyncpg

from benchmarks.harness import systems
from benchmarks.harness.measures import ROUNDS, Result, milliseconds
from benchmarks.harness.systems import System
from engine_svc.store import changes
from engine_svc.store.database import Conflict, Database, Statement
from engine_svc.store.postgres import encoding
from engine_svc.store.postgres.database import PostgresDatabase
from engine_svc.store.records import Activity, Event, WholeExecution, new_id

# For each number of writes that share a commit, the number of commits in a round.
_COMMITS_BY_SIZE = {1: 400, 32: 25}


class TransactionDatabase(PostgresDatabase):
    """The baseline: the same locks and rows, with a round trip for each prepared statement."""

    _connection: "asyncpg.Connection | None" = None
    url = ""

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        connection = self._connection = self._connection or await asyncpg.connect(self.url)
        ids = {hash(key) for write in writes for each in write for key in each.touches or ()}
        await connection.execute(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '1s'; SET LOCAL synchronous_commit = on; "
            "SELECT pg_advisory_xact_lock_shared(1, 1); "
            f"SELECT pg_advisory_xact_lock(each) FROM unnest(ARRAY{sorted(ids)}::bigint[]) AS each; "
            f"SELECT number FROM commits WHERE writer = {self._writer_id}; SAVEPOINT write"
        )
        errors: list[Exception | None] = []
        for write in writes:
            if errors:
                await connection.execute("RELEASE write; SAVEPOINT write")
            errors.append(None)
            for each in write:
                sql, arguments = encoding.query(each.sql, each.parameters)
                if (await connection.execute(sql, *arguments)).endswith(" 0") and each.required:
                    await connection.execute("ROLLBACK TO write")
                    errors[-1] = Conflict(each)
                    break
        await connection.execute(
            f"INSERT INTO commits VALUES ({self._writer_id}, 0, now(), '{{}}') "
            "ON CONFLICT (writer) DO UPDATE SET number = commits.number + 1, made_at = now(); COMMIT"
        )
        return errors


def _next_write(execution: WholeExecution) -> list[Statement]:
    """Return the statements that a turn's owner writes when a model has answered."""
    execution.writes += 1
    path = f"model:{execution.writes}"
    call = Activity(execution.id, path, execution.writes, "", "model", "", "desk", output=bytes(300))
    event = Event(execution.id, execution.writes, "text", path)
    return [changes.record_progress(execution), call.insert(), event.insert()]


async def _measure_round(db: Database, server: System, size: int) -> tuple[float, float, float]:
    """Return the milliseconds for one commit: the median time, the engine's CPU and the server's CPU."""
    turns = [WholeExecution(new_id("exec"), "", "", "", "running", "", 1, 0, 0) for _ in range(size)]
    await db.write(*(each.insert() for each in turns))
    engine_cpu, server_cpu = time.process_time(), server.cpu_seconds()
    times = [
        await milliseconds(asyncio.gather(*(db.write(*_next_write(each)) for each in turns)))
        for _ in range(_COMMITS_BY_SIZE[size])
    ]
    engine_cpu, server_cpu = time.process_time() - engine_cpu, server.cpu_seconds() - server_cpu
    return statistics.median(times), engine_cpu * 1000 / len(times), server_cpu * 1000 / len(times)


async def commits(http: aiohttp.ClientSession, provider: System, bare: System) -> AsyncIterator[Result]:
    with systems.postgres() as server:
        baseline = await TransactionDatabase.open(server.url, 60)
        baseline.url = server.url
        ours = await PostgresDatabase.open(server.url, 60)
        rounds = defaultdict(list)
        async with contextlib.aclosing(ours), contextlib.aclosing(baseline):
            for _ in range(ROUNDS):
                for size in _COMMITS_BY_SIZE:
                    for name, db in (("One call", ours), ("A transaction", baseline)):
                        rounds[size, name].append(await _measure_round(db, server, size))
    for (size, name), figures in rounds.items():
        latency, engine, database = map(statistics.median, zip(*figures, strict=True))
        cpu = f"CPU: {engine:.2f} ms in the engine, {database:.2f} ms in the server"
        yield Result(f"{name}, a commit of {size}, ms", cpu, latency, None)
