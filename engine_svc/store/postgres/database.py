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
from engine_svc.store.postgres.connections import Connections, Refused
from engine_svc.store.postgres.disk_space import DiskSpace
from engine_svc.store.postgres.prepared import REPLAN_EVERY, as_prepared
from engine_svc.store.postgres.schema import migration_script
from engine_svc.store.postgres.text_index import PostgresTextIndex
from engine_svc.store.postgres.url import read_url
from engine_svc.store.schema import MIGRATIONS, VERSIONS, check_compatible

log = logging.getLogger(__name__)

_OLDEST_RELEASE = 15
_READERS = 8
# Well within a lease, so that an engine whose connection goes silent keeps its turns. It doubles each try.
_ANSWER_SECONDS = 2.0
_BYTES_A_SECOND = 8 * 1024 * 1024
_STATEMENTS_A_SECOND = 2000
_MIGRATION_SECONDS = 3600.0
_SCAN_SECONDS = 60
# With the defaults, a scan sorts on disk, reads a whole table in place of a thousand places in an index, and
# spends longer on compiling than that saves. The timeout ends one that its caller has given up.
_SCAN_SETTINGS = (
    "SET LOCAL work_mem = '64MB'; SET LOCAL random_page_cost = 1.1; SET LOCAL jit = off; "
    f"SET LOCAL statement_timeout = '{_SCAN_SECONDS}s'"
)
_MAX_GROUP_BYTES = 16 * 1024 * 1024
# The server's table of locks has room for some thousands in all. A group takes no further write once it has
# half of these, so only a write that touches very many ids by itself locks the whole store instead.
_MAX_LOCKS = 256
_MAX_PGVECTOR_DIMENSIONS = 16_000
_UNMET = "P0002"

_REQUIRED_SETTINGS = {
    "server_encoding": ("UTF8", "Create the database with ENCODING 'UTF8'."),
    "default_transaction_isolation": ("read committed", "Set it for the engine's role, with ALTER ROLE."),
}


class PostgresDatabase(Database):
    text_index = PostgresTextIndex()

    def __init__(self, url: str, wait_seconds: float) -> None:
        super().__init__(wait_seconds)
        self._name, urls, self._tls_advice = read_url(url)
        self._readers, self._writer = Connections(urls, _READERS), Connections(urls, 1)
        self._scanner = Connections(urls, 1)
        self._space = DiskSpace(self._writer, self._readers)
        self._writer_id = secrets.randbits(63)
        self._group_numbers = itertools.count(1)
        # The schema that holds pgvector: None until it is first wanted, and empty if there is none.
        self._pgvector: str | None = None

    @classmethod
    async def open(cls, url: str, wait_seconds: float) -> Self:
        db, told = cls(url, wait_seconds), ""
        while True:
            try:
                await db._prepare()
                return db
            except Refused as error:
                advice = db._tls_advice if re.search("ssl", str(error), re.I) else "Correct --store."
                raise SetupError(f"Cannot open the store {db._name}: {error}. {advice}") from None
            except StoreUnavailable as error:
                if str(error) != told:
                    log.warning("Waiting for the store %s: %s", db._name, told := str(error))
            except asyncpg.PostgresError as error:
                raise SetupError(
                    f"Cannot set up the store {db._name}: {error.args[0]}. "
                    "Give the engine an empty database that its role owns."
                ) from None
            finally:
                db._writer.drop_idle()
            await asyncio.sleep(0.5)

    async def _prepare(self) -> None:
        async def ask(sql: str, *arguments: object) -> Row:
            rows: list[Row] = await self._writer.fetch(sql, arguments, 5 * _ANSWER_SECONDS)
            return rows[0] if rows else ()

        (release,) = await ask("SELECT current_setting('server_version_num')::int / 10000")
        if release < _OLDEST_RELEASE:
            raise SetupError(
                f"The store {self._name} runs PostgreSQL {release}. Upgrade it to {_OLDEST_RELEASE} or later."
            )
        for name, (needed, advice) in _REQUIRED_SETTINGS.items():
            (found,) = await ask("SELECT current_setting($1)", name)
            if found != needed:
                raise SetupError(f"The store {self._name} has {name} {found!r}, not {needed!r}. {advice}")
        (begun,) = await ask("SELECT to_regclass('migrations') IS NOT NULL")
        version, oldest = await ask(VERSIONS) if begun else (0, 0)
        check_compatible(self._name, version, oldest)
        for number in range(version + 1, len(MIGRATIONS) + 1):
            await self._writer.fetch(migration_script(number), None, _MIGRATION_SECONDS)
        await self._writer.fetch(
            "DELETE FROM commits WHERE made_at < now() - interval '7 days'", None, 5 * _ANSWER_SECONDS
        )
        await self._space.take_reserve()
        # A pooler makes up the process id that it announces.
        (process,) = await ask("SELECT pg_backend_pid()")
        self._readers.prepares = self._writer.prepares = process == self._writer.announced_process

    async def _read(self, sql: str, parameters: Mapping[str, object], tries: int) -> list[Row]:
        rows = await self._readers.fetch(*encoding.query(sql, parameters), _patience(tries))
        return [encoding.loaded(row) for row in rows]

    async def scan(self, sql: str, **parameters: object) -> list[Row]:
        try:
            rows = await self._scanner.fetch(*encoding.query(sql, parameters), _SCAN_SECONDS, _SCAN_SETTINGS)
        finally:
            # Scans are rare, so an idle connection would mostly take up one of the server's, or go stale.
            self._scanner.drop_idle()
        return [encoding.loaded(row) for row in rows]

    async def _commit(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        errors: list[Exception | None] = [None] * len(writes)
        waiting = enumerate(writes)
        while True:
            group, places = encoding.Group(as_prepared if self._writer.prepares else lambda _: None), []
            for place, write in waiting:
                try:
                    group.add(write)
                except Exception as error:
                    errors[place] = error
                    continue
                places.append(place)
                if group.size > _MAX_GROUP_BYTES or len(group.touched or ()) >= _MAX_LOCKS // 2:
                    break
            if not places:
                return errors
            try:
                faults = await self._send(group)
            except Exception as error:
                faults = dict.fromkeys(range(len(places)), error)
                if isinstance(error, StoreFull):
                    # The later writes may build on these, so they wait for room with them.
                    for place, _ in waiting:
                        errors[place] = error
            for index, fault in faults.items():
                errors[places[index]] = fault

    async def _send(self, group: encoding.Group) -> dict[int, Exception]:
        """The server applies a group of this number once, however often it is sent."""
        number = next(self._group_numbers)
        arguments = (
            *(self._writer_id, number, group.locks(_MAX_LOCKS)),
            *(group.write_ends, group.sql, [each.required for each in group.statements], group.value_starts),
            *(group.numbers, group.texts, group.blobs),
        )
        unanswered = False

        async def attempt(tries: int) -> list[str]:
            nonlocal unanswered
            unanswered = tries > 0
            seconds = _patience(tries) + group.size / _BYTES_A_SECOND + len(group.sql) / _STATEMENTS_A_SECOND
            if number % REPLAN_EVERY == 0 and self._writer.prepares:
                await self._writer.fetch("DISCARD PLANS", None, _patience(tries))
            call = "CALL commit_writes($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, NULL)"
            return list((await self._writer.fetch(call, arguments, seconds))[0][0])

        try:
            faults = await self._patiently("written", attempt)
        except StoreFull as error:
            if unanswered:
                # An earlier try may have been kept, so these writes must not be sent in another group.
                raise StoreUnavailable(str(error)) from None
            raise
        if any(each.deletes for each in group.statements):
            self._space.note_delete()
        errors: dict[int, Exception] = {}
        for fault in faults:
            write, step, code, message = fault.split(" ", 3)
            unmet = group.statements[int(step)]
            errors[int(write)] = Conflict(unmet) if code == _UNMET else ValueError(f"{message}: {unmet.sql}")
        return errors

    async def _find_room(self) -> bool:
        return await self._space.find_room()

    async def _commit_in_reserve(self, writes: Sequence[Sequence[Statement]]) -> Sequence[Exception | None]:
        await self._space.release_reserve()
        try:
            return await self._commit(writes)
        finally:
            await self._space.take_reserve()  # At once, before another program takes the space.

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
        problem = ""
        try:
            await self.read("CREATE EXTENSION IF NOT EXISTS vector")
        except asyncpg.PostgresError as error:  # which may only be that another engine did it first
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
        """PostgreSQL gives no way to. Its vacuum frees the space for later rows."""

    async def rewrite(self) -> None:
        """VACUUM FULL would stop every engine, and still leave the write-ahead log."""

    async def aclose(self) -> None:
        await super().aclose()
        await self._space.aclose()
        self._readers.close()
        self._scanner.close()
        self._writer.close()


def _patience(tries: int) -> float:
    return _ANSWER_SECONDS * (1 << min(tries, 4))
