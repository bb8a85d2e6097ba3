"""Memories' words in a GIN index, with Snowball's English stemming.

Each word is indexed with its shelf's number in front, so a search reads only that shelf's entries.
PostgreSQL's own parser is left out, since the words are already split, and the same way for both stores.
"""

from collections.abc import Mapping, Sequence

from engine_svc.store.database import Statement, TextIndex, statement

_STEM = "(ts_lexize('memory_stems', word))[1]"


class PostgresTextIndex(TextIndex):
    def remove(self, slot: str, shelves: Sequence[int]) -> list[Statement]:
        return []  # `add` overwrites them

    def add(self, slot: str, shelves: Sequence[int]) -> list[Statement]:
        return [
            statement(
                "INSERT INTO memory_words (memory_id, entries) SELECT id, "
                f"ARRAY(SELECT shelf || {_STEM} FROM unnest(string_to_array(words, ' ')) AS word) "
                "FROM memories WHERE slot = :slot "
                "ON CONFLICT (memory_id) DO UPDATE SET entries = excluded.entries",
                slot=slot,
            )
        ]

    def purge(self, shelves: Sequence[int]) -> list[Statement]:
        return []  # they go with their memory

    def matches(self, shelf: int, words: Sequence[str], condition: str) -> tuple[str, Mapping[str, object]]:
        # OFFSET 0 fixes the order: from each word to its entries, and from those to the memories.
        sql = (
            "SELECT place - 1, id, size "
            "FROM unnest(string_to_array(:words, ' ')) WITH ORDINALITY AS asked (word, place), "
            f"LATERAL (SELECT memory_id FROM memory_words WHERE entries @> ARRAY[:prefix || {_STEM}] "
            "OFFSET 0) AS holder, LATERAL (SELECT * FROM memories WHERE id = memory_id OFFSET 0) AS memories "
            f"WHERE {condition}"
        )
        return sql, {"words": " ".join(words), "prefix": str(shelf)}
