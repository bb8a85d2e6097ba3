"""Reads memory as one user. Every query here carries the one condition that says what that user may see."""

from collections.abc import Mapping, Sequence

from agentengine._internal.memory_requests import Among, Embedding, Found, Visibility
from engine_svc.store.database import Database, Row
from engine_svc.store.mapping import select
from engine_svc.store.memories import VISIBLE, Memory, name_key, shelf_of, tag_key

_NEWEST = "updated_at DESC, id DESC"
_SAME_MODEL = "AND model = :model AND LENGTH(vector) = :length"


class VisibleMemories:
    """The memories that a user may see, narrowed by `among`."""

    def __init__(self, db: Database, user_id: str, among: Among) -> None:
        self._db, self._among = db, among
        visible: list[Visibility] = ["private", "org"] if user_id else ["org"]
        self._shelves = [shelf_of(user_id, each) for each in visible if among.visibility in (None, each)]
        self._parameters: dict[str, object] = {"user_id": user_id}
        conditions = [
            VISIBLE,
            f"shelf IN ({self._listed('shelf', [*self._shelves])})",
            f"kind IN ({self._listed('kind', [*set(among.kinds)])})",
        ]
        for column, value in (("session_id", among.session_id), ("domain", among.domain)):
            if value:
                conditions.append(f"{column} = {self._listed(column, [value])}")
        for number, tag in enumerate(among.tags):
            conditions.append(f"tag_keys LIKE {self._listed(f'tag_{number}', [f'%{tag_key(tag)}%'])}")
        self._condition = " AND ".join(conditions)

    def _listed(self, name: str, values: list[object]) -> str:
        named = {f"{name}_{number}": value for number, value in enumerate(values)}
        self._parameters |= named
        return ", ".join(f":{each}" for each in named) or "NULL"

    async def _rows(self, columns: str, clauses: str, **more: object) -> list[Row]:
        sql = f"SELECT {columns} FROM memories WHERE {self._condition} {clauses}"
        return await self._db.read(sql, **self._parameters, **more)

    async def load(self, scores: Mapping[str, float | None]) -> list[Found]:
        """Bodies are read last, and only for the memories chosen."""
        ids = {f"id_{number}": memory_id for number, memory_id in enumerate(scores)}
        if not ids:
            return []
        clause = f"WHERE id IN (:{', :'.join(ids)}) AND {VISIBLE}"
        rows = await select(self._db, Memory, clause, **ids, user_id=self._parameters["user_id"])
        found = {
            row.id: Found(
                row.id,
                row.kind,
                row.user_id,
                row.visibility,
                row.created_at,
                row.updated_at,
                row.saved,
                scores[row.id],
            )
            for row in rows
        }
        return [found[memory_id] for memory_id in scores if memory_id in found]

    async def _ids(self, clauses: str, limit: int, **more: object) -> list[str]:
        rows = await self._rows("id", f"{clauses} LIMIT :rows", **more, rows=limit)
        return [memory_id for (memory_id,) in rows]

    async def _first(self, clauses: str, limit: int, **more: object) -> list[Found]:
        return await self.load(dict.fromkeys(await self._ids(clauses, limit, **more)))

    async def latest(self, limit: int) -> list[Found]:
        return await self._first(f"ORDER BY {_NEWEST}", limit)

    async def named(self, name: str) -> list[Found]:
        """The user's own comes before one that another has shared."""
        key = name_key(self._among.kinds[0], self._among.domain, name)
        return await self._first(
            f"AND name_key = :key ORDER BY user_id = :user_id DESC, {_NEWEST}", 1, key=key
        )

    async def unembedded(self, model: str, limit: int) -> list[Found]:
        return await self._first(f"AND model <> :model ORDER BY {_NEWEST}", limit, model=model)

    async def domains(self) -> list[str]:
        return sorted(domain for (domain,) in await self._rows("DISTINCT domain", ""))

    async def newest_ids(self, limit: int) -> list[str]:
        return await self._ids(f"ORDER BY {_NEWEST}", limit)

    async def word_matches(self, words: Sequence[str]) -> list[Row]:
        """(index in `words`, memory's id, its size), for each word that a memory has."""
        matches: list[Row] = []
        for shelf in self._shelves:
            sql, parameters = self._db.text_index.matches(shelf, words, self._condition)
            matches += await self._db.read(sql, **self._parameters, **parameters)
        return matches

    async def distances(self, query: Embedding) -> list[Row] | None:
        """(id, distance) of those with a vector from the same model, if the database can work it out."""
        parameters = self._parameters | {"model": query.model, "length": len(query.vector)}
        return await self._db.distances(query.vector, f"{self._condition} {_SAME_MODEL}", parameters)

    async def vectors(self, like: Embedding) -> list[Row]:
        """(id, vector) of those with a vector from the same model."""
        return await self._rows("id, vector", _SAME_MODEL, model=like.model, length=len(like.vector))
