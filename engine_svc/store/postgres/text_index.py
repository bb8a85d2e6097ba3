"""The full-text index of memories on PostgreSQL: a GIN index, with Snowball's English stemming.

Each word is indexed with its partition's number in front, so a search reads only that partition's entries.
PostgreSQL's own parser is not used, since memory_words.py splits the text in the same way for both databases.
"""

from collections.abc import Mapping, Sequence

from engine_svc.store.database import Statement, TextIndex, statement

_STEM = "(ts_lexize('memory_stems', word))[1]"


class PostgresTextIndex(TextIndex):
    def remove(self, upsert_key: str, partitions: Sequence[int]) -> list[Statement]:
        return []  # `add` overwrites the memory's entries.

    def add(self, upsert_key: str, partitions: Sequence[int]) -> list[Statement]:
        return [
            statement(
                "INSERT INTO memory_words (memory_id, entries) SELECT id, "
                f"ARRAY(SELECT shelf || {_STEM} FROM unnest(string_to_array(words, ' ')) AS word) "
                "FROM memories WHERE slot = :slot "
                "ON CONFLICT (memory_id) DO UPDATE SET entries = excluded.entries",
                slot=upsert_key,
            )
        ]

    def purge(self, partitions: Sequence[int]) -> list[Statement]:
        return []  # A memory's entries are deleted with it, by ON DELETE CASCADE.

    def matches(
        self, partition: int, words: Sequence[str], condition: str
    ) -> tuple[str, Mapping[str, object]]:
        # OFFSET 0 fixes the order: from each word to its entries, and from those to the memories.
        sql = (
            "SELECT place - 1, id, size "
            "FROM unnest(string_to_array(:words, ' ')) WITH ORDINALITY AS asked (word, place), "
            f"LATERAL (SELECT memory_id FROM memory_words WHERE entries @> ARRAY[:prefix || {_STEM}] "
            "OFFSET 0) AS holder, LATERAL (SELECT * FROM memories WHERE id = memory_id OFFSET 0) AS memories "
            f"WHERE {condition}"
        )
        return sql, {"words": " ".join(words), "prefix": str(partition)}
