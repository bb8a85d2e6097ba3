"""Reads memory as one user. Every query here carries the one condition that says what that user may see."""

import asyncio
import heapq
from collections.abc import Mapping
from itertools import islice

from agentengine._internal.memory_requests import Among, Embedding, Found, Search, Visibility
from engine_svc.checks import check_label
from engine_svc.memory import ranking
from engine_svc.memory.rows import Memory, name_key, shelf_of, tag_key
from engine_svc.memory.words import query_words
from engine_svc.store.database import Database, Row
from engine_svc.store.records import select

_NEWEST = "updated_at DESC, id DESC"


class View:
    def __init__(self, db: Database, user_id: str, among: Among) -> None:
        check_label("domain", among.domain)
        check_label("session_id", among.session_id)
        self._db, self._among = db, among
        visible: list[Visibility] = ["private", "org"] if user_id else ["org"]
        self._shelves = [shelf_of(user_id, each) for each in visible if among.visibility in (None, each)]
        self._parameters: dict[str, object] = {"user_id": user_id}
        conditions = [
            "(visibility = 'org' OR user_id = :user_id)",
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

    async def _load(self, scores: Mapping[str, float | None]) -> list[Found]:
        """Bodies are read last, and only for the memories chosen."""
        ids = {f"id_{number}": memory_id for number, memory_id in enumerate(scores)}
        if not ids:
            return []
        clause = f"WHERE id IN (:{', :'.join(ids)}) AND (visibility = 'org' OR user_id = :user_id)"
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
        return await self._load(dict.fromkeys(await self._ids(clauses, limit, **more)))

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

    async def search(self, search: Search) -> list[Found]:
        """The matches, best first, and then the other memories, newest first and with a score of 0.

        Apps are written for a search by meaning, which gives the nearest memories however far they are.
        They take an empty result to mean that there are no memories.
        """
        end = search.offset + search.top_k
        scores = await self._matches(search, end)
        if len(scores) < end and search.similarity_threshold <= 0:
            for memory_id in await self._ids(f"ORDER BY {_NEWEST}", end):
                scores.setdefault(memory_id, 0.0)
        return await self._load(dict(islice(scores.items(), search.offset, end)))

    async def _matches(self, search: Search, limit: int) -> dict[str, float]:
        """The ids and scores of the best matches, in order."""
        words = query_words(search.query)
        matches: list[Row] = []
        for shelf in self._shelves:
            sql, parameters = self._db.text_index.matches(shelf, words, self._condition)
            matches += await self._db.read(sql, **self._parameters, **parameters)
        meaning = await self._by_meaning(search.embedding) if search.embedding else {}
        scores = ranking.combined(ranking.by_words(len(words), matches), meaning)
        sizes = {memory_id: size for _, memory_id, size in matches}
        # Of two that match alike, the shorter is more to the point.
        best = heapq.nlargest(limit, scores, key=lambda each: (scores[each], -sizes.get(each, 0), each))
        return {each: scores[each] for each in best if scores[each] >= search.similarity_threshold}

    async def _by_meaning(self, query: Embedding) -> dict[str, float]:
        same_model = "AND model = :model AND LENGTH(vector) = :length"
        more: dict[str, object] = {"model": query.model, "length": len(query.vector)}
        distances = await self._db.distances(
            query.vector, f"{self._condition} {same_model}", self._parameters | more
        )
        if distances is None:
            vectors = await self._rows("id, vector", same_model, **more)
            distances = await asyncio.to_thread(ranking.distances, query.vector, vectors)
        return ranking.by_meaning(distances)
