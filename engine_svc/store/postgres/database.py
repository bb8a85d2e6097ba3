"""The store as a PostgreSQL database, which several engines share."""

import asyncio
import itertools
import logging
import re
import secrets
import struct
from collections.abc import Mapping, Sequence
from typing import Self

import asyncpg

from agentengine._internal.errors import SetupError
from engine_svc.store.database import Conflict, Database, Row, Statement, StoreFull, StoreUnavailable
from engine_svc.store.postgres import encoding
from engine_svc.store.postgres.connections import ConnectionPool, ConnectionRejected
from engine_svc.store.postgres.disk_space import DiskSpace
from engine_svc.store.postgres.prepared import REPLAN_EVERY, as_prepared
from engine_svc.store.postgres.schema import migration_script
from engine_svc.store.postgres.text_index import PostgresTextIndex
from engine_svc.store.postgres.url import parse_url
from engine_svc.store.schema import MIGRATIONS, VERSIONS, check_compatible, log_migration

log = logging.getLogger(__name__)

_OLDEST_RELEASE = 15
_READERS = 8
# The timeout of a query's first try, which doubles with each retry. It is well within a lease, so that an
# engine whose connection goes silent keeps its turns.
_TIMEOUT_SECONDS = 2.0
# A commit's timeout grows with its size, at these rates.
_BYTES_PER_SECOND = 8 * 1024 * 1024
_STATEMENTS_PER_SECOND = 2000
_MIGRATION_SECONDS = 3600.0
_SCAN_SECONDS = 60
# With the default settings, a scan sorts on disk, reads a whole table instead of a thousand index entries,
# and spends longer on compiling than that saves. The timeout ends a scan that its caller has abandoned.
_SCAN_SETTINGS = (
    "SET LOCAL work_mem = '64MB'; SET LOCAL random_page_cost = 1.1; SET LOCAL jit = off; "
    f"SET LOCAL statement_timeout = '{_SCAN_SECONDS}s'"
)
_MAX_GROUP_BYTES = 16 * 1024 * 1024
# The server's table of locks has room for some thousands in all. A group takes no further write once it has
# half of these, so only a write that touches very many ids by itself locks the whole store instead.
_MAX_LOCKS = 256
_MAX_PGVECTOR_DIMENSIONS = 16_000
# `no_data_found`, which `apply_writes` raises when a required statement changes no row.
_CONFLICT_SQLSTATE = "P0002"

_REQUIRED_SETTINGS = {
    "server_encoding": ("UTF8", "Create the database with ENCODING 'UTF8'."),
    "default_transaction_isolation": ("read committed", "Set it for the engine's role, with ALTER ROLE."),
}


class PostgresDatabase(Database):
    """Reads through a pool of connections, and sends each group of writes as one call of `commit_writes`."""

    text_index = PostgresTextIndex()

    def __init__(self, url: str, wait_seconds: float) -> None:
        super().__init__(wait_seconds)
        self._name, urls, self._tls_advice = parse_url(url)
        self._readers, self._writer = ConnectionPool(urls, _READERS), ConnectionPool(urls, 1)
        self._scanner = ConnectionPool(urls, 1)
        self._space = DiskSpace(self._writer, self._readers)
        self._writer_id = secrets.randbits(63)
        self._group_numbers = itertools.count(1)
        # The schema that holds pgvector: None until it is first wanted, and empty if there is none.
        self._pgvector: str | None = None

    @classmethod
    async def open(cls, url: str, wait_seconds: float) -> Self:
        """Connect and migrate, waiting while the server is unavailable.

        Raises `SetupError` for a bad setup.
        """
        db, last_logged = cls(url, wait_seconds), ""
        while True:
            try:
                await db._set_up()
                return db
            except ConnectionRejected as error:
                advice = db._tls_advice if re.search("ssl", str(error), re.I) else "Correct --store."
                raise SetupError(f"Cannot open the store {db._name}: {error}. {advice}") from None
            except StoreUnavailable as error:
                if str(error) != last_logged:
                    log.warning("Waiting for the store %s: %s", db._name, last_logged := str(error))
            except asyncpg.PostgresError as error:
                raise SetupError(
                    f"Cannot set up the store {db._name}: {error.args[0]}. "
                    "Give the engine an empty database that its role owns."
                ) from None
            finally:
                db._writer.drop_idle()
            await asyncio.sleep(0.5)

    async def _set_up(self) -> None:
        """Check the server, run the migrations, fill the reserve, and find out whether a pooler is in use."""

        async def fetch_row(sql: str, *arguments: object) -> Row:
            rows: list[Row] = await self._writer.fetch(sql, arguments, 5 * _TIMEOUT_SECONDS)
            return rows[0] if rows else ()

        (release,) = await fetch_row("SELECT current_setting('server_version_num')::int / 10000")
        if release < _OLDEST_RELEASE:
            raise SetupError(
                f"The store {self._name} runs PostgreSQL {release}. Upgrade it to {_OLDEST_RELEASE} or later."
            )
        for name, (needed, advice) in _REQUIRED_SETTINGS.items():
            (found,) = await fetch_row("SELECT current_setting($1)", name)
            if found != needed:
                raise SetupError(f"The store {self._name} has {name} {found!r}, not {needed!r}. {advice}")
        (has_schema,) = await fetch_row("SELECT to_regclass('migrations') IS NOT NULL")
        version, oldest = await fetch_row(VERSIONS) if has_schema else (0, 0)
        check_compatible(self._name, version, oldest)
        log_migration(self._name, version)
        for number in range(version + 1, len(MIGRATIONS) + 1):
            await self._writer.fetch(migration_script(number), None, _MIGRATION_SECONDS)
        await self._writer.fetch(
            "DELETE FROM commits WHERE made_at < now() - interval '7 days'", None, 5 * _TIMEOUT_SECONDS
        )
        await self._space.fill_reserve()
        # A pooler announces an invented process id, so equal ids mean a direct connection.
        (pid,) = await fetch_row("SELECT pg_backend_pid()")
        self._readers.uses_prepared_statements = self._writer.uses_prepared_statements = (
            pid == self._writer.announced_pid
        )

    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]:
        rows = await self._readers.fetch(*encoding.query(sql, parameters), _timeout_seconds(tries))
        return [encoding.decode_row(row) for row in rows]

    async def scan(self, sql: str, **parameters: object) -> list[Row]:
        try:
            rows = await self._scanner.fetch(*encoding.query(sql, parameters), _SCAN_SECONDS, _SCAN_SETTINGS)
        finally:
            # Scans are rare, so an idle connection would mostly take up one of the server's, or go stale.
            self._scanner.drop_idle()
        return [encoding.decode_row(row) for row in rows]

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        """Send the writes in as few groups as the limits on size and locks allow.

        Each group is one commit.
        """
        errors: list[Exception | None] = [None] * len(writes)
        waiting = enumerate(writes)
        while True:
            group, positions = (
                encoding.WriteGroup(as_prepared if self._writer.uses_prepared_statements else lambda _: None),
                [],
            )
            for position, write in waiting:
                try:
                    group.add(write)
                except Exception as error:
                    errors[position] = error
                    continue
                positions.append(position)
                if group.size > _MAX_GROUP_BYTES or len(group.touched or ()) >= _MAX_LOCKS // 2:
                    break
            if not positions:
                return errors
            try:
                group_errors = await self._send(group)
            except Exception as error:
                group_errors = dict.fromkeys(range(len(positions)), error)
                if isinstance(error, StoreFull):
                    # The later writes may build on these, so they wait for room with them.
                    for position, _ in waiting:
                        errors[position] = error
            for index, write_error in group_errors.items():
                errors[positions[index]] = write_error

    async def _send(self, group: encoding.WriteGroup) -> dict[int, Exception]:
        """Commit one group, and return the errors of its failed writes by their index in it.

        The server applies a group with this number only once, so it is safe to resend.
        """
        number = next(self._group_numbers)
        arguments = (
            *(self._writer_id, number, group.locks(_MAX_LOCKS)),
            *(group.write_ends, group.sql, [each.required for each in group.statements], group.value_starts),
            *(group.numbers, group.texts, group.blobs),
        )
        is_resent = False

        async def send_once(tries: int) -> list[str]:
            nonlocal is_resent
            is_resent = tries > 0
            seconds = (
                _timeout_seconds(tries)
                + group.size / _BYTES_PER_SECOND
                + len(group.sql) / _STATEMENTS_PER_SECOND
            )
            if number % REPLAN_EVERY == 0 and self._writer.uses_prepared_statements:
                await self._writer.fetch("DISCARD PLANS", None, _timeout_seconds(tries))
            call = "CALL commit_writes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL)"
            return list((await self._writer.fetch(call, arguments, seconds))[0][0])

        try:
            faults = await self._with_retries("written", send_once)
        except StoreFull as error:
            if is_resent:
                # An earlier try may have been committed, so these writes must not be sent in another group.
                raise StoreUnavailable(str(error)) from None
            raise
        if any(each.deletes for each in group.statements):
            self._space.record_delete()
        errors: dict[int, Exception] = {}
        for fault in faults:
            write, step, code, message = fault.split(" ", 3)
            unmet = group.statements[int(step)]
            errors[int(write)] = (
                Conflict(unmet) if code == _CONFLICT_SQLSTATE else ValueError(f"{message}: {unmet.sql}")
            )
        return errors

    async def _reclaim_space(self) -> bool:
        return await self._space.reclaim_space()

    async def _commit_in_reserve(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        await self._space.release_reserve()
        try:
            return await self._commit(writes)
        finally:
            await self._space.fill_reserve()  # Do this before another program takes the space.

    async def distances(
        self, vector: bytes, condition: str, parameters: Mapping[str, object]
    ) -> list[Row] | None:
        if self._pgvector is None:
            self._pgvector = await self._find_pgvector()
        if not (schema := self._pgvector) or not 0 < len(vector) // 4 <= _MAX_PGVECTOR_DIMENSIONS:
            return None
        point = ",".join(map(repr, struct.unpack(f"<{len(vector) // 4}f", vector)))
        distance = f"{schema}.l2_distance(floats::{schema}.vector, (SELECT :point::{schema}.vector))"
        return await self.read(
            f"SELECT id, {distance} FROM memories WHERE {condition}", **parameters, point=f"[{point}]"
        )

    async def _find_pgvector(self) -> str:
        """Try to install pgvector. Return the name of its schema, which is empty if it cannot be used."""
        problem = ""
        try:
            await self.read("CREATE EXTENSION IF NOT EXISTS vector")
        except asyncpg.PostgresError as error:  # Another engine may just have created it first.
            problem = error.args[0]
        found = await self.read(
            "SELECT extnamespace::regnamespace::text FROM pg_extension "
            "WHERE extname = 'vector' AND has_schema_privilege(extnamespace, 'USAGE')"
        )
        if not found:
            log.warning(
                "The store has no pgvector (%s), so this engine compares vectors itself, which is slower. "
                "Have a superuser run CREATE EXTENSION vector, and restart the engine.",
                problem or "its schema is closed to this role",
            )
        return str(found[0][0]) if found else ""

    async def scrub(self) -> None:
        """Do nothing, because PostgreSQL cannot overwrite deleted rows. Its vacuum frees them for reuse."""

    async def rewrite(self) -> None:
        """Do nothing, because VACUUM FULL would block every engine, and still leave the write-ahead log."""

    async def aclose(self) -> None:
        await super().aclose()
        await self._space.aclose()
        self._readers.close()
        self._scanner.close()
        self._writer.close()


def _timeout_seconds(tries: int) -> float:
    return _TIMEOUT_SECONDS * (1 << min(tries, 4))
