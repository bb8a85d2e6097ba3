"""Reads memories as one user. Every query here includes `VISIBLE`, which says what that user may see."""

from collections.abc import Mapping, Sequence

from agentengine._internal.memory_requests import Embedding, FoundMemory, MemoryFilter, Visibility
from engine_svc.store.database import Database, Row
from engine_svc.store.mapping import select
from engine_svc.store.memories import VISIBLE, Memory, name_key, partition_of, tag_key

_NEWEST = "updated_at DESC, id DESC"
_SAME_MODEL = "AND model = :model AND LENGTH(vector) = :length"


class VisibleMemories:
    """Reads the memories that a user may see and that match `filters`."""

    def __init__(self, db: Database, user_id: str, filters: MemoryFilter) -> None:
        self._db, self._filters = db, filters
        visible: list[Visibility] = ["private", "org"] if user_id else ["org"]
        self._partitions = [
            partition_of(user_id, each) for each in visible if filters.visibility in (None, each)
        ]
        self._parameters: dict[str, object] = {"user_id": user_id}
        conditions = [
            VISIBLE,
            f"shelf IN ({self._bind('shelf', [*self._partitions])})",
            f"kind IN ({self._bind('kind', [*set(filters.kinds)])})",
        ]
        for column, value in (("session_id", filters.session_id), ("domain", filters.domain)):
            if value:
                conditions.append(f"{column} = {self._bind(column, [value])}")
        for number, tag in enumerate(filters.tags):
            conditions.append(f"tag_keys LIKE {self._bind(f'tag_{number}', [f'%{tag_key(tag)}%'])}")
        self._condition = " AND ".join(conditions)

    def _bind(self, name: str, values: list[object]) -> str:
        """Add `values` to the parameters of every query, and return their placeholders as an SQL list."""
        named = {f"{name}_{number}": value for number, value in enumerate(values)}
        self._parameters |= named
        return ", ".join(f":{each}" for each in named) or "NULL"

    async def _read_rows(self, columns: str, clauses: str, **more: object) -> list[Row]:
        sql = f"SELECT {columns} FROM memories WHERE {self._condition} {clauses}"
        return await self._db.read(sql, **self._parameters, **more)

    async def load(self, scores: Mapping[str, float | None]) -> list[FoundMemory]:
        """Read the memories whose ids are the keys of `scores`, in that order.

        This is the only query that reads bodies, so a search reads them only for the memories that it chose.
        """
        ids = {f"id_{number}": memory_id for number, memory_id in enumerate(scores)}
        if not ids:
            return []
        clause = f"WHERE id IN (:{', :'.join(ids)}) AND {VISIBLE}"
        rows = await select(self._db, Memory, clause, **ids, user_id=self._parameters["user_id"])
        found = {
            row.id: FoundMemory(
                row.id,
                row.kind,
                row.user_id,
                row.visibility,
                row.created_at,
                row.updated_at,
                row.decoded_body,
                scores[row.id],
            )
            for row in rows
        }
        return [found[memory_id] for memory_id in scores if memory_id in found]

    async def _read_ids(self, clauses: str, limit: int, **more: object) -> list[str]:
        rows = await self._read_rows("id", f"{clauses} LIMIT :rows", **more, rows=limit)
        return [memory_id for (memory_id,) in rows]

    async def _load_first(self, clauses: str, limit: int, **more: object) -> list[FoundMemory]:
        return await self.load(dict.fromkeys(await self._read_ids(clauses, limit, **more)))

    async def latest(self, limit: int) -> list[FoundMemory]:
        """Read the most recently updated memories."""
        return await self._load_first(f"ORDER BY {_NEWEST}", limit)

    async def named(self, name: str) -> list[FoundMemory]:
        """Read at most one memory with this name. The user's own is preferred to one that another shared."""
        key = name_key(self._filters.kinds[0], self._filters.domain, name)
        return await self._load_first(
            f"AND name_key = :key ORDER BY user_id = :user_id DESC, {_NEWEST}", 1, key=key
        )

    async def unembedded(self, model: str, limit: int) -> list[FoundMemory]:
        """Read the newest memories that have no vector from this embedding model."""
        return await self._load_first(f"AND model <> :model ORDER BY {_NEWEST}", limit, model=model)

    async def domains(self) -> list[str]:
        """Read the distinct domains, sorted."""
        return sorted(domain for (domain,) in await self._read_rows("DISTINCT domain", ""))

    async def newest_ids(self, limit: int) -> list[str]:
        """Read the ids of the most recently updated memories."""
        return await self._read_ids(f"ORDER BY {_NEWEST}", limit)

    async def word_matches(self, words: Sequence[str]) -> list[Row]:
        """Read (index in `words`, memory's id, its size) for each of the words that each memory has."""
        matches: list[Row] = []
        for partition in self._partitions:
            sql, parameters = self._db.text_index.matches(partition, words, self._condition)
            matches += await self._db.read(sql, **self._parameters, **parameters)
        return matches

    async def distances(self, query: Embedding) -> list[Row] | None:
        """Read (id, distance from `query`) for the memories that have a vector from the same model.

        The result is None if the database cannot compare vectors.
        """
        parameters = self._parameters | {"model": query.model, "length": len(query.vector)}
        return await self._db.distances(query.vector, f"{self._condition} {_SAME_MODEL}", parameters)

    async def vectors(self, like: Embedding) -> list[Row]:
        """Read (id, vector) for the memories that have a vector from the same model as `like`."""
        return await self._read_rows("id, vector", _SAME_MODEL, model=like.model, length=len(like.vector))
