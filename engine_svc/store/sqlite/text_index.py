"""The full-text index of memories on SQLite: FTS5, with Porter stemming.

Each word is indexed with its partition's number in front, so a search reads only that partition's entries.
Leading digits do not change how a word is stemmed.

FTS5 retains a deleted row's words until it happens to merge them away. Its `secure-delete` needs SQLite 3.42,
and on 3.40 the thousandth `optimize` corrupts the index. So erasing means rebuilding the index, which is
split into 33 tables to make that quick. The project's shared partition has the last table to itself.
"""

from collections.abc import Mapping, Sequence

import msgspec

from engine_svc.store.database import Statement, TextIndex, statement
from engine_svc.store.memories import FIRST_PARTITION, ORG_PARTITION

_PARTITIONS_PER_TABLE = (ORG_PARTITION - FIRST_PARTITION) // 32
# The first partition of each table.
TABLE_STARTS = range(FIRST_PARTITION, ORG_PARTITION + 1, _PARTITIONS_PER_TABLE)
_ENTRY = "index_row, shelf || replace(words, ' ', ' ' || shelf)"


def _table(partition: int) -> str:
    return f"memory_words_{(partition - FIRST_PARTITION) // _PARTITIONS_PER_TABLE}"


TABLES = [
    f"CREATE VIRTUAL TABLE IF NOT EXISTS {_table(partition)} "
    "USING fts5(words, content = '', detail = none, columnsize = 0, tokenize = 'porter ascii')"
    for partition in TABLE_STARTS
]


class SqliteTextIndex(TextIndex):
    def remove(self, upsert_key: str, partitions: Sequence[int]) -> list[Statement]:
        return [
            statement(
                f"INSERT INTO {_table(partition)} ({_table(partition)}, rowid, words) "
                f"SELECT 'delete', {_ENTRY} FROM memories WHERE slot = :slot AND shelf = :shelf",
                slot=upsert_key,
                shelf=partition,
            )
            for partition in partitions
        ]

    def add(self, upsert_key: str, partitions: Sequence[int]) -> list[Statement]:
        assign_row = statement(
            "UPDATE memories SET index_row = (SELECT COALESCE(MAX(index_row), 0) + 1 FROM memories) "
            "WHERE slot = :slot AND index_row IS NULL",
            slot=upsert_key,
        )
        return [assign_row] + [
            statement(
                f"INSERT INTO {_table(partition)} (rowid, words) SELECT {_ENTRY} "
                "FROM memories WHERE slot = :slot AND shelf = :shelf",
                slot=upsert_key,
                shelf=partition,
            )
            for partition in partitions
        ]

    def purge(self, partitions: Sequence[int]) -> list[Statement]:
        statements = []
        for partition in partitions:
            table, first = _table(partition), partition - partition % _PARTITIONS_PER_TABLE
            refill = (
                f"INSERT INTO {table} (rowid, words) SELECT {_ENTRY} FROM memories "
                "WHERE shelf >= :first AND shelf < :end ORDER BY +index_row"
            )
            statements += [
                statement(f"INSERT INTO {table} ({table}) VALUES ('delete-all')"),
                Statement(refill, {"first": first, "end": first + _PARTITIONS_PER_TABLE}, slow=True),
            ]
        return statements

    def matches(
        self, partition: int, words: Sequence[str], condition: str
    ) -> tuple[str, Mapping[str, object]]:
        table = _table(partition)
        # CROSS JOIN fixes the order: from each word to its entries, and from those to the memories.
        sql = (
            f"SELECT word.key, memories.id, size FROM json_each(:words) AS word CROSS JOIN {table} "
            f"CROSS JOIN memories WHERE {table} MATCH word.value "
            f"AND index_row = {table}.rowid AND {condition}"
        )
        return sql, {"words": msgspec.json.encode([f'"{partition}{word}"' for word in words]).decode()}
