"""Memories' words in SQLite's FTS5, with Porter stemming.

Each word is indexed with its shelf's number in front, so a search reads only that shelf's entries.
Leading digits do not change how a word is stemmed.

FTS5 keeps a deleted row's words until it happens to merge them away. Its `secure-delete` needs SQLite 3.42,
and on 3.40 the thousandth `optimize` corrupts the index. So erasing means building the index again, and it is
split into parts to keep that quick. The shared shelf is alone in the last.
"""

from collections.abc import Mapping, Sequence

import msgspec

from engine_svc.store.database import Statement, TextIndex, statement
from engine_svc.store.memories import FIRST_SHELF, ORG_SHELF

_SHELVES_IN_A_PART = (ORG_SHELF - FIRST_SHELF) // 32
# Each part's first shelf.
PARTS = range(FIRST_SHELF, ORG_SHELF + 1, _SHELVES_IN_A_PART)
_ENTRY = "index_row, shelf || replace(words, ' ', ' ' || shelf)"


def _table(shelf: int) -> str:
    return f"memory_words_{(shelf - FIRST_SHELF) // _SHELVES_IN_A_PART}"


TABLES = [
    f"CREATE VIRTUAL TABLE IF NOT EXISTS {_table(shelf)} "
    "USING fts5(words, content = '', detail = none, columnsize = 0, tokenize = 'porter ascii')"
    for shelf in PARTS
]


class SqliteTextIndex(TextIndex):
    def remove(self, slot: str, shelves: Sequence[int]) -> list[Statement]:
        return [
            statement(
                f"INSERT INTO {_table(shelf)} ({_table(shelf)}, rowid, words) SELECT 'delete', {_ENTRY} "
                "FROM memories WHERE slot = :slot AND shelf = :shelf",
                slot=slot,
                shelf=shelf,
            )
            for shelf in shelves
        ]

    def add(self, slot: str, shelves: Sequence[int]) -> list[Statement]:
        number = statement(
            "UPDATE memories SET index_row = (SELECT COALESCE(MAX(index_row), 0) + 1 FROM memories) "
            "WHERE slot = :slot AND index_row IS NULL",
            slot=slot,
        )
        return [number] + [
            statement(
                f"INSERT INTO {_table(shelf)} (rowid, words) SELECT {_ENTRY} "
                "FROM memories WHERE slot = :slot AND shelf = :shelf",
                slot=slot,
                shelf=shelf,
            )
            for shelf in shelves
        ]

    def purge(self, shelves: Sequence[int]) -> list[Statement]:
        statements = []
        for shelf in shelves:
            table, first = _table(shelf), shelf - shelf % _SHELVES_IN_A_PART
            refill = (
                f"INSERT INTO {table} (rowid, words) SELECT {_ENTRY} FROM memories "
                "WHERE shelf >= :first AND shelf < :end ORDER BY +index_row"
            )
            statements += [
                statement(f"INSERT INTO {table} ({table}) VALUES ('delete-all')"),
                Statement(refill, {"first": first, "end": first + _SHELVES_IN_A_PART}, slow=True),
            ]
        return statements

    def matches(self, shelf: int, words: Sequence[str], condition: str) -> tuple[str, Mapping[str, object]]:
        table = _table(shelf)
        # CROSS JOIN fixes the order: from each word to its entries, and from those to the memories.
        sql = (
            f"SELECT word.key, memories.id, size FROM json_each(:words) AS word CROSS JOIN {table} "
            f"CROSS JOIN memories WHERE {table} MATCH word.value "
            f"AND index_row = {table}.rowid AND {condition}"
        )
        return sql, {"words": msgspec.json.encode([f'"{shelf}{word}"' for word in words]).decode()}
